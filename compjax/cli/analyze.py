"""`compjax analyze` and `compjax demo`."""

import json
import shutil
import sys
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from compjax import analysis
from compjax.cli.options import given, with_settings
from compjax.data import demo_path

Out = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="The results folder. Default: a new one, compjax-results."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print results.json, and nothing else.")]


@with_settings
def analyze(
    embeddings: Annotated[
        str, typer.Argument(help="A .npz, .npy or .safetensors file, or a table.")
    ],
    labels: Annotated[
        str | None, typer.Option(metavar="TABLE", help="CSV, TSV, .xlsx or Parquet, row for row.")
    ] = None,
    out: Out = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Fit readouts on many supports, and measure how well and how stably they transfer."""
    folder = Path(out) if out else new_folder("compjax-results")
    result = analysis.analyze(embeddings, labels, out=folder, **given(options))
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        print(
            "\n" + result.summary(max(80, shutil.get_terminal_size((100, 0)).columns)), flush=True
        )
    print(f"Saved in {folder}", file=sys.stderr)


@with_settings
def demo(out: Out = None, as_json: AsJson = False, **options: Any) -> None:
    """Analyse the bundled DINOv2 embeddings of 5,400 sprites, offline."""
    analyze(str(demo_path()), None, out, as_json, **options)


def new_folder(stem: str) -> Path:
    """Results are replaced only where the user names their folder."""
    paths = (Path(stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(path for path in paths if not path.exists())
