"""Figures of several analyses side by side."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from compjax.report import canvas
from compjax.report.canvas import MAIN, label
from compjax.results.keys import OUTCOMES, SHORT_NAMES


def side_by_side(table: pd.DataFrame, keys: list[str]) -> Figure:
    """Each analysis's figures, with their intervals."""
    rows = np.arange(len(table))
    width = 0.4 + canvas.inches(label(name, 40) for name in table["name"]) + 1.35 * len(keys)
    figure = canvas.new_figure(width, 0.9 + canvas.ROW_INCHES * max(len(table), 3))
    (panels,) = figure.subplots(1, len(keys), sharey=True, squeeze=False)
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
    if "rule" in table:
        table = table[table["rule"].fillna("") == rule]
    outcome = next(key for key in OUTCOMES if key in set(correlations["outcome"]))
    entries = correlations[correlations["outcome"] == outcome].to_dict("records")
    columns = min(4, len(entries))
    rows = math.ceil(len(entries) / columns)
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
    """Keep nearly equal values from getting ticks of many digits, and an offset."""
    low, high = axes.get_xlim()
    slack = max(0.0, 0.02 - (high - low)) / 2
    axes.set_xlim(low - slack, high + slack)
    axes.locator_params(axis="x", nbins=2, steps=[1, 2, 4, 5, 10])
    axes.ticklabel_format(axis="x", useOffset=False)
