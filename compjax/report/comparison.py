"""A comparison's tables for a terminal and a page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from compjax.report import axes, page, terminal
from compjax.report.axes import Names
from compjax.report.findings import Finding
from compjax.results.keys import DIAGNOSTICS, HEADLINES, OUTCOMES, SHORT_NAMES

_BALANCED = "transfer.balanced_accuracy"
# Balanced accuracy gets a column where it differs from accuracy by this much.
_SKEW = 0.02
_MOST_COLUMNS = 6
_ACCURACY, _UNSEEN = "transfer.accuracy", "composition.unseen_accuracy"
# Where another key says the same better, these are left to comparison.csv.
_SUPERSEDED = {
    "stability.disagreement": "stability.heldout_disagreement",
    "factorization.r2_projected": "factorization.r2_projected_heldout",
    "factorization.r2": "factorization.r2_projected_heldout",
}
_MAIN_KEYS = sorted(
    (path for path, key in HEADLINES.items() if key.role),
    key=lambda path: not (path == _UNSEEN or path.startswith("split")),
)
_CAPTIONS = {
    "overview": ("Side by side", "Lines are 95% intervals, not paired."),
    "diagnostics": (
        "Diagnostics against transfer",
        "Each point is an analysis. Where they rise or fall together, the diagnostic ranks these "
        "analyses as transfer does. Of several rules, the first is shown.",
    ),
}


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
        table = self.table
        keys = [key for key in _MAIN_KEYS if key in table and _SUPERSEDED.get(key) not in table]
        if _BALANCED in keys and (table[_BALANCED] - table[_ACCURACY]).abs().max() < _SKEW:
            keys.remove(_BALANCED)
        return keys

    def briefly_named(self) -> "Tables":
        """For people. The files keep the full names, which programs rely on."""
        short = axes.short_names(self.table, self.axes)

        def renamed(frame: pd.DataFrame, *columns: str) -> pd.DataFrame:
            return (
                frame.assign(**{c: frame[c].map(short) for c in columns}) if len(frame) else frame
            )

        return self._replace(
            table=renamed(self.table, "name"),
            differences=renamed(self.differences, "name", "reference"),
            best=renamed(self.best, "name"),
        )


class _Cell(NamedTuple):
    value: str
    span: str
    clear: bool = False
    """Whether this is a difference whose interval excludes 0."""


class _Grid(NamedTuple):
    title: str
    reading: str
    heads: list[str]
    rows: list[tuple[str, list[_Cell]]]
    """A name, and a cell for each other head."""


def figures(
    tables: Tables, columns: Names | None = None, lines: str | None = None
) -> dict[str, Any]:
    from compjax.report import canvas
    from compjax.report.figures import comparison, curves

    table = tables.briefly_named().table
    chosen = None if columns is None else axes.checked_keys(table, columns)
    with canvas.style():
        drawn = curves.all_curves(table, tables.axes, tables.settings, tables.keys, chosen, lines)
        keys = chosen or [key for key in tables.keys if key in (*OUTCOMES, *DIAGNOSTICS)][:6]
        if keys and len(table) <= 200:
            drawn["overview"] = comparison.side_by_side(table, keys)
        if len(tables.correlations):
            drawn["diagnostics"] = comparison.against_transfer(table, tables.correlations)
    return drawn


def html(tables: Tables) -> str:
    pictures = []
    for place, (name, figure) in enumerate(figures(tables).items()):
        axis = name.removesuffix(" geometry")
        title = f"Against {name}" if axis == name else f"Geometry and linearity against {axis}"
        reading = "Bands and bars are 95% intervals, not paired. Several seeds are averaged."
        caption = _CAPTIONS.get(name, (title, reading))
        pictures.append(page.picture(figure, f"figure{place}", *caption))
    return page.render(
        "comparison.html",
        count=len(tables.table),
        findings=list(_findings(tables.briefly_named())),
        warnings=tables.warnings,
        tables=_narrow_grids(tables),
        notes=[],
        pictures=pictures,
    )


def fragment(tables: Tables) -> str:
    """For a notebook."""
    return page.render("grids.html", tables=_narrow_grids(tables), notes=tables.warnings)


def text(tables: Tables, width: int) -> str:
    parts: list[str | Table] = []
    for grid in _narrow_grids(tables):
        table = Table(box=box.SIMPLE, collapse_padding=True, pad_edge=False)
        for place, head in enumerate(grid.heads):
            table.add_column(head, justify="right" if place else "left", overflow="fold")
        for name, cells in grid.rows:
            table.add_row(Text(terminal.printable(name)), *(c.value + "*" * c.clear for c in cells))
        marked = any(cell.clear for _, cells in grid.rows for cell in cells)
        parts += [grid.title + " (*: the 95% interval excludes 0)" * marked, table]
    parts += [finding.text for finding in _best_layers(tables.briefly_named())]
    return terminal.as_text([*parts, *(f"Warning: {w}" for w in tables.warnings)], width)


def _best_layers(tables: Tables) -> Iterator[Finding]:
    for row in tables.best.dropna().to_dict("records"):
        text = (
            f"{HEADLINES[row['key']].label} is highest for “{row['name']}”, at {row['value']:.3f}. "
            f"The best of {row['analyses']} is optimistic by about {row['optimism']:z.3f}, so "
            f"expect {row['corrected']:.3f} on new data."
        )
        yield Finding("Best layer", f"{row['corrected']:.3f}", "expected accuracy", text)


def _findings(tables: Tables) -> Iterator[Finding]:
    yield from _best_layers(tables)
    table = tables.table.set_index("name")
    stability = [key for key in tables.keys if key.startswith("stability")]
    for topic, key in (
        ("Unseen test rows", "split.unseen_accuracy"),
        ("Worst group", "split.worst_group_accuracy"),
        ("Composition", _UNSEEN),
        ("Interactions", "composition.interaction_loss"),
        ("Held-out cells", _BALANCED if _BALANCED in tables.keys else _ACCURACY),
        *(("Stability", key) for key in stability),
        ("Linearity", "linearity.reverse_r2"),
    ):
        if key in table and len(known := table[key].dropna()) > 1:
            word = "highest" if HEADLINES[key].better > 0 else "lowest"
            ranked = known.sort_values(ascending=word == "lowest", kind="stable")
            best, second = map(str, ranked.index[:2])
            unit = SHORT_NAMES[key] + " accuracy" * key.endswith("_accuracy")
            text = (
                f"“{best}” has the {word} {unit}; “{second}” comes next, at "
                f"{ranked.iloc[1]:z.3f}.{_verdict(tables.differences, key, {best, second})}"
            )
            yield Finding(topic, f"{ranked.iloc[0]:z.3f}", unit, text)
    ranks = tables.correlations.dropna(subset="correlation")
    outcome = _UNSEEN if _UNSEEN in set(ranks["outcome"]) else _ACCURACY
    if len(ranks := ranks[ranks["outcome"] == outcome]):
        top = ranks.iloc[int(ranks["correlation"].abs().argmax())]
        text = (
            f"Over {top['analyses']} analyses of one rule, no diagnostic goes with "
            f"{SHORT_NAMES[outcome]} more closely than {SHORT_NAMES[top['diagnostic']]} does. "
            "Among few, a high correlation comes by chance."
        )
        yield Finding("Diagnostics", f"{top['correlation']:+z.2f}", "rank correlation", text)


def _verdict(differences: pd.DataFrame, key: str, two: set[str]) -> str:
    for row in differences[differences["key"] == key].dropna().to_dict("records"):
        if {row["name"], row["reference"]} == two:
            word = "excludes" if _excludes_zero(row["low"], row["high"]) else "includes"
            return f" The paired interval of their difference {word} 0."
    return ""


def _excludes_zero(low: float, high: float) -> bool:
    return bool(low > 0 or high < 0)


def _cell(value: Any, low: Any, high: Any, sign: str = "") -> _Cell:
    form = f"{sign}z.3f"
    span = "" if pd.isna(low) else f"{low:{form}} to {high:{form}}"
    return _Cell("n/a" if pd.isna(value) else format(value, form), span)


def _narrow_grids(tables: Tables) -> list[_Grid]:
    """A grid of too many columns for a page goes on in further ones."""
    narrow = []
    for grid in _grids(tables.briefly_named()):
        first, *heads = grid.heads
        if len(heads) <= _MOST_COLUMNS:
            narrow.append(grid)
            continue
        step = -(-len(heads) // -(-len(heads) // _MOST_COLUMNS))
        for start in range(0, len(heads), step):
            title, reading = (f"{grid.title}, continued", "") if start else grid[:2]
            part = slice(start, start + step)
            rows = [(name, cells[part]) for name, cells in grid.rows]
            narrow.append(_Grid(title, reading, [first, *heads[part]], rows))
    return narrow


def _grids(tables: Tables) -> Iterator[_Grid]:
    keys = tables.keys
    yield _Grid(
        "Each analysis",
        "With 95% intervals. A low D1 does not mean a bad encoder.",
        ["analysis", *map(SHORT_NAMES.__getitem__, keys)],
        [
            (row["name"], [_cell(row[k], row.get(f"{k}.low"), row.get(f"{k}.high")) for k in keys])
            for row in tables.table.to_dict("records")
        ],
    )
    if len(paired := tables.differences[tables.differences["key"].isin(keys)]):
        yield _pivot(
            "Paired differences",
            "Both analyses share their rows and supports. In bold, the interval excludes 0: the "
            "difference lies beyond the choice of rows, cell effects and supports.",
            paired.assign(
                row=paired["name"] + " minus " + paired["reference"], column=paired["key"]
            ),
            "difference",
        )
    for rule, ranks in tables.correlations.groupby("rule", sort=False):
        yield _pivot(
            "Rank correlations" + f" under the rule {rule}" * bool(rule),
            "Spearman's correlation of each diagnostic with transfer and stability, over the "
            "analyses. Intervals resample analyses, or their clusters, and take at least four. "
            "Of fewer than about ten they are too narrow.",
            ranks.assign(row=ranks["diagnostic"].map(SHORT_NAMES), column=ranks["outcome"]),
            "correlation",
        )


def _pivot(title: str, reading: str, long: pd.DataFrame, value: str) -> _Grid:
    columns = [key for key in _MAIN_KEYS if key in set(long["column"])]
    cells = {}
    for entry in long.to_dict("records"):
        low, high = entry["low"], entry["high"]
        clear = value == "difference" and _excludes_zero(low, high)
        cells[entry["row"], entry["column"]] = _cell(entry[value], low, high, "+")._replace(
            clear=clear
        )
    rows = [
        (name, [cells.get((name, key), _Cell("n/a", "")) for key in columns])
        for name in dict.fromkeys(long["row"])
    ]
    return _Grid(title, reading, ["", *map(SHORT_NAMES.__getitem__, columns)], rows)
