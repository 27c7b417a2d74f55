"""The protocol of compositional zero-shot learning, in the closed world.

A row is labelled with the best of the pairs that occur among the training or the test rows. A bias
that is added to all unseen pairs trades accuracy on seen pairs for accuracy on unseen ones (Chao et
al., ECCV 2016; Purushwalkam et al., ICCV 2019). The curve here takes every bias, not a sample.
"""

from typing import NamedTuple

import numpy as np

from compjax.arrays import safe_divide
from compjax.numerics.blocks import BLOCK_NUMBERS

# It stands for a score of minus infinity, of which no differences could be taken.
_IMPOSSIBLE = -1e30


class Figure(NamedTuple):
    value: float
    influence: np.ndarray
    """Each row's first-order share in its error."""


class Curve(NamedTuple):
    seen: np.ndarray
    unseen: np.ndarray
    """Both accuracies, as the bias rises."""
    figures: dict[str, Figure]


class _Choice(NamedTuple):
    """For each row, the best of some pairs."""

    score: np.ndarray
    is_right: np.ndarray


def seen_unseen_curve(
    first: np.ndarray, second: np.ndarray, labels: np.ndarray, trained: np.ndarray
) -> Curve:
    """Trace the curve, from two concepts' (rows, values) logits and the rows' codes.

    `trained` has the training rows' codes. Both seen and unseen pairs must occur among the rows.
    """
    # A pair's number is its place in the table of all first values by all second ones.
    strides = [second.shape[1], 1]
    truth = labels @ strides
    seen_pairs = np.unique(trained @ strides)
    is_seen = np.isin(truth, seen_pairs)
    of_seen = _best(first, second, seen_pairs, truth)
    of_unseen = _best(first, second, np.unique(truth[~is_seen]), truth)

    # A row goes over to its best unseen pair once the bias passes its margin.
    margins, step = np.unique(of_seen.score - of_unseen.score, return_inverse=True)
    weights = np.where(is_seen, 1 / is_seen.sum(), 1 / (~is_seen).sum())
    lost = np.bincount(step, weights * of_seen.is_right, len(margins))
    won = np.bincount(step, weights * of_unseen.is_right, len(margins))
    seen = np.cumsum(np.r_[0, lost[::-1]])[::-1]
    unseen = np.cumsum(np.r_[0, won])

    def influence(by_row: np.ndarray, seen_slope: float, unseen_slope: float) -> np.ndarray:
        """For a figure that follows the two sides' means of `by_row` with these slopes."""
        on_seen = seen_slope * (by_row - by_row[is_seen].mean())
        on_unseen = unseen_slope * (by_row - by_row[~is_seen].mean())
        return weights * np.where(is_seen, on_seen, on_unseen)

    harmonic = safe_divide(2 * seen * unseen, seen + unseen, 0)
    best = int(harmonic.argmax())
    right_at_best = np.where(
        is_seen, of_seen.is_right & (step >= best), of_unseen.is_right & (step < best)
    )
    squared_sum = (seen[best] + unseen[best]) ** 2
    seen_slope = float(safe_divide(2 * unseen[best] ** 2, squared_sum, 0))
    unseen_slope = float(safe_divide(2 * seen[best] ** 2, squared_sum, 0))

    # The area is a sum of trapezoids, to which each right row adds a strip.
    seen_midway = (seen[1:] + seen[:-1]) / 2
    unseen_midway = (unseen[1:] + unseen[:-1]) / 2
    strips = of_seen.is_right * unseen_midway[step] + of_unseen.is_right * seen_midway[step]

    figures = {
        "best_seen": Figure(seen[0], influence(of_seen.is_right, 1.0, 0.0)),
        "best_unseen": Figure(unseen[-1], influence(of_unseen.is_right, 0.0, 1.0)),
        "best_harmonic_mean": Figure(
            harmonic[best], influence(right_at_best, seen_slope, unseen_slope)
        ),
        "auc": Figure(float(won @ seen_midway), influence(strips, 1.0, 1.0)),
    }
    return Curve(seen, unseen, figures)


def _best(first: np.ndarray, second: np.ndarray, pairs: np.ndarray, truth: np.ndarray) -> _Choice:
    """Choose among these pairs, whose scores are the sums of their two values' logits."""
    first_values, second_values = np.divmod(pairs, second.shape[1])
    block_count = 1 + len(truth) * len(pairs) // BLOCK_NUMBERS
    tops, places = [], []
    for rows in np.array_split(np.arange(len(truth)), block_count):
        scores = first[rows][:, first_values] + second[rows][:, second_values]
        tops.append(scores.max(axis=1))
        places.append(scores.argmax(axis=1))
    top = np.concatenate(tops)
    is_right = (pairs[np.concatenate(places)] == truth) & (top > -np.inf)
    return _Choice(np.nan_to_num(top, neginf=_IMPOSSIBLE), is_right)
