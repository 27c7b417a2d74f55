"""Intervals for a figure's expected value over new rows, cell effects and supports.

A row moves a figure twice: it is scored by some supports, and it trains the others. The first
effect is read off the rows, and the second from how the supports that hold a cell differ from those
that don't, as in the infinitesimal jackknife for bagging (Wager, Hastie and Efron, JMLR 2014).
All terms are linear in the data, so those of two analyses subtract.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from compjax.arrays import safe_divide
from compjax.metrics.intervals import FEWEST_UNITS, Interval

# Set by simulation: `python -m experiments.calibration` shows what they achieve on other seeds.
_COUNTED_TWICE, _QUANTILE = 0.85, 0.6
# Between a row's effects as scored and as training data; and the supports at which the measured
# correlation counts as much as that.
_USUAL_CORRELATION, _HALF_TRUSTED = 0.75, 25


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

    @classmethod
    def of_ratio(cls, parts: np.ndarray) -> "Terms":
        """From the (rows, 2) terms whose sums have the figure as their ratio."""
        top, bottom = safe_divide(parts, parts[:, 1].sum(dtype=float)).T
        return cls(float(top.sum()), top - top.sum() * bottom, (bottom > 0) * 1.0)

    def __sub__(self, other: "Terms") -> "Terms":
        return combined([self, other], [1.0, -1.0])


def combined(figures: Sequence[Terms], factors: Sequence[float] | None = None) -> Terms:
    """A weighted sum of figures; by default their mean."""
    weighted = list(zip(factors or [1 / len(figures)] * len(figures), figures, strict=True))
    families = dict.fromkeys(name for terms in figures for name in terms.supports)
    return Terms(
        sum(factor * terms.estimate for factor, terms in weighted),
        np.sum([factor * terms.rows for factor, terms in weighted], axis=0),
        np.sum([safe_divide(terms.weights, terms.weights.sum(), 0) for terms in figures], axis=0),
        {n: np.asarray(sum(f * t.supports.get(n, 0) for f, t in weighted)) for n in families},
        np.asarray(sum(factor * terms.refits for factor, terms in weighted)),
    )


def scored_terms(estimate: float, by_row: np.ndarray, weights: np.ndarray) -> Terms:
    """For a figure that is about the weighted mean of `by_row`, where that is not NaN."""
    weights = np.where(np.isnan(by_row), 0, weights)
    terms = Terms.of_ratio(np.column_stack([weights * np.nan_to_num(by_row), weights]))
    return Terms(float(estimate), terms.rows, weights)


def jackknife(estimates: np.ndarray) -> np.ndarray:
    """`Terms.refits`, from a figure's values without each fold of the training rows."""
    # Half its usual variance: training rows act largely in pairs, which a jackknife counts twice.
    return (estimates - estimates.mean(axis=0)) * np.sqrt((1 - 1 / len(estimates)) / 2)


def training_deviations(
    by_support: np.ndarray, by_row: np.ndarray, scored: np.ndarray, counts: Any, times: np.ndarray
) -> np.ndarray:
    """How much better the first supports do than others on the (supports, rows) that they score.

    `counts` weighs the rows, and `times` is how many supports in all score each.
    """
    counts = np.where(np.isnan(by_row), 0, counts)
    terms = counts * np.stack(
        [np.ones(len(by_row)), np.nan_to_num(by_row), safe_divide(1, times, 0)]
    )
    whole, usual, own = np.matmul(terms, scored.T, dtype=np.float32).astype(float)
    # A support is itself one of those that set the usual level.
    others = np.maximum(1 - safe_divide(own, whole, 0), 0.5)
    return np.nan_to_num(by_support[: len(scored)] - safe_divide(usual, whole)) / np.sqrt(others)


class _Effect(NamedTuple):
    by_row: np.ndarray
    variance: float


@dataclass(frozen=True, eq=False)
class Family:
    """Some supports, of `total` in all: for 'cells' or 'units', which ones each trains on."""

    total: int
    holds: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, total: int, trained: np.ndarray, codes: Mapping[str, np.ndarray]) -> "Family":
        """From the (supports, rows) that the first ones train on."""
        supports, rows = np.nonzero(trained)
        holds = {kind: np.zeros((len(trained), own.max() + 1), bool) for kind, own in codes.items()}
        for kind, own in codes.items():
            holds[kind][supports, own[rows]] = True
        return cls(total, holds)

    @cached_property
    def overlaps(self) -> dict[str, tuple[np.ndarray, float]]:
        """The centred masks, and the sum of squares of their Gram matrix."""
        found = {}
        for kind, masks in self.holds.items():
            centred = masks - masks.mean(axis=0, dtype=np.float32)
            gram = centred @ centred.T if len(centred) < centred.shape[1] else centred.T @ centred
            found[kind] = centred, float(np.square(gram).sum(dtype=float))
        return found


