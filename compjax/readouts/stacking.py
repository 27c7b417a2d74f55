"""Arrays that stack the values of all concepts along one axis, concept after concept.

Values come before rows, so that every operation runs along the long, contiguous axis.
"""

from collections.abc import Callable
from itertools import groupby

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped


def matmul(left: Array, right: Array) -> Array:
    """A product at full precision: an accelerator's default shifts the third digit."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def concept_of_value(sizes: tuple[int, ...]) -> np.ndarray:
    return np.repeat(np.arange(len(sizes)), sizes)


def first_values(sizes: tuple[int, ...]) -> np.ndarray:
    return np.cumsum((0, *sizes[:-1]))


def spread(per_concept: Shaped[Array, "concepts ..."], sizes: tuple[int, ...]) -> Array:
    """Repeat each concept's entry for each of its values."""
    return jnp.asarray(per_concept).at[concept_of_value(sizes)].get(mode="promise_in_bounds")


def concept_sum(stacked: Float[Array, "values ..."], sizes: tuple[int, ...]) -> Array:
    """Sum over each concept's values. Entries must be finite."""
    membership = np.arange(len(sizes))[:, None] == concept_of_value(sizes)[None, :]
    return matmul(jnp.asarray(membership, stacked.dtype), stacked)


def concept_reduce(
    reduce: Callable[..., Array], stacked: Shaped[Array, "values ..."], sizes: tuple[int, ...]
) -> Array:
    """Apply `jnp.max` or the like over each concept's values."""
    parts, start = [], 0
    # Neighbours of equal size share one reduction, so 40 binary concepts compile like one.
    for size, run in groupby(sizes):
        count = len(list(run))
        block = stacked[start : start + count * size]
        parts.append(reduce(block.reshape(count, size, *stacked.shape[1:]), axis=1))
        start += count * size
    return jnp.concatenate(parts)


def one_hot(
    labels: Int[Array, "rows concepts"], sizes: tuple[int, ...]
) -> Bool[Array, "values rows"]:
    codes = np.concatenate([np.arange(size) for size in sizes])
    return spread(labels.T, sizes) == jnp.asarray(codes, labels.dtype)[:, None]


def softmax(
    logits: Float[Array, "values rows"], sizes: tuple[int, ...]
) -> Float[Array, "values rows"]:
    odds = jnp.exp(logits - spread(concept_reduce(jnp.max, logits, sizes), sizes))
    return odds / spread(concept_sum(odds, sizes), sizes)
