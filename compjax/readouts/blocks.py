"""Large arrays on the host, read in float64 a block of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from scipy import sparse

BLOCK_NUMBERS = 2**22


@runtime_checkable
class Matrix(Protocol):
    """A dense or sparse array, or anything else that gives rows on request."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Projection:
    """`(source - origin) @ axes`, never held whole."""

    source: Matrix
    origin: np.ndarray
    axes: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[0], self.axes.shape[1]

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        parts = row_blocks(rows, self.source)
        return np.concatenate([centred(self.source, p, self.origin) @ self.axes for p in parts])


def row_blocks(rows: np.ndarray, *matrices: Matrix) -> Iterator[np.ndarray]:
    step = max(1, BLOCK_NUMBERS // max(1, *(matrix.shape[1] for matrix in matrices)))
    for start in range(0, len(rows), step):
        yield rows[start : start + step]


def centred(matrix: Matrix, rows: np.ndarray, origin: np.ndarray | float) -> np.ndarray:
    block = matrix[rows]
    dense = block.toarray() if isinstance(block, sparse.csr_array) else block
    return np.subtract(dense, origin, dtype=float)


def column_means(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    # From the first row, so that a constant column is centred to exactly 0.
    first = centred(matrix, rows[:1], 0.0)[0]
    parts = (centred(matrix, part, first).sum(axis=0) for part in row_blocks(rows, matrix))
    return first + sum(parts) / len(rows)
