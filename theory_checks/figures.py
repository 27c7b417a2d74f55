"""Figures of the checks' details."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Outcome = dict[str, Any]


def _growth(axes: Axes, outcome: Outcome) -> None:
    details = outcome["details"]
    for curve in details["curves"]:
        gaps = np.maximum(curve["max_gap"][1:], 1e-16)
        axes.loglog(details["strengths"][1:], gaps, f"C{curve['k'] - 2}", lw=1, alpha=0.7)
    for k in sorted({curve["k"] for curve in details["curves"]}):
        axes.plot([], [], f"C{k - 2}", label=f"k = {k}")
    axes.set(xlabel="Strength", ylabel="Largest posterior gap")


def _emergence(axes: Axes, outcome: Outcome) -> None:
    details = outcome["details"]
    for run in details["runs"]:
        for i, name in enumerate(("instability", "interaction", "cosine")):
            values = np.maximum(run[name], 1e-16)
            steps = details["logged_every"] * np.arange(len(values))
            label = name if run is details["runs"][0] else None
            axes.semilogy(steps[:-1], values[:-1], f"C{i}", lw=1, alpha=0.7, label=label)
            axes.semilogy(steps[-2:], values[-2:], f"C{i}:", marker=".", markevery=[1], lw=1)
    axes.set(xlabel="Adam steps, then the polish (dotted)", ylabel="Largest value")


def _losses(axes: Axes, outcome: Outcome) -> None:
    details = outcome["details"]
    for curve in details["curves"]:
        for i, name in enumerate(("overlap", "interaction")):
            label = f"{name} loss" if curve is details["curves"][0] else None
            axes.plot(details["degrees"], curve[name], f"C{i}.-", lw=1, alpha=0.7, label=label)
    axes.invert_xaxis()
    axes.set(xlabel="Degrees between the two concepts", ylabel="Loss of accuracy")


def _boundaries(axes: Axes, outcome: Outcome) -> None:
    details = outcome["details"]
    points = np.array(details["embeddings"])
    heights = np.array([points[:, 1].min() - 0.5, points[:, 1].max() + 0.5])
    for name, style in [("max_margin", "k-"), ("gradient_descent", "C3--")]:
        across, up, bias = details[name]
        axes.plot(-(up * heights + bias) / across, heights, style, label=name.replace("_", " "))
    axes.scatter(points[1:, 0], points[1:, 1], c=["C0", "C1", "C1"], s=60)
    axes.scatter(
        points[0, 0], points[0, 1], facecolors="none", edgecolors="C0", s=60, label="held out"
    )
    axes.set(xlabel="z₀", ylabel="z₁")


def _finite_time(axes: Axes, outcome: Outcome) -> None:
    details = outcome["details"]
    gaps = np.maximum(details["max_gap"], 1e-16)
    axes.loglog(details["steps"], gaps, "o-", label="two opposite crosses")
    axes.set(xlabel="Steps of gradient descent", ylabel="Largest posterior gap")


_FIGURES: dict[str, dict[str, Callable[[Axes, Outcome], None]]] = {
    "theory-necessity.png": {
        "necessity-tilt": _growth,
        "necessity-interaction": _growth,
        "emergence": _emergence,
    },
    "theory-overlap.png": {"overlap-rises": _losses},
    "theory-descent.png": {"descent-uncentred": _boundaries, "descent-finite-time": _finite_time},
}


def draw(outcomes: dict[str, Outcome], folder: Path) -> None:
    """A panel for each check that ran and has one."""
    for file, panels in _FIGURES.items():
        names = [name for name in panels if name in outcomes]
        if not names:
            (folder / file).unlink(missing_ok=True)
            continue
        figure = Figure((3.8 * len(names), 3.2), layout="constrained")
        for i, name in enumerate(names):
            axes = figure.add_subplot(1, len(names), i + 1, title=name)
            panels[name](axes, outcomes[name])
            axes.legend(frameon=False, fontsize="small")
        figure.savefig(folder / file, dpi=100)
