"""The large matrix products, with a row less for each concept.

A softmax ignores what a concept's values share, so one value of each follows from the others.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax import compiling
from compjax.numerics.stacking import concept_sum, first_values, matmul, spread

SCOPE = "large_product"
"""Their name in a profile."""
# With more values or fewer numbers in the features, transposing a product costs what it saves.
_FEW_VALUES = 64
_MANY_FEATURES = 2**17


class _Layout(NamedTuple):
    is_first: np.ndarray
    """Whether each value is its concept's first, which the products leave out."""
    others: np.ndarray
    """The values that the products take."""
    place: np.ndarray
    """Each value's place among those."""


@jax.named_scope(SCOPE)
def relative_logits(
    weights: Float[Array, "values ... dim"],
    features: Float[Array, "rows dim"],
    sizes: tuple[int, ...],
    *,
    is_batched: bool = False,
) -> Float[Array, "values ... rows"]:
    """`weights @ features.T`, less each concept's first value's.

    `is_batched` says that `vmap` may multiply the same features by many more weights.
    """
    layout = _layout(sizes)
    differences = (weights - spread(weights[first_values(sizes)], sizes))[layout.others]
    stacked = differences.reshape(-1, features.shape[1])
    products = matmul(stacked, features.T) if is_batched else _with_each_row(stacked, features)
    products = products.reshape(*differences.shape[:-1], -1)
    is_first = layout.is_first.reshape(-1, *[1] * (weights.ndim - 1))
    return jnp.where(is_first, 0, products[layout.place])


def zero_sum_product(
    stacked: Float[Array, "values rows"],
    rows: Float[Array, "rows dim"],
    sizes: tuple[int, ...],
) -> Float[Array, "values dim"]:
    """`stacked @ rows`, where each concept's values sum to zero."""
    layout = _layout(sizes)
    is_first = layout.is_first[:, None]
    with jax.named_scope(SCOPE):
        products = jnp.where(is_first, 0, matmul(stacked[layout.others], rows)[layout.place])
    return jnp.where(is_first, -spread(concept_sum(products, sizes), sizes), products)


def _with_each_row(
    weights: Float[Array, "values dim"], features: Float[Array, "rows dim"]
) -> Float[Array, "values rows"]:
    """`weights @ features.T`."""
    is_lopsided = len(weights) <= _FEW_VALUES and features.size >= _MANY_FEATURES
    if not (is_lopsided and compiling.platform() == "cpu"):
        return matmul(weights, features.T)
    # A CPU copies the right factor of each product, so that should be the small one. The barriers
    # keep the compiler from turning the product round again.
    barrier = jax.lax.optimization_barrier
    by_row: Array = barrier(matmul(features, barrier(weights.T)))
    return by_row.T


def _layout(sizes: tuple[int, ...]) -> _Layout:
    is_first = np.isin(np.arange(sum(sizes)), first_values(sizes))
    # One row at least, even where every concept has a single value.
    others = np.zeros(1, int) if is_first.all() else np.flatnonzero(~is_first)
    return _Layout(is_first, others, place=np.maximum(np.cumsum(~is_first) - 1, 0))