@dataclass(frozen=True, eq=False)
class Sampling:
    """What could have come out otherwise: rows, and what they share, and families of supports."""

    codes: Mapping[str, np.ndarray]
    """Each row's code among the 'units' (rows, scenes or groups), and perhaps the 'cells'."""
    families: Mapping[str, Family] = field(default_factory=dict)
    training: float = 1.0
    """The variance expected from training rows, over that from scored ones, before any is seen."""

    def interval(self, terms: Terms, tests: int = 1) -> Interval:
        """At 95%, for this many figures at once."""
        ways = self._clusterings(terms.weights)
        if not ways or not np.isfinite(terms.estimate):
            return Interval(terms.estimate, np.nan, np.nan)
        scored = self._product(terms.rows, terms.rows, ways)
        freedom = min(freedom for _, sign, freedom in ways if sign > 0)
        parts, counts = [], []
        for name, deviations in terms.supports.items():
            counts.append(known := int(np.isfinite(deviations).sum()))
            if known < 2:
                return Interval(terms.estimate, np.nan, np.nan)
            parts.append((np.nanvar(deviations, ddof=1) / self.families[name].total, known - 1.0))
        # What one support does on one row is in the spread of both the rows and the supports.
        # It makes up most of either where they are alike, and little where the rows' is larger.
        alike = min(float(safe_divide(sum(part for part, _ in parts), scored, 0)), 1)
        variance = scored = scored * (1 - _COUNTED_TWICE * alike**2)
        effects = [
            [
                self._trained(self.families[name], kind, own, scored)
                for kind in self.families[name].holds
            ]
            for name, own in terms.supports.items()
        ]
        # Cells and units measure the same training rows. Between two families they partly cancel.
        if effects := [found for each in effects if (found := [e for e in each if e.variance])]:
            trained = np.mean([np.mean([effect.variance for effect in each]) for each in effects])
            trained /= len(effects)
            both = np.sqrt(scored * trained)
            seen = np.mean(
                [self._product(terms.rows, e.by_row, ways) for each in effects for e in each]
            )
            trust = min(counts) / (min(counts) + _HALF_TRUSTED)
            together = trust * np.clip(seen, -both, both) + (1 - trust) * _USUAL_CORRELATION * both
            variance = max(scored + trained + 2 * together, scored)
        parts += [(variance, freedom), (np.sum(terms.refits**2), len(terms.refits))]
        # Welch and Satterthwaite's degrees of freedom.
        total = sum(variance for variance, _ in parts)
        freedom = float(safe_divide(total**2, sum(v**2 / count for v, count in parts), 1))
        reach = float(stdtrit(freedom, 1 - 0.025 / tests) * np.sqrt(total))
        return Interval(terms.estimate, terms.estimate - reach, terms.estimate + reach)

    @cached_property
    def _crossed(self) -> np.ndarray:
        units, cells = self.codes["units"], self.codes["cells"]
        return np.unique(cells.astype(np.int64) * len(units) + units, return_inverse=True)[1]

    def _clusterings(self, weights: np.ndarray) -> list[tuple[np.ndarray, int, float]]:
        """Rows of one cell or one unit go together: the codes, a sign, and degrees of freedom."""
        ways = []
        for codes in self.codes.values():
            sums = np.bincount(codes, weights)
            if np.count_nonzero(sums) >= FEWEST_UNITS:
                ways.append((codes, 1, max(sums.sum() ** 2 / np.sum(sums**2) - 1, 1.0)))
            elif codes is self.codes["units"]:
                return []
        return [*ways, (self._crossed, -1, 0.0)] if len(ways) == 2 else ways

    @staticmethod
    def _product(
        left: np.ndarray, right: np.ndarray, ways: Sequence[tuple[np.ndarray, int, float]]
    ) -> float:
        """Clustered two ways (Cameron et al. 2011). A variance is at least each way's."""
        each = [
            sign * np.bincount(codes, left) @ np.bincount(codes, right) for codes, sign, _ in ways
        ]
        return float(max(sum(each), *each) if left is right else sum(each))

    def _trained(self, family: Family, kind: str, deviations: np.ndarray, scored: float) -> _Effect:
        """The effect of the cells or units as training data.

        If each adds a random amount to the supports that hold it, two supports deviate alike in
        proportion to their overlap. That regression gives the amounts' variance.
        """
        if not (known := np.isfinite(deviations)).all():
            return self._trained(
                Family(0, {kind: family.holds[kind][known]}), kind, deviations[known], scored
            )
        (centred, squares), codes = family.overlaps[kind], self.codes[kind]
        held, deviations = family.holds[kind].mean(axis=0), deviations - deviations.mean()
        spreads, total = len(centred) * held * (1 - held), deviations @ deviations
        if not (total > 0 and spreads.any()):
            return _Effect(np.zeros(len(codes)), 0.0)
        sums = (deviations.astype(np.float32) @ centred).astype(float)
        own = spreads.sum() / (len(centred) - 1)
        information = max(squares - own * spreads.sum(), 1e-6 * squares)
        most = total / spreads.sum() * (held @ held)
        found = (sums @ sums - own * total) / information * (held @ held)
        doubt = most * own * np.sqrt(2 / information)
        by_unit = safe_divide(held * sums, spreads * np.bincount(codes, minlength=len(held)), 0)
        return _Effect(by_unit[codes], _likely(found, doubt, most, self.training * scored))


def _likely(found: float, doubt: float, most: float, usual: float) -> float:
    """A cautious estimate of a variance between 0 and `most`, measured with a normal error.

    Few supports measure it poorly. The prior is wide, and has `usual` as its median.
    """
    usual = max(usual, 1e-3 * most)
    shares = (np.arange(512) + 0.5) / 512 * most / (most + usual)
    candidates = usual * shares / (1 - shares)
    misfit = np.square((candidates - found) / doubt) / 2
    mass = np.cumsum(np.exp(misfit.min() - misfit))
    return float(candidates[np.searchsorted(mass, mass[-1] * _QUANTILE)])
