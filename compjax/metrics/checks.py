"""The checks that public metrics make of the arrays that they are given."""

from typing import Any

import numpy as np

from compjax.messages import InputError


def real_matrix(values: Any, name: str, rows: int | None = None) -> np.ndarray:
    array = np.asarray(values)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not array.size or rows not in (None, len(array)):
        expected = "rows" if rows is None else rows
        raise InputError(f"{name} has shape {array.shape}. It needs shape ({expected}, columns).")
    if not np.can_cast(array.dtype, float, "same_kind"):
        raise InputError(f"{name} has type {array.dtype}. It needs real numbers.")
    if not np.isfinite([array.min(), array.max()]).all():
        raise InputError(f"There is NaN or infinity in {name}.")
    return array


def codes(labels: Any, rows: int | None = None) -> tuple[np.ndarray, tuple[int, ...]]:
    """Labels as (rows, concepts) codes, and each concept's number of values."""
    array = real_matrix(labels, "labels", rows)
    if array.dtype.kind not in "biu" or array.min() < 0:
        raise InputError("labels needs whole numbers from 0: a code for each value.")
    return array.astype(np.intp), tuple(int(top) + 1 for top in array.max(axis=0))


def complete_codes(labels: Any, rows: int) -> tuple[np.ndarray, tuple[int, ...]]:
    array, sizes = codes(labels, rows)
    for concept, size in enumerate(sizes):
        if len(np.unique(array[:, concept])) < size:
            raise InputError(
                f"Column {concept} of labels skips some codes below {size}. Renumber it with "
                "numpy.unique(column, return_inverse=True)."
            )
    return array, sizes


def cells(labels: Any, sizes: tuple[int, ...], rows: int | None = None) -> np.ndarray:
    array, reached = codes(labels, rows)
    if len(reached) != len(sizes) or np.any(np.array(reached) > sizes):
        raise InputError(f"Each cell needs a code for each concept, below {sizes}.")
    return array


def row_mask(mask: Any, name: str, rows: int) -> np.ndarray:
    array = np.asarray(mask)
    if array.dtype != bool or array.shape != (rows,):
        raise InputError(f"{name} needs True or False for each of the {rows:,} rows.")
    return array


def stacked(values: Any, name: str, sizes: tuple[int, ...], axis: int, ndim: int) -> np.ndarray:
    array = np.asarray(values, float)
    if array.ndim != ndim or array.shape[axis] != sum(sizes):
        raise InputError(
            f"{name} has shape {array.shape}. It needs {ndim} axes, and axis {axis} needs an entry "
            f"for each of the {sum(sizes)} values."
        )
    return array


def units(groups: Any, rows: int) -> np.ndarray:
    """Codes from 0 for what must stay together: each group, or else each row."""
    if groups is None:
        return np.arange(rows)
    if np.shape(groups) != (rows,):
        raise InputError(f"groups needs one entry for each of the {rows:,} rows.")
    return np.unique(np.asarray(groups), return_inverse=True)[1]


def penalty(alpha: float | None) -> float | None:
    if alpha is not None and not 0 <= alpha < np.inf:
        raise InputError(f"alpha must be a number from 0, not {alpha}.")
    return None if alpha is None else float(alpha)
