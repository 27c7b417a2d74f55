"""Matrices that come with a table of their rows: AnnData, and HDF5 with a vector under each id."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from compjax.inputs.formats.arrays import Arrays, StoredArray, unread
from compjax.inputs.formats.containers import hdf5_file
from compjax.inputs.formats.extras import import_extra
from compjax.inputs.formats.reading import reading
from compjax.inputs.formats.sparse import in_memory, stored_sparse
from compjax.inputs.formats.table import Table, table_of
from compjax.limits import MAX_ROWS, check_limit, check_memory
from compjax.messages import InputError, listing

_ABOUT_THE_REST = ("var", "varm", "varp", "obsp", "uns")
_NO_ROWS = "it holds neither embeddings nor labels"


class Annotated(NamedTuple):
    arrays: dict[str, StoredArray]
    table: Table
    """A row for each row of the matrices."""
    has_order: bool = True
    """False where the file keeps its rows in no order, so that only their ids can place them."""


def of_anndata(data: Any) -> Annotated:
    """An `AnnData` in memory, or backed by a file."""
    matrices = {"X": data.X}
    for group in ("layers", "obsm"):
        members = getattr(data, group).items()
        matrices |= {f"{group}/{name}": matrix for name, matrix in members if name is not None}
    if data.raw is not None:
        matrices["raw/X"] = data.raw.X
    arrays = {key: _held(matrix, key) for key, matrix in matrices.items() if matrix is not None}
    for group in _ABOUT_THE_REST:
        arrays |= {f"{group}/{name}": unread(_NO_ROWS) for name in getattr(data, group)}
    return Annotated(arrays, _observations(data.obs, "the AnnData"))


def is_h5ad(path: Path) -> bool:
    """Whether an HDF5 file is one of AnnData's."""
    with hdf5_file(path) as file:
        return "obs" in file and "var" in file and "_index" in file["obs"].attrs


def is_zarr(path: Path) -> bool:
    return (path / ".zgroup").is_file() or (path / "zarr.json").is_file()


def open_anndata(path: Path) -> Annotated:
    """Open an .h5ad file or a zarr store. Of its matrices, only the one that is used is read."""
    kind = "a zarr store" if path.is_dir() else "an AnnData file"
    anndata = import_extra("anndata", path, kind, "save the matrix with numpy.save")

    def read(key: str) -> Any:
        with _root(path) as root:
            element = root[key]
            is_group = hasattr(element, "keys")
            parts = [element[name] for name in element] if is_group else [element]
            entries = sum(math.prod(getattr(part, "shape", ())) for part in parts)
            check_memory(4 * entries, f"{key!r} in {path}", "Save fewer rows.")
            return anndata.io.read_elem(element)

    arrays = {}
    with _root(path) as root:
        if "obs" not in root:
            raise InputError(f"{path} is a zarr store, but none of AnnData. Save it as .npy.")
        rows = _rows_of_frame(root["obs"])
        check_limit(rows, MAX_ROWS, f"Rows in {path}", "Save a sample of them.")
        keys = ["X", *_members(root, "layers"), *_members(root, "obsm"), "raw/X"]
        for key in keys:
            if key.partition("/")[0] in root and _has(root, key):
                arrays[key] = _stored(root[key], partial(read, key), f"{key!r} in {path}")
        for group in _ABOUT_THE_REST:
            arrays |= {key: unread(_NO_ROWS) for key in _members(root, group)}
    return Annotated(arrays, _observations(read("obs"), str(path)))


def vectors_by_id(path: Path, arrays: Arrays) -> Annotated | None:
    """The rows of an HDF5 file that holds a vector under each id. None if it holds other things."""
    lengths = {key: array.vector_length for key, array in arrays.items() if array.shape}
    are_alike = len({len(arrays[key].shape) for key in lengths}) == 1
    if len(lengths) < 2 or None in lengths.values() or not are_alike or "embeddings" in arrays:
        return None
    ((dim, _),) = Counter(lengths.values()).most_common(1)
    odd = [key for key, length in lengths.items() if length != dim]
    if odd:
        raise InputError(
            f"{path} has a vector under each id, but that of {listing(map(repr, odd))} is not "
            f"{dim:,} long as the others are. All rows need embeddings of one shape."
        )

    def read() -> np.ndarray:
        check_memory(16 * len(lengths) * (dim or 0), f"Reading {path}", "Save fewer rows.")
        with hdf5_file(path) as file:
            return np.stack([file[key][()].reshape(-1) for key in lengths])

    others = {key: array for key, array in arrays.items() if key not in lengths}
    matrix = StoredArray((len(lengths), dim or 0), read)
    ids = replace(table_of({"id": list(lengths)}, str(path)), row_names=None)
    return Annotated(others | {"embeddings": matrix}, ids, has_order=False)


@contextmanager
def _root(path: Path) -> Iterator[Any]:
    # The library warns of its older formats, and of its own future.
    with reading(path, "AnnData"), warnings.catch_warnings(action="ignore"):
        if path.is_dir():
            import zarr

            yield zarr.open_group(path, mode="r")
        else:
            with hdf5_file(path) as file:
                yield file


def _has(root: Any, key: str) -> bool:
    """Whether there is such an element. An absent one may have been written as a null."""
    element = root
    for name in key.split("/"):
        if not hasattr(element, "keys") or name not in element:
            return False
        element = element[name]
    return bool(element.attrs.get("encoding-type") != "null")


def _members(root: Any, group: str) -> list[str]:
    """The keys of a group's elements, or of a DataFrame's columns."""
    if not _has(root, group):
        return []
    names = root[group].attrs.get("column-order")
    return [f"{group}/{name}" for name in (sorted(root[group]) if names is None else names)]


def _rows_of_frame(element: Any) -> int:
    index = element[element.attrs["_index"]]
    # An index of nullable strings is a group.
    return int((index["values"] if hasattr(index, "keys") else index).shape[0])


def _stored(element: Any, read: Callable[[], Any], place: str) -> StoredArray:
    kind = element.attrs.get("encoding-type")
    if kind in ("csr_matrix", "csc_matrix"):
        return stored_sparse(tuple(map(int, element.attrs["shape"])), read, place)
    if kind == "dataframe":
        shape = (_rows_of_frame(element), len(element.attrs["column-order"]))
        return StoredArray(shape, lambda: read().to_numpy())
    if hasattr(element, "keys"):
        return unread("it is no matrix")
    return StoredArray(tuple(element.shape), read)


def _held(matrix: Any, key: str) -> StoredArray:
    if hasattr(matrix, "to_memory"):
        return stored_sparse(matrix.shape, matrix.to_memory, repr(key))
    if sparse.issparse(matrix):
        return in_memory(matrix, repr(key))
    if not hasattr(matrix, "shape"):
        return unread("it is no matrix")
    return StoredArray(tuple(matrix.shape), lambda: np.asarray(matrix))


def _observations(obs: pd.DataFrame, source: str) -> Table:
    # Clusters are named 0, 1, 2 and have no order all the same.
    return replace(table_of(obs, source), nominal=True)
