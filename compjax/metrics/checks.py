"""The checks that public metrics make of the arrays that they are given.

Of a traced array only the shape and the type are known, so bad values there give NaN.
"""

import jax.numpy as jnp
import numpy as np

from compjax.arrays import ArrayLike, Numbers, Scalar, floats, namespace, traced
from compjax.messages import InputError
from compjax.numerics.scaling import unit_of


def real_matrix(values: ArrayLike, name: str, rows: int | None = None) -> Numbers:
    """Finite real numbers as (rows, columns). A vector is taken as one column."""
    array = namespace(values).asarray(values)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or not array.size or rows not in (None, len(array)):
        expected = "rows" if rows is None else rows
        raise InputError(f"{name} has shape {array.shape}. It needs shape ({expected}, columns).")
    if not np.can_cast(array.dtype, float, "same_kind"):
        raise InputError(f"{name} has type {array.dtype}. It needs real numbers.")
    if not traced(array) and not np.isfinite([array.min(), array.max()]).all():
        raise InputError(f"There is NaN or infinity in {name}.")
    return array


def squarable(values: Numbers, name: str) -> None:
    """Refuse numbers that count in their own units, if their squares would leave float64."""
    if unit_of(values) != 1:
        raise InputError(
            f"Numbers of size {unit_of(values):.0e}, as in {name}, cannot be squared. Rescale them."
        )


def codes(
    labels: ArrayLike, rows: int | None = None, sizes: ArrayLike | None = None
) -> tuple[Numbers, tuple[int, ...]]:
    """Labels as (rows, concepts) codes, and each concept's number of values."""
    array = real_matrix(labels, "labels", rows)
    known = not traced(array)
    if array.dtype.kind not in "biu" or (known and array.min() < 0):
        raise InputError("labels needs whole numbers from 0: a code for each value.")
    if sizes is None and not known:
        raise InputError("Traced labels need sizes=, each concept's number of values.")
    counts = array.max(axis=0).astype(int) + 1 if sizes is None else fixed(sizes, "sizes")
    if counts.ndim != 1 or counts.dtype.kind not in "iu" or counts.min(initial=1) < 1:
        raise InputError(f"sizes needs a whole number from 1 for each concept, not {sizes!s}.")
    if array.shape[1] != len(counts) or (known and np.any(array.max(axis=0) >= counts)):
        raise InputError(f"Each cell needs a code for each concept, below {sizes!s}.")
    array = array.astype(int)
    if not known:
        # A negative code would count from the end. Now it is out of range, like one too large.
        array = jnp.where(array < 0, counts[None], array)
    return array, tuple(counts.tolist())


def complete_codes(
    labels: ArrayLike, rows: int, sizes: ArrayLike | None = None
) -> tuple[Numbers, tuple[int, ...]]:
    """Like `codes`, but only `sizes` may name a value that no row has."""
    array, counts = codes(labels, rows, sizes)
    if sizes is not None:
        return array, counts
    for concept, size in enumerate(counts):
        if len(np.unique(array[:, concept])) < size:
            raise InputError(
                f"Column {concept} of labels skips some codes below {size}. Renumber it with "
                "numpy.unique(column, return_inverse=True)."
            )
    return array, counts


def cells(labels: ArrayLike, sizes: tuple[int, ...], rows: int | None = None) -> Numbers:
    """Labels as (rows, concepts) codes, of concepts whose sizes are known."""
    array, _ = codes(labels, rows, sizes)
    return array


def fixed(values: ArrayLike, name: str) -> np.ndarray:
    """An argument that must not be traced."""
    if traced(values):
        raise InputError(f"{name} sets shapes, so it cannot be traced. Close over it instead.")
    return np.asarray(values)


def row_mask(mask: ArrayLike, name: str, rows: int) -> np.ndarray:
    """True or False for each row."""
    array = fixed(mask, name)
    if array.dtype != bool or array.shape != (rows,):
        raise InputError(f"{name} needs True or False for each of the {rows:,} rows.")
    return array


def stacked(values: ArrayLike, name: str, sizes: tuple[int, ...], axis: int, ndim: int) -> Numbers:
    """Floats that have all concepts' values along one axis."""
    array = floats(values)
    if array.ndim != ndim or array.shape[axis] != sum(sizes):
        raise InputError(
            f"{name} has shape {array.shape}. It needs {ndim} axes, and axis {axis} needs an entry "
            f"for each of the {sum(sizes)} values."
        )
    return array


def units(groups: ArrayLike | None, rows: int, name: str = "groups") -> np.ndarray:
    """Codes from 0 for what must stay together: each group, or else each row."""
    if groups is None:
        return np.arange(rows)
    if np.shape(groups) != (rows,):
        raise InputError(f"{name} needs one entry for each of the {rows:,} rows.")
    return np.unique(fixed(groups, name), return_inverse=True)[1]


def penalty(alpha: Scalar | None) -> Scalar | None:
    """A ridge penalty, or None where it is to be chosen."""
    if alpha is None:
        return None
    if traced(alpha):
        return jnp.where(alpha >= 0, alpha, np.nan)
    if not 0 <= alpha < np.inf:
        raise InputError(f"alpha must be a number from 0, not {alpha}.")
    return float(alpha)
