"""What it does to the terms of an interval that pairs of concepts take turns.

A concept's figure then comes from only some of the supports. And the pairs may differ widely, but
their turns are fixed, so that is no error of the mean unless the pairs are themselves a sample.
"""

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.turns import PairTurns


def within_pairs(deviations: np.ndarray, turns: PairTurns) -> np.ndarray:
    """Turn the first supports' deviations into terms of a mean over all supports.

    A support that has no part in the figure comes with NaN, and gets 0.
    """
    counted = ~np.isnan(deviations)
    pairs = turns.of_support[: len(deviations)]
    supports = np.bincount(pairs, counted)[pairs]
    # A pair's only support is all that shows the spread of its kind, so it stays as it is.
    centres = np.where(supports > 1, _pair_means(deviations, turns)[pairs], 0)
    unbiased = np.sqrt(safe_divide(supports, supports - 1, 1))
    weight = safe_divide(len(counted), counted.sum(), 0)
    return np.where(counted, weight * unbiased * (deviations - centres), 0)


def missed_share(turns: PairTurns) -> float:
    """The share of the testable pairs that have no support, for want of `--pairs` or supports."""
    testable = len(turns.tested) + len(turns.sample.over_budget)
    return 1 - len(np.unique(turns.of_support)) / testable


def of_sampling_pairs(by_support: np.ndarray, turns: PairTurns) -> np.ndarray:
    """One deviation for each pair, whose squares add up to the variance from sampling the pairs.

    `by_support` is the first supports' (concepts, supports) figures, with NaN where they have none.
    """
    counted = ~np.isnan(by_support)
    means = _pair_means(safe_divide(np.nansum(by_support, axis=0), counted.sum(axis=0)), turns)
    known = ~np.isnan(means)
    tested = known.sum()
    if tested < 2:
        return np.zeros(len(means))
    scale = np.sqrt(missed_share(turns) / (tested * (tested - 1)))
    return np.where(known, scale * (means - means[known].mean()), 0)


def _pair_means(by_support: np.ndarray, turns: PairTurns) -> np.ndarray:
    """For each pair, the mean of what is not NaN among the first supports' figures."""
    pairs, count = turns.of_support[: len(by_support)], len(turns.tested)
    sums = np.bincount(pairs, np.nan_to_num(by_support), count)
    return safe_divide(sums, np.bincount(pairs, ~np.isnan(by_support), count))
