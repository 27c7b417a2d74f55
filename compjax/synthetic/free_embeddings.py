"""One free embedding for each cell, trained together with the readout."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.messages import check_known
from compjax.numerics.stacking import concept_reduce, matmul, one_hot, softmax, spread
from compjax.readouts import Readout

_LOSSES = ("ce", "bce")
_FIRST_TEMPERATURE = 10.0


class FreeEmbeddings(NamedTuple):
    """The result of `train_embeddings`."""

    embeddings: Float[Array, "*batch rows dim"]
    readout: Readout
    accuracy: Float[Array, "*batch concepts"]
    """The share of rows whose value scores strictly above all others."""


class _Parameters(NamedTuple):
    columns: Float[Array, "dim rows"]
    weights: Float[Array, "values dim"]
    bias: Float[Array, " values"]
    log_temperature: Float[Array, ""]


def train_embeddings(
    key: Array,
    labels: Int[Array, "rows concepts"],
    *,
    sizes: tuple[int, ...],
    dim: int,
    loss: str = "ce",
    spherical: bool = False,
    epochs: int = 50_000,
    learning_rate: float = 0.1,
    used_dim: ArrayLike | None = None,
) -> FreeEmbeddings:
    """Train embeddings and readout with full-batch Adam and cosine decay, on all rows.

    This is the recipe of Uselis, Dittadi and Oh (arXiv 2602.24264, appendix I.6). Embeddings
    start at N(0, I), weights at N(0, I / dim) and biases at 0. Map over `key` for many seeds.

    Args:
        key: Draws the starting point.
        labels: Each row's code, from 0, for each concept.
        sizes: Each concept's number of values. Static under `jit`, as are the next four.
        dim: The embeddings' width.
        loss: "ce" sums the concepts' softmax cross-entropies. "bce" sums their means, over
            values, of a sigmoid cross-entropy. Either is averaged over rows.
        spherical: Keep embeddings and weight rows at length 1, and scale their products by a
            learnt temperature that starts at 10. The returned weights include it.
        epochs: Steps, each on all rows.
        learning_rate: Adam's, at the first step.
        used_dim: Train only this many coordinates and leave the rest at 0. That is the run of
            `dim=used_dim`, up to rounding, so one compilation can serve many widths.

    >>> cells = jnp.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> train_embeddings(jax.random.key(0), cells, sizes=(2, 2), dim=2, epochs=200).accuracy
    Array([1., 1.], dtype=float32)
    """
    check_known("loss", loss, among=_LOSSES)
    targets = one_hot(labels, sizes)
    optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate, epochs))

    def model(parameters: _Parameters) -> tuple[Array, Readout]:
        columns, weights, bias, log_temperature = parameters
        if spherical:
            columns = columns * jax.lax.rsqrt(jnp.sum(columns**2, axis=0, keepdims=True))
            weights = weights * jax.lax.rsqrt(jnp.sum(weights**2, axis=1, keepdims=True))
            weights = weights * jnp.exp(log_temperature)
        return columns, Readout(weights, bias)

    def scores_of(parameters: _Parameters) -> Array:
        columns, readout = model(parameters)
        return matmul(readout.weights, columns) + readout.bias[:, None]

    def step(state: tuple, _: None) -> tuple[tuple, None]:
        parameters, moments = state
        scores, pull_back = jax.vjp(scores_of, parameters)
        (gradient,) = pull_back(loss_slope(scores, targets, sizes, loss))
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(parameters, updates), moments), None

    # A key for each coordinate, so that padding changes no draw. A coordinate that starts at 0
    # in both embeddings and weights never gets a gradient.
    used = jnp.asarray(dim if used_dim is None else used_dim)
    draws = jax.vmap(
        lambda j: (
            jax.random.normal(jax.random.fold_in(key, j), (len(labels) + sum(sizes),)) * (j < used)
        )
    )(jnp.arange(dim))
    start = _Parameters(
        draws[:, : len(labels)],
        draws[:, len(labels) :].T / jnp.sqrt(used),
        jnp.zeros(sum(sizes)),
        jnp.log(jnp.array(_FIRST_TEMPERATURE, float)),
    )
    (trained, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=epochs)
    columns, readout = model(trained)
    scores = scores_of(trained)
    own, rival = (
        concept_reduce(jnp.max, jnp.where(mask, scores, -jnp.inf), sizes)
        for mask in (targets, ~targets)
    )
    # From the errors, so that a run without any scores exactly 1.
    errors = jnp.mean(~(own > rival), axis=1)
    return FreeEmbeddings(columns.T, readout, jnp.maximum(1 - errors, 0))


def loss_slope(scores: Array, targets: Array, sizes: tuple[int, ...], loss: str) -> Array:
    """The loss's derivative by the scores, (values, rows). Its value would only cost logarithms."""
    rows = scores.shape[1]
    if loss == "ce":
        return (softmax(scores, sizes) - targets) / rows
    signs = jnp.where(targets, -1, 1)
    return (
        signs * jax.nn.sigmoid(signs * scores) / (rows * spread(jnp.array(sizes), sizes)[:, None])
    )
