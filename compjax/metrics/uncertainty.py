"""Intervals for a figure's expected value over new rows, cell effects and supports.

A row moves a figure twice: it is scored by some supports, and it trains the others. The first
effect is read off the rows, and the second from how the supports that hold a cell differ from those
that don't, as in the infinitesimal jackknife for bagging (Wager, Hastie and Efron, JMLR 2014).
All terms are linear in the data, so those of two analyses subtract.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from compjax.arrays import safe_divide
from compjax.metrics.intervals import FEWEST_UNITS, Interval
from compjax.threads import blas_threads_for

# Set by simulation: `python -m experiments.calibration` shows what they achieve on other seeds.
# The share of the rows' variance that is in the supports' too, where the two are equally large.
_COUNTED_TWICE = 0.85
# The quantile of its posterior that stands for the variance from training rows.
_QUANTILE = 0.6
# Between a row's effects as scored and as training data.
_USUAL_CORRELATION = 0.75
# With this many supports, the measured correlation counts as much as the usual one.
_HALF_TRUSTED = 25
_CANDIDATE_VARIANCES = 512


@dataclass(frozen=True, eq=False)
class Terms:
    """A figure, and the deviations that make up its error."""

    estimate: float
    rows: np.ndarray
    """Each row's part as a scored row. They sum to about 0."""
    weights: np.ndarray
    """How much each row counts."""
    supports: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each family of supports, what each one's training rows add. NaN where it is unknown."""
    refits: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """Deviations from refitting, whose squares add to the variance."""
    slack: float = 0.0
    """How far the method itself may be off, as a standard deviation."""

    @classmethod
    def of_ratio(cls, parts: np.ndarray) -> "Terms":
        """From each row's (rows, 2) parts of the numerator and the denominator of a figure."""
        top, bottom = safe_divide(parts, parts[:, 1].sum(dtype=float)).T
        ratio = float(top.sum())
        return cls(ratio, rows=top - ratio * bottom, weights=(bottom > 0).astype(float))

    def __sub__(self, other: "Terms") -> "Terms":
        return combined([self, other], [1.0, -1.0])


def combined(figures: Sequence[Terms], factors: Sequence[float] | None = None) -> Terms:
    """A weighted sum of figures; by default their mean."""
    if not factors:
        factors = [1 / len(figures)] * len(figures)

    def weighted_sum(parts: Iterable[np.ndarray | float]) -> np.ndarray:
        return np.asarray(sum(factor * part for factor, part in zip(factors, parts, strict=True)))

    families = dict.fromkeys(name for terms in figures for name in terms.supports)
    shares = [safe_divide(terms.weights, terms.weights.sum(), 0) for terms in figures]
    return Terms(
        estimate=float(weighted_sum(terms.estimate for terms in figures)),
        rows=weighted_sum(terms.rows for terms in figures),
        weights=np.sum(shares, axis=0),
        supports={
            name: weighted_sum(terms.supports.get(name, 0) for terms in figures)
            for name in families
        },
        refits=weighted_sum(terms.refits for terms in figures),
        slack=float(weighted_sum(terms.slack for terms in figures)),
    )


def scored_terms(estimate: float, by_row: np.ndarray, weights: np.ndarray) -> Terms:
    """The terms of a figure that is about the weighted mean of `by_row`, where that is defined."""
    weights = np.where(np.isnan(by_row), 0, weights)
    terms = Terms.of_ratio(np.column_stack([weights * np.nan_to_num(by_row), weights]))
    return Terms(float(estimate), terms.rows, weights)


def jackknife(estimates: np.ndarray) -> np.ndarray:
    """`Terms.refits`, from a figure's values without each fold of the training rows."""
    # Half its usual variance: training rows act largely in pairs, which a jackknife counts twice.
    return (estimates - estimates.mean(axis=0)) * np.sqrt((1 - 1 / len(estimates)) / 2)


def training_deviations(
    by_support: np.ndarray,
    by_row: np.ndarray,
    scored: np.ndarray,
    counts: np.ndarray | float | int,
    times: np.ndarray,
) -> np.ndarray:
    """How much better the first supports do than others on the (supports, rows) that they score.

    `counts` weighs the rows, and `times` is how many supports in all score each.
    """
    counts = np.where(np.isnan(by_row), 0, counts)
    row_terms = counts * np.stack(
        [np.ones(len(by_row)), np.nan_to_num(by_row), safe_divide(1, times, 0)]
    )
    # For each support, over the rows that it scores: their weight, the weighted sum of their usual
    # level, and of the support's own share in that level.
    weight, usual, own = (scored @ row_terms.T.astype(np.float32)).T.astype(float)
    deviations = np.nan_to_num(by_support[: len(scored)] - safe_divide(usual, weight))
    # A support is itself one of those that set the usual level.
    share_of_others = np.maximum(1 - safe_divide(own, weight, 0), 0.5)
    return deviations / np.sqrt(share_of_others)


