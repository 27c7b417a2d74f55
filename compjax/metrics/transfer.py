"""Transferability: are the readouts right on the rows outside their support?"""

from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import Numbers, Scalar, namespace, safe_divide, scalar, traced
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.predictions import HUGE, votes_of
from compjax.numerics.stacking import concept_reduce, first_values, one_hot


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

    Where k values have the highest score, and the label is one of them, a row counts 1 / k.

    >>> transfer_accuracy([[0.9, 0.1], [0.6, 0.4]], [0, 1], sizes=(2,)).accuracy.tolist()
    [0.5]
    """
    table = checks.stacked(scores, "scores", sizes, axis=1, ndim=2)
    targets = one_hot(checks.cells(labels, sizes, len(table)), sizes)
    if not traced(table) and np.isnan(table).any():
        raise InputError("There is NaN in scores.")
    hits = votes_of(table.T, sizes).shares * targets
    joint = concept_reduce(namespace(hits).sum, hits, sizes).prod(axis=0).mean()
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


class Guess(NamedTuple):
    """The baseline, which guesses each concept's commonest value."""

    chances: np.ndarray
    """(values,): the chance that it guesses each value."""
    rows: np.ndarray
    """The rows on which it can have every concept right."""
    joint_chance: float
    """The chance that it has, which is the same on all of those."""


def guess_of(labels: np.ndarray, sizes: tuple[int, ...]) -> Guess:
    """Find the baseline for (rows, concepts) codes."""
    chances = commonest_guess(labels, sizes)
    by_label = chances[labels + first_values(sizes)]
    joint_chance = concept_reduce(np.max, chances, sizes).prod()
    return Guess(chances, np.flatnonzero(by_label.all(axis=1)), float(joint_chance))


def auroc(scores: Any, positive: Any) -> Scalar:
    """The chance that a positive row outscores a negative one; a tie counts half.

    NaN unless both kinds occur.

    >>> auroc(np.array([0.1, 0.4, 0.35, 0.8]), np.array([False, False, True, True]))
    0.75
    """
    xp = namespace(scores, positive)
    scores = xp.asarray(scores)
    order = xp.argsort(scores)
    ranked = scores[order]
    positive = xp.asarray(positive, bool)[order]
    # For each place, the negative rows below it.
    below = xp.concatenate([xp.zeros(1), xp.cumsum(~positive)])
    beaten = below[xp.searchsorted(ranked, ranked, "left")]
    beaten_or_level = below[xp.searchsorted(ranked, ranked, "right")]
    wins = xp.sum((beaten + beaten_or_level) * positive) / 2
    return scalar(safe_divide(wins, below[-1] * positive.sum()))


def aurocs(
    scores: Numbers, positive: Numbers, margin: Numbers = 0.0, counted: Numbers | None = None
) -> Numbers:
    """The `auroc` of each row of a matrix of scores, by plain sorts, which are far the quickest.

    Args:
        scores: Floats. Their last bit is ignored.
        positive: Booleans of the same shape.
        margin: A negative score this close to a positive one ties with it.
        counted: A mask of the columns that count, if not all do.
    """
    xp = namespace(scores)
    negative = ~positive
    if counted is not None:
        positive = positive & counted[None, :]
        negative = negative & counted[None, :]
    scores = xp.clip(scores, -HUGE, HUGE)
    shift = xp.where(positive, margin, 0).astype(scores.dtype)
    pairs = positive.sum(axis=1).astype(float) * negative.sum(axis=1)
    not_lost = _pairs_in_order(scores + shift, negative, positive)
    not_won = _pairs_in_order(scores - shift, positive, negative)
    # A tie is neither won nor lost, and so counts half.
    return safe_divide(not_lost + pairs - not_won, 2 * pairs)


def _pairs_in_order(scores: Numbers, lower: Numbers, upper: Numbers) -> Numbers:
    """Count in each row the pairs of a `lower` and an `upper` score with lower <= upper."""
    xp = namespace(scores)
    whole = np.iinfo(f"i{scores.dtype.itemsize}")
    bits = scores.view(whole.dtype)
    # Whole numbers in the order of the scores, whose last bit is free to carry the side.
    ordered = xp.where(bits < 0, -(bits & whole.max), bits)
    keys = (ordered & -2) | upper
    # Scores of neither side go last, as lower ones, and so are in no pair.
    keys = xp.where(lower | upper, keys, whole.max - 1)
    is_upper = xp.sort(keys, axis=1) & 1
    lower_so_far = xp.cumsum(1 - is_upper, axis=1, dtype=whole.dtype)
    return (lower_so_far * is_upper).sum(axis=1, dtype=float)
