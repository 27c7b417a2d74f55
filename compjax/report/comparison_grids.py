"""A comparison's tables as grids of text, which the terminal and the page both show."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from compjax.results.keys import SHORT_NAMES

_MOST_COLUMNS = 6


class Cell(NamedTuple):
    value: str
    span: str
    clear: bool = False
    """Whether this is a difference whose interval excludes 0."""


class Row(NamedTuple):
    name: str
    cells: list[Cell]


class Grid(NamedTuple):
    title: str
    reading: str
    heads: list[str]
    """One for the rows' names, and then one for each cell."""
    rows: list[Row]


def of_analyses(table: pd.DataFrame, keys: list[str]) -> Grid:
    """A row for each analysis, and a column for each key."""
    rows = []
    for entry in table.to_dict("records"):
        cells = [
            _cell(entry[key], entry.get(f"{key}.low"), entry.get(f"{key}.high")) for key in keys
        ]
        rows.append(Row(entry["name"], cells))
    reading = "With 95% intervals. A low D1 does not mean a bad encoder."
    return Grid("Each analysis", reading, ["analysis", *(SHORT_NAMES[key] for key in keys)], rows)


def of_differences(differences: pd.DataFrame, keys: list[str]) -> Grid:
    """A row for each two analyses that are paired, and a column for each key that they share."""
    cells = {}
    for entry in differences.to_dict("records"):
        if entry["key"] in keys:
            cell = _cell(entry["difference"], entry["low"], entry["high"], sign="+")
            name = f"{entry['name']} minus {entry['reference']}"
            clear = excludes_zero(entry["low"], entry["high"])
            cells[name, entry["key"]] = cell._replace(clear=clear)
    reading = (
        "Both analyses share their rows and supports. In bold, the interval excludes 0: the "
        "difference lies beyond the choice of rows, cell effects and supports."
    )
    return _arranged("Paired differences", reading, cells, keys)


def of_correlations(correlations: pd.DataFrame, rule: str, keys: list[str]) -> Grid:
    """A row for each diagnostic, and a column for each outcome among the keys."""
    cells = {}
    for entry in correlations[correlations["rule"] == rule].to_dict("records"):
        cell = _cell(entry["correlation"], entry["low"], entry["high"], sign="+")
        cells[SHORT_NAMES[entry["diagnostic"]], entry["outcome"]] = cell
    title = f"Rank correlations under the rule {rule}" if rule else "Rank correlations"
    reading = (
        "Spearman's correlation of each diagnostic with transfer and stability, over the "
        "analyses. Intervals resample analyses, or their clusters, and take at least four. "
        "Of fewer than about ten they are too narrow."
    )
    return _arranged(title, reading, cells, keys)


def narrowed(grid: Grid) -> Iterator[Grid]:
    """Split a grid of too many columns for a page into several of about equal width."""
    name_head, *heads = grid.heads
    if len(heads) <= _MOST_COLUMNS:
        yield grid
        return
    count = math.ceil(len(heads) / _MOST_COLUMNS)
    width = math.ceil(len(heads) / count)
    for start in range(0, len(heads), width):
        columns = slice(start, start + width)
        yield Grid(
            title=f"{grid.title}, continued" if start else grid.title,
            reading="" if start else grid.reading,
            heads=[name_head, *heads[columns]],
            rows=[Row(row.name, row.cells[columns]) for row in grid.rows],
        )


def excludes_zero(low: float, high: float) -> bool:
    return bool(low > 0 or high < 0)


def _cell(value: float, low: float | None, high: float | None, sign: str = "") -> Cell:
    form = f"{sign}z.3f"
    span = "" if pd.isna(low) else f"{low:{form}} to {high:{form}}"
    return Cell("n/a" if pd.isna(value) else format(value, form), span)


def _arranged(
    title: str, reading: str, cells: dict[tuple[str, str], Cell], keys: list[str]
) -> Grid:
    """Lay out cells that are given by their row's name and their key. Columns follow `keys`."""
    names = dict.fromkeys(name for name, _ in cells)
    present = {key for _, key in cells}
    columns = [key for key in keys if key in present]
    missing = Cell("n/a", "")
    rows = [Row(name, [cells.get((name, key), missing) for key in columns]) for name in names]
    return Grid(title, reading, ["", *(SHORT_NAMES[key] for key in columns)], rows)
