"""Curves of a comparison's measures against each of its axes, with their intervals."""

import textwrap
from functools import partial
from itertools import product
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from compjax.messages import unknown
from compjax.report import axes, canvas
from compjax.report.canvas import CONTROL, GREY, MAIN, label
from compjax.results.keys import DIAGNOSTICS, HEADLINES, OUTCOMES

# Okabe and Ito's colours, but for the yellow. With the markers, they survive a grey print.
_COLOURS = (MAIN, CONTROL, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS, _DASHES = "os^DvPX", ("-", "--", ":", "-.")
_FEW_PANELS, _MOST_PANELS, _MOST_NAMED, _MOST_TICKS = 12, 36, 24, 16
# No capture can have these names, which start with no letter.
_ROWS, _FAMILY = "_rows", "_family"


def all_curves(
    table: pd.DataFrame,
    varied: list[str],
    settings: list[str],
    shown: list[str],
    chosen: list[str] | None,
    lines: str | None,
) -> dict[str, Figure]:
    """A figure against each axis but the seed, of the `chosen` keys or else of the usual ones."""
    varied = [axis for axis in axes.varied(table, varied) if axis != "seed"]
    if lines is not None and lines not in varied:
        raise unknown("axis for the lines", lines, varied or ["(none varies)"])
    means = axes.over_seeds(table, varied, [key for key in HEADLINES if key in table])
    outcomes = [key for key in OUTCOMES if key in shown][:3]
    geometry = [key for key in shown if key in DIAGNOSTICS]
    figures = {}
    for x in varied:
        others = [axis for axis in varied if axis != x]
        keys = outcomes or geometry
        if x in settings:
            # A setting leaves whole sections as they are: the rule does not touch composition.
            moved = [
                key for key in (*OUTCOMES, *geometry) if key in shown and _moves(means, key, others)
            ]
            keys = [key for key in moved if key in OUTCOMES][:3] or moved or keys
        elif x == "layer" and outcomes and len(others) < 2:
            keys = [key for key in shown if key not in geometry]
        if not (keys := chosen or keys):
            continue
        draw = partial(_curves, others=others, settings=settings, lines=lines)
        if x == "rule" and "train_rows" in table:
            sized = _with_sizes(table, means, varied)
            # Where no two rules make a line, their names say more than their sizes.
            apart = sized[_FAMILY].nunique() == means["rule"].nunique()
            figures["support size"] = draw(means, x, keys) if apart else draw(sized, _ROWS, keys)
        else:
            figures[x] = draw(means, x, keys)
        if outcomes and geometry and not chosen and x not in settings and _is_ordered(means, x):
            figures[f"{x} geometry"] = draw(means, x, geometry)
    return figures


def _moves(means: pd.DataFrame, key: str, fixed: list[str]) -> bool:
    """Whether the key differs between any rows that agree in the `fixed` axes."""
    return bool(means.groupby(axes.codes(means, fixed))[key].nunique(dropna=False).max() > 1)


def _is_numeric(column: pd.Series) -> bool:
    numbers = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
    return bool(numbers and column.notna().all())


def _is_ordered(means: pd.DataFrame, axis: str) -> bool:
    return axis == "layer" or _is_numeric(means[axis])


def _with_sizes(table: pd.DataFrame, means: pd.DataFrame, varied: list[str]) -> pd.DataFrame:
    """A family is the rules that differ only in a number, as fraction:0.1 and fraction:0.5 do."""
    rows = table["train_rows"].groupby(axes.codes(table, varied)).mean()
    families = means["rule"].astype(str).str.replace(r"\s*:[\s\d.eE+-]+$", "", regex=True)
    return means.assign(**{_ROWS: rows, _FAMILY: families})


def _curves(
    means: pd.DataFrame,
    x: str,
    keys: list[str],
    others: list[str],
    settings: list[str],
    lines: str | None,
) -> Figure:
    """One of the other axes gives the lines their colours, and the rest make panels."""
    along, title = (["rule"], "rows in a support") if x == _ROWS else ([x], x)
    for axis in [axis for axis in others if axis in settings and axis != lines]:
        rest = [other for other in others if other != axis]
        if not any(_moves(means, key, rest + along) for key in keys):
            means, others = means.drop_duplicates(rest + along), rest
    coloured = lines if lines in others else _coloured(means, others, len(keys))
    if coloured is None and x == _ROWS and means[_FAMILY].nunique() > 1:
        coloured = _FAMILY
    split = [axis for axis in others if axis != coloured]
    facets = [facet for _, facet in means.groupby(axes.codes(means, split))]
    left_out = len(facets) - len(facets := facets[: max(1, _MOST_PANELS // len(keys))])

    names = [] if _is_numeric(means[x]) else list(dict.fromkeys(map(axes.text_of, means[x])))
    styles = _Styles(means, coloured)
    # With several of both, each key has a column, or a row if that fits the page better.
    by_key = len(keys) > 4 or len(keys) == 1
    panels = [p[::-1] for p in product(keys, facets)] if by_key else list(product(facets, keys))
    inner = len(keys) if len(facets) == 1 or not by_key else len(facets)
    columns = 4 if inner == 2 and len(panels) > 4 else inner if inner <= 4 else 3
    rows = -(-len(panels) // columns)
    width = 0.6 + 2.8 * columns if columns < 4 else 10.4
    upright = len(names[:_MOST_TICKS]) * (0.12 + canvas.inches(map(label, names))) > 2
    tall = 2.2 + 0.25 * bool(split) * len(split) + upright * canvas.inches(map(label, names))
    legend = styles.legend()
    across = max(1, int(width / (0.55 + canvas.inches(legend))))
    figure = canvas.new_figure(width, 0.2 + tall * rows + 0.22 * -(-len(legend) // across))
    firsts: dict[str, Axes] = {}
    for place, (facet, key) in enumerate(panels, 1):
        panel = figure.add_subplot(rows, columns, place, sharey=firsts.get(key))
        firsts.setdefault(key, panel)
        if coloured in settings and facet[key].notna().all() and not _moves(facet, key, along):
            # Lines on top of each other would look like the last one alone.
            _draw(panel, facet.drop_duplicates(along), x, key, names, _Styles(means, None, GREY))
            note = label(f"the same for each {coloured}")
            panel.annotate(note, (0.98, 0.03), xycoords="axes fraction", ha="right", color=GREY)
        else:
            _draw(panel, facet, x, key, names, styles)
        _mark_x(panel, means[x], x, names, upright)
        panel.set(xlabel=label(title), ylabel=textwrap.fill(HEADLINES[key].label, 20))
        panel.set_title(_title(facet, split), size=9)
    if legend:
        tight = {"ncols": min(across, len(legend)), "columnspacing": 1.2, "handletextpad": 0.5}
        figure.legend(list(legend.values()), legend, loc="outside lower center", **tight)
    if left_out:
        total = len(facets) + left_out
        text = f"The first {len(facets)} of {total} sets of panels. Pick others with --where."
        figure.suptitle(text, size=9, color=GREY)
    return figure


def _coloured(means: pd.DataFrame, others: list[str], keys: int) -> str | None:
    """The first axis, as a model usually is, unless another one saves a wall of panels."""

    def panels(axis: str) -> int:
        return keys * axes.codes(means, [other for other in others if other != axis]).nunique()

    fitting = [axis for axis in others if panels(axis) <= _FEW_PANELS]
    return fitting[0] if fitting else min(others, key=panels, default=None)


def _title(facet: pd.DataFrame, split: list[str]) -> str:
    parts = [label(axes.described(axis, facet[axis].iloc[0]), 30) for axis in split]
    return (", " if sum(map(len, parts)) <= 26 else "\n").join(parts)


class _Styles:
    """A colour for each value of one axis, and a dash for each family of rules."""

    def __init__(self, means: pd.DataFrame, coloured: str | None, lone: str = MAIN) -> None:
        self.by = [c for c in dict.fromkeys([coloured, _FAMILY]) if c is not None and c in means]
        self._coloured, self._lone = coloured, lone
        self._ordered = coloured is not None and _is_ordered(means, coloured)
        values = means[coloured].drop_duplicates() if coloured else pd.Series([None])
        self._values = list(values.sort_values() if _is_numeric(values) else values)
        self._texts = list(map(axes.text_of, self._values))
        dashed = _FAMILY in means and coloured != _FAMILY and means[_FAMILY].nunique() > 1
        self._families = list(means[_FAMILY].unique()) if dashed else []

    def place(self, line: pd.DataFrame) -> int:
        if self._coloured is None:
            return 0
        return self._texts.index(axes.text_of(line[self._coloured].iloc[0]))

    def shift(self, line: pd.DataFrame) -> float:
        """Of a category's width, so that the intervals of its points stand apart."""
        count = len(self._values)
        return (self.place(line) - (count - 1) / 2) * min(0.15, 0.7 / count)

    def of(self, line: pd.DataFrame) -> dict[str, Any]:
        dash = self._dash(line[_FAMILY].iloc[0]) if self._families else {}
        return self._colour(self.place(line)) | dash

    def legend(self) -> dict[str, Line2D]:
        entries = {}
        if self._coloured is not None:
            step = -(-len(self._values) // (8 if self._ordered else _MOST_NAMED))
            for i in range(0, len(self._values), step):
                entries[axes.described(self._coloured, self._values[i])] = self._colour(i)
        for family in self._families:
            entries[f"rule {family}"] = self._colour(0) | self._dash(family) | {"color": GREY}
        return {label(text, 40): Line2D([], [], **style) for text, style in entries.items()}

    def _colour(self, place: int) -> dict[str, Any]:
        count = len(self._values)
        colour: Any = _COLOURS[place % len(_COLOURS)] if count > 1 else self._lone
        if count > len(_COLOURS) or (self._ordered and count > 3):
            colour = mpl.colormaps["viridis" if self._ordered else "turbo"](
                0.9 * place / (count - 1)
            )
        marker = "o" if self._families else _MARKERS[place % len(_MARKERS)]
        return {"color": colour, "marker": marker, "linestyle": "-", "ms": 3.5, "lw": 1.3}

    def _dash(self, family: str) -> dict[str, Any]:
        place = self._families.index(family)
        return {
            "marker": _MARKERS[place % len(_MARKERS)],
            "linestyle": _DASHES[place % len(_DASHES)],
        }


def _draw(
    panel: Axes, facet: pd.DataFrame, x: str, key: str, names: list[str], styles: _Styles
) -> None:
    # Nothing lies between two models or two rules, so no line joins them.
    joined = not names or x == "layer"
    for _, line in facet.groupby(axes.codes(facet, styles.by)):
        places = np.array([names.index(axes.text_of(v)) for v in line[x]] if names else line[x])
        order, style = np.argsort(places, kind="stable"), styles.of(line)
        values, low, high = (line[key + end].to_numpy()[order] for end in ("", ".low", ".high"))
        places = places[order] + (0 if joined else styles.shift(line))
        if joined and len(line) > 1:
            panel.fill_between(places, low, high, color=style["color"], alpha=0.18, lw=0)
        else:
            panel.vlines(places, low, high, style["color"], lw=1)
            style["linestyle"] = "none"
        panel.plot(places, values, **style)
    panel.ticklabel_format(axis="y", useOffset=False)
    panel.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    panel.grid(axis="y", color="#e5e7eb")
    panel.set_axisbelow(True)


def _mark_x(panel: Axes, values: pd.Series, x: str, names: list[str], upright: bool) -> None:
    if names:
        shown = range(0, len(names), -(-len(names) // (12 if x == "layer" else _MOST_TICKS)))
        panel.set_xticks(shown, [label(names[i]) for i in shown], rotation=90 * upright)
        panel.set_xlim(-0.5, len(names) - 0.5)
    elif x != "layer" and values.min() > 0 and values.max() >= 20 * values.min():
        panel.set_xscale("log")
        panel.xaxis.set_minor_formatter(ticker.NullFormatter())
        if x == _ROWS:
            panel.xaxis.set_major_formatter("{x:,.0f}")
    else:
        whole = x == _ROWS or pd.api.types.is_integer_dtype(values)
        steps = [1, 2, 3, 4, 5, 10] if x == "layer" else [1, 2, 5, 10]
        panel.locator_params(axis="x", nbins=5, integer=whole, steps=steps)
