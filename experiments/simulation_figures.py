"""The figures of the random-Fourier simulation."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from experiments.store import Arrays


def against_width(
    results: dict[int, Arrays],
    conditions: list[str],
    measures: dict[str, str],
    published: Callable[[str, str], dict[int, float]],
) -> Figure:
    """Means over seeds within their range, and the published means as rings."""
    figure, widths = Figure((11, 6), layout="constrained"), list(results)
    panels = figure.subplots(2, len(measures) // 2, sharex=True, sharey=True)
    for axes, (name, title) in zip(panels.flat, measures.items(), strict=True):
        values = np.stack([result[name] for result in results.values()])
        for i, condition in enumerate(conditions):
            seeds, paper = values[:, :, i], published(condition, name)
            axes.plot(widths, seeds.mean(axis=1), f"C{i}", label=condition)
            axes.fill_between(widths, seeds.min(axis=1), seeds.max(axis=1), fc=f"C{i}", alpha=0.2)
            axes.plot(list(paper), list(paper.values()), f"C{i}o", mfc="none")
        axes.plot([], [], "ko", mfc="none", label="published")
        axes.set(title=title, xscale="log", ylim=(0, 1.04))
        axes.set_xticks(widths, map(str, widths))
        axes.minorticks_off()
    figure.supxlabel("Width", fontsize="medium")
    figure.axes[0].legend(frameon=False)
    return figure


def spectra(shares: np.ndarray, conditions: list[str]) -> Figure:
    """`shares` is (seeds, conditions, components)."""
    figure = Figure((8, 3.3), layout="constrained")
    single, cumulative = figure.subplots(1, 2)
    for i, condition in enumerate(conditions):
        mean = shares[:, i, :128].mean(axis=0)
        ranks = np.arange(1, len(mean) + 1)
        single.loglog(ranks, mean, f"C{i}.-", ms=3)
        label = f"{condition}: top two {mean[:2].sum():.1%}"
        cumulative.semilogx(ranks, mean.cumsum(), f"C{i}.-", ms=3, label=label)
    single.set(xlabel="Principal component", ylabel="Share of the variance")
    cumulative.set(xlabel="Principal components", ylabel="Cumulative share", ylim=(0, 1.04))
    cumulative.legend(frameon=False, fontsize="small")
    return figure


def surfaces(meshes: np.ndarray, conditions: list[str]) -> Figure:
    """`meshes` is (conditions, side, side, 3). All axes share a scale, so flat looks flat."""
    figure = Figure((10, 3.6), layout="constrained")
    first, second = np.meshgrid(*[np.linspace(0.1, 0.9, meshes.shape[1])] * 2)
    colours = np.stack([first, second, 1 - (first + second) / 2], axis=2)
    for i, (condition, mesh) in enumerate(zip(conditions, meshes, strict=True)):
        axes = figure.add_subplot(1, len(conditions), i + 1, projection="3d", title=condition)
        axes.plot_surface(*np.moveaxis(mesh / np.abs(mesh).max(), 2, 0), facecolors=colours)
        axes.view_init(elev=18)
        axes.set_box_aspect(None, zoom=0.85)
        for name, component in zip("xyz", "123", strict=True):
            axes.set(
                **{f"{name}lim": (-1, 1), f"{name}ticks": [], f"{name}label": f"PC {component}"}
            )
            getattr(axes, f"{name}axis").labelpad = -10
    return figure
