"""`compjax compare`, `sweep` and `layers`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from compjax.campaign import comparison, jobs
from compjax.campaign.config import read_jobs
from compjax.campaign.layers import analyze_layers
from compjax.cli.analyze import unfinished_folders
from compjax.cli.options import Figures, flag, given, show, start, with_hosts, with_settings
from compjax.files.ownership import COMPARISON_FILES, foreign_files
from compjax.messages import InputError
from compjax.report.terminal import printable
from compjax.results.folder import check_replaceable, replace_files
from compjax.sweep import cluster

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
        typer.Option(metavar="KEYS", help="The measures for LaTeX and --figures, as unseen,D1."),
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
    titles = [name.strip() for name in names.split(",")] if names else []
    if titles and not len(folders) == len(titles) == len(set(titles)):
        raise InputError(f"--names needs {len(folders)} different names, one for each folder.")
    unused = unfinished_folders("compjax-comparison", "comparison.html")
    folder = out or next(path for path in unused if not foreign_files(path, COMPARISON_FILES))
    check_replaceable(folder, COMPARISON_FILES)
    several = dict(zip(titles, folders, strict=True)) if titles else folders
    result = comparison.compare(
        folders[0] if len(folders) == 1 and not titles else several,
        clusters=[name.strip() for name in clusters.split(",")] if clusters else None,
        reference=reference,
        where=where or (),
    )
    # First all that can be refused, so that a mistake leaves no folder behind.
    table = result.to_latex(
        columns, rows=rows, pivot=pivot, digits=digits, intervals=intervals, bold=bold
    )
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
        print(printable(jobs.survey(read_jobs(config), out, reference).to_string(index=False)))
        return
    if out is None:
        raise InputError("Name a folder for the results with --out, or use --dry-run.")
    start(options)
    result = jobs.run_sweep(config, out, reference=reference)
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
    start(options)
    folder = out or next(unfinished_folders("compjax-layers", "comparison.html"))
    result = analyze_layers(
        embeddings, labels, layer_axis=layer_axis, out=folder, reference=reference, **given(options)
    )
    if cluster.is_primary():
        _finish(result, folder, figures)


def _check_format(suffix: str | None) -> None:
    if suffix is not None:
        from compjax.report import canvas

        canvas.check_format(suffix)


def _finish(result: comparison.Comparison, folder: Path, figures: str | None = None) -> None:
    if figures:
        result.save_figures(folder / "figures", suffix=figures)
    show(result.summary)
    print(f"Saved in {folder}. Open {folder / 'comparison.html'}", file=sys.stderr)
