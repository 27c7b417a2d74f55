"""Finished parts of an experiment, kept on disk so that a second run takes up where one stopped."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import typer

from compjax.files.atomic import replacing

Arrays = dict[str, np.ndarray]


def output_folder(folder: Path) -> None:
    """Make the folder, and find out before any work whether it takes files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        message = f"Cannot write to {folder}: {error.strerror}. Choose another folder."
        raise typer.BadParameter(message, param_hint="--out") from None


def stored(folder: Path, settings: Mapping[str, object], compute: Callable[[], Arrays]) -> Arrays:
    """The result of `compute`, which runs only if these settings have none in the folder yet."""
    name = ",".join(f"{key}={value}" for key, value in settings.items())
    path = folder / "runs" / f"{name}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        arrays = compute()
        with replacing(path) as unfinished:
            np.savez(unfinished, allow_pickle=False, **arrays)
    with np.load(path) as saved:
        return dict(saved)


def write_json(path: Path, content: Any) -> None:
    """Strict JSON: what is not finite becomes null."""
    plain = json.loads(json.dumps(content), parse_constant=lambda _: None)
    path.write_text(json.dumps(plain, indent=1) + "\n", encoding="utf-8")
