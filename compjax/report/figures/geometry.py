"""Figures of the factors."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from compjax.report import canvas
from compjax.report.canvas import GREY, MAIN, label
from compjax.results import Results

_MOST_PANELS, _PANEL_INCHES = 12, 3.0
_AXES_INCHES, _LINE_INCHES = 2.5, 0.15
_REACH = 1.3
_MOST_PAIRS = 6


def orthogonality(results: Results, names: list[str]) -> Figure:
    kept = [results.concepts.index(name) for name in names]
    matrix = canvas.numbers(results.get("orthogonality.matrix"))[np.ix_(kept, kept)]
    return canvas.heat_map(matrix, names, "mean absolute cosine", colours="Blues")


def variance(results: Results, names: list[str]) -> Figure:
    split = results.get("factorization.variance")
    pairs = [pair for pair in split["pairs"] or () if {*pair["concepts"]} <= {*names}][:_MOST_PAIRS]
    titles = [" & ".join(canvas.shortened(name, 20) for name in pair["concepts"]) for pair in pairs]
    figure = canvas.new_figure(
        max(9, 6 + canvas.inches(titles)), 1.2 + canvas.ROW_INCHES * max(len(pairs), 3)
    )
    left, *others = figure.subplots(1, 1 + bool(pairs), squeeze=False)[0]
    shares = canvas.numbers([split[key] for key in ("additive", "interaction", "within_cell")])
    bars = left.barh(range(3), shares, 0.6, color=MAIN, alpha=0.5)
    left.bar_label(bars, [f"{share:z.1%}" for share in shares], padding=3, size=8)
    left.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], xlabel="share of the variance")
    canvas.name_rows(left, ["additive", "interaction", "within cells"])
    for axes in others:
        rows = range(len(pairs))
        axes.barh(rows, [pair["share"] for pair in pairs], 0.6, color=MAIN, alpha=0.5)
        axes.plot([pair["chance"] for pair in pairs], rows, "x", color=GREY, label="by chance")
        reach = max(0.01, axes.get_xlim()[1])
        axes.set(xlim=(-0.03 * reach, reach), xlabel="share in a pair's interaction")
        axes.locator_params(axis="x", nbins=3)
        canvas.name_rows(axes, titles, 43)
        canvas.legend_below(figure)
    return figure


def factors(results: Results, names: list[str]) -> Figure:
    places = results.value_places()
    # Two values always make the same picture, so they get one row of panels at most.
    count = max(3, min(_MOST_PANELS, sum(len(places[name]) > 2 for name in names)))
    largest = sorted(names, key=lambda name: -len(places[name]))[: -(-count // 3) * 3]
    shown = [concept for concept in results.get("data.concepts") if concept["name"] in largest]
    columns = min(3, len(shown))
    rows = -(-len(shown) // columns)
    figure = canvas.new_figure(_PANEL_INCHES * columns, (_PANEL_INCHES + 0.3) * rows)
    for place, concept in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        points = results.arrays["factor_coordinates"][places[concept["name"]]]
        points = points - (points.min(axis=0) + points.max(axis=0)) / 2
        points = points / (np.abs(points).max() or 1)
        axes.plot(*points.T, "o", color=MAIN, ms=4)
        if concept["ordered"]:
            axes.plot(*points.T, color=MAIN, lw=1, alpha=0.35)
        _name_points(axes, points, concept["values"])
        shares = [*results.get("spectrum", "per_concept", concept["name"]), 0, 0]
        axes.set(xlim=(-_REACH, _REACH), ylim=(-_REACH, _REACH), xticks=[], yticks=[])
        axes.set(xlabel=f"PC 1 ({shares[0]:.0%})", ylabel=f"PC 2 ({shares[1]:.0%})")
        axes.set_title(label(concept["name"], 20))
    return figure


def _name_points(axes: Axes, points: np.ndarray, names: list[str]) -> None:
    """Outermost first, on the first side of its point where a name covers no other, nor a point."""
    taken = np.column_stack([points, np.full((len(points), 2), 0.035)])
    for i in np.argsort(-np.linalg.norm(points, axis=1))[:200]:
        text = label(names[i], 14)
        half = np.array([canvas.inches([text], 8) + 0.04, _LINE_INCHES]) * _REACH / _AXES_INCHES
        outward = 1 if points[i, 1] >= 0 else -1
        for side in ((0, outward), (0, -outward), (1, 0), (-1, 0)):
            centre = np.clip(points[i] + side * (half + 0.05), half - _REACH, _REACH - half)
            if np.any(np.abs(taken[:, :2] - centre) > taken[:, 2:] + half, axis=1).all():
                axes.text(centre[0], centre[1], text, ha="center", va="center", size=8)
                taken = np.vstack([taken, [*centre, *half]])
                break


def ranks(results: Results, names: list[str]) -> Figure:
    places, counts = results.value_places(), []
    if len(names) > _MOST_PANELS:
        names = [name for name in names if len(places[name]) > 2] or names[:3]
    figure = canvas.new_figure(9, 0.8 + canvas.ROW_INCHES * max(len(names), 3))
    axes = figure.subplots()
    for row, name in enumerate(names):
        shares = canvas.numbers(results.get("spectrum", "per_concept", name))
        rank = results.get("rank", "per_concept", name)
        colours = [MAIN if i < rank else "#c7cdd6" for i in range(len(shares))]
        pieces = list(zip(np.cumsum(shares) - shares, shares, strict=True))
        axes.broken_barh(pieces, (row - 0.35, 0.7), facecolors=colours, edgecolor="white", lw=0.6)
        counts.append(f"rank {rank} of {len(places[name]) - 1}")
    axes.axvline(0.95, color=GREY, ls="--", lw=1)
    axes.set(xlim=(0, 1), xlabel="share of the variance of the concept's factors")
    canvas.name_rows(axes, names)
    right = axes.secondary_yaxis("right")
    right.set_ticks(range(len(names)), counts)
    right.tick_params(length=0)
    return figure
