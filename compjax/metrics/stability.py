"""Stability: do the readouts of different supports say the same?

Totals of separate supports merge, so memory does not grow with their number.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool
from scipy.special import entr

from compjax.metrics.predictions import Predictions
from compjax.readouts.stacking import first_values


class RowTotals(NamedTuple):
    """Over supports, for each row. `entropy` is (concepts, rows), the rest (values, rows)."""

    votes: Array | np.ndarray
    posteriors: Array | np.ndarray
    entropy: Array | np.ndarray
    lowest: Array | np.ndarray
    highest: Array | np.ndarray


class RowStability(NamedTuple):
    """Each (concepts, rows); NaN with fewer than two supports."""

    disagreement: np.ndarray
    js_divergence: np.ndarray
    max_gap: np.ndarray


def tally_stability(predictions: Predictions, counted: Bool[Array, " supports"]) -> RowTotals:
    mask = counted[None, :, None]
    posteriors = predictions.posteriors
    return RowTotals(
        votes=jnp.sum(predictions.votes & mask, axis=1, dtype=posteriors.dtype),
        posteriors=jnp.sum(jnp.where(mask, posteriors, 0), axis=1),
        entropy=jnp.sum(jnp.where(mask, predictions.entropy, 0), axis=1),
        lowest=jnp.min(jnp.where(mask, posteriors, 1), axis=1),
        highest=jnp.max(jnp.where(mask, posteriors, 0), axis=1),
    )


def empty_totals(sizes: tuple[int, ...], rows: int) -> RowTotals:
    """On the host, in float64."""
    votes, posteriors, highest = np.zeros((3, sum(sizes), rows))
    return RowTotals(votes, posteriors, np.zeros((len(sizes), rows)), highest + 1, highest)


def merge_totals(running: RowTotals, new: RowTotals) -> None:
    """Add `new` to the host's totals, in place."""
    merges = (np.add, np.add, np.add, np.minimum, np.maximum)
    for merge, held, part in zip(merges, running, new, strict=True):
        merge(held, part, out=np.asarray(held))


def row_stability(totals: RowTotals, supports: int, sizes: tuple[int, ...]) -> RowStability:
    votes, posteriors, entropy, lowest, highest = (np.asarray(part, float) for part in totals)
    if supports < 2:
        return RowStability(*np.full((3, *entropy.shape), np.nan))
    starts = first_values(sizes)
    agreeing = np.add.reduceat(votes * (votes - 1), starts)
    divergence = np.add.reduceat(entr(posteriors / supports), starts) - entropy / supports
    return RowStability(
        disagreement=1 - agreeing / (supports * (supports - 1)),
        js_divergence=np.maximum(divergence, 0),
        max_gap=np.maximum.reduceat(highest - lowest, starts),
    )


class DirectionTotals:
    """Sums of unit weight matrices, from which the mean cosine over all pairs follows."""

    def __init__(self, sizes: tuple[int, ...], dim: int) -> None:
        self._sizes = sizes
        self.sum = np.zeros((sum(sizes), dim))
        self.count = np.zeros(len(sizes))

    def add(self, weights: np.ndarray, noise: np.ndarray) -> None:
        """Add one readout with centred rows. A matrix within its `noise` of 0 has no direction."""
        weights = weights.astype(float)
        lengths = np.sqrt(self._squares(weights))
        directed = lengths > noise
        self.sum += (
            weights * np.repeat(directed / np.where(directed, lengths, 1), self._sizes)[:, None]
        )
        self.count += directed

    def mean_cosine(self) -> np.ndarray:
        pairs = np.where(self.count > 1, self.count * (self.count - 1), np.nan)
        return np.clip((self._squares(self.sum) - self.count) / pairs, -1, 1)

    def _squares(self, stacked: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.square(stacked).sum(axis=1), first_values(self._sizes))
