"""Does the test of composition find a planted fault, at its size, and none where there is none?

Each data set is analysed twice. With the factor readout, the planted fault is the only cause, and
must give the verdict its name. The default readout has a loss of its own, which the table gives.
Where that is as large, `mixed` or `readout` is the truth, and the fault must be among the `causes`.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import compjax
from experiments.calibration.planting import Planted, Strengths
from experiments.store import Arrays, stored

DESIGNS = {
    "Gaussian, 16 wide": Planted(),
    "Gaussian, 256 wide": Planted(width=256),
    "heavy tails, 16 wide": Planted(heavy_tails=True),
    "heavy tails, 256 wide": Planted(width=256, heavy_tails=True),
    "groups within cells": Planted(groups="nested"),
    "groups across cells": Planted(groups="crossed"),
    "unbalanced cells": Planted(unbalanced=True),
    # On so small a grid, only much longer factors can cost that much by their overlap.
    "2 x 2, 16 wide": Planted(values=2, rows_in_a_cell=100, second_strength=3),
    "2 x 2, 256 wide": Planted(values=2, rows_in_a_cell=100, second_strength=3, width=256),
}
FAULTS = ("none", "interaction", "overlap")
FIGURES = ("factor_accuracy", "interaction_loss", "overlap_loss", "noise_loss")
ENCODERS_LOSSES = ("interaction_loss", "overlap_loss")
DATA_SETS = 40
_SUPPORTS = 32

MOST_BIAS = 0.03
MOST_BLAME = 0.08
LEAST_POWER = 0.9
LEAST_COVERAGE = 0.9


def calibrate(name: str, runs: range, out: Path) -> pd.DataFrame:
    """A row for each fault and figure of a design."""
    design = DESIGNS[name]
    rows = []
    for fault in FAULTS:
        settings = {"planted": name, "fault": fault}
        truth = stored(out, settings, partial(_truth, design, fault))
        strengths = Strengths(*truth["strengths"])
        found = [
            stored(out, settings | {"run": run}, partial(_simulate, design, strengths, run))
            for run in runs
        ]
        figures = np.stack([run["figures"] for run in found])
        rates = _rates(found, fault)
        for figure, true, own in zip(
            FIGURES, truth["figures"], figures.swapaxes(0, 1), strict=True
        ):
            estimates, lows, highs = own.T
            rows.append(
                {
                    "design": name,
                    "fault": fault,
                    "figure": figure,
                    "truth": true,
                    "bias": np.nanmean(estimates) - true,
                    "spread": np.nanstd(estimates, ddof=1),
                    "reach": np.nanmean(highs - lows) / 2,
                    "coverage": np.mean((lows <= true) & (true <= highs)),
                    **rates,
                    "data_sets": len(runs),
                }
            )
    return pd.DataFrame(rows)


def by_design(table: pd.DataFrame) -> pd.DataFrame:
    """The figures that each design is judged by."""
    summaries = {}
    for name, rows in table.groupby("design", sort=False):
        absent = rows[rows["figure"].isin(ENCODERS_LOSSES) & (rows["truth"] == 0)]
        by_fault = rows.groupby("fault").first(numeric_only=True)
        summaries[name] = {
            "largest_bias_at_0": absent["bias"].abs().max(),
            "blamed": rows["blamed"].max(),
            "interaction_found": by_fault["found"]["interaction"],
            "overlap_found": by_fault["found"]["overlap"],
            "named_by_default": by_fault["named_by_default"].min(),
            "coverage": rows["coverage"].mean(),
            "lowest": rows["coverage"].min(),
        }
    return pd.DataFrame.from_dict(summaries, orient="index")


def passes(summary: pd.DataFrame) -> bool:
    """Whether every design of `by_design` keeps to the limits."""
    powers = summary[["interaction_found", "overlap_found", "named_by_default"]]
    return bool(
        summary["largest_bias_at_0"].max() <= MOST_BIAS
        and summary["blamed"].max() <= MOST_BLAME
        and powers.to_numpy().min() >= LEAST_POWER
        and summary["coverage"].min() >= LEAST_COVERAGE
    )


def _truth(design: Planted, fault: str) -> Arrays:
    strengths = design.strengths(fault)
    figures = design.true_figures(strengths)
    return {"strengths": np.array(strengths), "figures": np.array([figures[f] for f in FIGURES])}


def _rates(runs: list[Arrays], fault: str) -> dict[str, float]:
    """The share of data sets in which the verdicts do each thing, and the default's mean loss.

    Without a fault, that loss is the only cause, so `readout` is the verdict to be found.
    """
    verdicts = np.stack([run["verdicts"] for run in runs])
    named = np.stack([run["named"] for run in runs])
    readout_loss = np.mean([run["readout_loss"] for run in runs])
    if fault == "none":
        return {
            "blamed": named.any(axis=(2, 3)).mean(axis=0).max(),
            "loss_of_default": readout_loss,
            "found_by_default": np.mean(verdicts[:, 0] == "readout"),
        }
    by_default, by_factor = (verdicts == fault).mean(axis=0)
    return {
        "found": by_factor,
        "loss_of_default": readout_loss,
        "found_by_default": by_default,
        "named_by_default": named[:, 0, 0, FAULTS[1:].index(fault)].mean(),
    }


def _simulate(design: Planted, strengths: Strengths, run: int) -> Arrays:
    """The first direction's figures by default, and its verdict with each of the two readouts.

    `named` is (readouts, directions, faults): whether that fault is among the causes.
    """
    analyse = partial(
        compjax.analyze,
        design.embeddings(strengths, run),
        design.labels,
        group="group" if design.groups else None,
        only="composition",
        supports=_SUPPORTS,
        seed=run,
    )
    found = [analyse(readout=name)["composition.directions"] for name in (None, "factor")]
    first = found[0][0]
    return {
        "figures": np.array([_with_bounds(first, name) for name in FIGURES]),
        "readout_loss": np.array(first["factor_accuracy"] - first["unseen_accuracy"]),
        "verdicts": np.array([directions[0]["verdict"] for directions in found]),
        "named": np.array([[_faults_named(each) for each in directions] for directions in found]),
    }


def _with_bounds(direction: dict[str, Any], figure: str) -> list[float]:
    """A withheld loss is NaN. It has no part in the bias, and counts as missing the truth."""
    if direction[figure] is None:
        return [np.nan] * 3
    return [direction[figure], *direction["intervals"][figure]]


def _faults_named(direction: dict[str, Any]) -> list[bool]:
    return [fault in direction["causes"] for fault in FAULTS[1:]]
