"""A comparison's tables as grids of text, which the terminal and the page both show."""

import math
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import pandas as pd

from compjax.report.comparison_tables import MEASURED_BY, Tables
from compjax.report.measures import KEYS, Measure, Scope
from compjax.results.keys import OUTCOMES

_MOST_COLUMNS = 6
_PAIRED = (
    "Both analyses share their rows and supports. In bold, the interval excludes 0: the "
    "difference lies beyond the choice of rows, cell effects and supports."
)
_UNPAIRED = (
    "An unpaired interval takes the two analyses' errors to be independent, so it is usually too "
    "wide. It stands in where an analysis did not store what pairing takes."
)
_UNREAD = "†: some concept is not clearly above chance, and that alone can make this figure low."
_LOSSES = [f"composition.{cause}_loss" for cause in ("readout", "interaction", "overlap")]
_BY = {
    Scope.CONCEPTS: "by concept",
    Scope.DIRECTIONS: "by direction",
    Scope.DOMAINS: "by source and target",
}


class Cell(NamedTuple):
    value: str
    span: str = ""
    clear: bool = False
    """Whether this is a difference whose interval excludes 0."""
    note: str = ""
    """A direction's verdict, or that an interval is unpaired."""
    is_unread: bool = False
    """As for a `Reading`. A difference has it from either side."""


_MISSING = Cell("n/a")


class Row(NamedTuple):
    name: str
    cells: list[Cell]


class Grid(NamedTuple):
    title: str
    reading: str
    heads: list[str]
    """One for the rows' names, and then one for each cell."""
    rows: list[Row]

    @property
    def footnote(self) -> str:
        """What the dagger means, if any cell has one."""
        return _UNREAD if any(cell.is_unread for row in self.rows for cell in row.cells) else ""


def grids(tables: Tables, *, brief: bool) -> list[Grid]:
    """All grids that have anything in them. If `brief`, the lesser details are left out."""
    heads = {measure: measure.short for measure in tables.headlines}
    reading = "With 95% intervals. A low D1 does not mean a bad encoder."
    of_values = [_of_values(tables, heads, "Each analysis", reading)]
    of_differences = [_of_differences(tables, heads, "")]
    for scope in (Scope.DIRECTIONS, Scope.DOMAINS) if brief else _BY:
        details = tables.details(scope)
        if scope is Scope.DIRECTIONS and not brief:
            details += [measure._replace(key=loss) for loss in _LOSSES for measure in details]
        for label, group in groupby(details, lambda measure: measure.label):
            heads = {measure: measure.about for measure in group}
            title = f"{label}, {_BY[scope]}{_shortfall(tables, list(heads))}"
            of_values.append(_of_values(tables, heads, title, "With 95% intervals."))
            stands_in = not tables.headlines and next(iter(heads)).is_accuracy
            if stands_in or not brief:
                of_differences.append(_of_differences(tables, heads, f": {title}"))
    found = [*of_values, *of_differences, *_of_correlations(tables.correlations)]
    return [part for grid in found if grid.rows for part in _narrowed(grid) if part.rows]


def _shortfall(tables: Tables, shown: list[Measure]) -> str:
    """Say so if the measures are those of only some subjects."""
    first = shown[0]
    total = sum(
        (one.key, one.scope, one.method) == (first.key, first.scope, first.method)
        for one in tables.measures
    )
    return f" ({len(shown)} of {total}; the long table has all)" if len(shown) < total else ""


def _of_values(tables: Tables, heads: Mapping[Measure, str], title: str, reading: str) -> Grid:
    """A row for each analysis, and a column for each measure."""
    cells = {}
    for name, readings in tables.readings.items():
        for measure in heads.keys() & readings.keys():
            found = readings[measure]
            cell = _cell(found.value, *found.interval or (None, None))
            cell = cell._replace(note=found.verdict or "", is_unread=found.is_unread)
            cells[tables.short_names[name], measure] = cell
    return _arranged(title, reading, "analysis", heads, cells)


def _of_differences(tables: Tables, heads: Mapping[Measure, str], of_what: str) -> Grid:
    """A row for each two analyses that have differences, and a column for each measure."""
    short = tables.short_names
    shown = [found for found in tables.differences if found.measure in heads]
    cells = {}
    for found in shown:
        sides = [tables.readings[name][found.measure] for name in (found.name, found.reference)]
        cell = _cell(found.difference, found.low, found.high, sign="+")._replace(
            clear=found.is_clear,
            note="" if found.paired else "unpaired",
            is_unread=any(side.is_unread for side in sides),
        )
        cells[f"{short[found.name]} minus {short[found.reference]}", found.measure] = cell
    if all(found.paired for found in shown):
        return _arranged(f"Paired differences{of_what}", _PAIRED, "", heads, cells)
    return _arranged(f"Differences{of_what}", f"{_PAIRED} {_UNPAIRED}", "", heads, cells)


def _of_correlations(correlations: pd.DataFrame) -> Iterator[Grid]:
    """For each rule: a row for each diagnostic, and a column for each outcome."""
    heads = {Measure(key): KEYS[key].short for key in OUTCOMES}
    reading = (
        "Spearman's correlation of each diagnostic with transfer and stability, over the "
        "analyses. Intervals resample analyses, or their clusters, and take at least four."
    )
    for (rule, method), entries in correlations.groupby(["rule", MEASURED_BY], sort=False):
        cells = {}
        for entry in entries.to_dict("records"):
            cell = _cell(entry["correlation"], entry["low"], entry["high"], sign="+")
            cells[KEYS[entry["diagnostic"]].short, Measure(entry["outcome"])] = cell
        title = f"Rank correlations under the rule {rule}" if rule else "Rank correlations"
        yield _arranged(f"{title} ({method})" if method else title, reading, "", heads, cells)


def _narrowed(grid: Grid) -> Iterator[Grid]:
    """Split a grid of too many columns for a page into several of about equal width."""
    name_head, *heads = grid.heads
    count = math.ceil(len(heads) / _MOST_COLUMNS)
    width = math.ceil(len(heads) / count)
    for start in range(0, len(heads), width):
        columns = slice(start, start + width)
        rows = [Row(row.name, row.cells[columns]) for row in grid.rows]
        yield Grid(
            title=f"{grid.title}, continued" if start else grid.title,
            reading="" if start else grid.reading,
            heads=[name_head, *heads[columns]],
            rows=[row for row in rows if set(row.cells) != {_MISSING}],
        )


def _cell(value: float, low: float | None, high: float | None, sign: str = "") -> Cell:
    form = f"{sign}z.3f"
    span = "" if pd.isna(low) else f"{low:{form}} to {high:{form}}"
    return Cell("n/a" if pd.isna(value) else format(value, form), span)


def _arranged(
    title: str,
    reading: str,
    name_head: str,
    heads: Mapping[Measure, str],
    cells: Mapping[tuple[str, Measure], Cell],
) -> Grid:
    """Lay out cells that are given by their row's name and their measure. None is all empty."""
    names = dict.fromkeys(name for name, _ in cells)
    present = {measure for _, measure in cells}
    columns = [measure for measure in heads if measure in present]
    rows = [
        Row(name, [cells.get((name, column), _MISSING) for column in columns]) for name in names
    ]
    return Grid(title, reading, [name_head, *(heads[column] for column in columns)], rows)
