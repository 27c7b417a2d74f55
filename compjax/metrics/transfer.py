"""Transferability: are the readouts right on the rows outside their support?"""

from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import Numbers, Scalar, namespace, safe_divide, scalar, traced
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.predictions import votes_of
from compjax.numerics.stacking import concept_reduce, one_hot


class Accuracy(NamedTuple):
    """The result of `transfer_accuracy`."""

    accuracy: Numbers
    """For each concept, the share of rows that are right."""
    balanced_accuracy: Numbers
    """For each concept, the mean recall over the values that occur."""
    joint_accuracy: Scalar
    """The share of rows with every concept right."""


def transfer_accuracy(scores: Any, labels: Any, *, sizes: tuple[int, ...]) -> Accuracy:
    """The accuracy of (rows, values) logits or posteriors. Pass the held-out rows alone.

    >>> transfer_accuracy([[0.9, 0.1], [0.6, 0.4]], [0, 1], sizes=(2,)).accuracy.tolist()
    [0.5]
    """
    table = checks.stacked(scores, "scores", sizes, axis=1, ndim=2)
    targets = one_hot(checks.cells(labels, sizes, len(table)), sizes)
    if not traced(table) and np.isnan(table).any():
        raise InputError("There is NaN in scores.")
    hits = votes_of(table.T, sizes) & targets
    joint = concept_reduce(namespace(hits).any, hits, sizes).all(axis=0).mean()
    return Accuracy(*accuracies(hits.sum(axis=1), targets.sum(axis=1), sizes), scalar(joint))


def accuracies(hits: Numbers, scored: Numbers, sizes: tuple[int, ...]) -> tuple[Numbers, Numbers]:
    """Accuracy, and the mean recall over the values that occur, from (..., values) counts."""

    def total(per_value: Numbers) -> Numbers:
        return concept_reduce(namespace(per_value).sum, per_value.T, sizes).T

    recall = safe_divide(hits, scored, 0)
    return safe_divide(total(hits), total(scored)), safe_divide(total(recall), total(scored > 0))


def commonest_guess(labels: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """The chance that the baseline guesses each value: equally common ones take turns."""
    counts = [np.bincount(codes, minlength=n) for codes, n in zip(labels.T, sizes, strict=True)]
    commonest = [count == count.max() for count in counts]
    return np.concatenate([top / top.sum() for top in commonest])


def auroc(scores: Any, positive: Any) -> Scalar:
    """The chance that a positive row outscores a negative one; a tie counts half.

    NaN unless both kinds occur.

    >>> auroc(np.array([0.1, 0.4, 0.35, 0.8]), np.array([False, False, True, True]))
    0.75
    """
    xp = namespace(scores, positive)
    scores, positive = xp.asarray(scores), xp.asarray(positive, bool)
    return scalar(counted_auroc(scores, positive, xp.ones_like(positive)))


def counted_auroc(scores: Numbers, positive: Numbers, counted: Numbers) -> Numbers:
    xp = namespace(scores, positive)
    order = xp.argsort(scores)
    ranked, negative, positive = (
        a[order] for a in (scores, counted & ~positive, counted & positive)
    )
    # For each place, the negative rows below it.
    below = xp.concatenate([xp.zeros(1), xp.cumsum(negative)])
    beaten = sum(below[xp.searchsorted(ranked, ranked, side)] for side in ("left", "right"))
    return safe_divide(xp.sum(beaten * positive), 2 * below[-1] * positive.sum())


def aurocs(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """`auroc` of each row of scores, on the host, where a plain sort is far the quickest way."""
    if scores.dtype != np.float32:
        return np.array([*map(auroc, scores, positive)])
    # Whole numbers in the order of the scores, whose last bit is free to carry the label.
    bits = (scores + np.float32(0)).view(np.int32)
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) << 1 | positive
    keys.sort(axis=1)
    count, rows = positive.sum(axis=1), scores.shape[1]
    areas = safe_divide(
        (keys & 1) @ np.arange(rows) - count * (count - 1) // 2, count * (rows - count)
    )
    # A negative and a positive row with one score differ in that bit alone.
    for row in np.flatnonzero((keys[:, 1:] ^ keys[:, :-1] == 1).any(axis=1)):
        areas[row] = auroc(scores[row], positive[row])
    return areas
