"""Large arrays on the host, read in float64 a block of rows at a time; traced ones, whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np
from scipy import sparse

from compjax.arrays import Numbers, floats, namespace, traced

BLOCK_NUMBERS = 2**22


@runtime_checkable
class Matrix(Protocol):
    """A dense or sparse array, or anything else that gives rows on request."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Projection:
    """`(source - origin) @ axes`, never held whole."""

    source: Matrix
    origin: Numbers
    axes: Numbers

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[0], self.axes.shape[1]

    def __getitem__(self, rows: Any, /) -> Numbers:
        blocks = (centred(self.source, part, self.origin) for part in row_blocks(rows, self.source))
        return namespace(self).concatenate([block @ self.axes for block in blocks])


def row_blocks(rows: np.ndarray, *matrices: Matrix) -> Iterator[np.ndarray]:
    """Cut row numbers into blocks of a bounded size, in the widest of these matrices."""
    widest = max(1, *(matrix.shape[1] for matrix in matrices))
    step = max(1, len(rows) if traced(matrices) else BLOCK_NUMBERS // widest)
    for start in range(0, len(rows), step):
        yield rows[start : start + step]


def dense(matrix: Any) -> Numbers:
    return matrix.toarray() if isinstance(matrix, sparse.csr_array | sparse.csc_array) else matrix


def centred(matrix: Matrix, rows: np.ndarray, origin: Numbers) -> Numbers:
    """These rows less the origin, in float64 unless they are traced."""
    block = dense(matrix[rows])
    if traced(block, origin):
        return floats(block) - origin
    return np.subtract(block, origin, dtype=float)


def column_means(matrix: Matrix, rows: np.ndarray) -> Numbers:
    """The mean of these rows, summed from the first, so that a constant column's is exact."""
    first = centred(matrix, rows[:1], 0.0)[0]
    parts = (centred(matrix, part, first).sum(axis=0) for part in row_blocks(rows, matrix))
    return first + sum(parts) / len(rows)


def sums_by(codes: Numbers, values: Numbers, count: int) -> Numbers:
    """For each code below `count`, the sum of the rows of `values` that have it."""
    if traced(codes, values):
        return jax.ops.segment_sum(floats(values), codes, count)
    members = sparse.csc_array(
        (np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (count, len(codes))
    )
    if isinstance(values, sparse.csr_array):
        return dense(members.tocsr() @ values)
    return members @ values
