"""Figures of the forward and reverse probes."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from compjax.report import canvas
from compjax.report.canvas import CONTROL, GREY, MAIN
from compjax.results import Results

_MOST_REGIONS = 48


def shifts(results: Results, *, domains: bool) -> list[dict[str, Any]]:
    """The transfers of probes between domains, or else those between regions of the factors."""
    entries = results.get("linearity.ood") or []
    return [entry for entry in entries if (entry["kind"] == "domain") == domains]


def probes(results: Results, names: list[str]) -> Figure:
    """Forward against reverse R², and beside it each factor's forward R²."""
    probed = [name for name, kind in results.get("linearity.encoding").items() if kind != "omit"]
    shown = [name for name in probed if name in names or name not in results.concepts]
    figure = canvas.new_figure(9, max(3.6, 1.1 + canvas.ROW_INCHES * len(shown)))
    left, right = figure.subplots(1, 2)
    keys = ("linearity.forward_r2", "linearity.reverse_r2")
    forward, reverse = canvas.numbers([results.get(key) for key in keys]).clip(0)
    ends = canvas.interval_ends(results.get(key, "intervals") for key in keys).clip(0)
    forward_ends, reverse_ends = ends.T
    left.plot(forward_ends, [reverse, reverse], color=MAIN, lw=1)
    left.plot([forward, forward], reverse_ends, color=MAIN, lw=1)
    left.plot(forward, reverse, "o", color=MAIN, label="these embeddings")
    shuffled = canvas.numbers([results.get(key, "baselines") for key in keys]).clip(0)
    left.plot(*shuffled, "x", color=GREY, label="shuffled labels")
    left.axhline(results.get("linearity.ceiling"), color=GREY, ls="--", lw=1, label="ceiling of D1")
    left.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xlabel="forward R²", ylabel="reverse R² (D1)")
    if len(shown) > 12:
        left.set_box_aspect(1)
        left.set_anchor("N")
    scores = canvas.numbers(
        [results.get("linearity.forward_r2", "per_concept", name) for name in shown]
    )
    right.barh(range(len(shown)), np.nan_to_num(scores).clip(0), 0.6, color=MAIN, alpha=0.5)
    right.set(xlim=(0, 1), xlabel="forward R² of each label")
    canvas.name_rows(right, shown)
    canvas.legend_below(figure)
    return figure


def concentration(results: Results, names: list[str]) -> Figure:
    """D2 against the number of principal components, with its bound."""
    curve = {key: canvas.numbers(values) for key, values in results.get("linearity.curve").items()}
    figure = canvas.new_figure(9, 3.2)
    axes = figure.subplots()
    counts = curve["components"]
    axes.plot(counts, curve["r2"].clip(-0.04), "o-", color=MAIN, ms=3, label="these embeddings")
    axes.plot(counts, curve["bound"], "--", color=GREY, lw=1, label="bound, min(1, r / k)")
    rank = results.get("linearity.factor_rank")
    axes.axvline(max(rank, 1), color=CONTROL, lw=1, label=f"r = {rank}")
    axes.set_xscale("log", base=2)
    axes.set(ylim=(-0.05, 1.05), xlabel="principal components, k", ylabel="reverse R², whitened")
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    canvas.legend_below(figure)
    return figure


def domains(results: Results, names: list[str]) -> Figure:
    """The correlation of each domain's probe with the factors in each other domain."""
    known = results.get("data.domains")
    matrix = np.full((len(known), len(known)), np.nan)
    for entry in shifts(results, domains=True):
        source, target = known.index(entry["source"]), known.index(entry["target"])
        matrix[source, target] = canvas.numbers(entry["pearson"])
        matrix[target, target] = canvas.numbers(entry["control_pearson"])
    figure = canvas.heat_map(matrix, known, "mean correlation", colours="RdBu", low=-1)
    figure.axes[0].set(xlabel="scored in", ylabel="fitted in")
    return figure


def regions(results: Results, names: list[str]) -> Figure:
    """Each probe's score on another region of the factors, beside that of its control."""
    entries = shifts(results, domains=False)[:_MOST_REGIONS]
    rows = np.arange(len(entries))
    figure = canvas.new_figure(9, 1.2 + canvas.ROW_INCHES * max(len(entries), 3))
    titles = [_region_title(entry) for entry in entries]
    panels = (
        ("pearson", "control_pearson", "mean correlation"),
        ("zero_shot_r2", "control_r2", "R²"),
    )
    for axes, (key, control, title) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        scores = canvas.numbers([entry[key] for entry in entries]).clip(-1)
        controls = canvas.numbers([entry[control] for entry in entries]).clip(-1)
        axes.barh(
            rows, np.nan_to_num(scores), 0.6, color=MAIN, alpha=0.5, label="on the other region"
        )
        axes.plot(
            controls, rows, "d", color=CONTROL, mfc="none", label="fitted on as many random rows"
        )
        axes.set(xlim=(np.nanmin([0, *scores, *controls]) - 0.03, 1.03), xlabel=title)
        axes.locator_params(axis="x", nbins=5)
        canvas.name_rows(axes, titles, 48)
    canvas.legend_below(figure)
    return figure


def _region_title(entry: dict[str, Any]) -> str:
    title = f"{entry['kind']}, from {entry['source']}"
    return title if entry["domain"] is None else f"{entry['domain']}: {title}"
