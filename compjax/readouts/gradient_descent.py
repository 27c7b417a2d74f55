"""Unpenalised softmax readouts, trained for a fixed time with any Optax optimiser."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from compjax.numerics.stacking import matmul, one_hot, softmax, spread
from compjax.readouts.learner import Learner
from compjax.readouts.readout import Readout
from compjax.readouts.status import FitInfo, Status, ended


@runtime_checkable
class Optimizer(Protocol):
    """What is used of an `optax.GradientTransformation`, whose package is slow to import."""

    @property
    def init(self) -> Callable[..., PyTree]: ...

    @property
    def update(self) -> Callable[..., tuple[PyTree, PyTree]]: ...


class Training(NamedTuple):
    """Parameters, and what their optimiser remembers."""

    parameters: PyTree
    memory: PyTree

    def stepped(self, optimizer: Optimizer, gradient: PyTree) -> "Training":
        """Take one step down this gradient."""
        updates, memory = optimizer.update(gradient, self.memory, self.parameters)
        return Training(jax.tree.map(jnp.add, self.parameters, updates), memory)


def fit_gradient_descent(
    key: Array,
    features: Float[Array, "rows dim"],
    labels: Int[Array, "rows concepts"],
    *,
    sizes: tuple[int, ...],
    optimizer: Optimizer,
    epochs: ArrayLike,
    batch_size: int | None = None,
    row_weights: Float[Array, " rows"] | Float[Array, "rows #concepts"] | None = None,
    init: Readout | None = None,
) -> Readout:
    """Descend the sum over concepts of the mean cross-entropy, and return the last step.

    No optimum is claimed: on separable data there is none. A value that the support lacks gets
    probability 0, as in `fit_logistic`.

    Args:
        key: Seeds the start and the order of the rows.
        features: The support's rows. The result has their type.
        labels: Each row's code, from 0, for each concept.
        sizes: Each concept's number of values. Static under `jit`.
        optimizer: An `optax.GradientTransformation` that needs only gradients and parameters.
        epochs: Passes over the rows.
        batch_size: Rows in a step, shuffled in each epoch; the last batch may be smaller. By
            default all. Static under `jit`.
        row_weights: Relative weights, for all concepts or for each. 0 marks padding.
        init: The start. By default uniform within ±1/√dim, like PyTorch's `Linear`.

    >>> import optax
    >>> features, labels = jnp.array([[-1.0], [1.0]]), jnp.array([[0], [1]])
    >>> options = dict(sizes=(2,), optimizer=optax.sgd(1.0), epochs=50)
    >>> readout = fit_gradient_descent(jax.random.key(0), features, labels, **options)
    >>> bool(readout.weights[1, 0] > readout.weights[0, 0])
    True
    """
    dtype = jnp.promote_types(features.dtype, jnp.float32)
    rows, dim = features.shape
    weights = jnp.ones(rows, dtype) if row_weights is None else row_weights.astype(dtype)
    weights = jnp.broadcast_to(weights.reshape(rows, -1), labels.shape)
    real = jnp.any(weights > 0, axis=1)
    present = jnp.any(one_hot(labels, sizes) & real[None, :], axis=1)
    start_key, order_key = jax.random.split(key)
    if init is None:
        drawn = jax.random.uniform(start_key, (sum(sizes), dim + 1), dtype, -1, 1) / dim**0.5
        init = Readout(drawn[:, 1:], drawn[:, 0])

    def step(state: Training, batch: Array | slice, shares: Array) -> Training:
        readout = state.parameters
        inputs = features[batch].astype(dtype)
        logits = matmul(readout.weights, inputs.T) + readout.bias[:, None]
        residuals = softmax(jnp.where(present[:, None], logits, -jnp.inf), sizes)
        residuals -= one_hot(labels[batch], sizes).astype(dtype)
        residuals *= spread((shares / jnp.sum(shares, axis=0, keepdims=True)).T, sizes)
        gradient = Readout(matmul(residuals, inputs), jnp.sum(residuals, axis=1))
        return state.stepped(optimizer, gradient)

    def epoch(number: Array, state: Training) -> Training:
        if batch_size is None or batch_size >= rows:
            return step(state, slice(None), weights)
        tickets = jax.random.uniform(jax.random.fold_in(order_key, number), (rows,), jnp.float32)
        # Padding goes last, where it fills the last batch and makes no steps of its own.
        order = jnp.pad(jnp.argsort(jnp.where(real, tickets, 2)), (0, batch_size))

        def minibatch(index: Array, state: Training) -> Training:
            places = index * batch_size + jnp.arange(batch_size)
            batch = order[places]
            return step(state, batch, weights[batch] * (places < rows)[:, None])

        return jax.lax.fori_loop(0, _batches(jnp.sum(real), batch_size), minibatch, state)

    start = jax.tree.map(lambda part: jnp.where(jnp.isneginf(part), 0, part).astype(dtype), init)
    last = jax.lax.fori_loop(0, epochs, epoch, Training(start, optimizer.init(start))).parameters
    return Readout(last.weights * present[:, None], jnp.where(present, last.bias, -jnp.inf))


def _batches(rows: Array, batch_size: int) -> Array:
    """The steps of an epoch. The last batch may be smaller."""
    return (rows + batch_size - 1) // batch_size


def paper_optimizer(learning_rate: ArrayLike, epochs: ArrayLike, batches: ArrayLike) -> Optimizer:
    """Adam whose rate falls to 0 on a cosine, one notch in each epoch of `batches` steps."""
    import optax  # slow to import, and needed by few readouts

    def rate(step: Array) -> Array:
        return learning_rate * (1 + jnp.cos(jnp.pi * (step // batches) / epochs)) / 2

    return optax.adam(rate)


class Paper(Learner):
    """The recipe of Uselis et al.: Adam without a penalty, on raw embeddings."""

    axes: ClassVar = "raw"
    advice: ClassVar = "Scale the embeddings, or use --unit-norm."
    epochs: int = 500
    learning_rate: ArrayLike = 1e-2
    batch_size: int = 256

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> tuple[Readout, FitInfo]:
        first_weights = row_weights.reshape(len(features), -1)[:, 0]
        batches = _batches(jnp.sum(first_weights > 0, dtype=jnp.int32), self.batch_size)
        readout = fit_gradient_descent(
            key,
            features,
            labels,
            sizes=sizes,
            optimizer=paper_optimizer(self.learning_rate, self.epochs, batches),
            epochs=self.epochs,
            batch_size=self.batch_size,
            row_weights=row_weights,
        )
        return readout, ended(readout, sizes, Status.FINISHED, self.epochs * batches)
