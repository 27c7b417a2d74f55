"""The large matrix products, with a row less for each concept.

A softmax ignores what a concept's values share, so one value of each follows from the others.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.numerics.stacking import concept_sum, first_values, matmul, spread

SCOPE = "large_product"
"""Their name in a profile."""


@jax.named_scope(SCOPE)
def relative_logits(
    weights: Float[Array, "values ... dim"],
    columns: Float[Array, "dim rows"],
    sizes: tuple[int, ...],
) -> Float[Array, "values ... rows"]:
    """`weights @ columns`, less each concept's first value's."""
    first, others, place = _first_and_others(sizes)
    differences = (weights - spread(weights[first_values(sizes)], sizes))[others]
    products = matmul(differences.reshape(-1, len(columns)), columns)
    products = products.reshape(*differences.shape[:-1], -1)
    return jnp.where(first.reshape(-1, *[1] * (weights.ndim - 1)), 0, products[place])


def zero_sum_product(
    stacked: Float[Array, "values rows"],
    rows: Float[Array, "rows dim"],
    sizes: tuple[int, ...],
) -> Float[Array, "values dim"]:
    """`stacked @ rows`, where each concept's values sum to zero."""
    first, others, place = _first_and_others(sizes)
    with jax.named_scope(SCOPE):
        products = jnp.where(first[:, None], 0, matmul(stacked[others], rows)[place])
    return jnp.where(first[:, None], -spread(concept_sum(products, sizes), sizes), products)


def _first_and_others(sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which values are a concept's first; the other values; and each one's place among those."""
    first = np.isin(np.arange(sum(sizes)), first_values(sizes))
    # One row at least, even where every concept has a single value.
    others = np.flatnonzero(~first) if not first.all() else np.zeros(1, int)
    return first, others, np.maximum(np.cumsum(~first) - 1, 0)
