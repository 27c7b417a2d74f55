"""Embeddings centred, scaled and turned to their principal axes, and the way back.

This runs once, on the host and in float64: an offset or a few huge columns would cost float32
every digit of what is left.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.linalg.lapack import dgeqrt
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from threadpoolctl import threadpool_limits

from compjax.messages import InputError
from compjax.numerics.blocks import row_blocks

# Blocks stay in the cache, and have enough rows for a product.
_BLOCK_NUMBERS, _LEAST_ROWS = 2**19, 512
# Variance below this share of the largest is rounding error of the decomposition.
_NEGLIGIBLE_VARIANCE = 1e-14
# Beyond this width, all principal axes take longer to find than they save. The leading ones do.
_WIDEST_DECOMPOSED, _LEADING_AXES, _CLEAR_VARIANCE = 2048, 256, 1e-10
_SMALL_MATRIX = 1024


class ConstantEmbeddings(InputError):
    """All rows of the embeddings are equal, so there is nothing to read out."""


@dataclass(frozen=True, eq=False)
class Features:
    """`values = (embeddings - mean) / scale @ axes`, with a mean squared norm of 1."""

    values: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray | LinearOperator | None
    """None where the embeddings were not turned; an operator, where a matrix would be large."""
    unit: float
    """`values * unit` has the embeddings' own units, or unit variances if standardised."""
    column_shares: np.ndarray
    """Each original column's share of the variance."""
    radius: float
    """The largest norm of a row."""

    def to_user(self, weights: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same readout in the coordinates of the embeddings."""
        turned = self._turned_back(weights) / self.scale
        return turned, bias - turned @ self.mean

    def weights_from_user(self, weights: np.ndarray) -> np.ndarray:
        return weights * self.scale if self.axes is None else (weights * self.scale) @ self.axes

    def offsets_to_user(self, offsets: np.ndarray) -> np.ndarray:
        """Differences between rows, in the coordinates of the embeddings."""
        return self._turned_back(offsets) * self.scale

    def _turned_back(self, rows: np.ndarray) -> np.ndarray:
        if self.axes is None:
            return rows.astype(float)
        flat = rows.reshape(-1, rows.shape[-1]).astype(float)
        return (flat @ self.axes.T).reshape(*rows.shape[:-1], len(self.mean))


class FeatureViews:
    """The embeddings with their scaling. Each view is computed when first asked for, and once.

    Several threads may ask at the same time.

    Args:
        embeddings: (rows, dim), finite.
        unit_norm: Give each row length 1 first.
        standardize: Give each column the same variance.
        trained: A mask of the rows that alone decide the centre and the scale.
        precision: The type of a view, unless another is asked for.
        rank_matters: Up to this width, `principal` is as wide as the embeddings' rank.
    """

    def __init__(
        self,
        embeddings: np.ndarray,
        *,
        unit_norm: bool = False,
        standardize: bool = False,
        trained: np.ndarray | None = None,
        precision: str = "float32",
        rank_matters: int = 0,
    ) -> None:
        self._embeddings = embeddings
        self._unit_norm = unit_norm
        self._standardize = standardize
        self._trained = trained
        self._rank_matters = rank_matters
        self._start(embeddings.shape, precision)

    def _start(self, shape: tuple[int, ...], precision: str) -> None:
        self.shape = shape
        """The embeddings' (rows, dim). A view on principal axes may be narrower."""
        self.precision = precision
        self._views: dict[tuple[str, str], Features] = {}
        # Re-entrant, because one view is computed from another.
        self._lock = threading.RLock()

    @property
    def principal(self) -> Features:
        """The view on the principal axes. Raises `ConstantEmbeddings` if there are none."""
        return self.view("principal")

    def view(self, axes: str, dtype: str | None = None) -> Features:
        """The features as a learner's `axes` ask: "principal", "own" or "raw"."""
        dtype = dtype or self.precision
        with self._lock:
            if (axes, dtype) not in self._views:
                self._views[axes, dtype] = self._compute(axes, dtype)
            return self._views[axes, dtype]

    def take(self, rows: np.ndarray) -> "FeatureViews":
        """The same scaling and axes on some rows, given as indices or as a mask."""
        every_row = np.arange(self.shape[0])
        chosen = every_row[rows]
        return self if np.array_equal(chosen, every_row) else _SomeRows(self, chosen)

    def with_values(self, values: np.ndarray) -> "FeatureViews":
        """The same scaling and axes with other principal values, of the same shape."""
        return _OtherValues(self, values)

    def _compute(self, axes: str, dtype: str) -> Features:
        if axes == "principal":
            return prepare_features(
                self._embeddings,
                unit_norm=self._unit_norm,
                standardize=self._standardize,
                dtype=dtype,
                trained=self._trained,
                rank_matters=self._rank_matters if dtype == self.precision else 0,
            )
        return features_in(
            axes,
            dtype,
            self._embeddings,
            self.principal,
            unit_norm=self._unit_norm,
            standardize=self._standardize,
        )


class _SomeRows(FeatureViews):
    def __init__(self, whole: FeatureViews, rows: np.ndarray) -> None:
        self._whole = whole
        self._rows = rows
        self._start((len(rows), whole.shape[1]), whole.precision)

    def _compute(self, axes: str, dtype: str) -> Features:
        features = self._whole.view(axes, dtype)
        return replace(features, values=features.values[self._rows])


class _OtherValues(FeatureViews):
    def __init__(self, original: FeatureViews, values: np.ndarray) -> None:
        self._original = original
        self._values = values
        self._start(original.shape, original.precision)

    def _compute(self, axes: str, dtype: str) -> Features:
        if axes != "principal":
            raise ValueError(f"Other principal values have no view on {axes} axes.")
        return replace(self._original.principal, values=self._values.astype(dtype, copy=False))


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1. A row of zeros stays as it is."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    rows = rows / np.where(largest > 0, largest, 1)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


def prepare_features(
    embeddings: np.ndarray,
    *,
    unit_norm: bool = False,
    standardize: bool = False,
    dtype: str = "float32",
    trained: np.ndarray | None = None,
    rank_matters: int = 0,
) -> Features:
    """Given a mask of `trained` rows, those alone decide the centre and the scale.

    Up to `rank_matters`, the width of the result is the rank of the embeddings.
    """
    rows, dim = embeddings.shape
    step = max(_BLOCK_NUMBERS // dim, min(_LEAST_ROWS, 16 * _BLOCK_NUMBERS // dim))

    def blocks(mask: np.ndarray | None = None) -> Iterator[np.ndarray]:
        for start in range(0, rows, step):
            block = np.array(embeddings[start : start + step], float, order="C")
            block = block if mask is None else block[mask[start : start + step]]
            if len(block):
                yield unit_rows(block) if unit_norm else block

    counted = rows if trained is None else int(trained.sum())
    mean, deviation = _moments(lambda: blocks(trained), counted)
    if not deviation.any():
        cause = " once they have length 1" if unit_norm else ""
        kind = "rows" if trained is None else "training rows"
        raise ConstantEmbeddings(f"All {counted:,} {kind} of the embeddings are equal{cause}.")
    varying = deviation > 0
    if standardize:
        scale = np.where(varying, deviation, 1) * np.sqrt(varying.sum())
    else:
        scale = np.full(dim, scipy.linalg.norm(deviation))

    def scaled() -> Iterator[np.ndarray]:
        for block in blocks():
            block -= mean
            block *= varying / scale
            yield block

    axes: np.ndarray | LinearOperator
    leading = max(_LEADING_AXES, rank_matters)
    wide = max(_WIDEST_DECOMPOSED, 4 * leading) < dim < 2 * rows
    if wide and (turn := _turn_to_leading(scaled, dim, leading)):
        change = aslinearoperator(turn[0]) @ aslinearoperator(turn[1])
        axes = aslinearoperator(sparse.eye_array(dim)) + change
        values = _aligned_empty(rows, dim, dtype)
        for start, block in zip(range(0, rows, step), scaled(), strict=True):
            np.add(block, block @ turn[0] @ turn[1], out=values[start : start + step])
    elif rows < dim:
        whole = np.concatenate(list(scaled()))
        variances, vectors = _leading(whole @ whole.T)
        axes = whole.T @ (vectors / np.sqrt(variances))
        values = (vectors * np.sqrt(variances)).astype(dtype)
    else:
        scatter = np.zeros((dim, dim))
        for block in scaled():
            scatter += block.T @ block
        _, axes = _leading(scatter)
        values = _aligned_empty(rows, axes.shape[1], dtype)
        for start, block in zip(range(0, rows, step), scaled(), strict=True):
            values[start : start + step] = block @ axes
    radius = float(np.sqrt(np.einsum("ij,ij->i", values, values).max()))
    unit = float(np.sqrt(varying.sum()) if standardize else scale[0])
    return Features(values, mean, scale, axes, unit, np.square(deviation / scale), radius)


def features_in(
    axes: str,
    dtype: str,
    embeddings: np.ndarray,
    prepared: Features,
    *,
    unit_norm: bool = False,
    standardize: bool = False,
    trained: np.ndarray | None = None,
) -> Features:
    """As a learner's `axes` ask. Raw embeddings have only the scaling that the user asked for."""
    if axes == "principal":
        if prepared.values.dtype == dtype:
            return prepared
        return prepare_features(
            embeddings, unit_norm=unit_norm, standardize=standardize, dtype=dtype, trained=trained
        )
    dim, mean, scale, unit = embeddings.shape[1], prepared.mean, prepared.scale, prepared.unit
    if axes == "raw":
        mean, scale, unit = (
            (mean, scale / unit, 1.0) if standardize else (0 * mean, np.ones(dim), 1.0)
        )
    if axes == "raw" and not (unit_norm or standardize):
        values = np.asarray(embeddings, dtype)
    else:
        values = np.empty(embeddings.shape, dtype)
        for part in row_blocks(np.arange(len(values)), embeddings):
            block = embeddings[part].astype(float)
            values[part] = ((unit_rows(block) if unit_norm else block) - mean) / scale
    return replace(prepared, values=values, mean=mean, scale=scale, axes=None, unit=unit)


def _aligned_empty(rows: int, dim: int, dtype: str) -> np.ndarray:
    """On a 64-byte boundary, where JAX on a CPU can use the array without a copy."""
    size = rows * dim * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(rows, dim)


def _moments(
    blocks: Callable[[], Iterator[np.ndarray]], rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, whatever its units. Constant columns get 0."""
    origin = next(blocks())[0].copy()
    shift, reach, size = np.zeros((3, len(origin)))
    for block in blocks():
        ends = np.array([block.min(axis=0), block.max(axis=0)])
        size = np.maximum(size, np.abs(ends).max(axis=0))
        reach = np.maximum(reach, np.abs(ends - origin).max(axis=0))
        block -= origin
        shift += block.sum(axis=0) / rows
    # Differences in the last bits come from rounding, as in rows scaled to length 1.
    varying = reach > 4 * np.finfo(float).eps * size
    unit = np.where(varying, reach, 1)
    squares = np.zeros(len(origin))
    for block in blocks():
        block -= origin
        block -= shift
        block /= unit
        squares += np.einsum("ij,ij->j", block, block)
    return origin + shift, np.sqrt(squares / rows) * unit * varying


def _turn_to_leading(
    blocks: Callable[[], Iterator[np.ndarray]], dim: int, count: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Two thin matrices, whose product plus the identity is an exact rotation. Its first axes are
    close to the principal ones. None for a low rank."""
    basis: np.ndarray = np.random.default_rng(0).standard_normal((dim, count))
    for dtype in (np.float32, np.float64):
        basis = _orthonormal(basis).astype(dtype)
        parts = (block.astype(dtype, copy=False) for block in blocks())
        scattered = sum(part.T @ (part @ basis) for part in parts)
        variances, vectors = _eigh(basis.T @ scattered)
        basis = scattered @ vectors[:, ::-1]
    if variances[0] <= _CLEAR_VARIANCE * variances[-1]:
        return None
    packed, mixing, _ = dgeqrt(count, basis)
    reflectors = np.tril(packed, -1) + np.eye(dim, count)
    return -reflectors @ np.triu(mixing), reflectors.T


def _orthonormal(basis: np.ndarray) -> np.ndarray:
    return scipy.linalg.qr(basis, mode="economic", check_finite=False)[0]


def _eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # On a busy machine, threads spend a hundred times as long waiting for each other as on this.
    with threadpool_limits(1 if len(matrix) <= _SMALL_MATRIX else None, "blas"):
        return np.linalg.eigh(matrix)


def _leading(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    eigenvalues, vectors = _eigh(scatter)
    kept = np.flatnonzero(eigenvalues > _NEGLIGIBLE_VARIANCE * eigenvalues[-1])[::-1]
    return eigenvalues[kept], vectors[:, kept]
