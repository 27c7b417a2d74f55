"""A comparison's tables for a terminal and a page."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from compjax.report import axes, comparison_grids, page, terminal
from compjax.report.axes import Names
from compjax.report.comparison_grids import Grid
from compjax.report.findings import Finding
from compjax.results.keys import DIAGNOSTICS, HEADLINES, OUTCOMES, SHORT_NAMES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ACCURACY = "transfer.accuracy"
_BALANCED = "transfer.balanced_accuracy"
_UNSEEN = "composition.unseen_accuracy"
# Balanced accuracy gets a column where it differs from accuracy by this much.
_SKEW = 0.02
_MOST_PANELS_SIDE_BY_SIDE = 6
_MOST_ANALYSES_SIDE_BY_SIDE = 200
# Where another key says the same better, these are left to comparison.csv.
_SUPERSEDED = {
    "stability.disagreement": "stability.heldout_disagreement",
    "factorization.r2_projected": "factorization.r2_projected_heldout",
    "factorization.r2": "factorization.r2_projected_heldout",
}
# The figures of a given split and of unseen combinations come first.
_MAIN_KEYS = sorted(
    (path for path, key in HEADLINES.items() if key.role),
    key=lambda path: not (path == _UNSEEN or path.startswith("split")),
)


class Tables(NamedTuple):
    table: pd.DataFrame
    differences: pd.DataFrame
    correlations: pd.DataFrame
    warnings: list[str]
    axes: list[str]
    """The columns of `table` that a sweep varied."""
    best: pd.DataFrame
    long: pd.DataFrame
    settings: list[str]
    """The axes that are options of an analysis, and no other embeddings."""

    @property
    def keys(self) -> list[str]:
        """The measures that are worth a column."""
        table = self.table
        keys = [key for key in _MAIN_KEYS if key in table and _SUPERSEDED.get(key) not in table]
        if _BALANCED in keys and (table[_BALANCED] - table[_ACCURACY]).abs().max() < _SKEW:
            keys.remove(_BALANCED)
        return keys

    def briefly_named(self) -> "Tables":
        """The same with short names, for people. Programs rely on the files' full ones."""
        short = axes.short_names(self.table, self.axes)

        def renamed(frame: pd.DataFrame, *columns: str) -> pd.DataFrame:
            if not len(frame):
                return frame
            return frame.assign(**{column: frame[column].map(short) for column in columns})

        return self._replace(
            table=renamed(self.table, "name"),
            differences=renamed(self.differences, "name", "reference"),
            best=renamed(self.best, "name"),
        )


def figures(
    tables: Tables, columns: Names | None = None, lines: str | None = None
) -> dict[str, "Figure"]:
    """Draw the figures that `Comparison.figures` describes."""
    from compjax.report import canvas
    from compjax.report.figures import comparison, curves

    table = tables.briefly_named().table
    chosen = None if columns is None else axes.checked_keys(table, columns)
    usual = [key for key in tables.keys if key in (*OUTCOMES, *DIAGNOSTICS)]
    keys = chosen or usual[:_MOST_PANELS_SIDE_BY_SIDE]
    with canvas.style():
        drawn = curves.all_curves(table, tables.axes, tables.settings, tables.keys, chosen, lines)
        if keys and len(table) <= _MOST_ANALYSES_SIDE_BY_SIDE:
            drawn["overview"] = comparison.side_by_side(table, keys)
        if len(tables.correlations):
            drawn["diagnostics"] = comparison.against_transfer(table, tables.correlations)
    return drawn


def html(tables: Tables) -> str:
    """The whole page."""
    pictures = [
        page.picture(figure, f"figure{place}", *_caption(name))
        for place, (name, figure) in enumerate(figures(tables).items())
    ]
    named = tables.briefly_named()
    return page.render(
        "comparison.html",
        count=len(tables.table),
        findings=[*_best_layers(named), *_leaders(named), *_closest_diagnostic(named)],
        warnings=tables.warnings,
        tables=_grids(named),
        notes=[],
        pictures=pictures,
    )


def fragment(tables: Tables) -> str:
    """What a notebook shows."""
    return page.render("grids.html", tables=_grids(tables.briefly_named()), notes=tables.warnings)


def text(tables: Tables, width: int) -> str:
    """What the command prints."""
    named = tables.briefly_named()
    parts: list[str | Table] = []
    for grid in _grids(named):
        table = Table(box=box.SIMPLE, collapse_padding=True, pad_edge=False)
        for place, head in enumerate(grid.heads):
            table.add_column(head, justify="right" if place else "left", overflow="fold")
        for row in grid.rows:
            values = [f"{cell.value}*" if cell.clear else cell.value for cell in row.cells]
            table.add_row(Text(terminal.printable(row.name)), *values)
        has_stars = any(cell.clear for row in grid.rows for cell in row.cells)
        parts.append(f"{grid.title} (*: the 95% interval excludes 0)" if has_stars else grid.title)
        parts.append(table)
    parts += [finding.text for finding in _best_layers(named)]
    parts += [f"Warning: {warning}" for warning in tables.warnings]
    return terminal.as_text(parts, width)


