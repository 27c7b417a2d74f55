"""One array or table that was saved in numbered pieces."""

import glob
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from compjax.inputs.embeddings_file import describes_the_file
from compjax.inputs.formats.arrays import Arrays, StoredArray
from compjax.inputs.formats.table import Table
from compjax.limits import MAX_ROWS, check_limit, check_memory
from compjax.messages import InputError, listing

_NUMBER = re.compile(r"[0-9]+")
# The names that Hugging Face gives say how many there are.
_STATED = re.compile(r"(?P<number>[0-9]+)-of-(?P<count>[0-9]+)")


def find_shards(path: Path) -> dict[Path, int] | None:
    """The files of a folder or a pattern with their numbers, in order; None for a single file."""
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


def check_complete(shards: dict[Path, int], rows: list[int], path: Path) -> None:
    """Refuse shards unless their numbers count them, or else count the rows before each."""
    numbers = list(shards.values())
    first = min(1, *numbers)
    stated = _STATED.search(next(iter(shards)).name) if path not in shards else None
    count = max(len(shards), int(stated["count"]) if stated else 0)
    if numbers == list(range(first, first + min(count, len(shards) + 1))):
        return
    first_rows = list(accumulate(rows[:-1], initial=first))
    if numbers == first_rows and not stated:
        return
    steps = np.diff(numbers)
    if len(steps) and steps.min() > 1:
        file, number, row = next(
            (file, number, row)
            for file, number, row in zip(shards, numbers, first_rows, strict=True)
            if number != row or stated
        )
        raise InputError(
            f"The numbers of the shards of {path} have a gap. They neither count the files, nor "
            f"give each one's first row: {file.name} has the number {number}, and would begin at "
            f"row {row}. Add what is missing, or number the files without gaps from 0 or 1."
        )
    present = set(numbers)
    expected = range(first, max(first + count, max(numbers) + 1))
    absent = listing(number for number in expected if number not in present)
    raise InputError(
        f"The numbers of the shards of {path} have a gap, at {absent}. Add what is missing, "
        "or number the files without gaps from 0 or 1."
    )


def rows_in(arrays: Arrays) -> int:
    """The rows of a shard: those of its largest array."""
    shape = max((array.shape for array in arrays.values()), key=math.prod, default=())
    return shape[0] if shape else 0


def _in_order(files: list[Path], path: Path) -> dict[Path, int]:
    """Each shard with its number, the lowest first."""
    if len(files) > 1:
        numbers = _shard_numbers(files, path)
    else:
        stated = _STATED.search(files[0].name)
        numbers = [int(stated["number"]) if stated else 0]
    if len(set(numbers)) < len(files):
        raise InputError(f"Some shards of {path} have the same number. Remove the spare ones.")
    return {file: number for number, file in sorted(zip(numbers, files, strict=True))}


def _shard_numbers(files: list[Path], path: Path) -> list[int]:
    """Each file's number, given that their names differ in that one number alone."""
    first_of_series = {_NUMBER.sub("#", str(file)): file for file in reversed(files)}
    numbers_in_names = [list(map(int, _NUMBER.findall(str(file)))) for file in files]
    varying = [place for place in zip(*numbers_in_names, strict=False) if len(set(place)) > 1]
    if len(first_of_series) > 1 or len(varying) != 1:
        examples = sorted(first_of_series.values()) if len(first_of_series) > 1 else files
        raise InputError(
            f"The files of {path} are not one numbered series: "
            f"{listing(file.name for file in examples)}. Pick one with a pattern, such as "
            "'emb_*.npy' in quotes."
        )
    return list(varying[0])


