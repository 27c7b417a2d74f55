"""A small network, as the nonlinear control."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from compjax.numerics.stacking import concept_reduce, one_hot, row_shares, spread
from compjax.readouts.gradient_descent import paper_optimizer
from compjax.readouts.learner import Learner
from compjax.readouts.status import Status, ended


class MLP(Learner):
    """One hidden layer of ReLUs, which the concepts share.

    Adam takes `epochs` steps on all rows, with cosine decay. The loss is the sum over concepts of
    the mean cross-entropy, plus (l2 / 2) times the squared weights of both layers.
    """

    axes: ClassVar = "principal"
    advice: ClassVar = "Lower --learning-rate."
    width: int = 64
    l2: Any = 1e-4
    epochs: int = 500
    learning_rate: Any = 1e-2

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> Any:
        shares = row_shares(row_weights, labels.shape, features.dtype)
        targets = one_hot(labels, sizes) * spread(shares, sizes)
        present = targets.sum(axis=1) > 0

        def loss(parameters: Any) -> Array:
            logits = self.logits((parameters, present), features, sizes=sizes).T
            normalisers = concept_reduce(jax.nn.logsumexp, logits, sizes)
            own = jnp.where(present[:, None], logits, 0)
            penalty = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(parameters) if leaf.ndim > 1)
            return jnp.sum(shares * normalisers) - jnp.sum(targets * own) + self.l2 / 2 * penalty

        optimizer = paper_optimizer(self.learning_rate, self.epochs, 1)

        def step(_: Array, state: Any) -> Any:
            updates, memory = optimizer.update(jax.grad(loss)(state[0]), state[1])
            return jax.tree.map(jnp.add, state[0], updates), memory

        start = self._network(sizes, features.dtype).init(key, features)
        last, _ = jax.lax.fori_loop(0, self.epochs, step, (start, optimizer.init(start)))
        return (last, present), ended(last, sizes, Status.FINISHED, self.epochs)

    def logits(self, model: Any, features: Array, *, sizes: tuple[int, ...]) -> Array:
        parameters, present = model
        logits = self._network(sizes, features.dtype).apply(parameters, features)
        return jnp.where(present[None, :], logits, -jnp.inf)

    def _network(self, sizes: tuple[int, ...], dtype: Any) -> Any:
        from flax import linen  # slow to import, and needed by this readout alone

        options: dict[str, Any] = {"precision": "highest", "param_dtype": dtype}
        hidden, output = (linen.Dense(width, **options) for width in (self.width, sum(sizes)))
        return linen.Sequential([hidden, linen.relu, output])
