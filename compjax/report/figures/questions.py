"""Figures of a given split, of shuffled labels, and of readouts across domains."""

import math
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from compjax.report import canvas
from compjax.report.canvas import CONTROL, GREY, MAIN, label
from compjax.results import Results

_MOST_MATRICES = 6
_MOST_NAMED_DOMAINS = 16
_MOST_NUMBERED_DOMAINS = 6


class _Mark(NamedTuple):
    """How one accuracy of a split is drawn."""

    key: str
    title: str
    marker: str
    colour: str
    shift: float
    """Within its concept's row, so that intervals stand apart."""


_MARKS = (
    _Mark("split.seen_accuracy", "seen", "o", MAIN, -0.15),
    _Mark("split.unseen_accuracy", "unseen", "o", CONTROL, 0.15),
    _Mark("split.worst_group_accuracy", "worst group", "x", GREY, 0),
)


def split(results: Results, names: list[str]) -> Figure:
    """Each concept's accuracies on the test rows, and beside them the seen-unseen curve."""
    curve = results.get("split.curve")
    width = max(9, 7 + canvas.inches(map(label, names)))
    figure = canvas.new_figure(width, 1.3 + 0.36 * max(len(names), 6 if curve else 2))
    (panels,) = figure.subplots(1, 2 if curve else 1, squeeze=False)
    left = panels[0]
    for mark in _MARKS:
        values = canvas.numbers([results.get(mark.key, "per_concept", name) for name in names])
        low, high = canvas.interval_ends(
            results.get(mark.key, "per_concept", name, "intervals") for name in names
        )
        if np.isfinite(values).any():
            rows = np.arange(len(names)) + mark.shift
            left.hlines(rows, low, high, colors=mark.colour, lw=1)
            left.plot(values, rows, mark.marker, color=mark.colour, ms=5, label=mark.title)
    left.set(xlim=(-0.02, 1.02), xlabel="accuracy on test rows")
    canvas.name_rows(left, names)
    if curve:
        right = panels[1]
        right.plot(curve["unseen"], curve["seen"], color=MAIN)
        right.fill_between(curve["unseen"], curve["seen"], color=MAIN, alpha=0.15, lw=0)
        right.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="unseen pairs", ylabel="seen pairs")
    canvas.legend_below(figure)
    return figure


def null(results: Results, names: list[str]) -> Figure:
    """Each concept's accuracy, against the spread of those on shuffled labels."""
    names = [name for name in names if results.get("null.p_value", "per_concept", name)]
    rows = np.arange(len(names))
    columns = [results.concepts.index(name) for name in names]
    shuffled = results.arrays["null_accuracies"][:, columns]
    lowest, low, high, highest = np.nanpercentile(shuffled, [0, 2.5, 97.5, 100], axis=0)
    observed = [results.get("null.observed_accuracy", "per_concept", name) for name in names]
    p_values = [results.get("null.p_value", "per_concept", name) for name in names]
    width = max(8, 6.5 + canvas.inches(map(label, names)))
    figure = canvas.new_figure(width, 1.2 + canvas.ROW_INCHES * max(len(names), 2))
    axes = figure.subplots()
    axes.hlines(rows, lowest, highest, GREY, lw=1)
    axes.barh(rows, high - low, 0.5, low, color=GREY, alpha=0.4, label="shuffled labels")
    axes.plot(observed, rows, "o", color=MAIN, label="true labels")
    axes.set(xlim=(-0.02, 1.02), xlabel="held-out accuracy")
    canvas.name_rows(axes, names)
    canvas.note_rows(axes, [f"p = {p_value:.3g}" for p_value in p_values])
    canvas.legend_below(figure)
    return figure


def across(results: Results, names: list[str]) -> Figure:
    """For each concept, a matrix of how each domain's readout scores in each other domain."""
    names = names[:_MOST_MATRICES]
    domains = results.get("data.domains")
    ticks = canvas.spaced(len(domains), _MOST_NAMED_DOMAINS)
    texts = [label(domains[tick], 16) for tick in ticks]
    columns = min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    side = 3.2 + canvas.inches(texts)
    figure = canvas.new_figure(side * columns + 0.4, side * rows)
    for place, name in enumerate(names, 1):
        entries = [entry for entry in results.get("across") if entry["concept"] == name]
        is_binary = any(entry["auroc"] is not None for entry in entries)
        title = "AUROC" if is_binary else "accuracy"
        scores = [entry["auroc" if is_binary else "accuracy"] for entry in entries]
        matrix = canvas.numbers(scores).reshape(len(domains), -1)
        colours = mpl.colormaps["RdBu" if is_binary else "Blues"]
        palette = colours.with_extremes(bad=canvas.LIGHT_GREY)

        axes = figure.add_subplot(rows, columns, place)
        image = axes.imshow(matrix, palette, vmin=0, vmax=1, interpolation="none", aspect="auto")
        axes.set_xticks(ticks, texts, rotation=90)
        axes.set_yticks(ticks, texts)
        axes.set(title=f"{label(name, 20)}: {title}", xlabel="scored in", ylabel="trained in")
        if len(domains) > _MOST_NUMBERED_DOMAINS:
            figure.colorbar(image)
        else:
            is_dark = np.abs(matrix - 0.5) > 0.3 if is_binary else matrix > 0.6
            canvas.number_squares(axes, matrix, is_dark=is_dark)
    return figure
