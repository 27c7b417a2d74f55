"""Transferability: are the readouts right on the rows outside their support?"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from compjax.concepts.design import Role
from compjax.metrics.predictions import Predictions
from compjax.readouts.stacking import concept_reduce, concept_sum, first_values, one_hot


class SupportHits(NamedTuple):
    """Counts over rows, for each support. Blocks of rows add up."""

    by_value: Array
    """(supports, values): scored rows of each true value that were labelled right."""
    scored: Array
    """(supports, values): scored rows of each true value."""
    by_role: Array
    """(supports, concepts, roles): rows labelled right."""
    joint: Array
    """(supports,): scored rows with every concept right."""
    ties: Array
    """(supports, concepts): scored rows whose label the solver's tolerance leaves open."""


class RowHits(NamedTuple):
    """Counts over the supports that score a row, for each row. Chunks of supports add up."""

    scored: Array | np.ndarray
    """(1, rows)"""
    by_concept: Array | np.ndarray
    """(concepts, rows)"""
    joint: Array | np.ndarray
    """(1, rows)"""
    accuracy_parts: Array | np.ndarray
    """(2, rows): the share of concepts right, and 1, each over its support's scored rows."""


def tally_transfer(
    predictions: Predictions,
    labels: Int[Array, "rows concepts"],
    roles: Int[Array, "supports rows"],
    scored_rows: Int[Array, " supports"],
    *,
    sizes: tuple[int, ...],
    tie_gap: ArrayLike,
) -> tuple[SupportHits, RowHits]:
    dtype = predictions.posteriors.dtype

    def count(subscripts: str, left: Array, right: Array) -> Array:
        # Zeros and ones are exact at any precision of the product.
        return jnp.einsum(subscripts, left.astype(dtype), right.astype(dtype))

    targets = one_hot(labels, sizes)
    scored = roles >= Role.DETERMINED.value
    hits = (predictions.votes & targets[:, None, :]).astype(dtype)
    scored_hits = hits * scored[None]
    right = concept_reduce(jnp.max, hits, sizes)
    all_right = jnp.min(right, axis=0) * scored
    has_role = roles[:, None, :] == jnp.arange(len(Role), dtype=roles.dtype)[None, :, None]
    per_support = SupportHits(
        by_value=jnp.sum(scored_hits, axis=2).T,
        scored=count("sr,vr->sv", scored, targets),
        by_role=count("csr,sor->sco", right, has_role),
        joint=jnp.sum(all_right, axis=1),
        ties=jnp.sum((predictions.lead < tie_gap) & scored[None], axis=2, dtype=dtype).T,
    )
    weight = scored / jnp.maximum(scored_rows, 1).astype(dtype)[:, None]
    per_row = RowHits(
        scored=jnp.sum(scored, axis=0, dtype=dtype)[None],
        by_concept=concept_sum(jnp.sum(scored_hits, axis=1), sizes),
        joint=jnp.sum(all_right, axis=0)[None],
        accuracy_parts=jnp.stack(
            [(jnp.mean(right, axis=0) * weight).sum(axis=0), weight.sum(axis=0)]
        ),
    )
    return per_support, per_row


def share(part: Any, whole: Any) -> np.ndarray:
    """`part / whole`, and NaN where there is no whole."""
    return np.asarray(np.asarray(part, float) / np.where(np.asarray(whole) > 0, whole, np.nan))


def accuracies(
    hits: np.ndarray, scored: np.ndarray, sizes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Accuracy, and the mean recall over the values that occur, from (..., values) counts."""

    def total(per_value: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_value, first_values(sizes), axis=-1, dtype=float)

    recall = np.asarray(hits, float) / np.maximum(scored, 1)
    return share(total(hits), total(scored)), share(total(recall), total(scored > 0))


def commonest_guess(labels: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """The chance that the baseline guesses each value: equally common ones take turns."""
    counts = [np.bincount(codes, minlength=n) for codes, n in zip(labels.T, sizes, strict=True)]
    commonest = [count == count.max() for count in counts]
    return np.concatenate([top / top.sum() for top in commonest])


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive row outscores a negative one; a tie counts half.

    NaN unless both kinds occur.

    >>> auroc(np.array([0.1, 0.4, 0.35, 0.8]), np.array([False, False, True, True]))
    0.75
    """
    positive = np.asarray(positive, bool)
    high, low = np.sort(np.asarray(scores)[positive]), np.sort(np.asarray(scores)[~positive])
    if not len(high) or not len(low):
        return float("nan")
    beaten = np.searchsorted(low, high, "left").sum() + np.searchsorted(low, high, "right").sum()
    return float(beaten / (2 * len(high) * len(low)))
