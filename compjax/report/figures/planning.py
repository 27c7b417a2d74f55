"""The learning curve of a plan."""

import pandas as pd
from matplotlib.figure import Figure

from compjax.report import canvas


def learning_curve(curve: pd.DataFrame, wanted: float | None, score: str) -> Figure:
    """Accuracy against the number of cells, both chosen and random, and the accuracy wanted."""
    with canvas.style():
        figure = canvas.new_figure(4.8, 3.2)
        axes = figure.subplots()
        for choice, colour in {"chosen": canvas.MAIN, "random": canvas.CONTROL}.items():
            line = curve[curve["choice"] == choice]
            axes.plot(line["cells"], line["accuracy"], "o-", color=colour, ms=3, label=choice)
            axes.fill_between(
                line["cells"], line["low"], line["high"], color=colour, alpha=0.2, lw=0
            )
        if wanted is not None:
            axes.axhline(wanted, color=canvas.GREY, ls=":", label="wanted")
        axes.set(xscale="log", xlabel="Cells trained on", ylabel=f"{score} on the other cells")
        sizes = curve["cells"].unique()
        sizes = sizes[canvas.spaced(len(sizes), 10)]
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.minorticks_off()
        axes.legend(loc="lower right")
    return figure
