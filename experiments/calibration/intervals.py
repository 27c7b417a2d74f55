"""Do the intervals cover, and does `compare` find differences that are not there?

Each design fixes its labels and factors. A data set draws the noise, the cell effects and the
supports anew, for two equally good encoders and for a noisier one. The truth is the mean over all.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import compjax
from compjax.concepts import full_grid
from experiments.store import Arrays, stored

DIM = 16
NOISIER = 1.25
KEYS = (
    "split.seen_accuracy",
    "split.unseen_accuracy",
    "split.best_harmonic_mean",
    "split.auc",
    "composition.random_split_accuracy",
    "composition.seen_accuracy",
    "composition.unseen_accuracy",
    "composition.factor_accuracy",
    "composition.twin_accuracy",
    "composition.orthogonal_accuracy",
    "composition.cross_condition_accuracy",
    "composition.fall",
    "composition.readout_loss",
    "composition.interaction_loss",
    "composition.overlap_loss",
    "composition.noise_loss",
    "transfer.accuracy",
    "transfer.balanced_accuracy",
    "transfer.joint_accuracy",
    "transfer.gap",
    "stability.heldout_disagreement",
    "stability.disagreement",
    "stability.js_divergence",
    "factorization.r2_worst_pair",
    "factorization.r2_combinations",
    "factorization.r2_projected_heldout",
    "factorization.r2",
    "factorization.r2_unseen",
    "orthogonality.across",
    "linearity.forward_r2",
    "linearity.reverse_r2",
    "linearity.spectral_concentration",
)


class Design(NamedTuple):
    sizes: tuple[int, ...]
    repeats: Callable[[np.random.Generator, int], Any]
    """How many rows each of so many cells has."""
    noise: float
    options: dict[str, Any]
    cell_effect: float = 0.0
    groups: int = 0


def _each(rows: int) -> Callable[[np.random.Generator, int], int]:
    return lambda *_: rows


_READOUTS = {"only": "readouts"}
DESIGNS = {
    "one row a cell": Design((6, 6, 5), _each(1), 1.5, {}),
    "many rows a cell": Design((6, 5), _each(12), 2.0, {}),
    "cell interactions": Design((6, 6, 5), _each(2), 1.2, {}, cell_effect=1),
    "groups": Design((4, 3, 3), _each(10), 1.5, {"group": "group"}, groups=30),
    "unbalanced cells": Design(
        (5, 4, 3), lambda rng, cells: rng.geometric(0.2, cells) - 1, 1.5, {}
    ),
    "random cells": Design((6, 6, 5), _each(1), 1.5, {"rule": "fraction:0.2", **_READOUTS}),
    "50 crosses": Design((6, 6, 5), _each(1), 1.0, {"rule": "cross", "supports": 50}),
    "one support": Design((6, 6, 5), _each(1), 1.5, {"rule": "diagonal:3,a,b", "supports": 1}),
    "a given split": Design((6, 5), _each(12), 2.0, {"split": "part", **_READOUTS}),
    "folds": Design((6, 5), _each(6), 2.0, {"rule": "folds:5", "supports": 50, **_READOUTS}),
}
DATA_SETS = 100
LEAST_COVERAGE = 0.9
MOST_FALSE_ALARMS = 0.08
MOST_PAIRED_WIDTH = 1.5
# Fewer data sets tell the true spread too roughly to judge a width by.
_ENOUGH_FOR_WIDTHS = 30


def analysis_of(design: Design, run: int, encoder: int, **options: Any) -> compjax.Analysis:
    """Encoders 0 and 1 are equally good, and 2 is noisier."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([run, encoder, 1])
    cells = full_grid(design.sizes)
    row_cells = np.repeat(np.arange(len(cells)), design.repeats(fixed, len(cells)))
    labels = dict(zip("abc", cells[row_cells].T, strict=False))
    embeddings = sum(fixed.normal(size=(codes.max() + 1, DIM))[codes] for codes in labels.values())
    errors = design.noise * rng.normal(size=(len(row_cells), DIM))
    errors += design.cell_effect * rng.normal(size=(len(cells), DIM))[row_cells]
    if design.groups:
        labels["group"] = fixed.permutation(len(row_cells)) % design.groups
        errors += rng.normal(size=(design.groups, DIM))[labels["group"]]
    if "split" in design.options:
        unseen = (labels["a"] + labels["b"]) % 4 == 0
        labels["part"] = np.where(unseen | (np.arange(len(row_cells)) % 2 == 0), "test", "train")
    else:
        options = {"supports": 48, "controls": 16, **options}
    options = {"seed": run, **options, **design.options}
    return compjax.analyze(
        embeddings + errors * (NOISIER if encoder == 2 else 1), labels, **options
    )


