"""A small network, as the nonlinear control."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import PyTree

from compjax.numerics.stacking import concept_reduce, one_hot, row_shares, spread
from compjax.readouts.gradient_descent import Training, paper_optimizer
from compjax.readouts.learner import Learner
from compjax.readouts.penalty import USUAL_L2
from compjax.readouts.status import FitInfo, Status, ended


class Network(NamedTuple):
    """A fitted `MLP`."""

    parameters: PyTree
    present: Array
    """Whether the support has each value. The others get probability 0."""


class MLP(Learner):
    """One hidden layer of ReLUs, which the concepts share.

    Adam takes `epochs` steps on all rows, with cosine decay. The loss is the sum over concepts of
    the mean cross-entropy, plus (l2 / 2) times the squared weights of both layers.
    """

    axes: ClassVar = "principal"
    advice: ClassVar = "Lower --learning-rate."
    width: int = 64
    l2: ArrayLike = USUAL_L2
    epochs: int = 500
    learning_rate: ArrayLike = 1e-2

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> tuple[Network, FitInfo]:
        shares = row_shares(row_weights, labels.shape, features.dtype)
        targets = one_hot(labels, sizes) * spread(shares, sizes)
        present = targets.sum(axis=1) > 0

        def loss(parameters: PyTree) -> Array:
            logits = self.logits(Network(parameters, present), features, sizes=sizes).T
            normalisers = concept_reduce(jax.nn.logsumexp, logits, sizes)
            finite_logits = jnp.where(present[:, None], logits, 0)
            cross_entropy = jnp.sum(shares * normalisers) - jnp.sum(targets * finite_logits)
            matrices = [leaf for leaf in jax.tree.leaves(parameters) if leaf.ndim > 1]
            return cross_entropy + self.l2 / 2 * sum(jnp.sum(matrix**2) for matrix in matrices)

        optimizer = paper_optimizer(self.learning_rate, self.epochs, 1)

        def step(_: Array, state: Training) -> Training:
            return state.stepped(optimizer, jax.grad(loss)(state.parameters))

        start = self._layers(sizes, features.dtype).init(key, features)
        last = jax.lax.fori_loop(0, self.epochs, step, Training(start, optimizer.init(start)))
        info = ended(last.parameters, sizes, Status.FINISHED, self.epochs)
        return Network(last.parameters, present), info

    def logits(self, model: Network, features: Array, *, sizes: tuple[int, ...]) -> Array:
        logits = self._layers(sizes, features.dtype).apply(model.parameters, features)
        return jnp.where(model.present[None, :], logits, -jnp.inf)

    def _layers(self, sizes: tuple[int, ...], dtype: DTypeLike) -> Any:
        """A Flax module. Flax is slow to import, and needed by this readout alone."""
        from flax import linen

        hidden = linen.Dense(self.width, precision="highest", param_dtype=dtype)
        output = linen.Dense(sum(sizes), precision="highest", param_dtype=dtype)
        return linen.Sequential([hidden, linen.relu, output])
