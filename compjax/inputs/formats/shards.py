"""One array or table that was saved in numbered pieces."""

import glob
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from compjax.inputs.embeddings_file import describes_the_file
from compjax.inputs.formats.arrays import Arrays, StoredArray
from compjax.inputs.formats.table import Table
from compjax.limits import MAX_ROWS, check_limit, check_memory
from compjax.messages import InputError, listing

_NUMBER = re.compile(r"[0-9]+")


def find_shards(path: Path) -> list[Path] | None:
    """The files of a folder or a pattern in the order of their numbers; None for a single file."""
    if path.is_dir():
        files = [file for file in path.iterdir() if file.is_file() and file.name[0] not in "._"]
        # What lies beside the shards, such as labels.csv or a README, is of another type.
        suffixes = {file.suffix for file in files if _NUMBER.search(file.stem)}
        files = [file for file in files if file.suffix in suffixes]
        if not files:
            raise InputError(
                f"{path} is a folder without numbered shards, such as emb_0.npy. Name a file. To "
                "start from pictures, use `compjax embed`."
            )
    elif "*" in str(path) and not path.exists():
        # Path.glob takes no absolute patterns.
        pattern = "*".join(map(glob.escape, str(path.expanduser()).split("*")))
        files = list(map(Path, glob.glob(pattern)))  # noqa: PTH207
        if not files:
            raise InputError(f"No file matches {path}.")
    else:
        return None
    return _in_order(sorted(files), path)


def _in_order(files: list[Path], path: Path) -> list[Path]:
    series = {_NUMBER.sub("#", str(file)): file for file in reversed(files)}
    numbers = [list(map(int, _NUMBER.findall(str(file)))) for file in files]
    varying = [field for field in zip(*numbers, strict=False) if len(set(field)) > 1]
    if len(series) > 1 or (len(files) > 1 and len(varying) != 1):
        examples = sorted(series.values()) if len(series) > 1 else files
        raise InputError(
            f"The files of {path} are not one numbered series: "
            f"{listing(file.name for file in examples)}. Pick one with a pattern, such as "
            "'emb_*.npy' in quotes."
        )
    # The names that Hugging Face gives say how many there are.
    stated = re.search(r"([0-9]+)-of-([0-9]+)", files[0].name)
    found = varying[0] if varying else (int(stated[1]) if stated else 0,)
    present, first = set(found), min(1, *found)
    count = max(len(files), int(stated[2]) if stated else 0)
    if len(present) < len(files):
        raise InputError(f"Some shards of {path} have the same number. Remove the spare ones.")
    expected = range(first, max(first + count, max(found) + 1))
    if absent := listing(number for number in expected if number not in present):
        raise InputError(
            f"The numbers of the shards of {path} have a gap, at {absent}. Add what is missing, "
            "or number the files without gaps from 0 or 1."
        )
    return [file for _, file in sorted(zip(found, files, strict=True))]


def join_arrays(shards: Mapping[Path, Arrays], source: str) -> dict[str, StoredArray]:
    (first_path, first), *_ = shards.items()
    for path, arrays in shards.items():
        if not arrays or arrays.keys() != first.keys():
            raise _unlike(first_path, path, f"the arrays {listing(first)}", listing(arrays))
    largest = max(first, key=lambda key: math.prod(first[key].shape))

    def shared(key: str) -> np.ndarray:
        array = first[key].read()
        for path, arrays in shards.items():
            if not np.array_equal(arrays[key].read(), array):
                raise _unlike(first_path, path, f"one {key!r}", "another")
        return array

    def stacked(key: str, shape: tuple[int, ...]) -> np.ndarray:
        # Copied, since each mapped file would stay open.
        parts = [np.array(first[key].read())]
        needed = 2 * math.prod(shape) * parts[0].itemsize
        check_memory(needed, f"Joining {source}", "Save one .npy file, and use --max-rows.")
        parts += [np.array(arrays[key].read()) for arrays in list(shards.values())[1:]]
        for path, part in zip(shards, parts, strict=True):
            if part.dtype != parts[0].dtype and not _promotable(part, parts[0]):
                raise _unlike(first_path, path, f"the type {parts[0].dtype}", str(part.dtype))
        if parts[0].ndim == 1 and len(parts) > 1:
            _refuse_same_rows(parts[0], parts[1], key, source)
        return np.concatenate(parts)

    joined = {}
    for key, stored in first.items():
        by_row = all(a[key].shape[:1] == a[largest].shape[:1] != () for a in shards.values())
        if describes_the_file(key) or not by_row:
            joined[key] = StoredArray(stored.shape, partial(shared, key))
            continue
        for path, arrays in shards.items():
            if arrays[key].shape[1:] != stored.shape[1:]:
                raise _unlike(first_path, path, f"the shape {stored.shape}", str(arrays[key].shape))
        shape = (sum(arrays[key].shape[0] for arrays in shards.values()), *stored.shape[1:])
        joined[key] = StoredArray(shape, partial(stacked, key, shape))
    return joined


def join_tables(shards: dict[Path, Table], source: str) -> Table:
    (first_path, first), *others = shards.items()
    for path, table in others:
        if set(table.frame) != set(first.frame) or table.decimal != first.decimal:
            mine, theirs = listing(first.frame), listing(table.frame)
            raise _unlike(first_path, path, f"the columns {mine}", f"{theirs}, or other delimiters")
    frames = [table.without_blank_rows().frame for table in shards.values()]
    check_limit(sum(map(len, frames)), MAX_ROWS, f"Rows in {source}", "Save a sample of them.")
    for name, column in frames[0].items() if others else ():
        if pd.api.types.is_string_dtype(column) and column.equals(frames[1][name]):
            _refuse_same_rows(column.to_numpy(str), column.to_numpy(str), str(name), source)
    frame = pd.concat(frames, keys=[path.name for path in shards])
    return replace(first, frame=frame, source=source, blank=None, row_names=None)


def _promotable(*arrays: np.ndarray) -> bool:
    kinds = {array.dtype.kind for array in arrays}
    return kinds <= set("biuf") or kinds <= set("SU")


def _refuse_same_rows(first: np.ndarray, second: np.ndarray, name: str, source: str) -> None:
    """The layers of a model are numbered as shards are, but name the same rows."""
    if first.dtype.kind not in "SUO" or not np.array_equal(first, second):
        return
    if len(set(first)) == len(first) > 20 and not str(first[0]).isdigit():
        raise InputError(
            f"The files of {source} are no shards: they have the same rows, by {name!r}. Name one "
            "file, or analyse each with `compjax sweep`."
        )


def _unlike(first: Path, other: Path, mine: str, theirs: str) -> InputError:
    return InputError(
        f"{first} and {other} are no shards of one whole: the first has {mine}, and the second "
        f"{theirs}. Name one file, or analyse each with `compjax sweep`."
    )
