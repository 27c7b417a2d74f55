"""Run the simulations, save their tables, and fail if a design misses a limit."""

import logging
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from experiments.calibration import intervals, verdicts
from experiments.store import output_folder

# Each has `DESIGNS`, `DATA_SETS`, `calibrate`, `by_design` and `passes`. A name is its table's.
PARTS = {"calibration-verdicts": verdicts, "calibration": intervals}
QUICK_DESIGNS = ("Gaussian, 16 wide", "2 x 2, 256 wide", "many rows a cell")
QUICK_DATA_SETS = 12


def main(
    out: Annotated[Path, typer.Option(help="Runs found here are not repeated.")] = Path(
        "compjax-results-calibration"
    ),
    data_sets: Annotated[
        int | None, typer.Option(min=4, help="Default: 40 for each fault, and 100 for intervals.")
    ] = None,
    first: Annotated[int, typer.Option(min=0, help="The seed of the first data set.")] = 0,
    designs: Annotated[list[str] | None, typer.Option("--design", help="Repeatable.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="12 data sets of three designs.")] = False,
) -> None:
    """Simulate data sets with a known truth, and count how often compjax finds it."""
    known = [name for part in PARTS.values() for name in part.DESIGNS]
    if quick:
        data_sets = QUICK_DATA_SETS
    wanted = designs or (QUICK_DESIGNS if quick else known)
    for name in wanted:
        if name not in known:
            raise typer.BadParameter(f"{name!r} is none of {known}.", param_hint="--design")
    output_folder(out)
    logging.getLogger("compjax").setLevel(logging.ERROR)

    passed = True
    for table_name, part in PARTS.items():
        runs = range(first, first + (data_sets or part.DATA_SETS))
        tables = []
        for name in part.DESIGNS:
            if name in wanted:
                tables.append(part.calibrate(name, runs, out))
                print(tables[-1].round(3).to_string(index=False), end="\n\n", flush=True)
        if tables:
            table = pd.concat(tables)
            table.round(4).to_csv(out / f"{table_name}.csv", index=False)
            summary = part.by_design(table)
            print(summary.round(3).to_string(), end="\n\n")
            passed &= part.passes(summary)
    if not passed:
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
