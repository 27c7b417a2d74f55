"""Does the test of composition find a planted fault, at its size, and no fault where there is none?"""

from functools import partial
from pathlib import Path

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
    "2 x 2, 16 wide": Planted(values=2, rows_in_a_cell=100),
    "2 x 2, 256 wide": Planted(values=2, rows_in_a_cell=100, width=256),
}
FAULTS = ("none", "interaction", "overlap")
FIGURES = ("factor_accuracy", "interaction_loss", "overlap_loss", "noise_loss")
ENCODERS_LOSSES = ("interaction_loss", "overlap_loss")
_SUPPORTS = 64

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
        verdicts = np.array([run["verdict"] for run in found])
        rates = {
            "right_verdicts": np.mean(verdicts == fault) if fault != "none" else np.nan,
            "blamed": np.mean([run["blamed"] for run in found]) if fault == "none" else np.nan,
        }
        for figure, true, own in zip(FIGURES, truth["figures"], figures.swapaxes(0, 1), strict=True):
            estimates, lows, highs = own.T
            rows.append(
                {
                    "design": name,
                    "fault": fault,
                    "figure": figure,
                    "truth": true,
                    "bias": estimates.mean() - true,
                    "spread": estimates.std(ddof=1),
                    "reach": np.mean(highs - lows) / 2,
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
        power = rows.groupby("fault")["right_verdicts"].first()
        summaries[name] = {
            "largest_bias_at_0": absent["bias"].abs().max(),
            "blamed": rows["blamed"].max(),
            "interaction_found": power["interaction"],
            "overlap_found": power["overlap"],
            "coverage": rows["coverage"].mean(),
            "lowest": rows["coverage"].min(),
        }
    return pd.DataFrame.from_dict(summaries, orient="index")


def passes(summary: pd.DataFrame) -> bool:
    """Whether every design of `by_design` keeps to the limits."""
    return bool(
        summary["largest_bias_at_0"].max() <= MOST_BIAS
        and summary["blamed"].max() <= MOST_BLAME
        and summary[["interaction_found", "overlap_found"]].min(axis=None) >= LEAST_POWER
        and summary["coverage"].min() >= LEAST_COVERAGE
    )


def _truth(design: Planted, fault: str) -> Arrays:
    strengths = design.strengths(fault)
    figures = design.true_figures(strengths)
    return {"strengths": np.array(strengths), "figures": np.array([figures[f] for f in FIGURES])}


def _simulate(design: Planted, strengths: Strengths, run: int) -> Arrays:
    """The first direction's figures and verdict, and whether either one blames the encoder."""
    analysis = compjax.analyze(
        design.embeddings(strengths, run),
        design.labels,
        group="group" if design.groups else None,
        only="composition",
        supports=_SUPPORTS,
        seed=run,
    )
    directions = analysis["composition.directions"]
    first = directions[0]
    return {
        "figures": np.array([[first[name], *first["intervals"][name]] for name in FIGURES]),
        "verdict": np.array(first["verdict"]),
        "blamed": np.array(any(set(each["causes"]) - {"readout"} for each in directions)),
    }
