"""Figures of several analyses side by side."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from compjax.report import canvas
from compjax.report.canvas import GREY, MAIN, label
from compjax.results.keys import OUTCOMES, SHORT_NAMES

_MOST_LINES, _MOST_TICKS = 10, 24


def side_by_side(table: pd.DataFrame, keys: list[str]) -> Figure:
    """Each analysis's figures, with their intervals."""
    rows = np.arange(len(table))
    width = 0.4 + canvas.inches(label(name, 40) for name in table["name"]) + 1.35 * len(keys)
    figure = canvas.new_figure(width, 0.9 + canvas.ROW_INCHES * max(len(table), 3))
    panels = figure.subplots(1, len(keys), sharey=True, squeeze=False)[0]
    for axes, key in zip(panels, keys, strict=True):
        if f"{key}.low" in table:
            axes.hlines(rows, table[f"{key}.low"], table[f"{key}.high"], MAIN, lw=1)
        axes.plot(table[key], rows, "o", color=MAIN, ms=4)
        axes.set_xlabel(SHORT_NAMES[key])
        _few_ticks(axes)
        canvas.name_rows(axes, table["name"].tolist(), 40)
    return figure


def against_transfer(table: pd.DataFrame, correlations: pd.DataFrame) -> Figure:
    """A panel for each diagnostic, and a point for each analysis."""
    rule = correlations["rule"].iloc[0]
    correlations = correlations[correlations["rule"] == rule]
    table = table[table["rule"].fillna("") == rule] if "rule" in table else table
    outcome = next(key for key in OUTCOMES if key in set(correlations["outcome"]))
    entries = correlations[correlations["outcome"] == outcome].to_dict("records")
    columns = min(4, len(entries))
    rows = -(-len(entries) // columns)
    figure = canvas.new_figure(0.7 + 2.2 * columns, 2.3 * rows)
    for place, entry in enumerate(entries):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.plot(table[entry["diagnostic"]], table[outcome], "o", color=MAIN, ms=4, alpha=0.7)
        axes.set_xlabel(SHORT_NAMES[entry["diagnostic"]])
        axes.set_ylabel("" if place % columns else SHORT_NAMES[outcome])
        if not pd.isna(entry["correlation"]):
            axes.set_title(f"rank correlation {entry['correlation']:+z.2f}", size=9)
        _few_ticks(axes)
    return figure


def _few_ticks(axes: Axes) -> None:
    """Nearly equal values would get ticks of many digits, and an offset over the axis's name."""
    low, high = axes.get_xlim()
    slack = max(0.0, 0.02 - (high - low)) / 2
    axes.set_xlim(low - slack, high + slack)
    axes.locator_params(axis="x", nbins=2, steps=[1, 2, 4, 5, 10])
    axes.ticklabel_format(axis="x", useOffset=False)


def curves(table: pd.DataFrame, x: str, title: str, lines: list[str], keys: list[str]) -> Figure:
    """Outcomes against one column, with a line for each setting of some others."""
    numeric = pd.api.types.is_numeric_dtype(table[x]) and not pd.api.types.is_bool_dtype(table[x])
    names = [] if numeric else list(dict.fromkeys(map(str, table[x])))
    placed = table.assign(_place=table[x] if numeric else [names.index(str(v)) for v in table[x]])
    groups = list(placed.groupby(lines, sort=False, dropna=False)) if lines else [((), placed)]
    named = 1 < len(groups) <= _MOST_LINES
    columns = min(len(keys), 3)
    rows = -(-len(keys) // columns)
    height = (
        (3.2 if rows == 1 else 2.3 * rows)
        + 0.2 * named * -(-len(groups) // 2)
        + 0.06 * rows * max(map(len, map(label, names)), default=0)
    )
    figure = canvas.new_figure(9, height)
    for place, key in enumerate(keys, 1):
        axes, handles = figure.add_subplot(rows, columns, place), []
        for i, (_, group) in enumerate(groups):
            runs = group.groupby("_place")[key].agg(["mean", "min", "max"])
            if len(runs) == len(group) and f"{key}.low" in group:
                ends = group.set_index("_place")
                runs = runs.assign(min=ends[f"{key}.low"], max=ends[f"{key}.high"])
            colour = mpl.colormaps["tab10"](i) if named else MAIN if len(groups) == 1 else GREY
            handles += axes.plot(runs.index, runs["mean"], "o-", color=colour, ms=3, lw=1.2)
            axes.fill_between(runs.index, runs["min"], runs["max"], color=colour, alpha=0.15, lw=0)
        axes.set(xlabel=label(title), ylabel=SHORT_NAMES[key])
        if (
            x != "layer"
            and numeric
            and table[x].min() > 0
            and table[x].max() >= 20 * table[x].min()
        ):
            axes.set_xscale("log")
        elif numeric:
            axes.locator_params(axis="x", nbins=6, integer=pd.api.types.is_integer_dtype(table[x]))
        else:
            shown = range(0, len(names), -(-len(names) // _MOST_TICKS))
            axes.set_xticks(shown, [label(names[i]) for i in shown], rotation=90)
    if named:
        texts = [
            ", ".join(f"{c} {v}" for c, v in zip(lines, values, strict=True))
            for values, _ in groups
        ]
        figure.legend(
            handles, [label(text, 56) for text in texts], loc="outside lower center", ncols=2
        )
    return figure


def all_curves(table: pd.DataFrame, axes: list[str], shown: list[str]) -> dict[str, Figure]:
    """Against support size, and each axis of a sweep but the seed, which makes the bands.

    Geometry too can change with the layer, so that gets a curve for all that is `shown`.
    """
    keys = [key for key in OUTCOMES if key in table][:3]
    keys = keys or [key for key in ("linearity.forward_r2", "linearity.reverse_r2") if key in table]
    varied = [axis for axis in axes if axis != "seed" and table[axis].nunique(dropna=False) > 1]
    figures = {}
    with canvas.style():
        for x in varied if keys else ():
            others = [axis for axis in varied if axis != x]
            if x == "rule" and "train_rows" in table:
                sized = table.assign(
                    kind=table["rule"].str.partition(":")[0],
                    train_rows=table.groupby(varied, dropna=False)["train_rows"].transform("mean"),
                )
                lines = others + ["kind"] * (sized["kind"].nunique() > 1)
                figures["support size"] = curves(
                    sized, "train_rows", "rows in a support", lines, keys
                )
            else:
                figures[x] = curves(table, x, x, others, shown if x == "layer" else keys)
    return figures