def join_arrays(shards: Mapping[Path, Arrays], source: str) -> dict[str, StoredArray]:
    """Stack the arrays that have an entry for each row. The others must be equal in all shards."""
    first_path = next(iter(shards))
    first = shards[first_path]
    for path, arrays in shards.items():
        if not arrays or arrays.keys() != first.keys():
            raise _unlike(first_path, path, f"the arrays {listing(first)}", listing(arrays))
    largest = max(first, key=lambda key: math.prod(first[key].shape))

    def is_by_row(key: str) -> bool:
        if describes_the_file(key):
            return False
        return all(
            len(arrays[key].shape) > 0 and arrays[key].shape[:1] == arrays[largest].shape[:1]
            for arrays in shards.values()
        )

    joined = {}
    for key, stored in first.items():
        parts = {path: arrays[key] for path, arrays in shards.items()}
        if not is_by_row(key):
            joined[key] = stored._replace(read=partial(_shared, parts, key), read_sparse=None)
            continue
        row_shape = stored.shape[1:]
        for path, part in parts.items():
            if part.shape[1:] != row_shape:
                raise _unlike(first_path, path, f"the shape {stored.shape}", str(part.shape))
        rows = sum(part.shape[0] for part in parts.values())
        joined[key] = StoredArray((rows, *row_shape), partial(_stacked, parts, key, source))
        readers = [part.read_sparse for part in parts.values() if part.read_sparse]
        if len(readers) == len(parts):
            joined[key] = joined[key]._replace(read_sparse=partial(_stacked_sparse, readers))
    return joined


def join_tables(shards: dict[Path, Table], source: str) -> Table:
    """Stack tables. Each row's index names its shard, for messages."""
    first_path = next(iter(shards))
    first = shards[first_path]
    for path, table in shards.items():
        if set(table.frame) != set(first.frame) or table.decimal != first.decimal:
            theirs = f"{listing(table.frame)}, or other delimiters"
            raise _unlike(first_path, path, f"the columns {listing(first.frame)}", theirs)
    frames = [table.without_blank_rows().frame for table in shards.values()]
    check_limit(sum(map(len, frames)), MAX_ROWS, f"Rows in {source}", "Save a sample of them.")
    for name, column in frames[0].items():
        if pd.api.types.is_string_dtype(column) and column.equals(frames[1][name]):
            _refuse_repeated_ids(column.to_numpy(str), str(name), source)
    frame = pd.concat(frames, keys=[path.name for path in shards])
    return replace(first, frame=frame, source=source, blank=None, row_names=None)


def _shared(parts: dict[Path, StoredArray], key: str) -> np.ndarray:
    """Read an array that every shard holds."""
    first_path, *other_paths = parts
    array = parts[first_path].read()
    for path in other_paths:
        if not np.array_equal(parts[path].read(), array):
            raise _unlike(first_path, path, f"one {key!r}", "another")
    return array


def _stacked(parts: dict[Path, StoredArray], key: str, source: str) -> np.ndarray:
    """Read an array of which each shard holds some rows."""
    first_path, *other_paths = parts
    # Copied, since each mapped file would stay open.
    first = np.array(parts[first_path].read())
    needed = 2 * sum(math.prod(part.shape) for part in parts.values()) * first.itemsize
    check_memory(needed, f"Joining {source}", "Save one .npy file, and use --max-rows.")
    arrays = [first]
    for path in other_paths:
        array = np.array(parts[path].read())
        if array.dtype != first.dtype and not _promotable(array, first):
            raise _unlike(first_path, path, f"the type {first.dtype}", str(array.dtype))
        arrays.append(array)
    if first.ndim == 1 and first.dtype.kind in "SUO" and np.array_equal(first, arrays[1]):
        _refuse_repeated_ids(first, key, source)
    return np.concatenate(arrays)


def _stacked_sparse(readers: list[Callable[[], sparse.csr_array]]) -> sparse.csr_array:
    return sparse.csr_array(sparse.vstack([read() for read in readers]))


def _promotable(*arrays: np.ndarray) -> bool:
    kinds = {array.dtype.kind for array in arrays}
    return kinds <= set("biuf") or kinds <= set("SU")


def _refuse_repeated_ids(texts: np.ndarray, name: str, source: str) -> None:
    """Refuse a column that two shards have in common, if it holds ids.

    The layers of a model are numbered as shards are, but name the same rows.
    """
    if len(set(texts)) == len(texts) > 20 and not str(texts[0]).isdigit():
        raise InputError(
            f"The files of {source} are no shards: they have the same rows, by {name!r}. Name one "
            "file, or analyse each with `compjax sweep`."
        )


def _unlike(first: Path, other: Path, mine: str, theirs: str) -> InputError:
    return InputError(
        f"{first} and {other} are no shards of one whole: the first has {mine}, and the second "
        f"{theirs}. Name one file, or analyse each with `compjax sweep`."
    )
