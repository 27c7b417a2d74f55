"""The test of composition, for all directions at a glance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from compjax.messages import InputError
from compjax.report import canvas, directions
from compjax.report.canvas import CONTROL, GREY, MAIN, label
from compjax.report.directions import Direction
from compjax.results import Results

_MOST_DIRECTIONS = 60
_LONGEST_TITLE = 48
_BAR_HEIGHT = 0.56
_COLOURS = {"readout": MAIN, "interaction": CONTROL, "overlap": "#cc79a7", "noise": "#b8bec8"}
# The accuracy at which each loss ends. Noise takes all that is left.
_REACHED_WITHOUT = {
    "readout": "factor_accuracy",
    "interaction": "twin_accuracy",
    "overlap": "orthogonal_accuracy",
}
_HATCHED: dict[str, Any] = {"fill": False, "hatch": "////", "edgecolor": GREY, "lw": 0, "zorder": 1}


def losses(results: Results, names: list[str]) -> Figure:
    """Each direction's accuracy on unseen combinations, and its error by cause."""
    left_out = set(results.concepts) - set(names)
    shown = [one for one in directions.tested(results) if left_out.isdisjoint(one.concepts)]
    if not shown:
        raise InputError("No tested pair lies among these concepts.")
    shown = shown[:_MOST_DIRECTIONS]
    rows = np.arange(len(shown))
    titles = [
        f" {one.link} ".join(canvas.shortened(name, 20) for name in one.concepts) for one in shown
    ]
    notes = [f"{one.accuracy:.0%}, {one.full_verdict}" for one in shown]

    margins = canvas.inches(label(title, _LONGEST_TITLE) for title in titles) + canvas.inches(notes)
    height = 1.5 + canvas.ROW_INCHES * max(len(shown), 2)
    figure = canvas.new_figure(max(8.5, 6.3 + margins), height)
    axes = figure.subplots()
    low, high = canvas.interval_ends(one.intervals["unseen_accuracy"] for one in shown)
    axes.hlines(rows, low, high, colors="black", lw=1, zorder=4)
    unseen, seen = _each(shown, "unseen_accuracy"), _each(shown, "seen_accuracy")
    axes.plot(unseen, rows, "o", color="black", ms=5, zorder=5, label="unseen combinations")
    if np.isfinite(seen).any():
        axes.plot(seen, rows, "o", color="black", mfc="white", ms=5, zorder=4, label="seen ones")
    axes.plot(_each(shown, "chance"), rows, "x", color="black", zorder=4, label="chance")
    _draw_losses(axes, shown)
    axes.set(xlim=(-0.01, 1.02), xlabel="accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    canvas.name_rows(axes, titles, _LONGEST_TITLE)
    canvas.note_rows(axes, notes)
    canvas.legend_below(figure)
    return figure


def _draw_losses(axes: Axes, shown: Sequence[Direction]) -> None:
    """Lay the losses end to end from the unseen accuracy on. A withheld one gets no colour."""
    rows = np.arange(len(shown))
    start = _each(shown, "unseen_accuracy")
    for place, cause in enumerate(directions.measured_causes(shown)):
        is_named = np.array([cause not in one.withheld for one in shown])
        stored = canvas.numbers([one.loss(cause) for one in shown])
        reached = _each(shown, _REACHED_WITHOUT[cause]) if cause in _REACHED_WITHOUT else 1
        lost = np.nan_to_num(np.where(is_named, stored, reached - start))
        colour = _COLOURS[cause]
        if is_named.any():
            named = lost * is_named
            axes.barh(
                rows,
                np.maximum(named, 0),
                _BAR_HEIGHT,
                start,
                color=colour,
                label=f"lost to {cause}",
                zorder=3 - place / 2,
            )
            # A negative loss runs back over the others, so it is a thin line below them.
            axes.barh(rows + 0.36, np.minimum(named, 0), 0.1, start, color=colour)
        unnamed = np.maximum(lost, 0) * ~is_named
        if unnamed.any():
            axes.barh(rows, unnamed, _BAR_HEIGHT, start, label="no cause is named", **_HATCHED)
        start = start + lost


def _each(shown: Sequence[Direction], key: str) -> np.ndarray:
    return canvas.numbers([one.figures[key] for one in shown])
