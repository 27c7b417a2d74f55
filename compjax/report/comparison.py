"""A comparison for a terminal, a notebook and a page."""

from typing import TYPE_CHECKING

from rich import box
from rich.table import Table
from rich.text import Text

from compjax.report import page, terminal
from compjax.report.axes import Names
from compjax.report.comparison_findings import best_layers, findings
from compjax.report.comparison_grids import Cell, Grid, grids
from compjax.report.comparison_tables import Tables
from compjax.report.measures import Scope

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# What a figure shows, by how its name ends.
_SHOWN = {
    "geometry": "Geometry and linearity",
    Scope.DIRECTIONS: "Each direction",
    Scope.DOMAINS: "Transfer across domains",
}


def figures(
    tables: Tables, columns: Names | None = None, lines: str | None = None
) -> dict[str, "Figure"]:
    """Draw the figures that `Comparison.figures` describes."""
    from compjax.report import canvas
    from compjax.report.figures import comparison, curves

    chosen = None if columns is None else tables.chosen(columns)
    with canvas.style():
        return curves.all_curves(tables, chosen, lines) | comparison.overviews(tables, chosen)


def html(tables: Tables) -> str:
    """The whole page."""
    pictures = [
        page.picture(figure, f"figure{place}", *_caption(name))
        for place, (name, figure) in enumerate(figures(tables).items())
    ]
    return page.render(
        "comparison.html",
        count=len(tables.table),
        findings=findings(tables),
        warnings=tables.warnings,
        tables=grids(tables, brief=False),
        notes=[],
        pictures=pictures,
    )


def fragment(tables: Tables) -> str:
    """What a notebook shows."""
    return page.render("grids.html", tables=grids(tables, brief=True), notes=tables.warnings)


def text(tables: Tables, width: int) -> str:
    """What the command prints."""
    parts: list[str | Table] = []
    shown = grids(tables, brief=True)
    for grid in shown:
        has_stars = any(cell.clear for row in grid.rows for cell in row.cells)
        parts.append(f"{grid.title} (*: the 95% interval excludes 0)" if has_stars else grid.title)
        parts.append(_table(grid))
    parts += {grid.footnote for grid in shown if grid.footnote}
    parts += [finding.text for finding in best_layers(tables)]
    parts += [f"Warning: {warning}" for warning in tables.warnings]
    return terminal.as_text(parts, width)


def _table(grid: Grid) -> Table:
    table = Table(box=box.SIMPLE, collapse_padding=True, pad_edge=False)
    for place, head in enumerate(grid.heads):
        title = Text(terminal.printable(head))
        table.add_column(title, justify="right" if place else "left", overflow="fold")
    for row in grid.rows:
        table.add_row(Text(terminal.printable(row.name)), *map(_spelt, row.cells))
    return table


def _spelt(cell: Cell) -> str:
    value = f"{cell.value}*" if cell.clear else cell.value
    dagger = "†" if cell.is_unread else ""
    return f"{value}{dagger}\n{cell.note}".strip()


def _caption(name: str) -> tuple[str, str]:
    """A figure's title, and how to read it."""
    if name == "overview":
        return "Side by side", "Lines are 95% intervals, not paired."
    if name == "diagnostics":
        return "Diagnostics against transfer", (
            "Each point is an analysis. Where they rise or fall together, the diagnostic ranks "
            "these analyses as transfer does. Of several rules, the first is shown."
        )
    axis, _, ending = name.rpartition(" ")
    title = f"{_SHOWN[ending]} against {axis}" if axis and ending in _SHOWN else f"Against {name}"
    return title, "Bands and bars are 95% intervals, not paired. Several seeds are averaged."
