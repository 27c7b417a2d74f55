"""Named arrays of any shape and type as one array of bytes, for checkpoints and other hosts."""

import hashlib
import io
import zlib
from collections.abc import Mapping
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

_SAMPLE = 4096
# A large array of floats deflates better with all its first bytes together, and so on.
_BY_BYTE, _LARGE = ".by-byte", 2**20


def pack(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """In the layout of an .npz file."""
    file = io.BytesIO()
    with ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in arrays.items():
            # Orbax holds several copies of what it saves. But deflating noise only takes time.
            archive.compression = ZIP_DEFLATED if _shrinks(array) else ZIP_STORED
            kind, stored = "", array
            if array.dtype == "<f8" and array.size >= _LARGE:
                kind, stored = _BY_BYTE, np.moveaxis(array[..., None].view(np.uint8), -1, 0).copy()
            with archive.open(f"{name}{kind}.npy", "w", force_zip64=True) as member:
                np.save(member, stored, allow_pickle=False)
    return np.frombuffer(file.getbuffer(), np.uint8)


def unpack(packed: np.ndarray) -> dict[str, np.ndarray]:
    return {
        name.removesuffix(_BY_BYTE): (
            np.moveaxis(array, 0, -1).copy().view("<f8")[..., 0]
            if name.endswith(_BY_BYTE)
            else array
        )
        for name, array in np.load(io.BytesIO(packed.tobytes())).items()
    }


def checksum(matrix: np.ndarray) -> str:
    digest = hashlib.sha256(repr((matrix.shape, matrix.dtype.str)).encode())
    step = max(1, 2**22 // matrix.shape[1])
    for start in range(0, len(matrix), step):
        digest.update(matrix[start : start + step].tobytes())
    return digest.hexdigest()


def _shrinks(array: np.ndarray) -> bool:
    sample = np.asarray(array).flat[:_SAMPLE].tobytes()
    return len(zlib.compress(sample, 1)) < 0.7 * len(sample)
