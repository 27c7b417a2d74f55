"""Figures of several analyses side by side."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from compjax.report import canvas
from compjax.report.canvas import MAIN, label
from compjax.report.comparison_tables import MEASURED_BY, Tables
from compjax.report.figures.curve_panels import draw_hollow, hollow_legend, wrapped
from compjax.report.measures import KEYS, Measure
from compjax.results.keys import DIAGNOSTICS, OUTCOMES

_MOST_PANELS = 6
_MOST_ANALYSES = 200


def overviews(tables: Tables, chosen: list[Measure] | None) -> dict[str, Figure]:
    """The figures that need no axis, by name. `chosen` takes the place of the usual measures."""
    main = [measure for measure in tables.usual if measure.key in (*OUTCOMES, *DIAGNOSTICS)]
    main = main or [measure for measure in tables.usual if measure.is_accuracy]
    shown = chosen or tables.with_worst_parts(main[:_MOST_PANELS])
    drawn = {}
    if shown and len(tables.table) <= _MOST_ANALYSES:
        drawn["overview"] = _side_by_side(tables, shown)
    if len(tables.correlations):
        drawn["diagnostics"] = _against_transfer(tables.table, tables.correlations)
    return drawn


def _side_by_side(tables: Tables, measures: list[Measure]) -> Figure:
    """Each analysis's figures, with their intervals."""
    table, names = tables.frame(measures), list(tables.short_names.values())
    places = np.arange(len(table))
    titles = [_title(measure) for measure in measures]
    rows = math.ceil(len(measures) / (_MOST_PANELS + 2))
    columns = math.ceil(len(measures) / rows)
    width = 0.4 + canvas.inches(label(name, 40) for name in names) + 1.35 * columns
    below = 0.9 + 0.15 * max(title.count("\n") for title in titles)
    legend = hollow_legend(table, [measure.column for measure in measures])
    height = rows * (below + canvas.ROW_INCHES * max(len(table), 3))
    figure = canvas.new_figure(width, height + 0.25 * len(legend))
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for axes, measure, title in zip(panels, measures, titles, strict=False):
        column = measure.column
        axes.hlines(places, table[f"{column}.low"], table[f"{column}.high"], MAIN, lw=1)
        axes.plot(table[column], places, "o", color=MAIN, ms=4)
        is_unread = table[f"{column}.unread"].to_numpy() > 0
        point = {"color": MAIN, "marker": "o"}
        draw_hollow(axes, table[column].to_numpy()[is_unread], places[is_unread], point)
        axes.set_xlabel(title)
        _few_ticks(axes)
        canvas.name_rows(axes, names, 40)
    for unused in panels[len(measures) :]:
        unused.remove()
    if legend:
        figure.legend(list(legend.values()), legend, loc="outside lower center")
    return figure


def _title(measure: Measure) -> str:
    return "\n".join(wrapped(text, 18) for text in (measure.short, measure.about) if text)


def _against_transfer(table: pd.DataFrame, correlations: pd.DataFrame) -> Figure:
    """A panel for each diagnostic, and a point for each analysis."""
    for column in ("rule", MEASURED_BY):
        first = correlations[column].iloc[0]
        correlations = correlations[correlations[column] == first]
        if column in table:
            table = table[table[column].fillna("") == first]
    outcome = next(key for key in OUTCOMES if key in set(correlations["outcome"]))
    entries = correlations[correlations["outcome"] == outcome].to_dict("records")
    columns = min(4, len(entries))
    rows = math.ceil(len(entries) / columns)
    figure = canvas.new_figure(0.7 + 2.2 * columns, 2.3 * rows)
    for place, entry in enumerate(entries):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.plot(table[entry["diagnostic"]], table[outcome], "o", color=MAIN, ms=4, alpha=0.7)
        axes.set_xlabel(KEYS[entry["diagnostic"]].short)
        axes.set_ylabel("" if place % columns else KEYS[outcome].short)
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
