"""A figure with its interval, and the bootstrap of a rank correlation."""

from typing import NamedTuple

import numpy as np

from compjax.arrays import ArrayLike
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.fit_quality import pearson
from compjax.seeds import Stream, generator

RESAMPLES = 2000
# Fewer units have too few distinct resamples to give the tails of a distribution.
FEWEST_UNITS = 4


class Interval(NamedTuple):
    """A figure with its 95% interval. The bounds are NaN with fewer than four rows or groups."""

    estimate: float
    low: float
    high: float


def rank_correlation(
    left: ArrayLike,
    right: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    seed: int = 0,
    resamples: int = RESAMPLES,
) -> Interval:
    """Spearman's correlation, with a percentile bootstrap.

    Pass `groups` where points are not independent, as layers are not. Whole groups are resampled.

    >>> round(rank_correlation([1, 2, 3, 4], [1, 10, 1000, 100]).estimate, 6)
    0.8
    """
    first = checks.real_matrix(left, "left")
    points = np.column_stack([first, checks.real_matrix(right, "right", len(first))])
    if points.shape[1] != 2:
        raise InputError("left and right each need one number for each point.")
    (estimate,) = _correlations(points, np.ones((1, len(points)), int))

    units = checks.units(groups, len(points))
    unit_count = int(units.max()) + 1
    if unit_count < FEWEST_UNITS:
        return Interval(float(estimate), np.nan, np.nan)
    times_drawn = _draw_counts(generator(seed, Stream.BOOTSTRAP), unit_count, resamples)
    draws = _correlations(points, times_drawn[:, units])
    draws = draws[np.isfinite(draws)]
    if not len(draws):
        return Interval(float(estimate), np.nan, np.nan)
    low, high = np.percentile(draws, [2.5, 97.5])
    return Interval(float(estimate), float(low), float(high))


def _correlations(points: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """The rank correlation of each sample, which takes each point `repeats[sample]` times."""
    from scipy.stats import rankdata  # slow to import, seldom needed

    # Samples differ in length. The padding ranks last, and then gets the mean rank.
    samples = np.full((len(repeats), repeats.sum(axis=1).max(initial=1), 2), np.inf)
    for sample, times in zip(samples, repeats, strict=True):
        sample[: times.sum()] = np.repeat(points, times, axis=0)
    ranks = np.where(np.isfinite(samples), rankdata(samples, axis=1), np.nan)
    ranks = np.nan_to_num(ranks - np.nanmean(ranks, axis=1, keepdims=True))
    left, right = ranks[..., 0].T, ranks[..., 1].T
    return np.where(left.any(axis=0), pearson(left, right), np.nan)


def _draw_counts(rng: np.random.Generator, units: int, resamples: int) -> np.ndarray:
    """How often each resample takes each unit, as (resamples, units)."""
    draws = rng.integers(units, size=(resamples, units)) + units * np.arange(resamples)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
