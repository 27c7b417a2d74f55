"""The default penalty, which follows the bulk of the variance and reads no label.

A penalty acts on features whose mean squared norm is 1. If a few loud directions or long rows hold
nearly all of that, the usual penalty silences everything else.
"""

import math
from dataclasses import replace

import numpy as np
import scipy.linalg

from compjax.numerics.scaling import ScaledRows, column_moments

USUAL_L2 = 1e-4
"""The default wherever the bulk has a fair share of the variance."""

# Below this, fits in float32 no longer converge.
_LEAST_DEFAULT_L2 = 1e-8
_FAIR_BULK = 0.1
_MOST_LOUD_AXES = 8
# In median distances from the middle of the rows.
_LONGEST_ROW = 5.0
# Beside very long rows, fits converge badly below a penalty of 1e-5. So the other rows' variance
# counts as this much, unless that would overstate it by more than the factor below.
_LEAST_ORDINARY_VARIANCE = 2e-2
_MOST_OVERSTATEMENT = 100
# The sample that the variances come from has about this many numbers, unless it is very wide.
_SAMPLE_NUMBERS = 2**21
_LEAST_SAMPLE_ROWS = 256
# A smaller share of the variance is only the rounding of embeddings that were float32.
_LEAST_VARIANCE = 1e-13
# Fewer axes of equal variance could as well be the concepts' own.
_LEAST_WHITE_AXES = 8
# The largest variance of a sample of white noise passes its limit by less than this factor.
_EDGE_MARGIN = 1.15
# The relative variance of m such variances strays by about 2 / m of itself, and may by 16 / m.
_SPREAD_MARGIN = 16
# About how many axes the concepts have. Together they have this many times the weakest's variance.
_SIGNAL_AXES = 10


def default_l2(
    embeddings: np.ndarray,
    *,
    unit_norm: bool = False,
    standardize: bool = False,
    trained: np.ndarray | None = None,
) -> float:
    """1e-4 · min(1, 10 · the bulk's share of the variance), to the nearest power of ten.

    The arguments are those of `FeatureViews`. With the mask `trained`, no other row has a part.

    >>> rows = np.random.default_rng(0).normal(size=(500, 12)) * np.linspace(1, 2, 12)
    >>> default_l2(rows), default_l2(rows * [100, *[1] * 11])
    (0.0001, 1e-06)
    """
    sample = _scaled_sample(embeddings, unit_norm, standardize, trained)
    l2 = USUAL_L2 * min(1, _bulk(_without_long_rows(sample)) / _FAIR_BULK)
    # Rounded, so that another machine's arithmetic gives the same penalty.
    return _power_of_ten(round(math.log10(max(l2, _LEAST_DEFAULT_L2))))


def penalties_around(default: float) -> tuple[float, ...]:
    """The powers of ten among which `l2="auto"` chooses: from a hundredth of the default, to 1.

    They go from the default outwards, so that an edge is chosen only where it is better.

    >>> penalties_around(1e-4)
    (0.0001, 0.001, 1e-05, 0.01, 0.1, 1e-06, 1.0)
    """
    middle = round(math.log10(default))
    exponents = [middle + step for step in (0, 1, -1, 2, 3, -2)] + list(range(middle + 4, 1))
    return tuple(_power_of_ten(exponent) for exponent in exponents)


def _power_of_ten(exponent: int) -> float:
    """Exactly as it is written, which `10.0**exponent` need not be."""
    return float(f"1e{exponent}")


def _scaled_sample(
    embeddings: np.ndarray, unit_norm: bool, standardize: bool, trained: np.ndarray | None
) -> np.ndarray:
    """Evenly spaced rows, scaled as a readout's features are."""
    matrix = ScaledRows(embeddings)
    mean, deviation = column_moments(matrix.of_length_one() if unit_norm else matrix, trained)
    rows = np.arange(len(embeddings)) if trained is None else np.flatnonzero(trained)
    count = min(len(rows), max(_SAMPLE_NUMBERS // embeddings.shape[1], _LEAST_SAMPLE_ROWS))
    chosen = ScaledRows(embeddings[rows[np.arange(count) * len(rows) // count]])
    varying = deviation > 0
    scale = deviation * np.sqrt(varying.sum()) if standardize else scipy.linalg.norm(deviation)
    factor = varying / np.where(varying, scale, 1)
    if unit_norm:
        chosen = chosen.of_length_one()
    return replace(chosen, mean=mean, factor=factor).block()


def _without_long_rows(rows: np.ndarray) -> np.ndarray:
    """The other rows, centred anew, and scaled up if they have next to none of the variance."""
    # Very long rows drag the mean so far that all others seem to lie at one distance from it.
    middle = np.median(rows[:: max(len(rows) // _LEAST_SAMPLE_ROWS, 1)], axis=0)
    distances = np.linalg.norm(rows - middle, axis=1)
    longest = _LONGEST_ROW * np.median(distances)
    ordinary = rows[distances <= longest] if longest > 0 else rows
    ordinary = ordinary - ordinary.mean(axis=0)
    variance = np.vdot(ordinary, ordinary) / len(ordinary)
    if 0 < variance < _LEAST_ORDINARY_VARIANCE:
        ordinary *= math.sqrt(min(_LEAST_ORDINARY_VARIANCE / variance, _MOST_OVERSTATEMENT))
    return ordinary


def _bulk(rows: np.ndarray) -> float:
    """The variance that is left without the first few principal axes.

    It is 1 if no direction has anything to read, since no penalty would then do better.
    """
    products = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    variances = np.linalg.eigvalsh(products)[::-1] / len(rows)
    variances = variances[variances > _LEAST_VARIANCE]
    signal_axes = len(variances) - _count_of_white_axes(variances, max(rows.shape))
    if signal_axes == 0:
        return 1.0
    loud_axes = min(_MOST_LOUD_AXES, (len(variances) + 1) // 3)
    bulk = variances[loud_axes:].sum()
    if signal_axes == len(variances):
        return float(bulk)
    # In clean data the first axes are the signal, and the rest is faint white noise. A penalty as
    # faint as that would read nothing more, and would keep fits from converging.
    return float(max(bulk, _SIGNAL_AXES * variances[signal_axes - 1]))


def _count_of_white_axes(variances: np.ndarray, observations: int) -> int:
    """How many of the last variances differ just as a sample of white noise makes them, if any.

    By the law of Marchenko and Pastur, m such variances of n observations have a relative variance
    of m / n, and reach up to (1 + √(m / n))² times their mean.
    """
    noise = variances
    while len(noise) >= _LEAST_WHITE_AXES:
        ratio = len(noise) / observations
        edge = _EDGE_MARGIN * (1 + math.sqrt(ratio)) ** 2 * noise.mean()
        if noise[0] <= edge:
            margin = 1 + _SPREAD_MARGIN / len(noise)
            is_white = ratio / margin < noise.var() / noise.mean() ** 2 < ratio * margin
            return len(noise) if is_white else 0
        noise = noise[1:]
    return 0
