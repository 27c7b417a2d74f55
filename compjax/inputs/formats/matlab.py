"""MATLAB's files. A struct's field is named as a nested array is: `data/color`."""

import math
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from compjax.inputs.formats.arrays import StoredArray, held, unread
from compjax.inputs.formats.reading import reading
from compjax.inputs.formats.sparse import in_memory, stored_sparse
from compjax.limits import check_memory

if TYPE_CHECKING:
    import h5py

_FEWER = "Save fewer rows, or use a .npy file."
_NESTED = "it is a MATLAB cell or struct array that holds neither one label nor one vector a row"


def open_matlab(path: Path) -> dict[str, StoredArray]:
    """Open a file of a version before 7.3."""
    from scipy.io.matlab import loadmat, varmats_from_mat, whosmat

    def read(variable: Any, name: str, shape: tuple[int, ...]) -> Any:
        check_memory(8 * math.prod(shape), f"{name!r} in {path}", _FEWER)
        with reading(path, "a MATLAB file"):
            return loadmat(variable)[name]

    check_memory(2 * path.stat().st_size, f"Reading {path}", _FEWER)
    arrays = {}
    with reading(path, "a MATLAB file"), warnings.catch_warnings(action="ignore"):
        # One by one, because SciPy can neither list a file with objects nor tell two apart.
        with path.open("rb") as file:
            variables: list[tuple[str, Any]] = varmats_from_mat(file)
        for name, variable in variables:
            if name == "None":
                (fields,) = loadmat(variable)[name]
                arrays[fields[0].decode()] = unread_object(fields[2].decode())
            elif name:
                ((_, shape, kind),) = whosmat(variable)
                if kind == "sparse":
                    arrays[name] = stored_sparse(shape, partial(read, variable, name, ()), name)
                elif kind in ("struct", "cell", "object", "function", "opaque"):
                    arrays |= dict(_entries(read(variable, name, shape), name))
                else:
                    arrays[name] = StoredArray(shape, partial(read, variable, name, shape))
    return arrays


def unread_object(kind: str) -> StoredArray:
    """A string, a categorical, a table or another object, which only MATLAB decodes."""
    reason = (
        f"it is a MATLAB {kind}, which compjax cannot read. Save text with cellstr(), and a table "
        "with writetable()"
    )
    return unread(reason, may_be_labels=True)


def hdf5_array(stored: "h5py.Dataset") -> np.ndarray:
    """An array of a file from version 7.3, which holds every array transposed."""
    kind = _class_of(stored)
    if "MATLAB_empty" in stored.attrs:
        return np.array([""])
    array = np.asarray(stored[()]).T
    if kind == b"char":
        return np.array([row.tobytes().decode("utf-16-le") for row in array])
    if kind == b"cell":
        cells = [hdf5_array(stored.file[cell]) for cell in array.flat]
        return np.reshape([str(cell.item()) for cell in cells], array.shape)
    return array


def hdf5_shape(stored: "h5py.Dataset") -> tuple[int, ...]:
    """The shape of what `hdf5_array` gives."""
    if "MATLAB_empty" in stored.attrs:
        return (1,)
    is_text = _class_of(stored) == b"char"
    return stored.shape[-1:] if is_text else stored.shape[::-1]


def hdf5_obstacle(item: "h5py.HLObject") -> StoredArray | None:
    """What stands for a variable of version 7.3 that cannot be read. None if it can."""
    kind = item.attrs.get("MATLAB_class", b"")
    if "MATLAB_object_decode" in item.attrs:
        return unread_object(kind.decode())
    if "MATLAB_sparse" in item.attrs:
        return unread("it is a sparse matrix of MATLAB's version 7.3. Save it with -v7")
    if kind == b"cell" and "MATLAB_empty" not in item.attrs:
        cells = (item.file[cell] for cell in item[()].flat)
        if not all(map(_is_one_entry, cells)):
            return unread(_NESTED, may_be_labels=True)
    return None


def _class_of(stored: "h5py.Dataset") -> bytes:
    # Other writers than MATLAB may give the text in a cell no class.
    return stored.attrs.get("MATLAB_class", b"char" if stored.dtype == np.uint16 else b"")


def _is_one_entry(cell: "h5py.HLObject") -> bool:
    is_array = hasattr(cell, "shape") and cell.dtype != object
    if not is_array or "MATLAB_object_decode" in cell.attrs:
        return False
    return math.prod(hdf5_shape(cell)) == 1


def _entries(variable: Any, name: str) -> Iterator[tuple[str, StoredArray]]:
    """The arrays in what SciPy has read."""
    from scipy.io.matlab import MatlabFunction, MatlabObject, MatlabOpaque

    if isinstance(variable, MatlabOpaque):
        yield name, unread_object(variable[0][2].decode())
    elif isinstance(variable, MatlabFunction | MatlabObject):
        yield name, unread("it is a MATLAB function or object")
    elif sparse.issparse(variable):
        yield name, in_memory(variable, repr(name))
    elif variable.dtype.names:
        for field in variable.dtype.names:
            inner = variable[field]
            yield from _entries(inner.item() if inner.size == 1 else inner, f"{name}/{field}")
    elif variable.dtype == object:
        yield name, _of_cells(variable)
    else:
        yield name, held(variable)


def _of_cells(cells: np.ndarray) -> StoredArray:
    """Cells, or a field of a struct array, that hold a label or a vector for each row."""
    parts = list(cells.flat)
    if not all(type(part) is np.ndarray and part.dtype.kind in "biufU" for part in parts):
        return unread(_NESTED, may_be_labels=True)
    if all(part.size <= 1 for part in parts):
        texts = [str(part.item()) if part.size else "" for part in parts]
        return held(np.reshape(texts, cells.shape))
    if cells.size in cells.shape and len({part.shape for part in parts}) == 1:
        return held(np.stack([part.squeeze() for part in parts]))
    return unread(_NESTED)
