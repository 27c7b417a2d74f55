"""`compjax compare`, `sweep` and `layers`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from compjax.campaign import comparison, running
from compjax.campaign.config import read_jobs
from compjax.campaign.job_folders import holds_only_work_of
from compjax.campaign.layers import layer_jobs
from compjax.cli.folders import output_folder
from compjax.cli.options import Figures, flag, given, show, start, with_hosts, with_settings
from compjax.files.ownership import COMPARISON_FILES
from compjax.messages import InputError, listing
from compjax.options import flag_of
from compjax.report.terminal import printable
from compjax.results.folder import check_replaceable, replace_files
from compjax.settings import Settings
from compjax.sweep import cluster

_PAGE = "comparison.html"
_TABLE = "The LaTeX table, comparison.tex"
_MORE = "Less often needed"
Reference = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="What differences subtract: a name, or as model=random."),
]


def compare(
    folders: Annotated[
        list[str],
        typer.Argument(
            help="Two or more results folders, a pattern such as 'results/{model}/{dataset}', or "
            "the folder of a sweep."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new one, compjax-comparison.")
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="KEYS", help="For LaTeX and --figures, as unseen,D1 or 'unseen[*]'."),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="Keep some analyses, as layer=12. Repeatable."),
    ] = None,
    figures: Figures = None,
    reference: Reference = None,
    rows: Annotated[
        str | None, flag(_TABLE, "What labels the rows, as model or model,layer.", metavar="AXES")
    ] = None,
    pivot: Annotated[
        str | None, flag(_TABLE, "What stands side by side, as dataset.", metavar="AXIS")
    ] = None,
    digits: Annotated[int, flag(_TABLE, "Decimals of each number.")] = 3,
    intervals: Annotated[bool, flag(_TABLE, "Add the 95% intervals.", "--intervals")] = False,
    bold: Annotated[bool, flag(_TABLE, "Set the best of each column in bold.", "--bold")] = False,
    lines: Annotated[
        str | None, flag(_MORE, "With --figures: what the lines are, as model.", metavar="AXIS")
    ] = None,
    names: Annotated[str | None, flag(_MORE, "A name for each folder, as a,b.")] = None,
    clusters: Annotated[
        str | None, flag(_MORE, "For each folder, the model that it is a layer of, as a,a,b.")
    ] = None,
) -> None:
    """Set finished analyses side by side, and make a paper's tables and figures of them."""
    _check_format(figures)
    if lines and not figures:
        raise InputError("--lines needs --figures.")
    if where and out and len(folders) == 1 and out.resolve() == Path(folders[0]).resolve():
        raise InputError("With --where, the sweep's table would lose jobs. Choose another --out.")
    if out is not None:
        check_replaceable(out, COMPARISON_FILES)
    result = comparison.compare(
        _analyses(folders, names),
        clusters=_entries(clusters) if clusters else None,
        reference=reference,
        where=where or (),
    )
    # First all that can be refused, so that a mistake leaves no folder behind.
    table = result.to_latex(
        columns, rows=rows, pivot=pivot, digits=digits, intervals=intervals, bold=bold
    )
    with output_folder(out, "compjax-comparison") as folder:
        if figures:
            result.save_figures(folder / "figures", suffix=figures, columns=columns, lines=lines)
        result.save(folder)
        replace_files(folder, {"comparison.tex": table})
    _finish(result, folder)


@with_hosts
def sweep(
    config: Annotated[Path, typer.Argument(help="A TOML file: embeddings, and lists of settings.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where jobs and their table go.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the jobs and list them with their memory.")
    ] = False,
    figures: Figures = None,
    reference: Reference = None,
    **options: Any,
) -> None:
    """Analyse many files under many rules, penalties and seeds. Run it again to resume."""
    _check_format(figures)
    if dry_run:
        if unused := given({"figures": figures, **options}):
            flags = listing(map(flag_of, unused))
            raise InputError(f"--dry-run runs nothing, so it has no use for {flags}.")
        jobs = running.survey(read_jobs(config), out, reference)
        print(printable(jobs.to_string(index=False)))
        return
    if out is None:
        raise InputError("Name a folder for the results with --out, or use --dry-run.")
    start(options)
    result = running.run_sweep(config, out, reference=reference)
    if cluster.is_primary():
        _finish(result, out, figures)


@with_hosts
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
    figures: Figures = None,
    reference: Reference = None,
    **options: Any,
) -> None:
    """Analyse each layer of a model on the same supports. Run it again to resume."""
    _check_format(figures)
    settings = Settings.from_options(start(options))
    jobs = layer_jobs(embeddings, labels, layer_axis, settings)

    def goes_on_in(folder: Path) -> bool:
        is_finished = cluster.decided((folder / _PAGE).exists)
        return not is_finished and holds_only_work_of(jobs, folder)

    with output_folder(out, "compjax-layers", goes_on_in) as folder:
        result = running.run_jobs(jobs, folder, progress=None, reference=reference)
    if cluster.is_primary():
        _finish(result, folder, figures)


def _analyses(folders: list[str], names: str | None) -> dict[str, str] | list[str] | str:
    """The arguments of the command, as `compjax.compare` takes them."""
    if not names:
        return folders[0] if len(folders) == 1 else folders
    titles = _entries(names)
    if not len(folders) == len(titles) == len(set(titles)):
        raise InputError(f"--names needs {len(folders)} different names, one for each folder.")
    return dict(zip(titles, folders, strict=True))


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]


def _check_format(suffix: str | None) -> None:
    """Refuse an unknown format of figures before any work. Only then is matplotlib imported."""
    if suffix is not None:
        from compjax.report import canvas

        canvas.check_format(suffix)


def _finish(result: comparison.Comparison, folder: Path, figures: str | None = None) -> None:
    if figures:
        result.save_figures(folder / "figures", suffix=figures)
    show(result.summary)
    print(f"Saved in {folder}. Open {folder / _PAGE}", file=sys.stderr)
