"""All that a comparison holds, and which of its measures are shown."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from compjax.report import axes, measures
from compjax.report.axes import Names
from compjax.report.measures import (
    ACCURACY,
    BALANCED,
    KEYS,
    UNSEEN,
    WORST_DIRECTION,
    WORST_PARTS,
    Measure,
    Readings,
    Scope,
    hidden_extremes,
)

MEASURED_BY = "measured_by"
"""The column that says how figures were measured, where that differs."""
# Balanced accuracy gets a column where it differs from accuracy by this much.
_SKEW = 0.02
# Where another key says the same better, these are left to comparison.csv.
_SUPERSEDED = {
    "stability.disagreement": "stability.heldout_disagreement",
    "factorization.r2": "factorization.r2_projected_heldout",
}
# The keys that are shown subject by subject, and for how many subjects.
_DETAILED = {
    Scope.DOMAINS: ("across.accuracy", "across.auroc"),
    Scope.DIRECTIONS: (UNSEEN,),
    Scope.CONCEPTS: ("split.unseen_accuracy", ACCURACY, "linearity.forward_r2"),
}
_MOST_SUBJECTS = 12


class Difference(NamedTuple):
    """The figure of the analysis `name` less that of `reference`."""

    name: str
    reference: str
    measure: Measure
    difference: float
    low: float
    high: float
    paired: bool

    @property
    def is_clear(self) -> bool:
        """Whether the interval excludes 0."""
        return self.low > 0 or self.high < 0


class Best(NamedTuple):
    """The highest of several layers. `Comparison.best` describes the fields."""

    measure: Measure
    name: str | None
    value: float
    optimism: float
    corrected: float
    among: list[str]
    """The names of the analyses that competed."""
    beats_chance: bool
    level_with: list[str]


@dataclass(frozen=True, eq=False)
class Tables:
    table: pd.DataFrame
    """As `Comparison.table`."""
    readings: dict[str, Readings]
    """By the analysis's name."""
    measures: list[Measure]
    """All that any analysis has."""
    differences: list[Difference]
    best: list[Best]
    correlations: pd.DataFrame
    warnings: list[str]
    axes: list[str]
    """The columns of `table` that a sweep varied."""
    settings: list[str]
    """The axes that are options of an analysis, and no other embeddings."""

    @cached_property
    def short_names(self) -> dict[str, str]:
        """What people are shown in place of each name. Programs rely on the files' full ones."""
        return axes.short_names(self.table, self.axes)

    @cached_property
    def headlines(self) -> list[Measure]:
        """The measures of the whole that are worth a column."""
        table = self.table
        keys = [key for key, row in KEYS.items() if row.role and _SUPERSEDED.get(key) not in table]
        if self.transfer_repeats_composition:
            keys = [key for key in keys if key not in (ACCURACY, BALANCED)]
        elif BALANCED in table and (table[BALANCED] - table[ACCURACY]).abs().max() < _SKEW:
            keys.remove(BALANCED)
        shown = [measure for measure in self._of(Scope.WHOLE) if measure.key in keys]
        return self.with_worst_parts(sorted(shown, key=_comes_later))

    @property
    def transfer_repeats_composition(self) -> bool:
        """Whether, in every analysis, the two score the same readouts on the same rows."""
        table = self.table.reindex(columns=["rule", UNSEEN])
        return bool((table["rule"] == "combinations").all() and table[UNSEEN].notna().all())

    @property
    def usual(self) -> list[Measure]:
        """The measures of a table or a figure for which none were chosen."""
        return self.headlines or self.details(Scope.DOMAINS)

    def details(self, scope: Scope) -> list[Measure]:
        """The measures by which concepts, directions or domains are shown, for the first few."""
        found = [measure for measure in self._of(scope) if measure.key in _DETAILED[scope]]
        if scope is Scope.DOMAINS:
            # Of too many, those that cross domains say most.
            ranked = sorted(found, key=lambda one: one.subject.source == one.subject.target)
        else:
            keys = [key for key in _DETAILED[scope] if any(one.key == key for one in found)]
            found = sorted((one for one in found if one.key == keys[0]), key=self._mean)
            ranked = found
        subjects = list(dict.fromkeys(measure.subject for measure in ranked))
        if scope is Scope.CONCEPTS and len(subjects) < 2:
            return []  # A single concept is the whole.
        return [measure for measure in found if measure.subject in subjects[:_MOST_SUBJECTS]]

    def chosen(self, names: Names, among: Iterable[str] | None = None) -> list[Measure]:
        """The measures that a user names, as far as these analyses, or any, have them."""
        analyses = self.readings if among is None else among
        present = {measure for name in analyses for measure in self.readings[name]}
        found = measures.chosen([one for one in self.measures if one in present], names)
        return self.with_worst_parts(found)

    def with_worst_parts(self, shown: list[Measure]) -> list[Measure]:
        """Let its worst part follow each mean that would otherwise pass for chance."""
        completed = []
        for measure in shown:
            completed.append(measure)
            if measure.scope is Scope.WHOLE and measure.key in WORST_PARTS:
                having = [own for own in self.readings.values() if measure in own]
                if any(hidden_extremes(own, measure) for own in having):
                    completed.append(measure._replace(key=WORST_PARTS[measure.key]))
        return list(dict.fromkeys(completed))

    def frame(self, shown: Iterable[Measure]) -> pd.DataFrame:
        """Each analysis's description, and for each measure a column with each of the `ENDINGS`."""
        columns = {}
        for measure in shown:
            numbers = [_numbers(own, measure) for own in self.readings.values()]
            for ending, column in zip(axes.ENDINGS, zip(*numbers, strict=True), strict=True):
                columns[measure.column + ending] = column
        figures = pd.DataFrame(columns, self.table.index, dtype=float)
        return self.table[axes.descriptive(self.table)].join(figures)

    def _of(self, scope: Scope) -> list[Measure]:
        return [measure for measure in self.measures if measure.scope is scope]

    def _mean(self, measure: Measure) -> float:
        """The mean over the analyses, by which the worst subjects come first."""
        values = [own[measure].value for own in self.readings.values() if measure in own]
        return sum(values) / len(values)


def _comes_later(measure: Measure) -> bool:
    """The figures of a given split and of unseen combinations come first."""
    return not (measure.key in (UNSEEN, WORST_DIRECTION) or measure.key.startswith("split"))


def _numbers(readings: Readings, measure: Measure) -> tuple[float | None, ...]:
    if measure not in readings:
        return (None,) * len(axes.ENDINGS)
    reading = readings[measure]
    low, high = reading.interval or (None, None)
    return reading.value, low, high, reading.chance, reading.is_unread
