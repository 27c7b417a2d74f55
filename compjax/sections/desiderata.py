"""Transfer, stability and divisibility, from a sweep's totals to the keys of the results."""

import statistics
from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.grid import Grid
from compjax.metrics.divisibility import random_baseline
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.predictions import binary_concepts
from compjax.metrics.stability import over_rows
from compjax.readouts import Status
from compjax.results import Results
from compjax.sections.inputs import Inputs
from compjax.sweep import Agreed, Divided, Transferred
from compjax.sweep.totals import Totals

_ONE_SUPPORT = "There is one support, and this compares several."
_NO_CONTROL = "There is no i.i.d. control under --controls 0 or --split."
_NO_OPTIMUM = "This readout claims no optimum that it could converge to."
_NOT_LINEAR = "This readout is not linear, so it has no weights."
_NO_DIRECTIONS = "Fewer than two supports gave converged weights that differ from zero."
_KINDS = {
    "determined": "No held-out cell was determined by its support.",
    "undetermined": "No held-out cell had all its values seen and yet was undetermined.",
    "unseen_value": "No held-out cell had a value that its support lacked.",
}


class Run(NamedTuple):
    """The finished tallies of some supports."""

    transfer: Transferred
    agreement: Agreed
    others: dict[str, Any]
    ridge: dict[str, Any]
    factors: Any
    """The centred continuous factors, if there are any."""

    @property
    def supports(self) -> int:
        return len(self.transfer.supports["accuracy"])

    @property
    def certified(self) -> bool:
        """Whether the fits have an optimum to converge to."""
        return not np.isin(
            self.transfer.supports["status"], (Status.FINISHED, Status.NOT_FINITE)
        ).all()


def run_of(totals: Totals) -> Run:
    found, ridge = totals.finish("readouts"), totals.tasks.get("ridge")
    continuous = (totals.finish("ridge"), ridge.labels) if ridge else ({}, None)
    return Run(found.pop("transfer"), found.pop("agreement"), found, *continuous)


def record(results: Results, inputs: Inputs, main: Run, control: Run | None, dim: int) -> None:
    grid, table = inputs.dataset.targets, main.transfer.supports
    converged = [run.transfer.supports["converged"].sum() if run else 0 for run in (main, control)]
    counts = {
        "supports": main.supports,
        "fits": table["converged"].size,
        "converged": converged[0] if main.certified else None,
        "control_supports": control.supports if control else 0,
        "control_converged": converged[1] if main.certified else None,
        "absent_values": table["absent_values"].sum(),
        "mean_train_rows": table["train_rows"].mean(),
        "mean_steps": table["steps"].mean(),
        "max_steps": table["steps"].max(),
    }
    for key, value in counts.items():
        results.put(f"readouts.{key}", value, undefined=_NO_OPTIMUM)
    if "l2" in table:
        results.put("readouts.l2", statistics.median_low(table["l2"].ravel()))
    results.put_parts("transfer.accuracy", main.transfer.accuracy_parts)
    for key in ("disagreement", "js_divergence"):
        mean = getattr(main.agreement.rows, key).mean(axis=0)
        results.put_parts(f"stability.{key}", np.column_stack([mean, np.ones_like(mean)]))
    _record_transfer(results, grid, main, control)
    _record_stability(results, grid, main, "")
    _record_stability(results, grid, control, "iid_")
    divided = main.others.get("divisibility")
    why = "No support's fits all converged." if divided else _NOT_LINEAR
    for key, value in (divided or Divided(np.nan, 0, 0, 0, 0))._asdict().items():
        results.put(f"divisibility.{key}", value, undefined=why)
    baseline = random_baseline(grid.sizes, dim, inputs.settings.seed)
    results.put("divisibility.fraction", baseline, "baselines")


def _record_transfer(results: Results, grid: Grid, main: Run, control: Run | None) -> None:
    table = main.transfer.supports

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

    areas = safe_divide(np.nansum(table["auroc"], axis=0), np.isfinite(table["auroc"]).sum(axis=0))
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
        put(f"{kind}_accuracy", safe_divide(hits, rows.sum()), undefined)
        results.put(f"transfer.{kind}_share", rows.sum() / table["held_out_rows"].sum())

    for key, gap in (("accuracy", "gap"), ("balanced_accuracy", "balanced_gap")):
        iid = (control.transfer.supports[key] if control else table[key] * np.nan).mean(axis=0)
        put(f"iid_{key}", iid, _NO_CONTROL)
        put(gap, iid - table[key].mean(axis=0), _NO_CONTROL)


def _record_stability(results: Results, grid: Grid, run: Run | None, prefix: str) -> None:
    figures = np.full((5, len(grid.names)), np.nan)
    reasons = [_ONE_SUPPORT if run else _NO_CONTROL] * 5
    if run and run.supports > 1:
        heldout = [*map(defined_mean, run.agreement.heldout_disagreement)]
        figures[:] = (
            heldout,
            *over_rows(run.agreement.rows),
            run.others.get("directions", figures[4]),
        )
        reasons[:4] = "No row is held out by two supports.", *["Some fits are not finite."] * 3
        reasons[4] = _NO_DIRECTIONS if "directions" in run.others else _NOT_LINEAR
    keys = ("heldout_disagreement", "disagreement", "js_divergence", "max_gap", "direction_cosine")
    for key, values, why in zip(keys, figures, reasons, strict=True):
        by_name = dict(zip(grid.names, values, strict=True))
        results.put_concepts(
            f"stability.{prefix}{key}", by_name, undefined=why, largest=key == "max_gap"
        )
