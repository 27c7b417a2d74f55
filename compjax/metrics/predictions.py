"""What several readouts say about some rows: the input of accuracy and stability."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.arrays import Numbers, namespace
from compjax.numerics.stacking import concept_reduce, spread


class Predictions(NamedTuple):
    posteriors: Numbers
    votes: Numbers
    """Both (values, supports, rows)."""
    entropy: Numbers
    """(concepts, supports, rows)"""


def votes_of(scores: Numbers, sizes: tuple[int, ...]) -> Numbers:
    """Whether each value has its concept's highest score; the first, where several are level."""
    xp = namespace(scores)
    best = scores == spread(concept_reduce(xp.max, scores, sizes), sizes)
    values = xp.arange(sum(sizes), dtype=scores.dtype).reshape(-1, *[1] * (scores.ndim - 1))
    return values == spread(concept_reduce(xp.min, xp.where(best, values, xp.inf), sizes), sizes)


def predict(logits: Float[Array, "values supports rows"], sizes: tuple[int, ...]) -> Predictions:
    below_top = logits - spread(concept_reduce(jnp.max, logits, sizes), sizes)
    odds = jnp.exp(below_top)
    total = concept_reduce(jnp.sum, odds, sizes)
    surprise = concept_reduce(jnp.sum, jnp.where(odds > 0, -odds * below_top, 0), sizes)
    entropy = jnp.log(total) + surprise / total
    return Predictions(odds / spread(total, sizes), votes_of(logits, sizes), entropy)


def binary_concepts(sizes: tuple[int, ...]) -> np.ndarray:
    return np.flatnonzero(np.array(sizes) == 2)
