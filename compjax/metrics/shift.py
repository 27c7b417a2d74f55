"""D3: does a forward probe still work in another domain, or on other values of the factors?"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from compjax.arrays import ArrayLike, Numbers, Scalar, floats, like_numpy, safe_divide
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.fit_quality import defined_mean, pearson, pooled_r2
from compjax.metrics.halves import deal, folds_of
from compjax.numerics.scaling import in_range, penalty_on_values
from compjax.readouts.probe import Regression
from compjax.seeds import Stream

# A continuous label's ranks have a random parity, so its checkerboard has this many bands.
_BANDS = 4
_MOST_EXTRAPOLATIONS = 16


class ProbeTransfer(NamedTuple):
    """The result of `probe_transfer`."""

    pearson: Scalar
    """The headline: the mean signed correlation over the factors' columns."""
    zero_shot_r2: Scalar
    mean_corrected_r2: Scalar
    """With the target's features centred on their own mean."""
    calibrated_r2: Scalar
    """With a slope and an intercept for each column, fitted on one half and scored on the other."""


class Variable(NamedTuple):
    """A concept's codes, or a continuous label."""

    name: str
    values: np.ndarray
    ordered: bool
    continuous: bool

    @property
    def distinct_values(self) -> int:
        return len(np.unique(self.values))

    def coordinate(self) -> np.ndarray:
        """The values, scaled to run from -1 to 1."""
        return 2 * (self.values - self.values.min()) / (np.ptp(self.values) or 1) - 1


class Region(NamedTuple):
    """Rows to train on; the others are scored."""

    kind: str
    source: str
    target: str
    inside: np.ndarray
    predicted: np.ndarray | None
    """What to predict, where one-hot factors cannot serve: a probe never predicts a new value."""


@like_numpy()
def probe_transfer(
    source_features: ArrayLike,
    source_factors: ArrayLike,
    target_features: ArrayLike,
    target_factors: ArrayLike,
    *,
    alpha: Scalar | None = None,
    seed: int = 0,
) -> ProbeTransfer:
    """Fit a forward probe on the source's rows, and score it on the target's.

    Pass rows of different scenes. `alpha` is by default cross-validated within the source.

    >>> factors = np.random.default_rng(0).random((200, 2))
    >>> result = probe_transfer(factors[:100], factors[:100], 3 * factors[100:] + 7, factors[100:])
    >>> result.pearson > 0.99, result.calibrated_r2 > 0.99, result.zero_shot_r2 < -1
    (True, True, True)
    """
    source = checks.real_matrix(source_features, "source_features")
    target = checks.real_matrix(target_features, "target_features")
    known = checks.real_matrix(source_factors, "source_factors", len(source))
    actual = floats(checks.real_matrix(target_factors, "target_factors", len(target)))
    if source.shape[1] != target.shape[1] or known.shape[1] != actual.shape[1]:
        raise InputError("Source and target need equally wide features, and equally wide factors.")
    if min(len(source), len(target)) < 2:
        raise InputError("Source and target each need at least two rows.")
    trained = np.arange(len(source))
    scored = np.arange(len(target))
    source, unit = in_range(source)
    known, factor_unit = in_range(known)
    if unit != 1:
        target = floats(target) / unit
    penalty = None if alpha is None else penalty_on_values(checks.penalty(alpha), unit)
    probe = Regression(source, trained, folds_of(trained, seed)).fit(known, penalty)
    predicted = probe.predict(target, scored)
    return score_transfer(predicted, actual / factor_unit, probe.target_mean, scored, seed)


def score_transfer(
    predicted: Numbers, actual: Numbers, source_mean: Numbers, units: np.ndarray, seed: int
) -> ProbeTransfer:
    """Score a probe's predictions for the target's rows, which have these units."""
    fitting = deal(units, 2, seed, Stream.CALIBRATION) == 0
    return ProbeTransfer(
        pearson=defined_mean(pearson(predicted, actual)),
        zero_shot_r2=pooled_r2(predicted, actual),
        mean_corrected_r2=pooled_r2(predicted - predicted.mean(axis=0) + source_mean, actual),
        calibrated_r2=np.nan if fitting.all() else _calibrated_r2(predicted, actual, fitting),
    )


def _calibrated_r2(predicted: Numbers, actual: Numbers, fitting: np.ndarray) -> Scalar:
    """Fit a line from each predicted column to the true one on some rows, and score the rest."""
    inputs = predicted - predicted[fitting].mean(axis=0)
    mean = actual[fitting].mean(axis=0)
    products = (inputs[fitting] * (actual[fitting] - mean)).sum(axis=0)
    slopes = safe_divide(products, (inputs[fitting] ** 2).sum(axis=0), 0)
    return pooled_r2(inputs[~fitting] * slopes + mean, actual[~fitting])


def regions(variables: Sequence[Variable]) -> Iterator[Region]:
    """The splits of the factors' support that these variables allow."""
    # Two values have no inside and outside, and nothing to extrapolate from.
    scales = [
        variable for variable in variables if variable.ordered and variable.distinct_values > 2
    ]
    if scales:
        coordinates = np.column_stack([variable.coordinate() for variable in scales])
        # Rounded, so that points at one radius stay together.
        radii = np.linalg.norm(coordinates, axis=1).round(9)
        yield Region("radial", "inner half", "outer half", _lower_half(radii), coordinates)
    if len(variables) > 1:
        first, second, *_ = sorted(variables, key=lambda variable: -variable.distinct_values)
        even = (_ranks(first) + _ranks(second)) % 2 == 0
        names = f"{first.name} + {second.name}"
        yield Region("checkerboard", f"even {names}", f"odd {names}", even, None)
    for variable in scales[:_MOST_EXTRAPOLATIONS]:
        low = _lower_half(variable.values)
        # Each side needs two values: one to fit a slope, the other to have a variance.
        if min(len(np.unique(variable.values[side])) for side in (low, ~low)) > 1:
            yield Region(
                kind="extrapolation",
                source=f"low {variable.name}",
                target=f"high {variable.name}",
                inside=low,
                predicted=variable.coordinate()[:, None],
            )


def _lower_half(values: np.ndarray) -> np.ndarray:
    """The cut at the median that comes closest to halving the rows."""
    median = np.median(values)
    return min(values <= median, values < median, key=lambda side: abs(side.mean() - 0.5))


def _ranks(variable: Variable) -> np.ndarray:
    """Each row's place among the distinct values, or its band for a continuous label."""
    distinct, ranks = np.unique(variable.values, return_inverse=True)
    return ranks * min(_BANDS, len(distinct)) // len(distinct) if variable.continuous else ranks
