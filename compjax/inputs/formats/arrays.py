"""Arrays from .npy, .npz and .safetensors files. Headers are checked before data are read."""

import math
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib import format as npy
from safetensors import safe_open
from scipy.sparse import csr_array

from compjax.inputs.formats.reading import reading
from compjax.limits import check_memory
from compjax.messages import InputError, byte_size


class Pickled(InputError):
    """An array of Python objects, which stays unread."""


class StoredArray(NamedTuple):
    """An array that is not read until it is needed."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]
    read_sparse: Callable[[], csr_array] | None = None
    """For a sparse matrix, which `read` would make dense."""
    why_unread: str | None = None
    """For something that a file holds and that compjax does not read."""
    may_be_labels: bool = False
    """Whether, being unread, it may yet hold a label or an id for each row."""

    @property
    def vector_length(self) -> int | None:
        """The length of a vector, be it saved as a row or as a column. None for a matrix."""
        size = math.prod(self.shape)
        return size if size in self.shape else None


Arrays = Mapping[str, StoredArray]


def held(array: np.ndarray) -> StoredArray:
    """An array in memory, in the form of one in a file."""
    return StoredArray(array.shape, lambda: array)


def unread(reason: str, *, may_be_labels: bool = False) -> StoredArray:
    """Stand for something in a file that is not read, so that it can be named as left out."""

    def refuse() -> np.ndarray:
        raise InputError(f"An array that is needed cannot be read: {reason}.")

    return StoredArray((), refuse, why_unread=reason, may_be_labels=may_be_labels)


def open_npy(path: Path) -> StoredArray:
    with reading(path, "a .npy file"), path.open("rb") as file:
        shape, dtype = _header(file)
        available = path.stat().st_size - file.tell()

    def read() -> np.ndarray:
        _check_contents(shape, dtype, available, str(path))
        with reading(path, "a .npy file"):
            # Mapped, so that rows can be picked from a file larger than memory.
            return np.load(path, mmap_mode="r" if math.prod(shape) else None, allow_pickle=False)

    return StoredArray(shape, read)


def open_npz(path: Path) -> dict[str, StoredArray]:
    def read(member: str, shape: tuple[int, ...], dtype: np.dtype, available: int) -> np.ndarray:
        place = f"{member.removesuffix('.npy')!r} in {path}"
        _check_contents(shape, dtype, available, place)
        check_memory(
            math.prod(shape) * dtype.itemsize, place, "Save fewer rows, or use a .npy file."
        )
        with reading(path, "a .npz file"), zipfile.ZipFile(path) as archive:
            return npy.read_array(archive.open(member), allow_pickle=False)

    arrays = {}
    with reading(path, "a .npz file"), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    shape, dtype = _header(file)
                    available = member.file_size - file.tell()
                reader = partial(read, member.filename, shape, dtype, available)
                arrays[member.filename.removesuffix(".npy")] = StoredArray(shape, reader)
    return arrays


def open_safetensors(path: Path) -> dict[str, StoredArray]:
    def read(key: str) -> np.ndarray:
        check_memory(path.stat().st_size, f"Reading {path}", "Save fewer rows, or use a .npy file.")
        with reading(path, "a .safetensors file"), safe_open(path, "numpy") as file:
            return np.asarray(file.get_tensor(key))

    with reading(path, "a .safetensors file"), safe_open(path, "numpy") as file:
        keys = file.keys()
        return {
            k: StoredArray(tuple(file.get_slice(k).get_shape()), partial(read, k)) for k in keys
        }


def as_array(values: Any, what: str) -> np.ndarray:
    """A NumPy array from any framework's array, without importing that framework."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no type for these.
        if str(values.dtype).startswith(("torch.bfloat16", "torch.float8")):
            values = values.float()
    if hasattr(values, "toarray"):
        check_memory(8 * math.prod(values.shape), f"A dense copy of {what}", "Use fewer rows.")
        values = values.toarray()
    if np.ma.is_masked(values):
        raise InputError(f"Some entries of {what} are masked. Fill them or drop their rows.")
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot make one array of {what}; are its rows equally long? {error}"
        ) from None


def is_saved_bfloat16(array: np.ndarray) -> bool:
    """`numpy.save` forgets the type of bfloat16, and leaves two raw bytes for each number."""
    return array.dtype == np.dtype("V2") and array.dtype != ml_dtypes.bfloat16


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and the type that a .npy file claims."""
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if any(length < 0 for length in shape):
        raise ValueError(f"its header gives the shape {shape}")
    return shape, dtype


def _check_contents(shape: tuple[int, ...], dtype: np.dtype, available: int, place: str) -> None:
    """Refuse pickles, and a header that claims more than the `available` bytes after it."""
    if dtype.hasobject:
        raise Pickled(
            f"{place} holds pickled Python objects, which compjax never opens because they can "
            "run code. Save it as numbers or plain strings, such as array.astype(str). Save a "
            "dict with numpy.savez, and a list of dicts with pandas.DataFrame(rows).to_parquet."
        )
    claimed = math.prod(shape) * max(dtype.itemsize, 1)
    if claimed > available:
        raise InputError(
            f"{place} is cut off: its header promises shape {shape}, {byte_size(claimed)}, but "
            f"{byte_size(available)} are there. Copy or save it again."
        )
