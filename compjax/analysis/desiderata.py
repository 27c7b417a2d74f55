"""Transfer, stability and divisibility, from a sweep's totals to the keys of the results."""

import numpy as np

from compjax.concepts.grid import Grid
from compjax.metrics.divisibility import random_baseline
from compjax.metrics.predictions import binary_concepts
from compjax.metrics.transfer import share
from compjax.results import Results
from compjax.settings import Settings
from compjax.sweep.totals import Totals

_ONE_SUPPORT = "There is one support, and this compares several."
_NO_CONTROL = "The i.i.d. control was turned off with --controls 0."
_NO_OPTIMUM = "The paper's recipe runs for a fixed number of epochs, and has no optimum."
_KINDS = {
    "determined": "No held-out cell was determined by its support.",
    "undetermined": "No held-out cell had all its values seen and yet was undetermined.",
    "unseen_value": "No held-out cell had a value that its support lacked.",
}


def record(
    results: Results,
    grid: Grid,
    totals: Totals,
    control: Totals | None,
    dim: int,
    settings: Settings,
) -> None:
    _record_fits(results, totals, control)
    if settings.recipe == "paper":
        for key in ("converged", "control_converged"):
            results.put(f"readouts.{key}", None, undefined=_NO_OPTIMUM)
    results.put_parts("transfer.accuracy", np.asarray(totals.row_hits.accuracy_parts).T)
    rows = totals.row_stability()
    for key in ("disagreement", "js_divergence"):
        mean = getattr(rows, key).mean(axis=0)
        results.put_parts(f"stability.{key}", np.column_stack([mean, np.ones_like(mean)]))
    _record_transfer(results, grid, totals, control)
    _record_stability(results, grid, totals, "", _ONE_SUPPORT)
    _record_stability(results, grid, control, "iid_", _ONE_SUPPORT if control else _NO_CONTROL)
    divisibility = totals.divisibility.result()._asdict()
    for key, value in divisibility.items():
        results.put(f"divisibility.{key}", value, undefined="No support's fits all converged.")
    results.put(
        "divisibility.fraction", random_baseline(grid.sizes, dim, settings.seed), "baselines"
    )


def _record_fits(results: Results, totals: Totals, control: Totals | None) -> None:
    table = totals.per_support
    counts = {
        "supports": totals.supports,
        "fits": table["converged"].size,
        "converged": table["converged"].sum(),
        "control_supports": control.supports if control else 0,
        "control_converged": control.per_support["converged"].sum() if control else 0,
        "absent_values": table["absent_values"].sum(),
        "mean_train_rows": table["train_rows"].mean(),
        "mean_steps": table["steps"].mean(),
        "max_steps": table["steps"].max(),
    }
    for key, value in counts.items():
        results.put(f"readouts.{key}", value)


def _record_transfer(results: Results, grid: Grid, totals: Totals, control: Totals | None) -> None:
    table = totals.per_support

    def put(key: str, values: np.ndarray, undefined: str = "") -> None:
        results.put_concepts(
            f"transfer.{key}", dict(zip(grid.names, values, strict=True)), undefined=undefined
        )

    for key in ("accuracy", "balanced_accuracy", "train_accuracy"):
        put(key, table[key].mean(axis=0))
    results.put("transfer.joint_accuracy", table["joint_accuracy"].mean())
    for key in ("accuracy", "balanced_accuracy", "joint_accuracy"):
        results.put(f"transfer.{key}", table[f"baseline_{key}"].mean(), "baselines")
    for key in ("accuracy", "balanced_accuracy"):
        for name, value in zip(grid.names, table[f"baseline_{key}"].mean(axis=0), strict=True):
            results.put(f"transfer.{key}", value, "per_concept", name, "baselines")

    areas = share(np.nansum(table["auroc"], axis=0), np.isfinite(table["auroc"]).sum(axis=0))
    results.put_concepts(
        "transfer.auroc",
        {grid.names[i]: areas[i] for i in binary_concepts(grid.sizes)},
        undefined="AUROC needs a concept of two values, with both among the held-out rows.",
    )
    results.put("transfer.auroc", 0.5, "baselines")

    # The spread of the mean over concepts, which is not the mean of their spreads.
    places = [(), *(("per_concept", name) for name in grid.names)]
    for place, column in zip(
        places, [table["accuracy"].mean(axis=1), *table["accuracy"].T], strict=True
    ):
        spread = column.std(ddof=1) if len(column) > 1 else None
        results.put(
            "transfer.accuracy_std", spread, *place, undefined="" if place else _ONE_SUPPORT
        )
        results.put("transfer.worst_accuracy", column.min(), *place)
        results.put("transfer.worst_support", column.argmin(), *place)

    for kind, undefined in _KINDS.items():
        rows = table[f"{kind}_rows"]
        hits = np.nansum(table[f"{kind}_accuracy"] * rows, axis=0)
        put(f"{kind}_accuracy", share(hits, rows.sum()), undefined)
        results.put(f"transfer.{kind}_share", rows.sum() / table["held_out_rows"].sum())

    for key, gap in (("accuracy", "gap"), ("balanced_accuracy", "balanced_gap")):
        iid = control.per_support[key].mean(axis=0) if control else np.full(len(grid.names), np.nan)
        put(f"iid_{key}", iid, _NO_CONTROL)
        put(gap, iid - table[key].mean(axis=0), _NO_CONTROL)


def _record_stability(
    results: Results, grid: Grid, totals: Totals | None, prefix: str, undefined: str
) -> None:
    figures = np.full((4, len(grid.names)), np.nan)
    if totals is not None:
        rows = totals.row_stability()
        figures[:2] = rows.disagreement.mean(axis=1), rows.js_divergence.mean(axis=1)
        figures[2:] = rows.max_gap.max(axis=1), totals.directions.mean_cosine()
        if totals.supports > 1:
            undefined = "Fewer than two supports gave converged weights that differ from zero."
    keys = ("disagreement", "js_divergence", "max_gap", "direction_cosine")
    for key, values in zip(keys, figures, strict=True):
        results.put_concepts(
            f"stability.{prefix}{key}",
            dict(zip(grid.names, values, strict=True)),
            undefined=undefined,
            largest=key == "max_gap",
        )
