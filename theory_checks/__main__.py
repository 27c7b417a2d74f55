"""Run the checks, print their verdicts, and exit with 1 if any fails."""

import textwrap
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments.store import output_folder, write_json
from theory_checks import (
    collinear,
    constructions,
    counterexamples,
    dimension,
    emergence,
    figures,
    identification,
    lemmas,
    many_values,
    necessity,
    overlap,
    rebuilt,
    sufficiency,
    two_level_logits,
)
from theory_checks.check import Check, Trial, judge

CHECKS: dict[str, Check] = (
    sufficiency.CHECKS
    | necessity.CHECKS
    | overlap.CHECKS
    | emergence.CHECKS
    | lemmas.CHECKS
    | constructions.CHECKS
    | collinear.CHECKS
    | dimension.CHECKS
    | identification.CHECKS
    | rebuilt.CHECKS
    | two_level_logits.CHECKS
    | counterexamples.CHECKS
    | many_values.CHECKS
)


def _describe(name: str, outcome: dict[str, Any]) -> str:
    control = outcome["control"]
    fields = {
        "claim": outcome["claim"],
        "cases": outcome["cases"],
        "residual": f"{outcome['residual']:.6g} ({outcome['residual_is']})",
        "tolerance": f"must be {outcome['must_be']} {outcome['tolerance']:g}",
        "control": f"{'rejected' if control['rejected'] else 'NOT REJECTED'} at "
        f"{control['residual']:.3g}, the nearest to passing of {control['count']:,} "
        f"({control['case']})",
    }
    lines = [
        textwrap.fill(text, 100, initial_indent=f"  {label:<11}", subsequent_indent=" " * 13)
        for label, text in fields.items()
    ]
    return "\n".join([f"{'PASS' if outcome['passed'] else 'FAIL'} {name}", *lines, ""])


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join(CHECKS)}.")] = None,
    out: Annotated[Path, typer.Option(help="For the JSON and figures.")] = Path(
        "compjax-results-theory"
    ),
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Of all random draws.")] = 0,
    quick: Annotated[bool, typer.Option("--quick", help="Only the smallest cases.")] = False,
    broken: Annotated[
        bool, typer.Option("--broken", help="Check the negative controls instead, and so fail.")
    ] = False,
) -> None:
    """Check the propositions of arXiv 2602.24264 numerically: all of them, or those named."""
    for name in names or ():
        if name not in CHECKS:
            raise typer.BadParameter(f"Unknown check {name!r}. Choose from: {', '.join(CHECKS)}.")
    output_folder(out)
    trial, outcomes = Trial(broken, quick, seed), {}
    for name in dict.fromkeys(names or CHECKS):
        start = time.perf_counter()
        outcomes[name] = judge(CHECKS[name], trial)
        outcomes[name]["seconds"] = round(time.perf_counter() - start, 1)
        print(_describe(name, outcomes[name]), flush=True)
    failed = [name for name, outcome in outcomes.items() if not outcome["passed"]]
    write_json(out / "theory.json", trial._asdict() | {"passed": not failed, "checks": outcomes})
    figures.draw(outcomes, out)
    print(f"{len(outcomes) - len(failed)} of {len(outcomes)} checks passed. Details are in {out}.")
    if failed:
        print(f"Failed: {', '.join(failed)}.")
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
