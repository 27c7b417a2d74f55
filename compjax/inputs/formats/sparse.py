"""SciPy's sparse matrices, of which only the columns in use are ever made dense."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from compjax.inputs.formats.arrays import Arrays, StoredArray, as_array
from compjax.inputs.formats.reading import reading
from compjax.limits import check_memory
from compjax.messages import InputError
from compjax.numerics.features import UsedColumns


class SparseRows:
    """A sparse matrix that gives dense rows, without the columns that are all zero."""

    ndim = 2

    def __init__(self, matrix: sparse.csr_array) -> None:
        used = np.zeros(matrix.shape[1], bool)
        used[matrix.indices[matrix.data != 0]] = True
        # A matrix of zeros keeps a column, and is refused as any other whose rows are all equal.
        used[0] |= not used.any()
        self.columns = UsedColumns(np.flatnonzero(used), width=len(used))
        self.shape = (matrix.shape[0], len(self.columns.positions))
        self.dtype = matrix.dtype
        self._matrix = matrix[:, self.columns.positions]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._matrix[rows].toarray()


def stored_sparse(shape: tuple[int, ...], read: Callable[[], Any], place: str) -> StoredArray:
    """A sparse matrix of any layout, which `read` gives when it is needed."""

    def by_rows() -> sparse.csr_array:
        matrix = read()
        if hasattr(matrix, "check_format"):
            try:
                # SciPy's compiled code trusts the indices.
                matrix.check_format(full_check=True)
            except ValueError as error:
                raise InputError(f"The sparse matrix in {place} is damaged: {error}.") from None
        return sparse.csr_array(matrix)

    return StoredArray(shape, lambda: as_array(by_rows(), place), read_sparse=by_rows)


def in_memory(values: Any, place: str) -> StoredArray:
    """An array of any framework. One of SciPy's sparse matrices stays sparse."""
    shape = getattr(values, "shape", ())
    if len(shape) == 2 and sparse.issparse(values):
        return stored_sparse(shape, lambda: values, place)
    array = as_array(values, place)
    return StoredArray(array.shape, lambda: array)


def is_saved_sparse(arrays: Arrays) -> bool:
    """Whether these are the arrays that `scipy.sparse.save_npz` writes."""
    has_places = not arrays.keys().isdisjoint({"indptr", "row", "coords", "offsets"})
    return has_places and {"format", "shape", "data"} <= arrays.keys()


def open_sparse(path: Path, arrays: Arrays) -> StoredArray:
    """Open a file of `scipy.sparse.save_npz`, given its arrays."""
    entries = sum(math.prod(array.shape) for array in arrays.values())
    check_memory(16 * entries, f"Reading {path}", "Save fewer rows.")
    with reading(path, "a sparse matrix"):
        shape = tuple(map(int, arrays["shape"].read()))
    return stored_sparse(shape, partial(_load, path), str(path))


def _load(path: Path) -> Any:
    with reading(path, "a sparse matrix"):
        return sparse.load_npz(path)
