"""Named arrays of any shape and type as one array of bytes, for checkpoints and other hosts."""

import hashlib
import io
import zlib
from collections.abc import Mapping
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

_SAMPLE = 4096


def pack(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """In the layout of an .npz file."""
    file = io.BytesIO()
    with ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in arrays.items():
            # Orbax holds several copies of what it saves. But deflating noise only takes time.
            archive.compression = ZIP_DEFLATED if _shrinks(array) else ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return np.frombuffer(file.getbuffer(), np.uint8)


def unpack(packed: np.ndarray) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(packed.tobytes())))


def checksum(matrix: np.ndarray) -> str:
    digest = hashlib.sha256(repr((matrix.shape, matrix.dtype.str)).encode())
    step = max(1, 2**22 // matrix.shape[1])
    for start in range(0, len(matrix), step):
        digest.update(matrix[start : start + step].tobytes())
    return digest.hexdigest()


def _shrinks(array: np.ndarray) -> bool:
    sample = np.asarray(array).flat[:_SAMPLE].tobytes()
    return len(zlib.compress(sample, 1)) < 0.7 * len(sample)
