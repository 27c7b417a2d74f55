"""Do the intervals cover, and does `compare` find differences that are not there?

Each design fixes its labels and factors. A data set draws the noise, the cell effects and the
supports anew, for two equally good encoders and for a noisier one. The truth is the mean over all.
"""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import typer

import compjax
from compjax.concepts import full_grid
from experiments.store import Arrays, output_folder, stored

DIM, NOISIER = 16, 1.25
KEYS = (
    "split.seen_accuracy",
    "split.unseen_accuracy",
    "split.best_harmonic_mean",
    "split.auc",
    "composition.seen_accuracy",
    "composition.unseen_accuracy",
    "composition.factor_accuracy",
    "composition.twin_accuracy",
    "composition.fall",
    "composition.readout_loss",
    "composition.interaction_loss",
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
    "factorization.r2_projected",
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


DESIGNS = {
    "one row a cell": Design((6, 6, 5), _each(1), 1.5, {"rule": "fraction:0.2"}),
    "many rows a cell": Design((6, 5), _each(12), 2.0, {"rule": "identifying:15"}),
    "cell interactions": Design((6, 6, 5), _each(2), 1.2, {"rule": "fraction:0.2"}, cell_effect=1),
    "groups": Design(
        (4, 3, 3), _each(10), 1.5, {"rule": "fraction:0.5", "group": "group"}, groups=30
    ),
    "unbalanced cells": Design(
        (5, 4, 3), lambda rng, cells: rng.geometric(0.2, cells) - 1, 1.5, {"rule": "fraction:0.5"}
    ),
    "50 crosses": Design((6, 6, 5), _each(1), 1.0, {"rule": "cross", "supports": 50}),
    "one support": Design((6, 6, 5), _each(1), 1.5, {"rule": "diagonal:3,a,b", "supports": 1}),
    "a given split": Design((6, 5), _each(12), 2.0, {"split": "part", "only": "readouts"}),
    "folds": Design((6, 5), _each(6), 2.0, {"rule": "folds:5", "supports": 50, "only": "readouts"}),
}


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
    options = {"supports": 100, "controls": 16, "seed": run, **design.options, **options}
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

    pairs = [a.to_dict().get("composition", {}).get("pairs", []) for a in analyses.values()][:2]
    return {
        "alone": alone[:2],
        "equal": against_first("1"),
        "worse": against_first("2"),
        "interaction": np.array([any(p["verdict"] == "interaction" for p in own) for own in pairs]),
    }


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
    interaction = np.mean([run["interaction"] for run in runs])
    return pd.DataFrame(rows).assign(interaction_verdicts=interaction, data_sets=len(runs))


def _width(intervals: np.ndarray) -> float:
    return float(np.mean(intervals[:, 2] - intervals[:, 1]) / (3.92 * intervals[:, 0].std(ddof=1)))


def _excluding_zero(intervals: np.ndarray) -> float:
    return float(np.mean((intervals[:, 1] > 0) | (intervals[:, 2] < 0)))


def main(
    out: Annotated[Path, typer.Option(help="Runs found here are not repeated.")] = Path(
        "compjax-results-calibration"
    ),
    data_sets: Annotated[int, typer.Option(min=4, help="For each design.")] = 200,
    first: Annotated[int, typer.Option(min=0, help="The seed of the first data set.")] = 0,
    designs: Annotated[list[str] | None, typer.Option("--design", help="Repeatable.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="12 data sets of two designs.")] = False,
) -> None:
    """Simulate data sets with a known truth, and count how often the intervals hold it."""
    if quick:
        data_sets, designs = 12, designs or ["one row a cell", "many rows a cell"]
    if unknown := set(designs or ()) - set(DESIGNS):
        raise typer.BadParameter(f"{unknown} is none of {list(DESIGNS)}.", param_hint="--design")
    output_folder(out)
    logging.getLogger("compjax").setLevel(logging.ERROR)
    tables = []
    for name in designs or DESIGNS:
        runs = [
            stored(
                out,
                {"design": name, "run": run},
                partial(simulate, DESIGNS[name], run, power=run % 4 == 0),
            )
            for run in range(first, first + data_sets)
        ]
        tables.append(summarise(runs).assign(design=name).set_index(["design", "key"]))
        print(tables[-1].round(3).to_string(), flush=True)
    table = pd.concat(tables)
    table.round(4).to_csv(out / "calibration.csv")
    by_design = table.groupby("design", sort=False).agg(
        coverage=("coverage", "mean"),
        lowest=("coverage", "min"),
        width=("width", "median"),
        false_alarms=("false_alarms", "mean"),
        most=("false_alarms", "max"),
        paired_width=("paired_width", "median"),
        widest=("paired_width", "max"),
        interaction_verdicts=("interaction_verdicts", "first"),
    )
    print(f"\nOver all keys:\n{by_design.round(3).to_string()}")
    additive = [name for name in by_design.index if not DESIGNS[name].cell_effect]
    passed = (
        by_design["coverage"].min() >= 0.9
        and by_design["false_alarms"].max() <= 0.08
        and not (by_design["interaction_verdicts"][additive] > 0.08).any()
        # A dozen data sets tell the true spread too roughly to judge a width by. Those of
        # folds are known to be wider, as the manual says.
        and (quick or not (by_design["paired_width"].drop("folds", errors="ignore") > 1.5).any())
    )
    if not passed:
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
