"""`compjax compare`, `sweep` and `layers`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from compjax.campaign import comparison, jobs
from compjax.campaign.config import read_jobs
from compjax.campaign.layers import analyze_layers
from compjax.cli.analyze import unfinished_folders
from compjax.cli.options import Coordinator, Processes, ProcessId, given, show, start, with_settings
from compjax.io.ownership import COMPARISON_FILES, foreign_files
from compjax.io.results_folder import check_replaceable
from compjax.messages import InputError
from compjax.report.terminal import printable
from compjax.sweep import cluster


def compare(
    folders: Annotated[list[str], typer.Argument(help="Two or more results folders.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new one, compjax-comparison.")
    ] = None,
    names: Annotated[str | None, typer.Option(help="A name for each folder, as a,b.")] = None,
    clusters: Annotated[
        str | None, typer.Option(help="For each folder, the model that it is a layer of, as a,a,b.")
    ] = None,
) -> None:
    """Set finished analyses side by side, with paired intervals and rank correlations."""
    titles = [name.strip() for name in names.split(",")] if names else []
    if titles and not len(folders) == len(titles) == len(set(titles)):
        raise InputError(f"--names needs {len(folders)} different names, one for each folder.")
    unused = unfinished_folders("compjax-comparison", "comparison.html")
    folder = out or next(path for path in unused if not foreign_files(path, COMPARISON_FILES))
    check_replaceable(folder, COMPARISON_FILES)
    result = comparison.compare(
        dict(zip(titles, folders, strict=True)) if titles else folders,
        clusters=[name.strip() for name in clusters.split(",")] if clusters else None,
    )
    _finish(result, result.save(folder))


def sweep(
    config: Annotated[Path, typer.Argument(help="A TOML file: embeddings, and lists of settings.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where jobs and their table go.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the jobs and list them with their memory.")
    ] = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Analyse many files under many rules, penalties and seeds. Run it again to resume."""
    if dry_run:
        print(printable(jobs.survey(read_jobs(config), out).to_string(index=False)))
        return
    if out is None:
        raise InputError("Name a folder for the results with --out, or use --dry-run.")
    start(coordinator, processes, process_id)
    result = jobs.run_sweep(config, out)
    if cluster.is_primary():
        _finish(result, out)


@with_settings
def layers(
    embeddings: Annotated[
        str, typer.Argument(help="A pattern such as 'x-{layer}.npz', or one file of all layers.")
    ],
    labels: Annotated[str | None, typer.Option(metavar="TABLE", help="For all layers.")] = None,
    layer_axis: Annotated[int | None, typer.Option(help="In one file, the layers' axis.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new one, compjax-layers.")
    ] = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
    **options: Any,
) -> None:
    """Analyse each layer of a model on the same supports. Run it again to resume."""
    start(coordinator, processes, process_id)
    folder = out or next(unfinished_folders("compjax-layers", "comparison.html"))
    result = analyze_layers(embeddings, labels, layer_axis=layer_axis, out=folder, **given(options))
    if cluster.is_primary():
        _finish(result, folder)


def _finish(result: comparison.Comparison, folder: Path) -> None:
    show(result.summary)
    print(f"Saved in {folder}. Open {folder / 'comparison.html'}", file=sys.stderr)
