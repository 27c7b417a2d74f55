"""`compjax analyze`, `demo` and `report`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from compjax import analysis
from compjax.campaign.job_folders import checkpoint_of
from compjax.cli.folders import output_folder
from compjax.cli.options import Figures, flag, show, start, with_hosts, with_settings
from compjax.data import demo_path
from compjax.messages import InputError
from compjax.results.folder import check_destination, replace_files, result_files
from compjax.settings import Settings
from compjax.study import Study
from compjax.sweep import cluster
from compjax.sweep.checkpoint import Found

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The results folder. Default: a new one, compjax-results."),
]
_OUTPUT = "Output"
AsJson = Annotated[bool, flag(_OUTPUT, "Print results.json, and nothing else.", "--json")]
NoReport = Annotated[bool, flag(_OUTPUT, "Do not write report.html.", "--no-report")]
Verbose = Annotated[bool, flag(_OUTPUT, "Print all findings, not only the answer.", "--verbose")]
Restart = Annotated[
    bool, flag(_OUTPUT, "Start afresh, and discard the checkpoint in --out.", "--restart")
]


@with_hosts
@with_settings
def analyze(
    embeddings: Annotated[
        str,
        typer.Argument(help="A file of embeddings, such as .npy, .npz, .safetensors or a table."),
    ],
    labels: Annotated[
        str | None, typer.Option(metavar="TABLE", help="A table with the labels of each embedding.")
    ] = None,
    out: Out = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
    no_report: NoReport = False,
    restart: Restart = False,
    **options: Any,
) -> None:
    """Test whether linear readouts of your embeddings work on unseen combinations of labels.

    Start with: compjax analyze embeddings.npy --labels labels.csv

    A concept is a label column, and a readout is a classifier of one concept.
    A cell is one value of each concept, and a support is the cells to train on.
    """
    if verbose and as_json:
        raise InputError("--json prints results.json alone, so it has no use for --verbose.")
    settings = Settings.from_options(start(options))
    if out is not None:
        cluster.on_primary(lambda: check_destination(out))
    study = Study(embeddings, labels, settings)

    def goes_on_in(folder: Path) -> bool:
        if restart or cluster.decided(lambda: bool(result_files(folder))):
            return False
        return checkpoint_of(study, folder) is Found.OWN

    with output_folder(out, "compjax-results", goes_on_in) as folder:
        result = analysis.carry_out(
            study, folder, report=not no_report, restart=restart, progress=None
        )
    if not cluster.is_primary():
        return
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        show(partial(result.summary, verbose=verbose))
    page = "" if no_report else f". Open {folder / 'report.html'}"
    more = "" if verbose or as_json else " (--verbose prints more)"
    print(f"Saved in {folder}{page}{more}", file=sys.stderr)


@with_settings
def demo(
    out: Out = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
    no_report: NoReport = False,
    **options: Any,
) -> None:
    """Analyse the bundled DINOv2 embeddings of 5,400 sprites, offline."""
    analyze(
        str(demo_path()), out=out, verbose=verbose, as_json=as_json, no_report=no_report, **options
    )


def report(
    folder: Annotated[Path, typer.Argument(help="A results folder.")], figures: Figures = None
) -> None:
    """Write report.html from saved results."""
    result = analysis.load(folder)
    folder = folder.parent if folder.is_file() else folder
    written = result.save_figures(folder / "figures", suffix=figures) if figures else []
    replace_files(folder, {"report.html": result.report()})
    print(*written, folder / "report.html", sep="\n")
