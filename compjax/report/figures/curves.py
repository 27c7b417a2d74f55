"""Curves of a comparison's measures against each of its axes, with their intervals."""

import math
import textwrap
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from compjax.messages import unknown
from compjax.report import axes, canvas
from compjax.report.canvas import GREY, label
from compjax.report.figures.curve_styles import FAMILY, Styles, is_numeric, is_ordered
from compjax.results.keys import DIAGNOSTICS, HEADLINES, OUTCOMES

_MOST_OUTCOMES = 3
_FEW_PANELS = 12
_MOST_PANELS = 36
_MOST_TICKS = 16
_MOST_LAYER_TICKS = 12
# A column of supports' sizes. No capture can have this name, which starts with no letter.
_ROWS = "_rows"


class _Panel(NamedTuple):
    facet: pd.DataFrame
    """The rows that share a value of each axis that makes panels."""
    key: str


class _XAxis(NamedTuple):
    column: str
    values: pd.Series
    names: list[str]
    """Of its ticks, unless its values are numbers."""

    @property
    def name_inches(self) -> float:
        return canvas.inches(map(label, self.names))

    @property
    def upright(self) -> bool:
        """Whether the names are too wide to stand side by side."""
        return min(len(self.names), _MOST_TICKS) * (0.12 + self.name_inches) > 2


def all_curves(
    table: pd.DataFrame,
    varied: list[str],
    settings: list[str],
    shown: list[str],
    chosen: list[str] | None,
    lines: str | None,
) -> dict[str, Figure]:
    """Draw a figure against each axis but the seed.

    Args:
        table: A row for each analysis.
        varied: The axes.
        settings: Those that are options of an analysis.
        shown: The keys from which the usual ones are picked.
        chosen: The keys to draw, in place of the usual ones.
        lines: The axis whose values are the lines of a panel, if the user chose one.
    """
    varied = [axis for axis in axes.varied(table, varied) if axis != "seed"]
    if lines is not None and lines not in varied:
        raise unknown("axis for the lines", lines, varied or ["(none varies)"])
    means = axes.over_seeds(table, varied, [key for key in HEADLINES if key in table])
    geometry = [key for key in shown if key in DIAGNOSTICS]
    geometry_is_apart = bool(geometry) and not chosen and any(key in shown for key in OUTCOMES)
    figures = {}
    for x in varied:
        others = [axis for axis in varied if axis != x]
        keys = chosen or _usual_keys(means, x, others, shown, is_setting=x in settings)
        if not keys:
            continue
        draw = partial(_curves, others=others, settings=settings, lines=lines)
        if x == "rule" and "train_rows" in table:
            sized = _with_sizes(table, means, varied)
            # Where no two rules make a line, their names say more than their sizes.
            apart = sized[FAMILY].nunique() == means["rule"].nunique()
            figures["support size"] = draw(means, x, keys) if apart else draw(sized, _ROWS, keys)
        else:
            figures[x] = draw(means, x, keys)
        if geometry_is_apart and x not in settings and is_ordered(means, x):
            figures[f"{x} geometry"] = draw(means, x, geometry)
    return figures


def _usual_keys(
    means: pd.DataFrame, x: str, others: list[str], shown: list[str], *, is_setting: bool
) -> list[str]:
    """The measures to draw against an axis: the first outcomes, or else the diagnostics."""
    outcomes = [key for key in OUTCOMES if key in shown]
    geometry = [key for key in shown if key in DIAGNOSTICS]
    if is_setting:
        # A setting leaves whole sections as they are: the rule does not touch composition.
        moved_outcomes = [key for key in outcomes if _moves(means, key, others)]
        moved_geometry = [key for key in geometry if _moves(means, key, others)]
        if moved_outcomes or moved_geometry:
            return moved_outcomes[:_MOST_OUTCOMES] or moved_geometry
    elif x == "layer" and outcomes and len(others) < 2:
        # So few panels leave room for more.
        return [key for key in shown if key not in geometry]
    return outcomes[:_MOST_OUTCOMES] or geometry


