"""Embeddings centred and scaled in float64, a block at a time, so that no whole copy is held."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from compjax.arrays import Numbers, Scalar, traced
from compjax.progress import with_progress

# A block of rows stays in the cache, yet has enough of them for a quick product.
_ROW_BLOCK_NUMBERS = 2**19
_LEAST_BLOCK_ROWS = 512
COLUMN_BLOCK_NUMBERS = 2**24
_ALL = slice(None)
# Beyond these, a ridge penalty has no further effect, and could overflow or vanish.
_LEAST_PENALTY = 1e-100
_MOST_PENALTY = 1e100
# Fourth powers of numbers up to this size, and down to its inverse, fit in float64 with ease.
_LARGEST_SAFE = 1e30


class RowLengths(NamedTuple):
    """Each row's length as the product of two (rows, 1) arrays, since its square could overflow."""

    largest_entry: np.ndarray
    rest: np.ndarray


class Moments(NamedTuple):
    mean: np.ndarray
    deviation: np.ndarray
    """The standard deviation, which is exactly 0 for a constant column."""


@dataclass(frozen=True, eq=False)
class ScaledRows:
    """`(embeddings / lengths - mean) * factor`, without the steps that are None."""

    embeddings: np.ndarray
    lengths: RowLengths | None = None
    mean: np.ndarray | None = None
    factor: np.ndarray | None = None

    def of_length_one(self) -> "ScaledRows":
        """The embeddings with each row scaled to length 1."""
        blocks = [row_lengths(block) for _, block in self.row_blocks("Measuring rows")]
        largest_entry = np.concatenate([lengths.largest_entry for lengths in blocks])
        rest = np.concatenate([lengths.rest for lengths in blocks])
        return replace(self, lengths=RowLengths(largest_entry, rest))

    def block(self, rows: slice = _ALL, columns: slice = _ALL) -> np.ndarray:
        """These rows and columns, as a new array."""
        block = np.array(self.embeddings[rows, columns], float, order="C")
        if self.lengths is not None:
            block /= self.lengths.largest_entry[rows]
            block /= self.lengths.rest[rows]
        if self.mean is not None:
            block -= self.mean[columns]
        if self.factor is not None:
            block *= self.factor[columns]
        return block

    def row_blocks(self, purpose: str) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block of rows with its place. A long pass logs its progress under `purpose`."""
        rows, dim = self.embeddings.shape
        least = min(_LEAST_BLOCK_ROWS, 16 * _ROW_BLOCK_NUMBERS // dim)
        for place in _slices(rows, max(_ROW_BLOCK_NUMBERS // dim, least), purpose):
            yield place, self.block(rows=place)

    def column_blocks(self, purpose: str) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block of columns with its place."""
        rows, dim = self.embeddings.shape
        for place in _slices(dim, COLUMN_BLOCK_NUMBERS // rows, purpose):
            yield place, self.block(columns=place)


def row_lengths(rows: np.ndarray) -> RowLengths:
    """The rows' lengths, with 1 for a row of zeros."""
    largest_entry = np.abs(rows).max(axis=1, keepdims=True)
    largest_entry = np.where(largest_entry > 0, largest_entry, 1)
    rest = np.linalg.norm(rows / largest_entry, axis=1, keepdims=True)
    return RowLengths(largest_entry, np.maximum(rest, 1))


def column_moments(matrix: ScaledRows, counted: np.ndarray | None) -> Moments:
    """Each column's mean and deviation, whatever its units, over the rows of a mask or over all."""

    def blocks(purpose: str) -> Iterator[np.ndarray]:
        for place, block in matrix.row_blocks(purpose):
            if counted is None:
                yield block
            elif counted[place].any():
                yield block[counted[place]]

    rows, dim = matrix.embeddings.shape
    count = rows if counted is None else int(counted.sum())
    # Sums start from one of the rows, so that a large offset costs them no digits.
    first = 0 if counted is None else int(counted.argmax())
    origin = matrix.block(rows=slice(first, first + 1))[0]
    shift = np.zeros(dim)
    reach = np.zeros(dim)
    size = np.zeros(dim)
    for block in blocks("Centring the embeddings"):
        ends = np.array([block.min(axis=0), block.max(axis=0)])
        size = np.maximum(size, np.abs(ends).max(axis=0))
        reach = np.maximum(reach, np.abs(ends - origin).max(axis=0))
        block -= origin
        shift += block.sum(axis=0) / count

    # Differences in the last bits come from rounding, as in rows scaled to length 1.
    varying = reach > 4 * np.finfo(float).eps * size
    # In units of its reach, a column's squares neither overflow nor vanish.
    unit = np.where(varying, reach, 1)
    squares = np.zeros(dim)
    for block in blocks("Scaling the embeddings"):
        block -= origin
        block -= shift
        block /= unit
        squares += np.einsum("ij,ij->j", block, block)
    return Moments(origin + shift, np.sqrt(squares / count) * unit * varying)


def standardised(columns: np.ndarray) -> np.ndarray:
    """Each column with a mean of 0 and a variance of 1, whatever its units. A constant one is 0."""
    mean, deviation = column_moments(ScaledRows(columns), None)
    return (columns - mean) / np.where(deviation > 0, deviation, np.inf)


def unit_of(values: Numbers) -> float:
    """What to divide by before taking squares: 1, unless the values are huge or tiny."""
    if traced(values):
        return 1.0
    size = max(abs(float(np.min(values))), abs(float(np.max(values))))
    is_extreme = 0 < size < 1 / _LARGEST_SAFE or _LARGEST_SAFE < size < math.inf
    return size if is_extreme else 1.0


def in_range(values: Numbers) -> tuple[Numbers, float]:
    """The values in units in which their squares neither overflow nor vanish, and that unit."""
    unit = unit_of(values)
    return values if unit == 1 else np.asarray(values, float) / unit, unit


def penalty_on_values(alpha: Scalar, unit: float) -> Scalar:
    """A ridge penalty in the units of the embeddings, as one on values of `embeddings / unit`."""
    if unit == 1:
        return alpha
    return min(max(alpha / unit / unit, _LEAST_PENALTY), _MOST_PENALTY)


def penalty_on_embeddings(alpha: Scalar, unit: float) -> Scalar:
    """The inverse of `penalty_on_values`. NaN where float64 cannot hold it."""
    if unit == 1 or alpha == 0:
        return alpha
    scaled = float(alpha) * unit * unit
    return scaled if 0 < scaled < math.inf else math.nan


def aligned_empty(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """An empty matrix on a 64-byte boundary, where JAX on a CPU can use it without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def _slices(length: int, step: int, purpose: str) -> Iterator[slice]:
    starts = range(0, length, max(step, 1))
    for start in with_progress(starts, len(starts), f"{purpose}, in blocks"):
        yield slice(start, start + starts.step)
