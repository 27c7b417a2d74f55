"""A figure with its interval, and the intervals of a rank correlation and of a worst group."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from compjax.arrays import ArrayLike, safe_divide
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.fit_quality import pearson
from compjax.seeds import Stream, generator

RESAMPLES = 2000
# Fewer units have too few distinct resamples to give the tails of a distribution.
FEWEST_UNITS = 4
# The chance that the truth lies beyond one bound.
_TAIL = 0.025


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
    """Spearman's correlation, with an interval that holds for few points too.

    It is a bootstrap's, widened by Student's t, and at least Bonett and Wright's (2000).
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

    # A perfect order says little of few points, so it counts as half a swap short of perfect.
    distinct = max(len(np.unique(points, axis=0)), FEWEST_UNITS)
    most = 1 - 6 / (distinct**3 - distinct)
    # On Fisher's scale, a correlation's error is about normal.
    figures = [estimate, *np.quantile(draws, [_TAIL, 1 - _TAIL])]
    centre, *ends = np.arctanh(np.clip(figures, -most, most))
    widening = stdtrit(unit_count - 1, _TAIL) / ndtri(_TAIL) / np.sqrt(1 - 1 / unit_count)
    by_bootstrap = widening * np.abs(ends - centre)
    if_independent = -ndtri(_TAIL) * np.sqrt((1 + estimate**2 / 2) / (distinct - 3))
    below, above = np.maximum(by_bootstrap, if_independent)
    low, high = np.tanh([centre - below, centre + above])
    return Interval(float(estimate), float(min(low, estimate)), float(max(high, estimate)))


def lowest_rate(rates: np.ndarray, variances: np.ndarray, units: np.ndarray) -> Interval:
    """The lowest of several groups' rates, with an interval for the lowest of their true rates.

    Each group has a rate, that rate's variance, and a number of independent units. Its bounds are
    Clopper and Pearson's, for as many trials as the variance is worth (Korn and Graubard, 1998).
    """
    trials = np.minimum(safe_divide(rates * (1 - rates), variances, np.inf), units)
    # A rate of 0 or 1 is worth all its units, whatever refits make of it.
    trials = np.where(trials > 0, np.maximum(trials, 1), units)
    hits, misses = rates * trials, (1 - rates) * trials
    # Only the truly worst group's lower bound has to hold, whichever group that is.
    lows = np.where(hits > 0, betaincinv(hits, misses + 1, _TAIL), 0)
    # Any group can look worst by chance, so all of the upper bounds have to hold at once.
    highs = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - _TAIL / len(rates)), 1)
    return Interval(float(rates.min()), float(lows.min()), float(highs.min()))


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
