"""Arrays that stack the values of all concepts along one axis, concept after concept.

Values come before rows, so that every operation runs along the long, contiguous axis. What takes
`Numbers` answers in kind: NumPy's arrays on the host, and JAX's on a device.
"""

from collections.abc import Callable
from itertools import groupby

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from compjax.arrays import Numbers

# How many times its size an array may grow, so that one kernel serves concepts of unequal sizes.
_MOST_PADDING = 3


def matmul(left: Array, right: Array) -> Array:
    """A product at full precision: an accelerator's default shifts the third digit."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def concept_of_value(sizes: tuple[int, ...]) -> np.ndarray:
    """Each value's concept."""
    return np.repeat(np.arange(len(sizes)), sizes)


def code_of_value(sizes: tuple[int, ...]) -> np.ndarray:
    """Each value's code within its concept."""
    return np.concatenate([np.arange(size) for size in sizes])


def first_values(sizes: tuple[int, ...]) -> np.ndarray:
    """The place of each concept's first value."""
    return np.cumsum((0, *sizes[:-1]))


def spread(per_concept: Numbers, sizes: tuple[int, ...]) -> Numbers:
    """Repeat each concept's entry for each of its values."""
    if isinstance(per_concept, np.ndarray):
        return np.repeat(per_concept, sizes, axis=0)
    if len(set(sizes)) == 1:
        return jnp.repeat(per_concept, sizes[0], axis=0)
    return per_concept.at[concept_of_value(sizes)].get(mode="promise_in_bounds")


def concept_sum(stacked: Float[Array, "values ..."], sizes: tuple[int, ...]) -> Array:
    """Sum over each concept's values."""
    if len(set(sizes)) == 1:
        return concept_reduce(jnp.sum, stacked, sizes)
    if stacked.ndim == 1:
        return jnp.sum(jnp.where(_membership(sizes), stacked[None, :], 0), axis=1)
    # This product spreads an entry that is not finite to the other concepts.
    return matmul(jnp.asarray(_membership(sizes), stacked.dtype), stacked)


def concept_max(stacked: Float[Array, "values ..."], sizes: tuple[int, ...]) -> Array:
    """The largest of each concept's values."""
    if len(set(sizes)) == 1 or len(sizes) * max(sizes) > _MOST_PADDING * sum(sizes):
        return concept_reduce(jnp.max, stacked, sizes)
    # With its last value repeated up to the largest size, every concept fits one kernel.
    codes = np.minimum(np.arange(max(sizes))[None, :], np.array(sizes)[:, None] - 1)
    padded = stacked.at[first_values(sizes)[:, None] + codes].get(mode="promise_in_bounds")
    return jnp.max(padded, axis=1)


def _membership(sizes: tuple[int, ...]) -> np.ndarray:
    """(concepts, values) booleans."""
    return np.arange(len(sizes))[:, None] == concept_of_value(sizes)[None, :]


def concept_reduce(
    reduce: Callable[..., Numbers], stacked: Numbers, sizes: tuple[int, ...]
) -> Numbers:
    """Apply `jnp.max` or the like over each concept's values."""
    parts = []
    start = 0
    # Neighbours of equal size share one reduction, so 40 binary concepts compile like one.
    for size, run in groupby(sizes):
        count = len(list(run))
        block = stacked[start : start + count * size]
        parts.append(reduce(block.reshape(count, size, *stacked.shape[1:]), axis=1))
        start += count * size
    return parts[0].__array_namespace__().concatenate(parts)


def one_hot(labels: Numbers, sizes: tuple[int, ...]) -> Numbers:
    """(rows, concepts) codes as (values, rows) booleans."""
    return spread(labels.T, sizes) == code_of_value(sizes).astype(labels.dtype)[:, None]


def row_shares(row_weights: Array | None, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """For labels of this shape, (concepts, rows) weights that sum to 1 for each concept."""
    dtype = jnp.promote_types(dtype, jnp.float32)
    weights = jnp.ones(shape[0], dtype) if row_weights is None else jnp.asarray(row_weights, dtype)
    weights = jnp.broadcast_to(weights.reshape(shape[0], -1), shape).T
    return weights / jnp.sum(weights, axis=1, keepdims=True)


def softmax(
    logits: Float[Array, "values rows"], sizes: tuple[int, ...]
) -> Float[Array, "values rows"]:
    """The softmax within each concept."""
    odds = jnp.exp(logits - spread(concept_max(logits, sizes), sizes))
    return odds / spread(concept_sum(odds, sizes), sizes)
