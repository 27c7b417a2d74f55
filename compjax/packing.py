"""Named arrays of any shape and type as one array of bytes, for checkpoints and other hosts."""

import io
from collections.abc import Mapping

import numpy as np


def pack(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return np.frombuffer(file.getbuffer(), np.uint8)


def unpack(packed: np.ndarray) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(packed.tobytes())))
