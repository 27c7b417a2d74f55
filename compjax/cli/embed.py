"""`compjax embed` and `compjax preview`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from compjax import embedding
from compjax.cli.options import Command, Flag, flag, given, with_flags
from compjax.messages import InputError

Dataset = Annotated[
    str,
    typer.Argument(
        help="sprites, svg-world, faces or roles; with --path, dsprites, mpi3d, 3dshapes, "
        "pug-animals or celeba; a folder of pictures; a table of texts, with --text; or a .toml "
        "grid of sentences."
    ),
]
_DATASET_OPTIONS: dict[str, tuple[type, str]] = {
    "values": (str, "sprites, roles: how many values concepts have, such as color=4,x=3."),
    "scenes": (int, "svg-world, faces: how many scenes to draw. Default: 10,000."),
    "repeats": (int, "roles: pictures a cell. Default: 20."),
    "render_size": (int, "Rendered data sets: the pictures' side in pixels. Default: 224."),
    "path": (str, "Public data sets: your copy's file or folder."),
    "subset": (str, "Public data sets: all, or a paper's: compositionality or linear-probe."),
    "labels": (str, "For a folder of pictures: the table with file names and labels."),
    "file_column": (str, "Folders: the column of file names. Default: found by its contents."),
    "concepts": (str, "Your own table: the columns that are concepts. Default: inferred."),
    "continuous": (str, "Your own table: the columns that are continuous labels."),
    "group": (str, "Your own table: a column whose groups no split may divide."),
    "domain": (str, "Your own table: a column of styles or sources."),
    "missing": (str, "Your own table: labels that mark a missing value, as NA,-1, or '' for none."),
    "drop_missing": (bool, "Your own table: leave out rows with an empty label."),
    "pixel_max": (int, "Folders of pictures with over 8 bits: the value of white, such as 4095."),
    "max_rows": (int, "Take a seeded sample of at most this many rows."),
    "seed": (int, "Of the scenes and the sample. Default: 0."),
}
_TEXT_OPTIONS: dict[str, tuple[type, str]] = {
    "text": (str, "For a table of texts: the column that holds them."),
    "span": (
        str,
        "Read one word's tokens: a column of words or of start:end, or a grid's concept.",
    ),
    "max_tokens": (int, "Cut longer texts to this length. Default: the model's rule."),
    "prompt": (str, "A prefix for every text, such as 'query: '. Default: the checkpoint's."),
}
_ENCODER_OPTIONS: dict[str, tuple[Any, str]] = {
    "layer": (list[str], "The blocks or stages to read, such as 6,12, or all. Default: the last."),
    "pool": (
        list[str],
        "One or more of cls, mean, last, projected and pooled. Default: its makers'.",
    ),
    "raw": (bool, "Pool hidden states as PyTorch returns them: no final norm or start token."),
    "size": (int, "The input's side in pixels. Default: the model's; for pixels, 32."),
    "crop": (bool, "--no-crop keeps the whole picture where the checkpoint crops its centre."),
    "random_init": (int, "A seed. The model gets random weights in place of its trained ones."),
    "prompts": (str, "A TOML file of templates for zero-shot readouts, or 'builtin'."),
    "revision": (str, "A branch, tag or commit on the hub."),
    "dtype": (str, "The type to multiply in: float32 (default) or bfloat16."),
    "store": (str, "The type to save in: float32 (default) or float16."),
    "batch_size": (int, "Pictures or texts a call. Default: chosen for the device."),
}
# The options that most people need. `--help` shows them first, and the others by topic.
_MAIN_OPTIONS = ("labels", "text", "layer", "pool")


def _with_flags(options: dict[str, tuple[Any, str]], panel: str) -> Callable[[Command], Command]:
    flags = {
        name: Flag(kind, flag(None if name in _MAIN_OPTIONS else panel, text))
        for name, (kind, text) in options.items()
    }
    return partial(with_flags, flags=flags)


@_with_flags(_DATASET_OPTIONS, "Data set")
@_with_flags(_TEXT_OPTIONS, "Text")
@_with_flags(_ENCODER_OPTIONS, "Encoder")
def embed(
    dataset: Dataset,
    model: Annotated[str, typer.Option(help="A hub name, a local folder, or 'pixels'.")],
    out: Annotated[
        str, typer.Option(metavar="FILE.npz", help="{layer} and {pool} in it are filled in.")
    ],
    **options: Any,
) -> None:
    """Turn pictures or texts into an embeddings file. Run it again to resume."""
    embedding.embed(dataset, model, out=out, **given(options))


@_with_flags(_DATASET_OPTIONS, "Data set")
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
    if Path(dataset).suffix and Path(dataset).is_file():
        raise InputError(
            f"{dataset} is a file, and preview draws pictures. Name their folder, or a data set "
            "such as `dsprites --path FILE`."
        )
    images = datasets.load(dataset, **given(options))
    sheet = datasets.contact_sheet(images, count=count, columns=columns, tile=tile)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(out, optimize=True)
    print(f"Saved {out}", file=sys.stderr)
