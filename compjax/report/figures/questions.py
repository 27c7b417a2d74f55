"""Figures of a given split, of shuffled labels, and of readouts across domains."""

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from compjax.report import canvas
from compjax.report.canvas import CONTROL, GREY, MAIN, label
from compjax.results import Results

_MOST_MATRICES, _MOST_NAMED, _MOST_NUMBERED = 6, 16, 6


def split(results: Results, names: list[str]) -> Figure:
    rows, curve = np.arange(len(names)), results.get("split.curve")
    width = max(9, 7 + canvas.inches(map(label, names)))
    figure = canvas.new_figure(width, 1.3 + 0.36 * max(len(names), 6 if curve else 2))
    axes, *beside = figure.subplots(1, 1 + bool(curve), squeeze=False)[0]
    marks = (
        ("seen", "o", MAIN, -0.15),
        ("unseen", "o", CONTROL, 0.15),
        ("worst_group", "x", GREY, 0),
    )
    for side, marker, colour, shift in marks:
        key, places = f"split.{side}_accuracy", [("per_concept", name) for name in names]
        values = canvas.numbers([results.get(key, *place) for place in places])
        spans = canvas.numbers([results.get(key, *p, "intervals") or [None] * 2 for p in places])
        if np.isfinite(values).any():
            axes.hlines(rows + shift, *spans.T, colors=colour, lw=1)
            axes.plot(
                values, rows + shift, marker, color=colour, ms=5, label=side.replace("_", " ")
            )
    axes.set(xlim=(-0.02, 1.02), xlabel="accuracy on test rows")
    canvas.name_rows(axes, names)
    for other in beside:
        other.plot(curve["unseen"], curve["seen"], color=MAIN)
        other.fill_between(curve["unseen"], curve["seen"], color=MAIN, alpha=0.15, lw=0)
        other.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="unseen pairs", ylabel="seen pairs")
    canvas.legend_below(figure)
    return figure


def null(results: Results, names: list[str]) -> Figure:
    rows = np.arange(len(names))
    shuffled = results.arrays["null_accuracies"][:, [*map(results.concepts.index, names)]]
    lowest, low, high, highest = np.nanpercentile(shuffled, [0, 2.5, 97.5, 100], axis=0)
    found = [results.get("null", "per_concept", name) for name in names]
    width = max(8, 6.5 + canvas.inches(map(label, names)))
    figure = canvas.new_figure(width, 1.2 + canvas.ROW_INCHES * max(len(names), 2))
    axes = figure.subplots()
    axes.hlines(rows, lowest, highest, GREY, lw=1)
    axes.barh(rows, high - low, 0.5, low, color=GREY, alpha=0.4, label="shuffled labels")
    axes.plot([f["observed_accuracy"] for f in found], rows, "o", color=MAIN, label="true labels")
    axes.set(xlim=(-0.02, 1.02), xlabel="held-out accuracy")
    canvas.name_rows(axes, names)
    values = axes.secondary_yaxis("right")
    values.set_ticks(rows, [f"p = {f['p_value']:.3g}" for f in found])
    values.tick_params(length=0)
    values.spines[:].set_visible(False)
    canvas.legend_below(figure)
    return figure


def across(results: Results, names: list[str]) -> Figure:
    domains, names = results.get("data.domains"), names[:_MOST_MATRICES]
    shown = range(0, len(domains), -(-len(domains) // _MOST_NAMED))
    texts = [label(domains[i], 16) for i in shown]
    columns, side = min(len(names), 3), 3.2 + canvas.inches(texts)
    rows = -(-len(names) // columns)
    figure = canvas.new_figure(side * columns + 0.4, side * rows)
    for place, name in enumerate(names, 1):
        entries = [entry for entry in results.get("across") if entry["concept"] == name]
        binary = any(entry["auroc"] is not None for entry in entries)
        key, title, colours = (
            ("auroc", "AUROC", "RdBu") if binary else ("accuracy", "accuracy", "Blues")
        )
        matrix = canvas.numbers([entry[key] for entry in entries]).reshape(len(domains), -1)
        axes = figure.add_subplot(rows, columns, place)
        palette = mpl.colormaps[colours].with_extremes(bad="#e5e7eb")
        image = axes.imshow(matrix, palette, vmin=0, vmax=1, interpolation="none", aspect="auto")
        axes.set_xticks(shown, texts, rotation=90)
        axes.set_yticks(shown, texts)
        axes.set(title=f"{label(name, 20)}: {title}", xlabel="scored in", ylabel="trained in")
        if len(domains) > _MOST_NUMBERED:
            figure.colorbar(image)
            continue
        for i, j in np.argwhere(np.isfinite(matrix)):
            dark = abs(matrix[i, j] - 0.5) > 0.3 if binary else matrix[i, j] > 0.6
            ink = "white" if dark else "black"
            axes.text(j, i, f"{matrix[i, j]:.2f}", ha="center", va="center", color=ink, size=8)
    return figure
