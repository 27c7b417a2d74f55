"""Embeddings centred, scaled and turned to their principal axes, and the way back.

This runs once, on the host and in float64: an offset or a few huge columns would cost float32
every digit of what is left.
"""

import threading
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from compjax.messages import InputError
from compjax.numerics.principal_axes import turn_to_principal_axes
from compjax.numerics.scaling import ScaledRows, aligned_empty, column_moments, row_lengths


class ConstantEmbeddings(InputError):
    """All rows of the embeddings are equal, so there is nothing to read out."""


class UsedColumns(NamedTuple):
    """The columns that are held of a wider matrix, whose others are all zero."""

    positions: np.ndarray
    width: int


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
    given_dtype: np.dtype
    """The embeddings' own type."""

    def to_user(self, weights: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same readout in the coordinates of the embeddings."""
        turned = self._turned_back(weights) / self.scale
        return turned, bias - turned @ self.mean

    def weights_from_user(self, weights: np.ndarray) -> np.ndarray:
        """Weights on the embeddings, as weights on the values."""
        scaled = weights * self.scale
        return scaled if self.axes is None else scaled @ self.axes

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

    def within(self, columns: UsedColumns | None) -> "FeatureViews":
        """The same values, whose way back leads to the wider matrix that has these columns."""
        return self if columns is None else _Widened(self, columns)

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
        return self._on_own_axes(dtype, raw=axes == "raw")

    def _on_own_axes(self, dtype: str, *, raw: bool) -> Features:
        """The embeddings, not turned. If `raw`, they have only the scaling that was asked for."""
        view = replace(self.principal, axes=None)
        if raw and self._standardize:
            view = replace(view, scale=view.scale / view.unit, unit=1.0)
        elif raw:
            dim = self.shape[1]
            view = replace(view, mean=np.zeros(dim), scale=np.ones(dim), unit=1.0)
            if not self._unit_norm:
                _check_fits(self.principal, dtype)
                return replace(view, values=np.asarray(self._embeddings, dtype))
        values = aligned_empty(self.shape, dtype)
        centred = replace(_rows_of(self._embeddings, self._unit_norm), mean=view.mean)
        for place, block in centred.row_blocks("Scaling the embeddings"):
            values[place] = block / view.scale
        return replace(view, values=values)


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


class _Widened(FeatureViews):
    def __init__(self, narrow: FeatureViews, columns: UsedColumns) -> None:
        self._narrow = narrow
        self._columns = columns
        self._start(narrow.shape, narrow.precision)

    def _compute(self, axes: str, dtype: str) -> Features:
        features = self._narrow.view(axes, dtype)
        positions, width = self._columns

        def widened(entries: np.ndarray, fill: float) -> np.ndarray:
            wide = np.full(width, fill)
            wide[positions] = entries
            return wide

        used = len(positions)
        placing = sparse.csr_array((np.ones(used), (positions, np.arange(used))), (width, used))
        wide_axes: LinearOperator = aslinearoperator(placing)
        if features.axes is not None:
            narrow_axes: Any = features.axes
            wide_axes = wide_axes @ aslinearoperator(narrow_axes)
        return replace(
            features,
            mean=widened(features.mean, 0.0),
            scale=widened(features.scale, 1.0),
            axes=wide_axes,
            column_shares=widened(features.column_shares, 0.0),
        )


def _check_fits(features: Features, dtype: str) -> None:
    """Refuse embeddings that this type cannot hold as they are."""
    size = float(np.abs(features.mean).max()) + features.unit
    if not float(np.finfo(dtype).tiny) < size < float(np.finfo(dtype).max):
        raise InputError(
            f"This readout takes the embeddings as they are, and {dtype} cannot hold their size "
            f"of {size:.0e}. Rescale them, or use --standardize or --unit-norm."
        )


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1. A row of zeros stays as it is."""
    lengths = row_lengths(rows)
    return rows / lengths.largest_entry / lengths.rest


def prepare_features(
    embeddings: np.ndarray,
    *,
    unit_norm: bool = False,
    standardize: bool = False,
    dtype: str = "float32",
    trained: np.ndarray | None = None,
    rank_matters: int = 0,
) -> Features:
    """Centre and scale embeddings, and turn them to their principal axes, as in `FeatureViews`."""
    rows = _rows_of(embeddings, unit_norm)
    mean, deviation = column_moments(rows, trained)
    varying = deviation > 0
    if not varying.any():
        count = len(embeddings) if trained is None else int(trained.sum())
        kind = "rows" if trained is None else "training rows"
        cause = " once they have length 1" if unit_norm else ""
        raise ConstantEmbeddings(f"All {count:,} {kind} of the embeddings are equal{cause}.")
    if standardize:
        unit = float(np.sqrt(varying.sum()))
        scale = np.where(varying, deviation, 1) * unit
    else:
        unit = float(scipy.linalg.norm(deviation))
        scale = np.full(len(mean), unit)
    scaled = replace(rows, mean=mean, factor=varying / scale)
    values, axes = turn_to_principal_axes(scaled, dtype, rank_matters)
    return Features(
        values=values,
        mean=mean,
        scale=scale,
        axes=axes,
        unit=unit,
        column_shares=np.square(deviation / scale),
        radius=float(np.sqrt(np.einsum("ij,ij->i", values, values).max())),
        given_dtype=embeddings.dtype,
    )


def _rows_of(embeddings: np.ndarray, unit_norm: bool) -> ScaledRows:
    rows = ScaledRows(embeddings)
    return rows.of_length_one() if unit_norm else rows