def _moves(means: pd.DataFrame, key: str, fixed: list[str]) -> bool:
    """Whether the key differs between any rows that agree in the `fixed` axes."""
    return bool(means.groupby(axes.codes(means, fixed))[key].nunique(dropna=False).max() > 1)


def _with_sizes(table: pd.DataFrame, means: pd.DataFrame, varied: list[str]) -> pd.DataFrame:
    """Add the supports' size, and the rule's family: fraction:0.1 and fraction:0.5 share one."""
    rows = table["train_rows"].groupby(axes.codes(table, varied)).mean()
    families = means["rule"].astype(str).str.replace(r"\s*:[\s\d.eE+-]+$", "", regex=True)
    return means.assign(**{_ROWS: rows, FAMILY: families})


def _curves(
    means: pd.DataFrame,
    x: str,
    keys: list[str],
    others: list[str],
    settings: list[str],
    lines: str | None,
) -> Figure:
    """Draw keys against x. One of the other axes colours the lines, and the rest make panels."""
    along = "rule" if x == _ROWS else x
    # A setting that moves none of the keys would only repeat the same panels.
    for axis in [axis for axis in others if axis in settings and axis != lines]:
        rest = [other for other in others if other != axis]
        if not any(_moves(means, key, [*rest, along]) for key in keys):
            means = means.drop_duplicates([*rest, along])
            others = rest
    coloured = lines if lines in others else _coloured(means, others, len(keys))
    if coloured is None and x == _ROWS and means[FAMILY].nunique() > 1:
        coloured = FAMILY
    split = [axis for axis in others if axis != coloured]
    all_facets = [facet for _, facet in means.groupby(axes.codes(means, split))]
    facets = all_facets[: max(1, _MOST_PANELS // len(keys))]

    names = [] if is_numeric(means[x]) else list(dict.fromkeys(map(axes.text_of, means[x])))
    x_axis = _XAxis(x, means[x], names)
    styles = Styles(means, coloured)
    legend = styles.legend()
    panels, columns = _arranged(facets, keys)
    rows = math.ceil(len(panels) / columns)
    width = 0.6 + 2.8 * columns if columns < 4 else 10.4
    panel_height = 2.2 + 0.25 * len(split) + (x_axis.name_inches if x_axis.upright else 0)
    legend_columns = max(1, int(width / (0.55 + canvas.inches(legend))))
    legend_rows = math.ceil(len(legend) / legend_columns)
    figure = canvas.new_figure(width, 0.2 + panel_height * rows + 0.22 * legend_rows)

    first_of_key: dict[str, Axes] = {}
    for place, (facet, key) in enumerate(panels, 1):
        panel = figure.add_subplot(rows, columns, place, sharey=first_of_key.get(key))
        first_of_key.setdefault(key, panel)
        if coloured in settings and facet[key].notna().all() and not _moves(facet, key, [along]):
            # Lines on top of each other would look like the last one alone.
            _draw(panel, facet.drop_duplicates(along), x_axis, key, Styles(means, None, GREY))
            note = label(f"the same for each {coloured}")
            panel.annotate(note, (0.98, 0.03), xycoords="axes fraction", ha="right", color=GREY)
        else:
            _draw(panel, facet, x_axis, key, styles)
        _mark_x(panel, x_axis)
        panel.set_ylabel(textwrap.fill(HEADLINES[key].label, 20))
        panel.set_title(_title(facet, split), size=9)
    if legend:
        figure.legend(
            list(legend.values()),
            legend,
            loc="outside lower center",
            ncols=min(legend_columns, len(legend)),
            columnspacing=1.2,
            handletextpad=0.5,
        )
    if len(facets) < len(all_facets):
        count = f"The first {len(facets)} of {len(all_facets)} sets of panels."
        figure.suptitle(f"{count} Pick others with --where.", size=9, color=GREY)
    return figure


def _coloured(means: pd.DataFrame, others: list[str], key_count: int) -> str | None:
    """Pick the first axis, as a model usually is, unless another one saves a wall of panels."""

    def panel_count(axis: str) -> int:
        split = [other for other in others if other != axis]
        return key_count * axes.codes(means, split).nunique()

    fitting = [axis for axis in others if panel_count(axis) <= _FEW_PANELS]
    return fitting[0] if fitting else min(others, key=panel_count, default=None)


def _arranged(facets: list[pd.DataFrame], keys: list[str]) -> tuple[list[_Panel], int]:
    """The panels in reading order, and how many stand in a row.

    With several facets and keys, each key has a column, or a row if that fits the page better.
    """
    if len(facets) > 1 and (len(keys) > 4 or len(keys) == 1):
        panels = [_Panel(facet, key) for key in keys for facet in facets]
        run = len(facets)
    else:
        panels = [_Panel(facet, key) for facet in facets for key in keys]
        run = len(keys)
    if run == 2 and len(panels) > 4:
        return panels, 4
    return panels, run if run <= 4 else 3


def _title(facet: pd.DataFrame, split: list[str]) -> str:
    parts = [label(axes.described(axis, facet[axis].iloc[0]), 30) for axis in split]
    fits_one_line = sum(map(len, parts)) <= 26
    return ", ".join(parts) if fits_one_line else "\n".join(parts)


def _draw(panel: Axes, facet: pd.DataFrame, x_axis: _XAxis, key: str, styles: Styles) -> None:
    """Draw one key's lines, each with a band or with bars for its intervals."""
    # Nothing lies between two models or two rules, so no line joins them.
    joined = not x_axis.names or x_axis.column == "layer"
    for line in styles.lines(facet):
        places = line[x_axis.column].to_numpy()
        if x_axis.names:
            places = np.array([x_axis.names.index(axes.text_of(x)) for x in line[x_axis.column]])
        order = np.argsort(places, kind="stable")
        places = places[order] if joined else places[order] + styles.shift(line)
        values, low, high = line[[key, f"{key}.low", f"{key}.high"]].to_numpy()[order].T
        style = styles.of(line)
        if joined and len(line) > 1:
            panel.fill_between(places, low, high, color=style["color"], alpha=0.18, lw=0)
        else:
            panel.vlines(places, low, high, style["color"], lw=1)
            style["linestyle"] = "none"
        panel.plot(places, values, **style)
    panel.ticklabel_format(axis="y", useOffset=False)
    panel.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    panel.grid(axis="y", color=canvas.LIGHT_GREY)
    panel.set_axisbelow(True)


def _mark_x(panel: Axes, x_axis: _XAxis) -> None:
    """Give a panel's x axis its scale, ticks and title."""
    names, values = x_axis.names, x_axis.values
    of_layers = x_axis.column == "layer"
    of_sizes = x_axis.column == _ROWS
    if names:
        ticks = canvas.spaced(len(names), _MOST_LAYER_TICKS if of_layers else _MOST_TICKS)
        texts = [label(names[tick]) for tick in ticks]
        panel.set_xticks(ticks, texts, rotation=90 if x_axis.upright else 0)
        panel.set_xlim(-0.5, len(names) - 0.5)
    elif not of_layers and values.min() > 0 and values.max() >= 20 * values.min():
        panel.set_xscale("log")
        panel.xaxis.set_minor_formatter(ticker.NullFormatter())
        if of_sizes:
            panel.xaxis.set_major_formatter("{x:,.0f}")
    else:
        whole = of_sizes or pd.api.types.is_integer_dtype(values)
        steps = [1, 2, 3, 4, 5, 10] if of_layers else [1, 2, 5, 10]
        panel.locator_params(axis="x", nbins=5, integer=whole, steps=steps)
    panel.set_xlabel("rows in a support" if of_sizes else label(x_axis.column))
