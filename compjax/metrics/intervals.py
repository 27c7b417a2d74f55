"""95% percentile bootstraps, with the fitted readouts held fixed.

Each figure is a ratio of two sums over rows. Its `parts` are the (rows, 2) terms of those sums.
"""

from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import safe_divide
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.fit_quality import pearson
from compjax.seeds import Stream, generator

RESAMPLES = 2000
# Fewer units have too few distinct resamples to give the tails of a distribution.
FEWEST_UNITS = 4
_DRAWS_AT_ONCE = 2**21


class Interval(NamedTuple):
    """A figure with its 95% interval. The bounds are NaN with fewer than four rows or groups."""

    estimate: float
    low: float
    high: float


def interval(
    parts: Any, *, groups: Any = None, seed: int = 0, resamples: int = RESAMPLES
) -> Interval:
    """A bootstrap interval for the ratio `parts[:, 0].sum() / parts[:, 1].sum()`.

    Rows are resampled, or whole groups if `groups` is given.

    >>> right = np.arange(400) % 2
    >>> np.round(interval(np.column_stack([right, np.ones(400)])), 2).tolist()
    [0.5, 0.45, 0.55]
    """
    (estimate,), draws = _ratios([parts], groups, seed, resamples)
    return bounds(estimate, draws[:, 0])


def paired_interval(
    parts: Any, *others: Any, groups: Any = None, seed: int = 0, resamples: int = RESAMPLES
) -> Interval:
    """A bootstrap interval for one ratio minus another, with the same resamples for both.

    Given several others, such as a control under several seeds, their mean is subtracted, and
    they are resampled too.
    """
    if not others:
        raise InputError("A paired interval needs the parts of at least two figures.")
    estimates, draws = _ratios([parts, *others], groups, seed, resamples)
    picks = generator(seed, Stream.BOOTSTRAP, 1).integers(len(others), size=draws[:, 1:].shape)
    controls = np.take_along_axis(draws[:, 1:], picks, axis=1).mean(axis=1)
    return bounds(estimates[0] - estimates[1:].mean(), draws[:, 0] - controls)


def rank_correlation(
    left: Any, right: Any, *, groups: Any = None, seed: int = 0, resamples: int = RESAMPLES
) -> Interval:
    """Spearman's correlation. Pass `groups` where points are not independent, as layers are not.

    >>> round(rank_correlation([1, 2, 3, 4], [1, 10, 1000, 100]).estimate, 6)
    0.8
    """
    from scipy.stats import rankdata  # slow to import, seldom needed

    first = checks.real_matrix(left, "left")
    points = np.column_stack([first, checks.real_matrix(right, "right", len(first))])
    if points.shape[1] != 2:
        raise InputError("left and right each need one number for each point.")
    units = checks.units(groups, len(points))
    count = int(units.max()) + 1
    rng = generator(seed, Stream.BOOTSTRAP)
    repeats = _draw_counts(rng, count, resamples if count >= FEWEST_UNITS else 0)[:, units]
    # Resamples differ in length: NaN fills the rest.
    longest = repeats.sum(axis=1).max(initial=len(points))
    samples = np.full((1 + len(repeats), longest, 2), np.nan)
    for sample, times in zip(samples, [np.ones(len(points), int), *repeats], strict=True):
        sample[: times.sum()] = np.repeat(points, times, axis=0)
    ranks = rankdata(np.nan_to_num(samples, nan=np.inf), axis=1) + 0 * samples
    ranks = np.nan_to_num(ranks - np.nanmean(ranks, axis=1, keepdims=True))
    varied = np.any(ranks[..., 0] != 0, axis=1)
    correlations = np.where(varied, pearson(ranks[..., 0].T, ranks[..., 1].T), np.nan)
    return bounds(correlations[0], correlations[1:])


def _ratios(
    parts: list[Any], groups: Any, seed: int, resamples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each figure, and its (resamples, figures) draws. Units that no figure scores take no part."""
    arrays = [checks.real_matrix(part, "parts", len(parts[0])) for part in parts]
    if any(array.shape[1] != 2 for array in arrays):
        raise InputError("parts needs shape (rows, 2): each row's numerator and denominator.")
    units = checks.units(groups, len(arrays[0]))
    sums = np.column_stack([np.bincount(units, column) for array in arrays for column in array.T])
    sums = sums[np.any(sums != 0, axis=1)]
    rng, step = generator(seed, Stream.BOOTSTRAP), max(1, _DRAWS_AT_ONCE // max(len(sums), 1))
    totals = [sums.sum(axis=0)[None]]
    for start in range(0, resamples if len(sums) >= FEWEST_UNITS else 0, step):
        totals.append(_draw_counts(rng, len(sums), min(step, resamples - start)) @ sums)
    stacked = np.concatenate(totals)
    ratios = safe_divide(stacked[:, ::2], stacked[:, 1::2])
    return ratios[0], ratios[1:]


def bounds(estimate: Any, draws: np.ndarray) -> Interval:
    defined = draws[np.isfinite(draws)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return Interval(float(estimate), float(low), float(high))


def _draw_counts(rng: np.random.Generator, units: int, resamples: int) -> np.ndarray:
    """How often each resample takes each unit."""
    draws = rng.integers(units, size=(resamples, units)) + units * np.arange(resamples)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
