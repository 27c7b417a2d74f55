"""Figures of the factors."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from compjax.report import canvas
from compjax.report.canvas import GREY, MAIN, label
from compjax.results import Results

_MOST_PAIRS = 6
_MOST_PANELS = 12
_PANELS_IN_A_ROW = 3
_MOST_NAMED_POINTS = 200
_PANEL_INCHES = 3.0
_AXES_INCHES = 2.5
_LINE_INCHES = 0.15
# Points are scaled to lie from -1 to 1, and a panel reaches this far to hold their names.
_REACH = 1.3
_POINT_RADIUS = 0.035


def orthogonality(results: Results, names: list[str]) -> Figure:
    """The matrix of mean absolute cosines between concepts."""
    kept = [results.concepts.index(name) for name in names]
    matrix = canvas.numbers(results.get("orthogonality.matrix"))[np.ix_(kept, kept)]
    return canvas.heat_map(matrix, names, "mean absolute cosine", colours="Blues")


def variance(results: Results, names: list[str]) -> Figure:
    """The three shares of the variance, and beside them the pairs that interact most."""
    split = results.get("factorization.variance")
    pairs = [pair for pair in split["pairs"] or () if set(pair["concepts"]) <= set(names)]
    pairs = pairs[:_MOST_PAIRS]
    titles = [canvas.pair_title(pair["concepts"]) for pair in pairs]
    width = max(9, 6 + canvas.inches(titles))
    figure = canvas.new_figure(width, 1.2 + canvas.ROW_INCHES * max(len(pairs), 3))
    (panels,) = figure.subplots(1, 2 if pairs else 1, squeeze=False)

    left = panels[0]
    shares = canvas.numbers([split["additive"], split["interaction"], split["within_cell"]])
    bars = left.barh(range(3), shares, 0.6, color=MAIN, alpha=0.5)
    left.bar_label(bars, [f"{share:z.1%}" for share in shares], padding=3, size=8)
    left.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], xlabel="share of the variance")
    canvas.name_rows(left, ["additive", "interaction", "within cells"])
    if not pairs:
        return figure

    right = panels[1]
    rows = range(len(pairs))
    right.barh(rows, [pair["share"] for pair in pairs], 0.6, color=MAIN, alpha=0.5)
    right.plot([pair["chance"] for pair in pairs], rows, "x", color=GREY, label="by chance")
    reach = max(0.01, right.get_xlim()[1])
    right.set(xlim=(-0.03 * reach, reach), xlabel="share in a pair's interaction")
    right.locator_params(axis="x", nbins=3)
    canvas.name_rows(right, titles, 43)
    canvas.legend_below(figure)
    return figure


def factors(results: Results, names: list[str]) -> Figure:
    """A panel for each concept, with its factors in their first two principal components."""
    places = results.value_places()
    # Two values always make the same picture, so such concepts only fill up the last row.
    telling = min(_MOST_PANELS, sum(len(places[name]) > 2 for name in names))
    room = _PANELS_IN_A_ROW * max(1, math.ceil(telling / _PANELS_IN_A_ROW))
    largest = sorted(names, key=lambda name: -len(places[name]))[:room]
    shown = [concept for concept in results.get("data.concepts") if concept["name"] in largest]
    columns = min(_PANELS_IN_A_ROW, len(shown))
    rows = math.ceil(len(shown) / columns)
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
        shares = results.get("spectrum", "per_concept", concept["name"])
        first, second = np.pad(shares, (0, 2))[:2]  # A concept may have fewer than two components.
        axes.set(xlim=(-_REACH, _REACH), ylim=(-_REACH, _REACH), xticks=[], yticks=[])
        axes.set(xlabel=f"PC 1 ({first:.0%})", ylabel=f"PC 2 ({second:.0%})")
        axes.set_title(label(concept["name"], 20))
    return figure


def _name_points(axes: Axes, points: np.ndarray, names: list[str]) -> None:
    """Name the points, outermost first, each on a side where it covers no name and no point."""
    # The boxes that are taken: their centres, and half of their widths and heights.
    centres = points
    halves = np.full(points.shape, _POINT_RADIUS)
    for place in np.argsort(-np.linalg.norm(points, axis=1))[:_MOST_NAMED_POINTS]:
        point = points[place]
        text = label(names[place], 14)
        half = np.array([canvas.inches([text], 8) + 0.04, _LINE_INCHES]) * _REACH / _AXES_INCHES
        outward = 1 if point[1] >= 0 else -1
        for side in ((0, outward), (0, -outward), (1, 0), (-1, 0)):
            centre = np.clip(point + side * (half + 0.05), half - _REACH, _REACH - half)
            is_clear_of = np.any(np.abs(centres - centre) > halves + half, axis=1)
            if is_clear_of.all():
                axes.text(centre[0], centre[1], text, ha="center", va="center", size=8)
                centres = np.vstack([centres, centre])
                halves = np.vstack([halves, half])
                break


def ranks(results: Results, names: list[str]) -> Figure:
    """A bar for each concept, split by the variance of its principal components."""
    places = results.value_places()
    if len(names) > _MOST_PANELS:
        names = [name for name in names if len(places[name]) > 2] or names[:3]
    figure = canvas.new_figure(9, 0.8 + canvas.ROW_INCHES * max(len(names), 3))
    axes = figure.subplots()
    notes = []
    for row, name in enumerate(names):
        shares = canvas.numbers(results.get("spectrum", "per_concept", name))
        rank = results.get("rank", "per_concept", name)
        colours = [MAIN if component < rank else "#c7cdd6" for component in range(len(shares))]
        pieces = list(zip(np.cumsum(shares) - shares, shares, strict=True))
        axes.broken_barh(pieces, (row - 0.35, 0.7), facecolors=colours, edgecolor="white", lw=0.6)
        notes.append(f"rank {rank} of {len(places[name]) - 1}")
    axes.axvline(0.95, color=GREY, ls="--", lw=1)
    axes.set(xlim=(0, 1), xlabel="share of the variance of the concept's factors")
    canvas.name_rows(axes, names)
    canvas.note_rows(axes, notes, framed=True)
    return figure
