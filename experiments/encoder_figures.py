"""The figures of the experiments on real encoders. They draw the rows of `Findings.tables`."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from compjax.metrics import Interval

Row = Mapping[str, Any]
Panels = Mapping[str, Sequence[Row]]
_COLORS = {"pretrained": "C0", "random": "C1", "pixels": "0.3", "word vectors": "C2"}
_MARKERS = "osD^vP*X"


def _errors(interval: Interval) -> np.ndarray:
    reach = [[interval.estimate - interval.low], [interval.high - interval.estimate]]
    return np.maximum(np.nan_to_num(reach), 0)


def _styles(panels: Panels) -> dict[str, dict[str, Any]]:
    """By encoder: a colour and marker for each model, hollow with random weights."""
    rows = [row for rows in panels.values() for row in rows]
    models = list(dict.fromkeys(row["model"] for row in rows))
    styles = {}
    for row in rows:
        number = models.index(row["model"])
        color = _COLORS["pixels"] if row["kind"] == "pixels" else f"C{number % 10}"
        face = "none" if row["kind"] == "random" else color
        marker = _MARKERS[number % len(_MARKERS)]
        styles[row["encoder"]] = {"color": color, "mfc": face, "marker": marker}
    return styles


def _legend(figure: Figure, styles: Mapping[str, Mapping[str, Any]]) -> None:
    handles = [figure.axes[0].plot([], [], ls="", **style)[0] for style in styles.values()]
    columns = 1 + len(handles) // 20
    figure.legend(handles, styles, loc="outside right center", frameon=False, ncols=columns)


def r2_and_accuracy(panels: Panels) -> Figure:
    figure, styles = Figure((2.2 + 2.7 * len(panels), 3.4), layout="constrained"), _styles(panels)
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (title, rows) in zip(grid.flat, panels.items(), strict=True):
        for row in rows:
            x, y = row["projected R²"], row["accuracy"]
            axes.errorbar(x[0], y[0], _errors(y), _errors(x), **styles[row["encoder"]])
        axes.set(title=title, xlabel="Projected R²")
    grid[0, 0].set_ylabel("Accuracy on held-out cells")
    _legend(figure, styles)
    return figure


def _depths(rows: Sequence[Row]) -> dict[str, int]:
    """Each model's last layer."""
    return {row["model"]: row["layer"] for row in sorted(rows, key=lambda row: row["layer"])}


def against_diagnostics(panels: Panels, plots: Sequence[tuple[str, str]]) -> Figure:
    """Each plot names a diagnostic and an outcome. Markers grow with the layer."""
    size = 1.8 + 3 * len(plots), 0.3 + 2.7 * len(panels)
    figure, styles = Figure(size, layout="constrained"), _styles(panels)
    grid = figure.subplots(len(panels), len(plots), squeeze=False)
    for line, (title, rows) in zip(grid, panels.items(), strict=True):
        depths = _depths(rows)
        for axes, (diagnostic, outcome) in zip(line, plots, strict=True):
            for row in rows:
                marker_size = 2.5 + 4 * row["layer"] / depths[row["model"]]
                x, y = row[diagnostic].estimate, row[outcome].estimate
                axes.plot(x, y, alpha=0.8, ms=marker_size, **styles[row["encoder"]])
            axes.set(title=title, xlabel=diagnostic, ylabel=outcome)
    _legend(figure, styles)
    return figure


