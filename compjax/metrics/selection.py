"""How far the best of many figures lies above its own expected value."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from compjax.arrays import safe_divide
from compjax.metrics.uncertainty import Sampling, Terms

_DRAWS = 4000


def optimism(sampling: Sampling, figures: Sequence[Terms]) -> float:
    """The winner's mean error, in simulated repeats with the paired errors of these figures.

    What all figures' errors share cannot favour one, so their differences tell enough.
    """
    count = len(figures)
    # The variance of each difference, as its interval gives it.
    apart = np.zeros((count, count))
    for i, j in combinations(range(count), 2):
        interval = sampling.interval(figures[i] - figures[j])
        deviation = (interval.high - interval.low) / (2 * ndtri(0.975))
        apart[i, j] = apart[j, i] = deviation**2
    if not np.isfinite(apart).all():
        return np.nan

    # As in classical scaling, these distances give the covariance of the centred errors.
    centring = np.eye(count) - 1 / count
    variances, axes = np.linalg.eigh(-centring @ apart @ centring / 2)
    variances = np.maximum(variances, 0)
    errors = np.random.default_rng(0).normal(size=(_DRAWS, count)) * np.sqrt(variances) @ axes.T
    errors = np.concatenate([errors, -errors])

    # The estimates lie further apart than the truths, by their own errors.
    found = centring @ [terms.estimate for terms in figures]
    truths = found * np.sqrt(max(1 - safe_divide(variances.sum(), found @ found, 1), 0))
    winners = (truths + errors).argmax(axis=1)
    return float(errors[np.arange(len(errors)), winners].mean())
