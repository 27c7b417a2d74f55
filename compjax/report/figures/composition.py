"""The test of composition, for all pairs at a glance."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from compjax.messages import InputError
from compjax.report import canvas
from compjax.report.canvas import CONTROL, GREY, MAIN, label
from compjax.report.composition import ranked_pairs
from compjax.results import Results

_MOST_PAIRS = 60
_LOSSES = (
    ("unseen", "factor", "lost to the readout", MAIN),
    ("factor", "twin", "lost to the interaction", CONTROL),
    ("twin", "seen", "lost to noise", "#b8bec8"),
)


def losses(results: Results, names: list[str]) -> Figure:
    others = set(results.concepts) - set(names)
    pairs = [pair for pair in ranked_pairs(results) if others.isdisjoint(pair["concepts"])]
    if not (pairs := pairs[:_MOST_PAIRS]):
        raise InputError("No tested pair lies among these concepts.")
    rows = np.arange(len(pairs))
    titles = [" & ".join(canvas.shortened(n, 20) for n in pair["concepts"]) for pair in pairs]

    def each(name: str) -> np.ndarray:
        return canvas.numbers([pair[f"{name}_accuracy"] for pair in pairs])

    width = max(8.5, 7 + canvas.inches(label(title, 44) for title in titles))
    figure = canvas.new_figure(width, 1.3 + canvas.ROW_INCHES * max(len(pairs), 2))
    axes = figure.subplots()
    for place, (start, end, title, colour) in enumerate(_LOSSES):
        lost = each(end) - each(start)
        axes.barh(
            rows,
            np.maximum(lost, 0),
            0.56,
            each(start),
            color=colour,
            label=title,
            zorder=3 - place,
        )
        # A negative loss runs back over the others, so it is a thin line below them.
        axes.barh(rows + 0.36, np.minimum(lost, 0), 0.1, each(start), color=colour)
    spans = canvas.numbers([pair["intervals"]["unseen_accuracy"] or [None] * 2 for pair in pairs])
    axes.hlines(rows, spans[:, 0], spans[:, 1], colors="black", lw=1, zorder=4)
    axes.plot(each("unseen"), rows, "o", color="black", ms=5, zorder=5, label="unseen combinations")
    axes.plot(
        each("seen"), rows, "o", color="black", mfc="white", ms=5, zorder=4, label="seen ones"
    )
    axes.plot([pair["chance"] for pair in pairs], rows, "x", color=GREY, zorder=4, label="chance")
    axes.set(xlim=(-0.01, 1.02), xlabel="accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    canvas.name_rows(axes, titles, 44)
    verdicts = axes.secondary_yaxis("right")
    verdicts.set_ticks(rows, [pair["verdict"] for pair in pairs])
    verdicts.tick_params(length=0)
    verdicts.spines[:].set_visible(False)
    figure.legend(loc="outside lower center", ncols=6, columnspacing=1.2, handletextpad=0.4)
    return figure