def by_layer(panels: Panels, measures: Sequence[str]) -> Figure:
    """A line for each model, with a band for its intervals, against the share of its depth."""
    size = 1.8 + 3 * len(measures), 0.3 + 2.7 * len(panels)
    figure, styles = Figure(size, layout="constrained"), _styles(panels)
    grid = figure.subplots(len(panels), len(measures), sharey="col", squeeze=False)
    for line, (title, rows) in zip(grid, panels.items(), strict=True):
        for axes, name in zip(line, measures, strict=True):
            for model, depth in _depths(rows).items():
                own = [row for row in rows if row["model"] == model]
                shares = [row["layer"] / depth for row in own]
                estimate, low, high = np.transpose([row[name] for row in own])
                style = styles[model]
                axes.plot(shares, estimate, ms=4, lw=1.2, **style)
                axes.fill_between(shares, low, high, color=style["color"], alpha=0.1, lw=0)
            axes.set(title=f"{title}: {name}", xlabel="Layer, as a share of the depth")
            axes.title.set_fontsize("medium")
            axes.tick_params(labelleft=True)
    _legend(figure, styles)
    return figure


def by_model(panels: Panels, measures: Sequence[str], *, one_scale: bool = False) -> Figure:
    """A line for each model and pooling, which its control shares."""
    lines = {
        title: list(dict.fromkeys(_line(row) for row in rows)) for title, rows in panels.items()
    }
    heights = [len(names) + 2 for names in lines.values()]
    figure = Figure((11, 0.8 + 0.27 * sum(heights)), layout="constrained")
    grid = figure.subplots(
        len(panels),
        len(measures),
        sharex=one_scale,
        sharey="row",
        squeeze=False,
        height_ratios=heights,
    )
    for line, (title, rows) in zip(grid, panels.items(), strict=True):
        for axes, name in zip(line, measures, strict=True):
            axes.tick_params(labelbottom=True)
            axes.set(title=f"{title}: {name}", visible=name in rows[0])
            axes.title.set_fontsize("medium")
            axes.axvline(0, color="0.85", zorder=0)
            for row in rows if name in rows[0] else ():
                place, color = lines[title].index(_line(row)), _COLORS[row["kind"]]
                axes.errorbar(
                    row[name][0], place, xerr=_errors(row[name]), fmt="o", color=color, alpha=0.8
                )
        line[0].set_yticks(range(len(lines[title])), lines[title])
        line[0].set_ylim(len(lines[title]) - 0.5, -0.5)
    kinds = dict.fromkeys(row["kind"] for rows in panels.values() for row in rows)
    _legend(figure, {kind: {"color": _COLORS[kind], "marker": "o"} for kind in kinds})
    return figure


def _line(row: Row) -> str:
    return row["model"] if row["kind"] == "pixels" else f"{row['model']} {row['pool']}"


def trajectories(
    stills: Sequence[Image.Image], truth: np.ndarray, courses: Mapping[str, tuple[str, np.ndarray]]
) -> Figure:
    """Each course is (frames, 3): x, y and size. Pretrained encoders stand above the controls."""
    ordered = sorted(courses, key=lambda name: courses[name][0] != "pretrained")
    lines = [list(names) for _, names in groupby(ordered, lambda n: courses[n][0] == "pretrained")]
    columns, heights = max(map(len, lines)), [1.3, 2.7 * len(lines)]
    figure = Figure((max(7, 2.6 * columns), sum(heights)), layout="constrained")
    halves = figure.add_gridspec(2, height_ratios=heights)
    strip, below = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    for axes, still in zip(strip.subplots(1, len(stills)), stills, strict=True):
        axes.imshow(still)
        axes.set(xticks=[], yticks=[])
    grid = below.subplots(len(lines), columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], xlim=(-0.1, 1.1), ylim=(1.1, -0.1), aspect=1, visible=False)
    for line, names in zip(grid, lines, strict=True):
        for axes, name in zip(line, names, strict=False):
            kind, course = courses[name]
            _course(axes, truth, "0.8")
            _course(axes, course, _COLORS[kind])
            axes.set_visible(True)
            axes.set_title(name, fontsize="medium")
    return figure


def _course(axes: Axes, course: np.ndarray, color: str) -> None:
    x, y, size = course.T
    axes.plot(x, y, color=color, lw=0.8)
    axes.scatter(x, y, np.square(3 + 9 * size.clip(0, 1.5)), facecolors="none", edgecolors=color)