def _grids(tables: Tables) -> list[Grid]:
    grids = [comparison_grids.of_analyses(tables.table, tables.keys)]
    differences = comparison_grids.of_differences(tables.differences, tables.keys)
    if differences.rows:
        grids.append(differences)
    for rule in tables.correlations["rule"].unique():
        grids.append(comparison_grids.of_correlations(tables.correlations, rule, _MAIN_KEYS))
    return [part for grid in grids for part in comparison_grids.narrowed(grid)]


def _caption(name: str) -> tuple[str, str]:
    """A figure's title, and how to read it."""
    if name == "overview":
        return "Side by side", "Lines are 95% intervals, not paired."
    if name == "diagnostics":
        return "Diagnostics against transfer", (
            "Each point is an analysis. Where they rise or fall together, the diagnostic ranks "
            "these analyses as transfer does. Of several rules, the first is shown."
        )
    axis = name.removesuffix(" geometry")
    title = f"Against {axis}" if axis == name else f"Geometry and linearity against {axis}"
    return title, "Bands and bars are 95% intervals, not paired. Several seeds are averaged."


def _best_layers(tables: Tables) -> Iterator[Finding]:
    for row in tables.best.dropna().to_dict("records"):
        text = (
            f"{HEADLINES[row['key']].label} is highest for “{row['name']}”, at {row['value']:.3f}. "
            f"The best of {row['analyses']} is optimistic by about {row['optimism']:z.3f}, so "
            f"expect {row['corrected']:.3f} on new data."
        )
        yield Finding("Best layer", f"{row['corrected']:.3f}", "expected accuracy", text)


def _leaders(tables: Tables) -> Iterator[Finding]:
    """For each main figure, the best analysis and the next."""
    table = tables.table.set_index("name")
    topics = {
        "split.unseen_accuracy": "Unseen test rows",
        "split.worst_group_accuracy": "Worst group",
        _UNSEEN: "Composition",
        "composition.interaction_loss": "Interactions",
        _BALANCED if _BALANCED in tables.keys else _ACCURACY: "Held-out cells",
        **{key: "Stability" for key in tables.keys if key.startswith("stability")},
        "linearity.reverse_r2": "Linearity",
    }
    for key, topic in topics.items():
        if key not in table or table[key].count() < 2:
            continue
        higher_is_better = HEADLINES[key].better > 0
        ranked = table[key].dropna().sort_values(ascending=not higher_is_better, kind="stable")
        best, second = map(str, ranked.index[:2])
        unit = f"{SHORT_NAMES[key]} accuracy" if key.endswith("_accuracy") else SHORT_NAMES[key]
        text = (
            f"“{best}” has the {'highest' if higher_is_better else 'lowest'} {unit}; "
            f"“{second}” comes next, at {ranked.iloc[1]:z.3f}."
            f"{_verdict(tables.differences, key, {best, second})}"
        )
        yield Finding(topic, f"{ranked.iloc[0]:z.3f}", unit, text)


def _closest_diagnostic(tables: Tables) -> Iterator[Finding]:
    """The diagnostic that ranks the analyses most as their accuracy does, if any is known."""
    known = tables.correlations.dropna(subset="correlation")
    outcome = _UNSEEN if _UNSEEN in set(known["outcome"]) else _ACCURACY
    known = known[known["outcome"] == outcome]
    if not len(known):
        return
    top = known.iloc[int(known["correlation"].abs().argmax())]
    text = (
        f"Over {top['analyses']} analyses of one rule, no diagnostic goes with "
        f"{SHORT_NAMES[outcome]} more closely than {SHORT_NAMES[top['diagnostic']]} does. "
        "Among few, a high correlation comes by chance."
    )
    yield Finding("Diagnostics", f"{top['correlation']:+z.2f}", "rank correlation", text)


def _verdict(differences: pd.DataFrame, key: str, names: set[str]) -> str:
    """A further sentence on whether two analyses clearly differ, if they are paired."""
    for row in differences[differences["key"] == key].dropna().to_dict("records"):
        if {row["name"], row["reference"]} == names:
            clear = comparison_grids.excludes_zero(row["low"], row["high"])
            verb = "excludes" if clear else "includes"
            return f" The paired interval of their difference {verb} 0."
    return ""
