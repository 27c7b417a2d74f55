"""Named arrays of any shape and type as one array of bytes, for checkpoints and other hosts."""

import hashlib
import io
import zlib
from collections.abc import Mapping
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

_SAMPLE_ENTRIES = 4096
_WORTH_DEFLATING = 0.7
# A large array of floats deflates better with all its first bytes together, and so on.
_BY_BYTE = ".by-byte"
_LARGE_ENTRIES = 2**20
_ENTRIES_HASHED_AT_ONCE = 2**22


def pack(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """The bytes of an .npz file that holds these arrays."""
    file = io.BytesIO()
    with ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in arrays.items():
            # Deflating noise only takes time.
            archive.compression = ZIP_DEFLATED if _shrinks(array) else ZIP_STORED
            if array.dtype == "<f8" and array.size >= _LARGE_ENTRIES:
                name += _BY_BYTE
                array = np.moveaxis(array[..., None].view(np.uint8), -1, 0).copy()
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return np.frombuffer(file.getbuffer(), np.uint8)


def unpack(packed: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays that `pack` was given."""
    arrays = {}
    for name, array in np.load(io.BytesIO(packed.tobytes())).items():
        if name.endswith(_BY_BYTE):
            array = np.moveaxis(array, 0, -1).copy().view("<f8")[..., 0]
        arrays[name.removesuffix(_BY_BYTE)] = array
    return arrays


def checksum(matrix: np.ndarray) -> str:
    """A hash of a matrix's shape, type and entries. It never copies the whole matrix."""
    digest = hashlib.sha256(repr((matrix.shape, matrix.dtype.str)).encode())
    rows = max(1, _ENTRIES_HASHED_AT_ONCE // matrix.shape[1])
    for start in range(0, len(matrix), rows):
        digest.update(matrix[start : start + rows].tobytes())
    return digest.hexdigest()


def _shrinks(array: np.ndarray) -> bool:
    """Whether an array's first entries deflate well."""
    sample = np.asarray(array).flat[:_SAMPLE_ENTRIES].tobytes()
    return len(zlib.compress(sample, 1)) < _WORTH_DEFLATING * len(sample)
