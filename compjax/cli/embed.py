"""`compjax embed` and `compjax preview`."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from compjax import embedding
from compjax.cli.options import given
from compjax.messages import InputError

Dataset = Annotated[
    str,
    typer.Argument(
        help="sprites, svg-world, faces or roles; with --path, dsprites, mpi3d, 3dshapes, "
        "pug-animals or celeba; or a folder of pictures."
    ),
]
_DATASET_OPTIONS: dict[str, tuple[type, str]] = {
    "values": (str, "sprites, roles: how many values concepts have, such as color=4,x=3."),
    "scenes": (int, "svg-world, faces: how many scenes to draw. Default: 10,000."),
    "repeats": (int, "roles: pictures a cell. Default: 20."),
    "render_size": (int, "Rendered data sets: the pictures' side in pixels. Default: 224."),
    "path": (str, "Public data sets: your copy's file or folder."),
    "subset": (str, "Public data sets: all, or a paper's: compositionality or linear-probe."),
    "labels": (str, "Folders: the table with file names and labels."),
    "file_column": (str, "Folders: the column of file names. Default: found by its contents."),
    "concepts": (str, "Folders: the columns that are concepts. Default: inferred."),
    "continuous": (str, "Folders: the columns that are continuous factors."),
    "group": (str, "Folders: a column whose groups no split may divide."),
    "domain": (str, "Folders: a column of styles or sources."),
    "drop_missing": (bool, "Folders: leave out rows with an empty label."),
    "max_rows": (int, "Take a seeded sample of at most this many rows."),
    "seed": (int, "Of the scenes and the sample. Default: 0."),
}


def _with_dataset_options(command: Callable[..., None]) -> Callable[..., None]:
    """Both commands get these in `**options`, as None where unset."""
    *own, rest = inspect.signature(command).parameters.values()
    for name, (kind, text) in _DATASET_OPTIONS.items():
        flag = typer.Option("--" + name.replace("_", "-"), help=text, rich_help_panel="Data set")
        annotation = Annotated[kind | None, flag]  # type: ignore[valid-type]
        own.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=None, annotation=annotation))
        command.__annotations__[name] = annotation
    command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    return command


@_with_dataset_options
def embed(
    dataset: Dataset,
    model: Annotated[str, typer.Option(help="A hub name, a local folder, or 'pixels'.")],
    out: Annotated[
        str, typer.Option(metavar="FILE.npz", help="{layer} and {pool} in it are filled in.")
    ],
    layer: Annotated[
        list[str] | None, typer.Option(help="Blocks to read after: 6,12 or all. Default: the last.")
    ] = None,
    pool: Annotated[
        list[str] | None,
        typer.Option(help="Any of cls, mean, projected. Default: cls; for SigLIP, projected."),
    ] = None,
    size: Annotated[
        int | None, typer.Option(help="The input's side. Default: the model's; for pixels, 32.")
    ] = None,
    crop: Annotated[
        bool, typer.Option(help="Crop the centre if the checkpoint does, or keep it all.")
    ] = True,
    random_init: Annotated[
        int | None, typer.Option(metavar="SEED", help="A control: the model with random weights.")
    ] = None,
    prompts: Annotated[
        str | None,
        typer.Option(metavar="FILE.toml", help="Templates for zero-shot readouts, or 'builtin'."),
    ] = None,
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit.")] = None,
    dtype: Annotated[str, typer.Option(help="To multiply in: float32 or bfloat16.")] = "float32",
    store: Annotated[str, typer.Option(help="To save in: float32 or float16.")] = "float32",
    batch_size: Annotated[int | None, typer.Option(help="Default: to suit the device.")] = None,
    **options: Any,
) -> None:
    """Turn pictures into an embeddings file. Run it again to resume."""
    embedding.embed(
        dataset,
        model,
        out=out,
        layer=",".join(layer) if layer else None,
        pool=pool or None,
        size=size,
        crop=crop,
        dtype=dtype,
        random_init=random_init,
        revision=revision,
        batch_size=batch_size,
        prompts=prompts,
        store=store,
        **given(options),
    )


@_with_dataset_options
def preview(
    dataset: Dataset,
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="The picture to write.")],
    count: Annotated[int, typer.Option(help="Pictures on the sheet.")] = 24,
    columns: Annotated[int, typer.Option(help="Pictures in a row.")] = 6,
    tile: Annotated[int, typer.Option(help="Each one's side in pixels.")] = 160,
    **options: Any,
) -> None:
    """Draw a contact sheet of a data set, with labels."""
    from compjax import datasets
    from compjax.embedding.files import writing

    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise InputError(f"--out must name a .png, .jpg or .webp file, and is {str(out)!r}.")
    images = datasets.load(dataset, **given(options))
    sheet = datasets.contact_sheet(images, count=count, columns=columns, tile=tile)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(out, optimize=True)
    print(f"Saved {out}", file=sys.stderr)
