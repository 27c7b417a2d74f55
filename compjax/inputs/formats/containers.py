"""Files of named arrays, whichever library wrote them."""

import math
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from compjax.inputs.formats.arrays import StoredArray, as_array, held, open_npz, open_safetensors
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
    """Open an HDF5 file, or one of MATLAB from version 7.3, which holds every array transposed."""
    import h5py

    def read(key: str) -> np.ndarray:
        with hdf5_file(path) as file:
            stored = file[key]
            check_memory(stored.nbytes, f"{key!r} in {path}", _FEWER)
            array = np.asarray(stored[()])
            kind = stored.attrs.get("MATLAB_class")
            if kind == b"cell":
                texts = [file[cell][()].tobytes().decode("utf-16-le") for cell in array.flat]
                array = np.reshape(texts, array.shape)
            return array if kind is None else array.T

    def visit(key: str, item: "h5py.HLObject") -> None:
        if "pandas_type" in item.attrs:
            raise InputError(
                f"{path} is a pandas store, whose text is pickled. Read it with pandas.read_hdf, "
                "and save it as Parquet."
            )
        if isinstance(item, h5py.Dataset) and item.shape is not None and not key.startswith("#"):
            shape = item.shape[::-1] if "MATLAB_class" in item.attrs else item.shape
            arrays[key] = StoredArray(shape, partial(read, key))

    arrays: dict[str, StoredArray] = {}
    with hdf5_file(path) as file:
        file.visititems(visit)
    return arrays


def open_matlab(path: Path) -> dict[str, StoredArray]:
    from scipy.io import loadmat, whosmat

    def read(key: str, shape: tuple[int, ...]) -> np.ndarray:
        check_memory(8 * math.prod(shape), f"{key!r} in {path}", _FEWER)
        with reading(path, "a MATLAB file"):
            array = as_array(loadmat(path, variable_names=[key])[key], f"{key!r} in {path}")
            if array.dtype == object:
                # Each cell is an array of its own, with one entry or none.
                cells = [str(cell.item()) if cell.size else "" for cell in array.flat]
                return np.reshape(cells, shape)
            return array

    with reading(path, "a MATLAB file"):
        return {
            key: StoredArray(shape, partial(read, key, shape))
            for key, shape, kind in whosmat(path)
            if kind not in ("struct", "object", "function", "opaque")
        }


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
            else:
                yield from entries(dict(enumerate(stored)), key)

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


OPENERS: dict[Format, Callable[[Path], dict[str, StoredArray]]] = {
    "npz": open_npz,
    "safetensors": open_safetensors,
    "hdf5": open_hdf5,
    "matlab": open_matlab,
    "torch": open_torch,
}
