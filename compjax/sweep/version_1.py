"""Checkpoints of format version 1, which knew their tallies by name, in today's keys."""

from typing import Any

import numpy as np

from compjax.readouts import Status
from compjax.sweep.tallies.weights import sampled
from compjax.sweep.totals import State

_RENAMED = {
    "sums.by_concept": "readouts/transfer/overall/hits",
    "sums.accuracy_parts": "readouts/transfer/overall/parts",
    "sums.directions": "readouts/directions/overall/total",
    "sums.directed": "readouts/directions/overall/count",
    "divisibility.counts": "readouts/divisibility/overall/counts",
    "kept.weights": "readouts/weights/per_support/weights",
    "kept.biases": "readouts/weights/per_support/biases",
    "kept.support_masks": "readouts/masks/per_support/support_masks",
    "kept.ridge_errors": "ridge/residuals/per_support/errors",
    "kept.ridge_totals": "ridge/residuals/per_support/totals",
    "supports": "supports",
}


def migrate(about: dict[str, Any], old: State) -> State:
    """It lacks the votes and the ridge errors on held-out rows. Later supports alone give those."""
    identity = about["identity"]
    identity["own_code"] = ""
    new = {name: old[key] for key, name in _RENAMED.items() if key in old}
    new |= {
        "done": np.array(about["done"]),
        "readouts/agreement/overall/supports": np.array([about["done"]]),
    }
    columns = {name: old[f"per_support.{name}"] for name in old["columns"].tolist()}
    stopped = Status.FINISHED if identity["recipe"] == "paper" else Status.STEP_LIMIT
    status = np.where(columns["converged"], Status.CONVERGED, stopped)
    columns["status"] = np.where(columns["finite"], status, Status.NOT_FINITE).astype(np.int32)
    new |= {f"readouts/transfer/per_support/{name}": column for name, column in columns.items()}
    for name in ("scored", "joint"):
        new[f"readouts/transfer/overall/{name}"] = old[f"sums.{name}"][0]
    for name in ("votes", "posteriors", "entropy", "lowest", "highest"):
        new[f"readouts/agreement/overall/{name}"] = old[f"rows.{name}"]
    sample = [old[f"divisibility.{name}"] for name in ("supports", "noise", "bias", "weights")]
    if len(sample[0]):
        entries = [
            sampled(identity["seed"], int(j), *rest) for j, *rest in zip(*sample, strict=True)
        ]
        new["readouts/divisibility/overall/sample"] = np.array(entries)
    if "kept.ridge_errors" in old:
        residuals = old["sums.ridge_residuals"].T
        new |= {
            "ridge/directions/overall/total": old["sums.ridge_directions"],
            "ridge/directions/overall/count": old["sums.ridge_directed"],
            "ridge/residuals/overall/residuals": residuals,
            # Only their sum over rows is ever read.
            "ridge/residuals/overall/squares": np.broadcast_to(
                old["sums.ridge_squares"][:, None] / residuals.shape[1], residuals.shape
            ),
        }
    return new
