"""The test of composition, for all pairs at a glance."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from compjax.messages import InputError
from compjax.report import canvas
from compjax.report.canvas import CONTROL, GREY, MAIN, label
from compjax.report.composition import ranked_pairs
from compjax.results import Results

_MOST_PAIRS = 60


class _Loss(NamedTuple):
    """The stretch between two accuracies of a pair."""

    start: str
    end: str
    title: str
    colour: str


_LOSSES = (
    _Loss("unseen_accuracy", "factor_accuracy", "lost to the readout", MAIN),
    _Loss("factor_accuracy", "twin_accuracy", "lost to the interaction", CONTROL),
    _Loss("twin_accuracy", "seen_accuracy", "lost to noise", "#b8bec8"),
)


def losses(results: Results, names: list[str]) -> Figure:
    """Each pair's fall from seen to unseen combinations, in its three parts."""
    left_out = set(results.concepts) - set(names)
    pairs = [pair for pair in ranked_pairs(results) if left_out.isdisjoint(pair["concepts"])]
    if not pairs:
        raise InputError("No tested pair lies among these concepts.")
    pairs = pairs[:_MOST_PAIRS]
    rows = np.arange(len(pairs))
    titles = [canvas.pair_title(pair["concepts"]) for pair in pairs]

    def each(key: str) -> np.ndarray:
        return canvas.numbers([pair[key] for pair in pairs])

    width = max(8.5, 7 + canvas.inches(label(title, 44) for title in titles))
    figure = canvas.new_figure(width, 1.3 + canvas.ROW_INCHES * max(len(pairs), 2))
    axes = figure.subplots()
    for place, loss in enumerate(_LOSSES):
        start = each(loss.start)
        lost = each(loss.end) - start
        bar = np.maximum(lost, 0)
        axes.barh(rows, bar, 0.56, start, color=loss.colour, label=loss.title, zorder=3 - place)
        # A negative loss runs back over the others, so it is a thin line below them.
        axes.barh(rows + 0.36, np.minimum(lost, 0), 0.1, start, color=loss.colour)
    low, high = canvas.interval_ends(pair["intervals"]["unseen_accuracy"] for pair in pairs)
    axes.hlines(rows, low, high, colors="black", lw=1, zorder=4)
    unseen, seen = each("unseen_accuracy"), each("seen_accuracy")
    axes.plot(unseen, rows, "o", color="black", ms=5, zorder=5, label="unseen combinations")
    axes.plot(seen, rows, "o", color="black", mfc="white", ms=5, zorder=4, label="seen ones")
    axes.plot(each("chance"), rows, "x", color=GREY, zorder=4, label="chance")
    axes.set(xlim=(-0.01, 1.02), xlabel="accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    canvas.name_rows(axes, titles, 44)
    canvas.note_rows(axes, [pair["verdict"] for pair in pairs])
    figure.legend(loc="outside lower center", ncols=6, columnspacing=1.2, handletextpad=0.4)
    return figure
