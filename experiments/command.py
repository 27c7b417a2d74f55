"""The command line that the experiments on real encoders share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from compjax import InputError
from experiments.config import SHIPPED, read_config
from experiments.findings import Findings
from experiments.lab import Lab
from experiments.store import output_folder

_Results = TypeVar("_Results")


def command(
    name: str, measure: Callable[[Lab], _Results], judge: Callable[[_Results], Findings]
) -> typer.Typer:
    """`name` starts the names of the files that it writes. `measure` takes each encoder alone."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

    @app.command(help=judge.__doc__)
    def main(
        config: Annotated[
            Path | None, typer.Argument(help="A TOML file.", show_default="configs/default.toml")
        ] = None,
        out: Annotated[
            Path, typer.Option(help="Work found here is kept, whichever experiment did it.")
        ] = Path("compjax-results-encoders"),
        quick: Annotated[
            bool, typer.Option("--quick", help="Use configs/quick.toml: too small to judge by.")
        ] = False,
        dry_run: Annotated[
            bool,
            typer.Option("--dry-run", help="Only fetch and load the checkpoints and data sets."),
        ] = False,
        share: Annotated[
            list[str] | None,
            typer.Option(
                help="Only measure the encoders that match a pattern, such as '*-random-*', and "
                "write no tables. Repeatable. Copy analyses/ into one --out to merge the shares."
            ),
        ] = None,
    ) -> None:
        try:
            if quick and config:
                raise InputError("Give a config or --quick, not both.")
            path = config or SHIPPED / f"{'quick' if quick else 'default'}.toml"
            lab = Lab(read_config(path), out, share or ())
            data = lab.config.uses[name]
            if not data:
                raise InputError("The config names no data set for this experiment.")
            lab.check_share(data)
            if not dry_run:
                output_folder(out)
            checkpoints = lab.check_inputs(data)
            if dry_run:
                print(f"Everything loads. Checkpoints: {checkpoints}. Data sets: {len(set(data))}.")
                return
            results = measure(lab)
            if share:
                print(f"This share is done. Its results are in {out / 'analyses'}.")
                return
            findings = judge(results)
            if not findings.tables:
                raise InputError("The config gives this experiment nothing to measure.")
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None
        findings.save(out, name, lab.warnings)
        print(findings.markdown(lab.warnings))

    return app