class _Overlaps(NamedTuple):
    """How the supports of a family overlap in one kind of thing."""

    centred: np.ndarray
    """Their masks, less the mean mask."""
    squares: float
    """The sum of squares of the Gram matrix of those."""


@dataclass(frozen=True, eq=False)
class Family:
    """Some supports, of `total` in all: for 'cells' or 'units', which ones each trains on.

    Supports that differ mostly by design have no `holds`. Their overlaps would show that design,
    and not what single rows do, so those are taken to do the usual.
    """

    total: int
    holds: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, total: int, trained: np.ndarray, codes: Mapping[str, np.ndarray]) -> "Family":
        """From the (supports, rows) that the first ones train on, and each kind's codes of rows."""
        supports, rows = np.nonzero(trained)
        holds = {}
        for kind, row_codes in codes.items():
            holds[kind] = np.zeros((len(trained), row_codes.max() + 1), bool)
            holds[kind][supports, row_codes[rows]] = True
        return cls(total, holds)

    @cached_property
    def overlaps(self) -> dict[str, _Overlaps]:
        found = {}
        for kind, masks in self.holds.items():
            centred = masks - masks.mean(axis=0, dtype=np.float32)
            # Both products have the same sum of squares, so the smaller one is formed.
            wide = centred if len(centred) < centred.shape[1] else centred.T
            with blas_threads_for(wide.size * len(wide)):
                gram = wide @ wide.T
            found[kind] = _Overlaps(centred, float(np.square(gram).sum(dtype=float)))
        return found


class _Clustering(NamedTuple):
    """One way in which rows go together."""

    codes: np.ndarray
    sign: int
    """-1 for the intersection of two others, which both have counted."""
    freedom: float


class _Variance(NamedTuple):
    """One independent part of a figure's variance."""

    size: float
    freedom: float


class _Effect(NamedTuple):
    """What cells or units do to a figure as training data."""

    by_row: np.ndarray
    variance: float


