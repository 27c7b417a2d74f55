"""What several readouts say about a block of rows: the input of every tally."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from compjax.readouts.stacking import concept_reduce, first_values, spread


class Predictions(NamedTuple):
    posteriors: Float[Array, "values supports rows"]
    votes: Bool[Array, "values supports rows"]
    """The likeliest value of each concept; the first, where several are level."""
    entropy: Float[Array, "concepts supports rows"]
    lead: Float[Array, "concepts supports rows"]
    """How far the likeliest value's posterior lies above the next."""


def predict(logits: Float[Array, "values supports rows"], sizes: tuple[int, ...]) -> Predictions:
    below_top = logits - spread(concept_reduce(jnp.max, logits, sizes), sizes)
    odds = jnp.exp(below_top)
    total = concept_reduce(jnp.sum, odds, sizes)
    surprise = concept_reduce(jnp.sum, jnp.where(odds > 0, -odds * below_top, 0), sizes)
    values = jnp.arange(sum(sizes), dtype=logits.dtype)[:, None, None]
    choice = concept_reduce(jnp.min, jnp.where(below_top == 0, values, jnp.inf), sizes)
    votes = values == spread(choice, sizes)
    runner_up = concept_reduce(jnp.max, jnp.where(votes, 0, odds), sizes)
    return Predictions(
        posteriors=odds / spread(total, sizes),
        votes=votes,
        entropy=jnp.log(total) + surprise / total,
        lead=(1 - runner_up) / total,
    )


def binary_concepts(sizes: tuple[int, ...]) -> np.ndarray:
    return np.flatnonzero(np.array(sizes) == 2)


def log_odds(
    logits: Float[Array, "values supports rows"], sizes: tuple[int, ...]
) -> Float[Array, "binary supports rows"]:
    """Of each two-valued concept's second value. Posteriors would round to 1 and tie."""
    first = first_values(sizes)[binary_concepts(sizes)]
    return logits[first + 1] - logits[first]
