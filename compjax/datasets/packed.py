"""Rows of pictures from an array on disk, without loading the array."""

import math
import zipfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from compjax.inputs.formats.containers import hdf5_file
from compjax.inputs.formats.reading import reading
from compjax.messages import InputError


def npz_rows(path: Path, key: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    """A compressed member can only be read forwards, so ascending rows take a single pass."""
    with (
        reading(path, "a .npz file"),
        zipfile.ZipFile(path) as archive,
        archive.open(f"{key}.npy") as file,
    ):
        headers = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0}
        shape, fortran_order, dtype = headers[npy.read_magic(file)[0]](file)
        if dtype != np.uint8 or fortran_order:
            raise InputError(f"{key!r} in {path} is not uint8 in C order. Use the original file.")
        start, length = file.tell(), math.prod(shape[1:])
        for row, repeats in groupby(rows, int):
            file.seek(start + row * length)
            picture = np.frombuffer(file.read(length), dtype).reshape(shape[1:])
            yield from (picture for _ in repeats)


def hdf5_rows(path: Path, key: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Read these rows of an HDF5 file's pictures."""
    with hdf5_file(path) as file:
        images = file[key]
        # A chunk is unpacked whole, and may span thousands of pictures: read each span once.
        span = min(images.chunks[0] if images.chunks else 1, 2**28 // math.prod(images.shape[1:]))
        for first, run in groupby(rows, lambda row: row - row % span):
            block = images[first : first + span]
            yield from (block[row - first].copy() for row in run)


def file_identity(path: Path) -> dict[str, Any]:
    status = path.stat()
    return {"file": path.name, "bytes": status.st_size, "modified": status.st_mtime_ns}
