"""Transfer, stability and divisibility of readouts that the caller holds whole.

A sweep streams the same tallies, and never holds all posteriors at once.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.divisibility import boundaries_of, has_region
from compjax.metrics.factors import centre_within_concepts
from compjax.metrics.stability import DirectionTotals, RowTotals, row_stability
from compjax.metrics.transfer import accuracies
from compjax.readouts.stacking import first_values


class Accuracy(NamedTuple):
    accuracy: np.ndarray
    balanced_accuracy: np.ndarray
    """Both for each concept. This is the mean recall over the values that occur."""
    joint_accuracy: float
    """The share of rows with every concept right."""


class Stability(NamedTuple):
    """Each for each concept."""

    disagreement: np.ndarray
    """The chance that two distinct supports give a row different labels, mean over rows."""
    js_divergence: np.ndarray
    """The entropy of the mean posterior minus the mean entropy, in nats, mean over rows."""
    max_gap: np.ndarray
    """The largest difference between two supports' posteriors."""


def transfer_accuracy(scores: Any, labels: Any, *, sizes: tuple[int, ...]) -> Accuracy:
    """Of (rows, values) logits or posteriors, on the rows given: pass the held-out ones.

    >>> transfer_accuracy([[0.9, 0.1], [0.6, 0.4]], [0, 1], sizes=(2,)).accuracy.tolist()
    [0.5]
    """
    table = checks.stacked(scores, "scores", sizes, axis=1, ndim=2)
    codes = checks.cells(labels, sizes, len(table))
    if np.isnan(table).any():
        raise InputError("There is NaN in scores.")
    right = _choices(table, sizes) == codes
    values = (codes + first_values(sizes)).ravel()
    hits, scored = (np.bincount(values, part, sum(sizes)) for part in (right.ravel(), None))
    return Accuracy(*accuracies(hits, scored, sizes), float(right.all(axis=1).mean()))


def readout_stability(posteriors: Any, *, sizes: tuple[int, ...]) -> Stability:
    """Of (supports, rows, values) posteriors. Read it beside accuracy: a constant is stable.

    >>> readout_stability([[[0.75, 0.25]], [[0.25, 0.75]]], sizes=(2,)).max_gap.tolist()
    [0.5]
    """
    table = checks.stacked(posteriors, "posteriors", sizes, axis=2, ndim=3)
    starts = first_values(sizes)
    if not (np.allclose(np.add.reduceat(table, starts, axis=2), 1, atol=1e-3) and table.min() >= 0):
        raise InputError("posteriors needs probabilities that sum to 1 within each concept.")
    chosen = np.repeat(_choices(table, sizes) + starts, sizes, axis=2) == np.arange(sum(sizes))
    entropy = np.add.reduceat(entr(table), starts, axis=2)
    totals = (chosen.sum(0), table.sum(0), entropy.sum(0), table.min(0), table.max(0))
    rows = row_stability(RowTotals(*(total.T for total in totals)), len(table), sizes)
    return Stability(rows[0].mean(axis=1), rows[1].mean(axis=1), rows[2].max(axis=1))


def direction_cosine(weights: Any, *, sizes: tuple[int, ...]) -> np.ndarray:
    """For each concept, the mean cosine between two supports' (supports, values, dim) weights."""
    table = checks.stacked(weights, "weights", sizes, axis=1, ndim=3)
    totals = DirectionTotals(sizes, table.shape[2])
    for readout in table:
        noise = np.full(len(sizes), 1e-12 * np.linalg.norm(readout))
        totals.add(centre_within_concepts(readout, sizes), noise)
    return totals.mean_cosine()


def divisible(
    weights: Any, bias: Any, cells: Any, *, sizes: tuple[int, ...], noise: float = 1e-9
) -> np.ndarray:
    """For each of the (cells, concepts) codes, whether the readout assigns any point to it.

    A witness point or a linear programme decides. Margins within `noise`, as a share of the
    weights' norm, do not count.

    >>> same_line = [[-1], [1], [-1], [1]]
    >>> divisible(same_line, [0, 0, 0, 0], [[0, 0], [0, 1]], sizes=(2, 2)).tolist()
    [True, False]
    """
    rows = centre_within_concepts(checks.real_matrix(weights, "weights", sum(sizes)), sizes)
    offsets = checks.stacked(bias, "bias", sizes, axis=0, ndim=1)
    boundaries = boundaries_of(rows, offsets, float(noise * np.linalg.norm(rows)))
    return np.array([has_region(boundaries, c, sizes)[0] for c in checks.cells(cells, sizes)])


def _choices(scores: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    parts = np.split(scores, first_values(sizes)[1:], axis=-1)
    return np.stack([part.argmax(axis=-1) for part in parts], axis=-1)
