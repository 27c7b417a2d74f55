"""Embeddings files: their names, their contents, and writing them whole or not at all."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from compjax.datasets import ImageSet
from compjax.io.arrays import open_npz
from compjax.io.embeddings_file import FORMAT_VERSION
from compjax.messages import InputError

Output = tuple[int, str]


def output_paths(out: str, outputs: list[Output]) -> dict[Output, Path]:
    """Fills {layer} and {pool}. Without them, several files get '-{layer}-{pool}' added."""
    if not out.endswith(".npz"):
        raise InputError(f"--out must name a .npz file, and is {out!r}.")
    if len(outputs) > 1 and "{layer}" not in out and "{pool}" not in out:
        out = out.removesuffix(".npz") + "-{layer}-{pool}.npz"
    paths = {
        (layer, pool): Path(out.replace("{layer}", str(layer)).replace("{pool}", pool))
        for layer, pool in outputs
    }
    if len(set(paths.values())) < len(paths):
        raise InputError(
            f"Several files would be named alike by {out}. Use {{layer}} and {{pool}}."
        )
    return paths


def label_arrays(images: ImageSet) -> dict[str, np.ndarray]:
    arrays = {"format_version": np.array(FORMAT_VERSION), "row_ids": images.row_ids}
    if concepts := images.concepts:
        columns = [images.labels[name].cat for name in concepts]
        arrays |= {
            "labels": np.stack([column.codes for column in columns], axis=1),
            "concepts": np.array(list(concepts)),
            "ordered": np.array([column.ordered for column in columns]),
            **{f"values_{name}": np.array(values) for name, values in concepts.items()},
        }
    if factors := [name for name in images.labels if name not in concepts]:
        arrays["continuous"] = images.labels[factors].to_numpy(float)
        arrays["continuous_names"] = np.array(factors)
    if images.domain is not None:
        arrays["domain"] = images.domain.codes
        arrays["domain_names"] = np.array(list(images.domain.categories))
    if images.groups is not None:
        arrays["groups"] = images.groups
    return arrays


def digest(settings: Any, arrays: Mapping[str, np.ndarray] | None = None) -> str:
    hashed = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, array in (arrays or {}).items():
        hashed.update(name.encode() + array.tobytes())
    return hashed.hexdigest()


def existing_key(path: Path) -> str | None:
    """What an earlier run made this file from. A file that no run made is never replaced."""
    if not path.exists():
        return None
    try:
        return str(json.loads(open_npz(path)["provenance"].read().item())["key"])
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} exists, and `compjax embed` did not make it. Remove it, or change --out."
        ) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Mend that and run the command "
            "again, or change --out."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete and on disk."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
