"""Embeddings files: their names, their contents, and writing them whole or not at all."""

import glob
import hashlib
import json
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from compjax.datasets.row_set import RowSet
from compjax.encoders.outputs import Output
from compjax.files.atomic import replacing, take_lock
from compjax.inputs.embeddings_file import FORMAT_VERSION
from compjax.inputs.formats.arrays import open_npz
from compjax.messages import InputError

_FEATURES = "embeddings.npy"
_NOT_LABELS = ("embeddings", "provenance", "logit_scale", "text_", "prompts_")


def output_paths(out: str, outputs: list[Output]) -> dict[Output, Path]:
    """Name each output's file by filling {layer} and {pool}, which several files get if absent."""
    if not out.endswith(".npz"):
        raise InputError(f"--out must name a .npz file, and is {out!r}.")
    pattern = _pattern(out, outputs)
    paths = {
        (layer, pool): Path(
            pattern.replace("{layer}", _in_file_name(layer)).replace("{pool}", pool)
        )
        for layer, pool in outputs
    }
    if len(set(paths.values())) < len(paths):
        raise InputError(
            f"Several files would be named alike by {pattern}. Use {{layer}} and {{pool}}."
        )
    return paths


def in_words(out: str, outputs: list[Output]) -> str:
    """The files' names for a message. Several layers get the pattern that `layers` takes."""
    layers = list(dict.fromkeys(_in_file_name(layer) for layer, _ in outputs))
    names = ", ".join(_layer_patterns(out, outputs))
    if len(layers) == 1:
        return names.replace("{layer}", layers[0])
    return f"{names}, for {len(layers):,} layers from {layers[0]} to {layers[-1]}"


def strays(
    out: str,
    outputs: list[Output],
    about: Mapping[str, Any],
    steps: Callable[[Output], Mapping[str, Any]],
) -> Iterator[Path]:
    """Files that would pass for further layers, but were not made with this `about` and `steps`."""
    own = set(output_paths(out, outputs).values())
    for pattern in _layer_patterns(out, outputs):
        # Path.glob takes no absolute patterns.
        found = glob.glob(glob.escape(pattern).replace("{layer}", "*"))  # noqa: PTH207
        for path in sorted(set(map(Path, found)) - own):
            with suppress(KeyError, TypeError, ValueError):
                stored = {"steps": {}} | _provenance(path)
                wanted = {**about, "steps": steps((stored["layer"], stored["pool"]))}
                # As it would come back from a file.
                expected = json.loads(json.dumps(wanted))
                if all(stored[key] == expected[key] for key in expected.keys() - {"compjax"}):
                    continue
            yield path


def _layer_patterns(out: str, outputs: list[Output]) -> list[str]:
    pattern = _pattern(out, outputs)
    return list(dict.fromkeys(pattern.replace("{pool}", pool) for _, pool in outputs))


def _pattern(out: str, outputs: list[Output]) -> str:
    if len(outputs) > 1 and "{layer}" not in out and "{pool}" not in out:
        out = out.removesuffix(".npz") + "-{layer}-{pool}.npz"
    layers = {layer for layer, _ in outputs}
    pools = {pool for _, pool in outputs}
    if len(layers) == len(outputs) and len(pools) > 1:
        # The last layer has a default of its own, and one pattern must still find all layers.
        return out.replace("{pool}", "default")
    return out


def _in_file_name(layer: int | str) -> str:
    return re.sub(r"[^\w.-]", "_", str(layer))


def label_arrays(rows: RowSet) -> dict[str, np.ndarray]:
    """An embeddings file's arrays of labels. Their order enters the file's key, and must stay."""
    arrays = {"format_version": np.array(FORMAT_VERSION), "row_ids": rows.row_ids}
    concepts = rows.concepts
    if concepts:
        columns = [rows.labels[name].cat for name in concepts]
        arrays |= {
            "labels": np.stack([column.codes for column in columns], axis=1),
            "concepts": np.array(list(concepts)),
            "ordered": np.array([column.ordered for column in columns]),
            **{f"values_{name}": np.array(values) for name, values in concepts.items()},
        }
    factors = [name for name in rows.labels if name not in concepts]
    if factors:
        arrays["continuous"] = rows.labels[factors].to_numpy(float)
        arrays["continuous_names"] = np.array(factors)
    if rows.domain is not None:
        arrays["domain"] = rows.domain.codes
        arrays["domain_names"] = np.array(list(rows.domain.categories))
    if rows.groups is not None:
        arrays["groups"] = rows.groups
    # The file's own domain and groups go by these names.
    taken = {"domain", "groups"} & arrays.keys()
    others = {name: column for name, column in rows.others.items() if name not in taken}
    if others:
        # The code 0 is for an empty label.
        arrays["others"] = np.stack([c.codes.astype("i4") + 1 for c in others.values()], axis=1)
        arrays["other_names"] = np.array(list(others))
        arrays |= {f"values_{name}": np.array(["", *c.categories]) for name, c in others.items()}
    return arrays


def digest(settings: object, arrays: Mapping[str, np.ndarray] | None = None) -> str:
    """Hash JSON data, and arrays with their names."""
    hashed = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, array in (arrays or {}).items():
        hashed.update(name.encode() + array.tobytes())
    return hashed.hexdigest()


@dataclass(frozen=True)
class Finished:
    """A file that an earlier run made."""

    path: Path
    key: str
    origin: Any
    convention: str | None
    """The first release recorded none."""

    def labels(self) -> dict[str, np.ndarray]:
        """What `label_arrays` gave that run."""
        stored = open_npz(self.path).items()
        return {name: array.read() for name, array in stored if not name.startswith(_NOT_LABELS)}

    def copy_features(self, target: IO[bytes]) -> None:
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(_FEATURES) as features:
                shutil.copyfileobj(features, target)
        except (zipfile.BadZipFile, KeyError):
            raise InputError(f"{self.path} is damaged. Remove it, and run again.") from None


def finished(path: Path) -> Finished | None:
    """What an earlier run left at this path. Any other file is refused, and so never replaced."""
    if not path.exists():
        return None
    try:
        provenance = _provenance(path)
        return Finished(
            path, str(provenance["key"]), provenance.get("origin"), provenance.get("convention")
        )
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} exists, and `compjax embed` did not make it. Remove it, or change --out."
        ) from None


def _provenance(path: Path) -> Any:
    return json.loads(open_npz(path)["provenance"].read().item())


def write(
    path: Path, arrays: Mapping[str, Any], copy_features: Callable[[IO[bytes]], None]
) -> None:
    """Write an embeddings file. `copy_features` streams them as .npy, to spare memory."""
    with writing(path), replacing(path) as temporary, temporary.open("w+b") as file:
        np.savez(file, **arrays)
        with (
            zipfile.ZipFile(file, "a") as archive,
            archive.open(_FEATURES, "w", force_zip64=True) as features,
        ):
            copy_features(features)


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Keep other runs from a file. The claim ends with the process, however that ends."""
    marker = path.with_name(f".{path.name}.lock")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = take_lock(marker, f"Another run is writing {path}. Wait, or change --out.")
    try:
        yield
    finally:
        # While it is held, so that it cannot be the next run's. Windows removes it on release.
        with suppress(OSError):
            marker.unlink()
        lock.release()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write into a message that names the path."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Mend that and run the command "
            "again, or change --out."
        ) from error
