"""How often is p at most 0.05, on embeddings without a signal and on ones with it?"""

import logging
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from scipy.stats import binom

import compjax

ROWS, DIM, PERMUTATIONS, SIGNAL = 120, 16, 39, 1.0
_ROW = np.arange(ROWS)
# Twenty people, with 2 to 10 rows each.
_PERSON = np.repeat(np.arange(20), np.tile([2, 4, 6, 8, 10], 4))
_OTHER = _ROW // 2 % 3
_GROUPED = {"group": "person"}

# Each design draws the target and any other columns, and has its options.
Labels = Callable[[np.random.Generator], dict[str, np.ndarray]]
DESIGNS: dict[str, tuple[Labels, dict[str, Any]]] = {
    "folds of rows": (lambda rng: {"y": rng.integers(2, size=ROWS)}, {"rule": "folds:5"}),
    "held-out cells": (lambda _: {"y": _ROW % 2, "other": _OTHER}, {"rule": "leave-out:1"}),
    "a given split": (lambda _: {"y": _ROW % 2, "part": _OTHER}, {"split": "part"}),
    "one label a group": (
        lambda rng: {"y": (rng.permutation(20) % 2)[_PERSON], "person": _PERSON},
        _GROUPED | {"rule": "folds:5"},
    ),
    "both labels in a group": (
        lambda rng: {"y": (rng.random(ROWS) < rng.random(20)[_PERSON]) * 1, "person": _PERSON},
        _GROUPED | {"rule": "folds:5"},
    ),
    "groups and held-out cells": (
        lambda _: {"y": _ROW % 2, "other": _OTHER, "person": _PERSON},
        _GROUPED | {"rule": "leave-out:2"},
    ),
}


def p_value(design: str, run: int, signal: float) -> float:
    rng, (draw, options) = np.random.default_rng(run), DESIGNS[design]
    labels, embeddings = draw(rng), rng.normal(size=(ROWS, DIM))
    if "person" in labels:
        embeddings += rng.normal(size=(20, DIM))[_PERSON]
    embeddings[:, 0] += signal * (2 * labels["y"] - 1)
    options = options | {"supports": 5, "controls": 0, "only": "readouts", "seed": run}
    options = {"l2": 1e-4, "weight": "rows", **options}
    analysis = compjax.analyze(embeddings, labels, target="y", permutations=PERMUTATIONS, **options)
    return analysis["null.p_value"]


def main(
    data_sets: Annotated[int, typer.Option(min=4, help="For each design.")] = 200,
    quick: Annotated[bool, typer.Option("--quick", help="20 data sets of one design.")] = False,
) -> None:
    """Simulate data sets without a signal, and a quarter as many with one."""
    logging.getLogger("compjax").setLevel(logging.ERROR)
    count, rates = 20 if quick else data_sets, {}
    for design in ["one label a group"] if quick else DESIGNS:
        rates[design] = {
            name: np.mean([p_value(design, run, signal) <= 0.05 for run in range(runs)])
            for name, signal, runs in (("false alarms", 0, count), ("power", SIGNAL, count // 4))
        }
    table = pd.DataFrame(rates).T
    print(table.to_string(float_format="{:.1%}".format))
    # Few data sets can pass 8% by chance alone.
    if table["false alarms"].max() > max(0.08, binom.isf(0.02, count, 0.05) / count):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
