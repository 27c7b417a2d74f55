"""A comparison's tables for a terminal, a page and LaTeX."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from compjax.report import page, terminal
from compjax.report.headlines import DIAGNOSTICS, OUTCOMES, SHORT_NAMES

_MAIN_KEYS = (
    *OUTCOMES,
    *(key for key in DIAGNOSTICS if key not in ("factorization.r2_projected", "factorization.r2")),
)
_LATEX = {
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "²": "$^2$"},
    # At the start of a row, these would be read as arguments of the line break before it.
    **{"[": "{[}", "*": "{*}"},
}


class Tables(NamedTuple):
    table: pd.DataFrame
    differences: pd.DataFrame
    correlations: pd.DataFrame
    warnings: list[str]
    axes: list[str]
    """The columns of `table` that a sweep varied."""

    @property
    def keys(self) -> list[str]:
        return [key for key in _MAIN_KEYS if key in self.table]


class _Grid(NamedTuple):
    title: str
    reading: str
    heads: list[str]
    rows: list[tuple[str, list[tuple[str, str]]]]
    """A name, and a value with its interval for each other head."""


def figures(tables: Tables) -> dict[str, Any]:
    from compjax.report import canvas
    from compjax.report.figures import comparison

    drawn = comparison.all_curves(tables.table, tables.axes)
    if tables.keys and len(tables.table) <= 200:
        with canvas.style():
            drawn["overview"] = comparison.side_by_side(tables.table, tables.keys[:6])
    return drawn


def html(tables: Tables) -> str:
    pictures = []
    for place, (name, figure) in enumerate(figures(tables).items()):
        title, reading = f"Against {name}", "Lines are means over seeds, and bands their range."
        if name == "overview":
            title, reading = "Each analysis", "Lines are 95% intervals over rows, not paired."
        pictures.append(page.picture(figure, f"figure{place}", title, reading))
    values = {"count": len(tables.table), "warnings": tables.warnings, "pictures": pictures}
    return page.render("comparison.html", tables=list(_grids(tables)), notes=[], **values)


def fragment(tables: Tables) -> str:
    """For a notebook."""
    return page.render("grids.html", tables=list(_grids(tables)), notes=tables.warnings)


def text(tables: Tables, width: int) -> str:
    parts: list[str | Table] = []
    for grid in _grids(tables):
        table = Table(box=box.SIMPLE, collapse_padding=True, pad_edge=False)
        for place, head in enumerate(grid.heads):
            table.add_column(head, justify="right" if place else "left", overflow="fold")
        for name, cells in grid.rows:
            table.add_row(Text(terminal.printable(name)), *(value for value, _ in cells))
        parts += [grid.title, table]
    return terminal.as_text([*parts, *(f"Warning: {w}" for w in tables.warnings)], width)


def latex(tables: Tables) -> str:
    """The main table, for the booktabs package."""
    grid = next(_grids(tables))
    lines = [[*map(_escape, grid.heads)]]
    lines += [
        [_escape(name), *(value if value == "n/a" else f"${value}$" for value, _ in cells)]
        for name, cells in grid.rows
    ]
    head, *body = (" & ".join(line) + r" \\" for line in lines)
    opening = r"\begin{tabular}{l" + "r" * (len(grid.heads) - 1) + "}"
    rules = [opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(rules)


def _escape(plain: str) -> str:
    return re.sub(".", lambda letter: _LATEX.get(letter[0], letter[0]), " ".join(plain.split()))


def _cell(value: Any, low: Any, high: Any, sign: str = "") -> tuple[str, str]:
    form = f"{sign}z.3f"
    span = "" if pd.isna(low) else f"{low:{form}} to {high:{form}}"
    return "n/a" if pd.isna(value) else format(value, form), span


def _grids(tables: Tables) -> Iterator[_Grid]:
    keys = tables.keys
    yield _Grid(
        "Figures of each analysis",
        "With 95% intervals over rows. A low D1 does not mean a bad encoder.",
        ["analysis", *map(SHORT_NAMES.__getitem__, keys)],
        [
            (row["name"], [_cell(row[k], row.get(f"{k}.low"), row.get(f"{k}.high")) for k in keys])
            for row in tables.table.to_dict("records")
        ],
    )
    if len(paired := tables.differences[tables.differences["key"].isin(keys)]):
        yield _pivot(
            "Paired differences",
            "Both analyses are scored on the same resampled rows. An interval that excludes 0 is a "
            "difference beyond the choice of rows, for these supports.",
            paired.assign(row=paired["name"] + " - " + paired["reference"], column=paired["key"]),
            "difference",
        )
    if len(ranks := tables.correlations):
        yield _pivot(
            "Rank correlations",
            "Spearman's correlation of each diagnostic with transfer and stability, over the "
            "analyses. Intervals resample analyses, or their clusters, and take at least four.",
            ranks.assign(row=ranks["diagnostic"].map(SHORT_NAMES), column=ranks["outcome"]),
            "correlation",
        )


def _pivot(title: str, reading: str, long: pd.DataFrame, value: str) -> _Grid:
    columns = [key for key in _MAIN_KEYS if key in set(long["column"])]
    cells = {
        (entry["row"], entry["column"]): _cell(entry[value], entry["low"], entry["high"], "+")
        for entry in long.to_dict("records")
    }
    rows = [
        (name, [cells.get((name, key), ("n/a", "")) for key in columns])
        for name in dict.fromkeys(long["row"])
    ]
    return _Grid(title, reading, ["", *map(SHORT_NAMES.__getitem__, columns)], rows)