@dataclass(frozen=True, eq=False)
class Sampling:
    """What could have come out otherwise: rows, and what they share, and families of supports."""

    codes: Mapping[str, np.ndarray]
    """Each row's code among the 'units' (rows, scenes or groups), and perhaps the 'cells'."""
    families: Mapping[str, Family] = field(default_factory=dict)
    training: float = 1.0
    """The variance expected from training rows, over that from scored ones, before any is seen."""

    def interval(self, terms: Terms, tests: int = 1) -> Interval:
        """A figure's interval, at 95% for this many figures at once."""
        clusterings = self._clusterings(terms.weights)
        known = {name: int(np.isfinite(own).sum()) for name, own in terms.supports.items()}
        if not clusterings or not np.isfinite(terms.estimate) or min(known.values(), default=2) < 2:
            return Interval(terms.estimate, np.nan, np.nan)

        parts = [
            _Variance(float(np.nanvar(own, ddof=1)) / self.families[name].total, known[name] - 1)
            for name, own in terms.supports.items()
        ]
        scored = _clustered_variance(terms.rows, clusterings)
        if known and not any(self.families[name].holds for name in known):
            of_rows = scored * (1 + self.training + 2 * _USUAL_CORRELATION * self.training**0.5)
        else:
            # What one support does on one row is in the spread of both the rows and the supports.
            # It makes up most of either where they are alike, and little where the rows' is larger.
            alike = min(float(safe_divide(sum(part.size for part in parts), scored, 0)), 1)
            scored *= 1 - _COUNTED_TWICE * alike**2
            fewest = min(known.values(), default=0)
            of_rows = self._with_training(terms, scored, clusterings, fewest)
        parts.append(_Variance(of_rows, min(way.freedom for way in clusterings if way.sign > 0)))
        parts.append(_Variance(float(np.sum(terms.refits**2)), len(terms.refits)))
        parts.append(_Variance(terms.slack**2, np.inf))

        # Welch and Satterthwaite's degrees of freedom.
        total = sum(part.size for part in parts)
        doubt = sum(part.size**2 / part.freedom for part in parts)
        freedom = float(safe_divide(total**2, doubt, 1))
        reach = float(stdtrit(freedom, 1 - 0.025 / tests) * np.sqrt(total))
        return Interval(terms.estimate, terms.estimate - reach, terms.estimate + reach)

    def unnoticed_share(self, terms: Terms) -> float:
        """The rule of three: where all scored units agree, this share of others might not."""
        return 3 / max(int(np.count_nonzero(np.bincount(self.codes["units"], terms.weights))), 1)

    def _clusterings(self, weights: np.ndarray) -> list[_Clustering]:
        """The ways in which rows of these weights go together. None if the units are too few."""
        clusterings = []
        for kind, codes in self.codes.items():
            sums = np.bincount(codes, weights)
            if np.count_nonzero(sums) >= FEWEST_UNITS:
                effective_count = sums.sum() ** 2 / np.sum(sums**2)
                clusterings.append(_Clustering(codes, 1, max(effective_count - 1, 1.0)))
            elif kind == "units":
                return []
        if len(clusterings) == 2:
            clusterings.append(_Clustering(self._units_within_cells, -1, 0.0))
        return clusterings

    @cached_property
    def _units_within_cells(self) -> np.ndarray:
        units, cells = self.codes["units"], self.codes["cells"]
        return np.unique(cells.astype(np.int64) * len(units) + units, return_inverse=True)[1]

    def _with_training(
        self, terms: Terms, scored: float, clusterings: list[_Clustering], supports: int
    ) -> float:
        """The variance from the rows in both of their roles, given that as `scored` rows alone."""
        by_family = []
        for name, deviations in terms.supports.items():
            family = self.families[name]
            effects = [self._effect(family, kind, deviations, scored) for kind in family.holds]
            effects = [effect for effect in effects if effect.variance]
            if effects:
                by_family.append(effects)
        if not by_family:
            return scored

        # Cells and units measure the same training rows. Between two families they partly cancel.
        variances = [np.mean([effect.variance for effect in effects]) for effects in by_family]
        trained = np.mean(variances) / len(by_family)

        covariances = [
            sum(_clustered_products(terms.rows, effect.by_row, clusterings))
            for effects in by_family
            for effect in effects
        ]
        most = np.sqrt(scored * trained)
        measured = np.clip(np.mean(covariances), -most, most)
        trust = supports / (supports + _HALF_TRUSTED)
        covariance = trust * measured + (1 - trust) * _USUAL_CORRELATION * most
        return max(float(scored + trained + 2 * covariance), scored)

    def _effect(self, family: Family, kind: str, deviations: np.ndarray, scored: float) -> _Effect:
        """Estimate what the cells or the units do as training data.

        If each adds a random amount to the supports that hold it, two supports deviate alike in
        proportion to their overlap. That regression gives the amounts' variance.
        """
        known = np.isfinite(deviations)
        if not known.all():
            family = Family(family.total, {kind: family.holds[kind][known]})
            deviations = deviations[known]
        codes = self.codes[kind]
        overlaps = family.overlaps[kind]
        supports = len(deviations)
        deviations = deviations - deviations.mean()
        squares = deviations @ deviations
        # For each cell or unit: the share of supports that hold it, and its masks' sum of squares.
        held = family.holds[kind].mean(axis=0)
        spreads = supports * held * (1 - held)
        if not (squares > 0 and spreads.any()):
            return _Effect(np.zeros(len(codes)), 0.0)

        sums = (deviations.astype(np.float32) @ overlaps.centred).astype(float)
        # A support's overlap with itself says nothing, so it is taken out of the regression.
        own_overlap = spreads.sum() / (supports - 1)
        information = max(overlaps.squares - own_overlap * spreads.sum(), 1e-6 * overlaps.squares)
        # An amount moves the figure in proportion to the share of supports that hold it.
        reach = held @ held
        found = (sums @ sums - own_overlap * squares) / information * reach
        most = squares / spreads.sum() * reach
        doubt = most * own_overlap * np.sqrt(2 / information)

        by_code = safe_divide(held * sums, spreads * np.bincount(codes, minlength=len(held)), 0)
        return _Effect(by_code[codes], _likely(found, doubt, most, self.training * scored))


def _clustered_products(
    left: np.ndarray, right: np.ndarray, clusterings: list[_Clustering]
) -> list[float]:
    """The terms that add up to a covariance that is clustered two ways (Cameron et al. 2011)."""
    return [
        float(way.sign * np.bincount(way.codes, left) @ np.bincount(way.codes, right))
        for way in clusterings
    ]


def _clustered_variance(deviations: np.ndarray, clusterings: list[_Clustering]) -> float:
    """The variance of their sum. It is taken to be at least what either way alone gives."""
    products = _clustered_products(deviations, deviations, clusterings)
    return max(sum(products), *products)


def _likely(found: float, doubt: float, most: float, usual: float) -> float:
    """A cautious estimate of a variance between 0 and `most`, measured with a normal error.

    Few supports measure it poorly. The prior is wide, and has `usual` as its median.
    """
    usual = max(usual, 1e-3 * most)
    # Under the prior, variance / (variance + usual) is uniform.
    steps = (np.arange(_CANDIDATE_VARIANCES) + 0.5) / _CANDIDATE_VARIANCES
    shares = steps * most / (most + usual)
    candidates = usual * shares / (1 - shares)
    misfit = np.square((candidates - found) / doubt) / 2
    mass = np.cumsum(np.exp(misfit.min() - misfit))
    return float(candidates[np.searchsorted(mass, mass[-1] * _QUANTILE)])
