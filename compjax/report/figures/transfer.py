"""Figures of the sweep over supports."""

import math
from typing import NamedTuple, Self

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from compjax.report import canvas
from compjax.report.canvas import CONTROL, GREY, MAIN, label
from compjax.report.words import leading_accuracy, leading_disagreement
from compjax.results import Results

_MOST_NAMED_VALUES = 84
_VALUE_INCHES = 0.125


def accuracy(results: Results, names: list[str]) -> Figure:
    """Each concept's accuracy over supports, and beside it their disagreement."""
    lead = leading_accuracy(results)
    disagreement = leading_disagreement(results)
    rows = np.arange(len(names))

    def each(key: str, *below: str) -> np.ndarray:
        return canvas.numbers([results.get(key, "per_concept", name, *below) for name in names])

    table = results.tables["supports"]
    # A support may score only some of the concepts. Pandas skips the others' empty fields.
    scores = [table[lead][table["concept"] == name] for name in names]
    worst, low, middle, high, best = np.array(
        [column.quantile([0, 0.25, 0.5, 0.75, 1]) for column in scores]
    ).T
    width = max(9, 7.5 + canvas.inches(map(label, names)))
    figure = canvas.new_figure(width, 1.3 + canvas.ROW_INCHES * max(len(names), 4))
    left, right = figure.subplots(1, 2, width_ratios=(2, 1), sharey=True)
    left.hlines(rows, worst, best, MAIN, lw=1)
    left.barh(rows, high - low, 0.6, low, color=MAIN, alpha=0.5, label="over supports")
    left.vlines(middle, rows - 0.3, rows + 0.3, MAIN, lw=2)
    left.plot(each(f"transfer.{lead}", "baselines"), rows, "x", color=GREY, label="guessing")
    left.set(xlim=(-0.02, 1.02), xlabel=f"held-out {lead.replace('_', ' ')}")
    right.barh(rows, np.nan_to_num(each(f"stability.{disagreement}")), 0.6, color=MAIN, alpha=0.5)
    which_rows = "held-out" if disagreement == "heldout_disagreement" else "all"
    right.set_xlabel(f"disagreement on {which_rows} rows")
    for axes, key in ((left, f"transfer.iid_{lead}"), (right, f"stability.iid_{disagreement}")):
        axes.plot(each(key), rows, "d", color=CONTROL, mfc="none", label="random split of rows")
        canvas.name_rows(axes, names)
    reach = max(0.02, right.get_xlim()[1])
    right.set_xlim(-0.04 * reach, reach)
    right.locator_params(axis="x", nbins=4)
    canvas.legend_below(figure)
    return figure


def combinations(results: Results, names: list[str]) -> Figure:
    """The held-out error of each two values, in the blocks below the matrix's diagonal."""
    places = results.value_places()
    if sum(len(places[name]) for name in names) > _MOST_NAMED_VALUES // 2:
        # The first concept takes only columns and the last only rows, so the largest go there.
        largest, second, *_ = sorted(names, key=lambda name: -len(places[name]))
        names = [largest, *(name for name in names if name not in (largest, second)), second]
    down = _Side.of(results, names[1:])
    across = _Side.of(results, names[:-1])
    errors = 1 - results.arrays["pair_accuracy"][np.ix_(down.places, across.places)]
    most = max(0.05, float(np.nanmax(errors, initial=0)))
    colours = mpl.colormaps["YlOrRd"].with_extremes(bad="#d1d5db")
    pixels = colours(errors / most)
    pixels[down.blocks[:, None] < across.blocks[None, :]] = 1  # white

    longest = max(errors.shape)
    step = math.ceil(longest / _MOST_NAMED_VALUES)
    pitch = float(np.clip(5.5 / longest, _VALUE_INCHES / step, 0.6))
    size = 9 if pitch > 0.2 else 7
    height, width = (max(1.2, pitch * count) for count in errors.shape)
    figure = canvas.new_figure(
        max(width, 2.4) + canvas.inches(down.texts, size) + 0.6,
        height + canvas.inches(across.texts, size) + 1.1,
    )
    axes = figure.subplots()
    axes.imshow(pixels, interpolation="none", aspect="auto")
    for axis, side, turn in ((axes.yaxis, down, 0), (axes.xaxis, across, 90)):
        axis.set_ticks(
            range(0, len(side.texts), step), side.texts[::step], rotation=turn, size=size
        )
    line = min(2, 12 * pitch)
    axes.hlines(down.edges, -0.5, len(across.places) - 0.5, "white", lw=line)
    axes.vlines(across.edges, -0.5, len(down.places) - 0.5, "white", lw=line)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(
        mpl.cm.ScalarMappable(mpl.colors.Normalize(0, most), colours),
        ax=axes,
        location="top",
        label="held-out error",
        shrink=min(1, 3 / width),
        pad=0.08 / height,
        ticks=MaxNLocator(4, steps=[1, 2, 5, 10]),
        format=PercentFormatter(1, decimals=0),
    )
    return figure


class _Side(NamedTuple):
    """For each row or column of the map: its value, its concept's block, and its name."""

    places: np.ndarray
    blocks: np.ndarray
    texts: list[str]

    @property
    def edges(self) -> np.ndarray:
        """Where one concept's block ends and the next begins."""
        return np.flatnonzero(np.diff(self.blocks)) + 0.5

    @classmethod
    def of(cls, results: Results, names: list[str]) -> Self:
        places = [results.value_places()[name] for name in names]
        values = {concept["name"]: concept["values"] for concept in results.get("data.concepts")}
        return cls(
            np.concatenate(places),
            np.repeat(np.arange(len(names)), [len(own) for own in places]),
            [f"{label(name, 20)} = {label(value, 18)}" for name in names for value in values[name]],
        )
