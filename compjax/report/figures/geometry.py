"""Figures of the factors."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from compjax.report import canvas
from compjax.report.canvas import GREY, MAIN, label
from compjax.results import Results

_MOST_PANELS, _PANEL_INCHES = 12, 3.0
_REACH = 1.45
_LETTER_WIDTH, _LINE_HEIGHT = 0.085, 0.19  # in a panel's coordinates, which span twice the reach


def orthogonality(results: Results, names: list[str]) -> Figure:
    kept = [results.concepts.index(name) for name in names]
    matrix = canvas.numbers(results.get("orthogonality.matrix"))[np.ix_(kept, kept)]
    return canvas.heat_map(matrix, names, "mean absolute cosine", colours="Blues")


def factors(results: Results, names: list[str]) -> Figure:
    places = results.value_places()
    largest = sorted(names, key=lambda name: -len(places[name]))[:_MOST_PANELS]
    shown = [concept for concept in results.get("data.concepts") if concept["name"] in largest]
    columns = min(3, len(shown))
    rows = -(-len(shown) // columns)
    figure = canvas.new_figure(_PANEL_INCHES * columns, _PANEL_INCHES * rows)
    for place, concept in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        points = results.arrays["factor_coordinates"][places[concept["name"]]]
        points = points / (np.abs(points).max() or 1)
        axes.plot(*points.T, "o-" if concept["ordered"] else "o", color=MAIN, ms=4, lw=1)
        _name_points(axes, points, concept["values"])
        shares = [*results.get("spectrum", "per_concept", concept["name"]), 0, 0]
        axes.set(xlim=(-_REACH, _REACH), ylim=(-_REACH, _REACH), xticks=[], yticks=[])
        axes.set(xlabel=f"PC 1 ({shares[0]:.0%})", ylabel=f"PC 2 ({shares[1]:.0%})")
        axes.set_title(label(concept["name"]))
        axes.set_box_aspect(1)
    return figure


def _name_points(axes: Axes, points: np.ndarray, names: list[str]) -> None:
    """Outermost first, above or below the point, where that covers no other name or point."""
    taken = [(x, y, 0.04, 0.04) for x, y in points]
    for i in np.argsort(-np.linalg.norm(points, axis=1))[:200]:
        text = label(names[i], 14)
        # Chinese, Japanese and Korean letters are twice as wide.
        half = _LETTER_WIDTH * sum(1 + (ord(letter) > 0x1100) for letter in text) / 2
        x = np.clip(points[i, 0], half - _REACH, _REACH - half)
        for y in points[i, 1] + np.array([0.14, -0.14]):
            if all(
                abs(x - u) > half + width or abs(y - v) > _LINE_HEIGHT / 2 + height
                for u, v, width, height in taken
            ):
                axes.text(x, y, text, ha="center", va="center", size=8)
                taken.append((x, y, half, _LINE_HEIGHT / 2))
                break


def ranks(results: Results, names: list[str]) -> Figure:
    figure = canvas.new_figure(9, 0.8 + canvas.ROW_INCHES * max(len(names), 3))
    axes = figure.subplots()
    places, counts = results.value_places(), []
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
