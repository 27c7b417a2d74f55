"""`compjax plan`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from compjax import planning
from compjax.cli.folders import output_folder
from compjax.cli.options import show, start, with_settings
from compjax.planning.planner import OPTIONS
from compjax.sweep import cluster


@partial(with_settings, names=OPTIONS)
def plan(
    data: Annotated[
        str | None, typer.Argument(help="What you have so far: a label table, or embeddings.")
    ] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="TABLE", help="The labels, if they are in another file.")
    ] = None,
    add: Annotated[int | None, typer.Option(metavar="N", help="How many cells to choose.")] = None,
    values: Annotated[
        list[str] | None,
        typer.Option(help="Counts or names: color=6,shape=3 or color=red,green,shape=cube,ball."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(help="An impossible combination: color=red,shape=cube. Repeatable."),
    ] = None,
    pool: Annotated[
        str | None, typer.Option(metavar="TABLE", help="The only cells that may be chosen.")
    ] = None,
    accuracy: Annotated[
        float | None, typer.Option(help="With embeddings: say how many cells reach this.")
    ] = None,
    sizes: Annotated[
        str | None, typer.Option(help="With embeddings: the curve's numbers of cells, as 30,60.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A .csv file, or a folder. Default: a new folder, compjax-plan."),
    ] = None,
    **options: Any,
) -> None:
    """Choose which combinations to collect next, and measure how many are enough."""
    options = start(options)
    with output_folder(out, "compjax-plan") as destination:
        result = planning.plan(
            data,
            labels,
            add=add,
            values=",".join(values) if values else None,
            exclude=exclude or (),
            pool=pool,
            accuracy=accuracy,
            sizes=sizes,
            out=destination,
            **options,
        )
    if cluster.is_primary():
        show(result.summary)
        print(f"Saved in {destination}", file=sys.stderr)
