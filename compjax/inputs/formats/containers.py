"""Files of named arrays, whichever library wrote them."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from compjax.inputs.formats import matlab
from compjax.inputs.formats.arrays import (
    StoredArray,
    as_array,
    held,
    open_npz,
    open_safetensors,
    unread,
)
from compjax.inputs.formats.reading import Format, reading
from compjax.limits import check_memory
from compjax.messages import InputError

if TYPE_CHECKING:
    import h5py

_FEWER = "Save fewer rows, or use a .npy file."


@contextmanager
def hdf5_file(path: Path) -> Iterator["h5py.File"]:
    """Open an HDF5 file for reading.

    It is not locked, because many file systems of clusters have no locks.
    """
    import h5py

    with reading(path, "HDF5"):
        try:
            file = h5py.File(path, locking=False)
        except OSError as error:
            if "locking flag values don't match" not in str(error):
                raise
            # This process has the file open already, and must ask for it in the same way.
            file = h5py.File(path)
        with file:
            yield file


def open_hdf5(path: Path) -> dict[str, StoredArray]:
    """Open an HDF5 file, or one of MATLAB from version 7.3."""
    import h5py

    def read(key: str) -> np.ndarray:
        with hdf5_file(path) as file:
            stored = file[key]
            check_memory(stored.nbytes, f"{key!r} in {path}", _FEWER)
            if "MATLAB_class" in stored.attrs:
                return matlab.hdf5_array(stored)
            return np.asarray(stored[()])

    def visit(key: str, item: "h5py.HLObject") -> None:
        if "pandas_type" in item.attrs:
            raise InputError(
                f"{path} is a pandas store, whose text is pickled. Read it with pandas.read_hdf, "
                "and save it as Parquet."
            )
        is_internal = key.startswith("#") or key.rpartition("/")[0] in arrays
        if is_internal:
            return
        obstacle = matlab.hdf5_obstacle(item)
        if obstacle is not None:
            arrays[key] = obstacle
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            if "MATLAB_class" in item.attrs:
                arrays[key] = StoredArray(matlab.hdf5_shape(item), partial(read, key))
            elif h5py.check_ref_dtype(item.dtype):
                reason = "it holds references, as a MATLAB struct array of version 7.3 does"
                arrays[key] = unread(reason, may_be_labels=True)
            else:
                arrays[key] = StoredArray(item.shape, partial(read, key))

    arrays: dict[str, StoredArray] = {}
    with hdf5_file(path) as file:
        file.visititems(visit)
    return arrays


def open_torch(path: Path) -> dict[str, StoredArray]:
    """Open a .pt file with the restricted loader, which builds only tensors and containers."""
    try:
        import torch
    except ImportError:
        raise InputError(
            f"{path} is a PyTorch file, and reading one needs the torch extra: "
            'pip install ".[torch]". Or save the tensor with numpy.save.'
        ) from None
    if torch.__version__ < "2.6":
        raise InputError(f"Before 2.6, PyTorch could run code in {path}. Upgrade PyTorch.")

    def entries(stored: object, key: str) -> Iterator[tuple[str, StoredArray]]:
        if isinstance(stored, Mapping):
            for name, inner in stored.items():
                yield from entries(inner, f"{key}/{name}" if key else str(name))
        elif isinstance(stored, torch.Tensor):
            dense = stored if stored.layout == torch.strided else stored.to_dense()
            yield key or "embeddings", held(as_array(dense, str(path)))
        elif isinstance(stored, list | tuple):
            if all(isinstance(entry, str | int | float) for entry in stored):
                yield key or "0", held(np.array(stored))
            elif all(isinstance(row, torch.Tensor) and row.ndim < 2 for row in stored):
                yield from entries(torch.stack(list(stored)), key)
            elif not key and all(isinstance(row, Mapping) for row in stored) and _are_rows(stored):
                raise InputError(
                    f"{path} holds a list of dicts, one for each row. Save one dict, with a "
                    "stacked tensor and a list for each label."
                )
            else:
                yield from entries(dict(enumerate(stored)), key)
        elif key:
            yield key, unread("it is no array")

    with reading(path, "a PyTorch file"), warnings.catch_warnings(action="ignore"):
        check_memory(path.stat().st_size, f"Reading {path}", _FEWER)
        try:
            # From the open file: given a name, PyTorch goes by its suffix.
            with path.open("rb") as file:
                return dict(entries(torch.load(file, "cpu", weights_only=True), ""))
        except pickle.UnpicklingError:
            raise InputError(
                f"{path} holds pickled objects other than tensors, which compjax never opens "
                "because they can run code. Save a tensor, or a dict of tensors."
            ) from None


def _are_rows(dicts: Sequence[Mapping[object, object]]) -> bool:
    """Whether none of these dicts holds a matrix, as those of layers would."""
    shapes = (getattr(entry, "shape", ()) for row in dicts for entry in row.values())
    return all(sum(length > 1 for length in shape) < 2 for shape in shapes)


OPENERS: dict[Format, Callable[[Path], dict[str, StoredArray]]] = {
    "npz": open_npz,
    "safetensors": open_safetensors,
    "hdf5": open_hdf5,
    "matlab": matlab.open_matlab,
    "torch": open_torch,
}
