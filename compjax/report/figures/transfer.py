"""Figures of the sweep over supports."""

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from compjax.report import canvas
from compjax.report.canvas import CONTROL, GREY, MAIN, label
from compjax.report.terminal import leading_accuracy
from compjax.results import Results

_MOST_NAMED_VALUES = 170
_VALUE_INCHES = 0.135


def accuracy(results: Results, names: list[str]) -> Figure:
    lead, rows = leading_accuracy(results), np.arange(len(names))

    def each(key: str, *below: str) -> np.ndarray:
        return canvas.numbers([results.get(key, "per_concept", name, *below) for name in names])

    table = results.tables["supports"]
    scores = [table[lead][table["concept"] == name] for name in names]
    worst, low, middle, high, best = np.array(
        [np.percentile(column, [0, 25, 50, 75, 100]) for column in scores]
    ).T
    figure = canvas.new_figure(9, 1.3 + canvas.ROW_INCHES * max(len(names), 4))
    left, right = figure.subplots(1, 2, width_ratios=(2, 1), sharey=True)
    left.hlines(rows, worst, best, MAIN, lw=1)
    left.barh(rows, high - low, 0.6, low, color=MAIN, alpha=0.5, label="over supports")
    left.vlines(middle, rows - 0.3, rows + 0.3, MAIN, lw=2)
    left.plot(each(f"transfer.{lead}", "baselines"), rows, "x", color=GREY, label="guessing")
    left.set(xlim=(-0.02, 1.02), xlabel=f"held-out {lead.replace('_', ' ')}")
    right.barh(rows, np.nan_to_num(each("stability.disagreement")), 0.6, color=MAIN, alpha=0.5)
    right.set_xlabel("disagreement between supports")
    for axes, key in ((left, f"transfer.iid_{lead}"), (right, "stability.iid_disagreement")):
        axes.plot(each(key), rows, "d", color=CONTROL, mfc="none", label="random split of rows")
        canvas.name_rows(axes, names)
    right.set_xlim(0, max(0.02, right.get_xlim()[1]))
    right.locator_params(axis="x", nbins=4)
    canvas.legend_below(figure)
    return figure


def combinations(results: Results, names: list[str]) -> Figure:
    """The blocks below the diagonal of a values x values matrix."""
    places = results.value_places()
    down, across = names[1:], names[:-1]
    rows, columns = (np.concatenate([places[name] for name in side]) for side in (down, across))
    errors = 1 - results.arrays["pair_accuracy"][np.ix_(rows, columns)]
    row_blocks, column_blocks = (
        np.repeat(np.arange(len(side)), [len(places[name]) for name in side])
        for side in (down, across)
    )
    largest = max(0.05, float(np.nanmax(errors, initial=0)))
    colours = mpl.colormaps["YlOrRd"].with_extremes(bad="#d1d5db")
    pixels = colours(errors / largest)
    pixels[row_blocks[:, None] < column_blocks[None, :]] = 1

    texts = [
        f"{label(concept['name'], 18)} = {label(value, 18)}"
        for concept in results.get("data.concepts")
        for value in concept["values"]
    ]
    longest = max(errors.shape)
    pitch = np.clip(6 / longest, _VALUE_INCHES, 0.45) * min(1, _MOST_NAMED_VALUES / longest)
    margins = [0.062 * max(len(texts[i]) for i in side) for side in (rows, columns)]
    height = max(2.0, pitch * len(rows))
    figure = canvas.new_figure(
        max(2.0, pitch * len(columns)) + margins[0] + 1.5, height + margins[1] + 0.5
    )
    axes = figure.subplots()
    axes.imshow(pixels, interpolation="none", aspect="auto")
    step = -(-longest // _MOST_NAMED_VALUES)
    size = 9 if pitch > 0.2 else 7
    for axis, side, turn in ((axes.yaxis, rows, 0), (axes.xaxis, columns, 90)):
        shown = range(0, len(side), step)
        axis.set_ticks(shown, [texts[side[i]] for i in shown], rotation=turn, size=size)
    edges = [np.flatnonzero(np.diff(blocks)) + 0.5 for blocks in (row_blocks, column_blocks)]
    axes.hlines(edges[0], -0.5, len(columns) - 0.5, "white", lw=2)
    axes.vlines(edges[1], -0.5, len(rows) - 0.5, "white", lw=2)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    scale = mpl.cm.ScalarMappable(mpl.colors.Normalize(0, largest), colours)
    figure.colorbar(
        scale,
        ax=axes,
        label="held-out error",
        shrink=min(1, 3 / height),
        format=PercentFormatter(1),
    )
    return figure