def simulate(design: Design, run: int, *, power: bool, **options: Any) -> Arrays:
    """Each key's estimate, low and high: alone, and against an equal and a worse encoder."""
    analyses = {str(i): analysis_of(design, run, i, **options) for i in range(2 + power)}
    comparison = compjax.compare(analyses)
    columns = [f"{key}{end}" for key in KEYS for end in ("", ".low", ".high")]
    alone = comparison.table.reindex(columns=columns).to_numpy(float).reshape(-1, len(KEYS), 3)
    differences = comparison.differences.query("reference == '0'").set_index(["name", "key"])

    def against_first(name: str) -> np.ndarray:
        rows = differences.reindex([(name, key) for key in KEYS])
        return rows[["difference", "low", "high"]].to_numpy(float)

    return {"alone": alone[:2], "equal": against_first("1"), "worse": against_first("2")}


def summarise(runs: list[Arrays]) -> pd.DataFrame:
    """A row for each key. A width is against 3.92 standard deviations of the estimates."""
    alone = np.concatenate([run["alone"] for run in runs])
    equal, worse = (np.stack([run[name] for run in runs]) for name in ("equal", "worse"))
    rows = []
    for i, key in enumerate(KEYS):
        own, same, other = (
            part[np.isfinite(part[:, i]).all(axis=1), i] for part in (alone, equal, worse)
        )
        if len(own) > 1:
            truth = own[:, 0].mean()
            rows.append(
                {
                    "key": key,
                    "truth": truth,
                    "coverage": np.mean((own[:, 1] <= truth) & (truth <= own[:, 2])),
                    "width": _width(own),
                    "false_alarms": _excluding_zero(same),
                    "paired_width": _width(same),
                    "difference": other[:, 0].mean() if len(other) else np.nan,
                    "power": _excluding_zero(other) if len(other) else np.nan,
                }
            )
    return pd.DataFrame(rows).assign(data_sets=len(runs))


def _width(intervals: np.ndarray) -> float:
    return float(np.mean(intervals[:, 2] - intervals[:, 1]) / (3.92 * intervals[:, 0].std(ddof=1)))


def _excluding_zero(intervals: np.ndarray) -> float:
    return float(np.mean((intervals[:, 1] > 0) | (intervals[:, 2] < 0)))


def calibrate(name: str, runs: range, out: Path) -> pd.DataFrame:
    """A row for each key of a design. Every fourth data set also has the noisier encoder."""
    found = [
        stored(
            out,
            {"design": name, "run": run},
            partial(simulate, DESIGNS[name], run, power=run % 4 == 0),
        )
        for run in runs
    ]
    table = summarise(found)
    table.insert(0, "design", name)
    return table


def by_design(table: pd.DataFrame) -> pd.DataFrame:
    """The figures that each design is judged by, over all its keys."""
    return table.groupby("design", sort=False).agg(
        coverage=("coverage", "mean"),
        lowest=("coverage", "min"),
        width=("width", "median"),
        false_alarms=("false_alarms", "mean"),
        most=("false_alarms", "max"),
        paired_width=("paired_width", "median"),
        widest=("paired_width", "max"),
        data_sets=("data_sets", "first"),
    )


def passes(summary: pd.DataFrame) -> bool:
    """Whether every design of `by_design` keeps to the limits."""
    # The intervals of folds are known to be wider, as the manual says.
    judged = summary[summary["data_sets"] >= _ENOUGH_FOR_WIDTHS].drop("folds", errors="ignore")
    return bool(
        summary["coverage"].min() >= LEAST_COVERAGE
        and summary["false_alarms"].max() <= MOST_FALSE_ALARMS
        and not (judged["paired_width"] > MOST_PAIRED_WIDTH).any()
    )
