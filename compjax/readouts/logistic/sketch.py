"""A narrower design, whose solution starts the real fit.

A sketch can only save steps: the real design always finishes the fit, and certifies it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from compjax.numerics.stacking import matmul
from compjax.readouts.logistic.curvature import DENSE_COLUMNS

_LEADING_COLUMNS, _LEADING_STEPS = 128, 10
_USUAL_STEPS = 30


class Sketch(NamedTuple):
    design: Float[Array, "rows narrow"]
    lift: Callable[[Array], Array]
    """From parameters on this design to parameters on the real one."""
    steps: int | None
    """How many are worth taking. None if the optimum is that of the real design."""


def is_dual(rows: int, columns: int, sizes: tuple[int, ...]) -> bool:
    """Whether the rows' Gram matrix costs less than it saves."""
    saved = 2 * _USUAL_STEPS * (sum(sizes) - len(sizes)) * (columns - DENSE_COLUMNS - rows)
    return saved > rows * columns and columns >= 2 * (DENSE_COLUMNS + rows)


def sketch_of(design: Float[Array, "rows columns"], sizes: tuple[int, ...]) -> Sketch | None:
    rows, columns = design.shape
    if is_dual(rows, columns, sizes):
        return _dual(design)
    if columns >= 2 * _LEADING_COLUMNS:
        padding = ((0, 0), (0, columns - _LEADING_COLUMNS))
        return Sketch(design[:, :_LEADING_COLUMNS], lambda p: jnp.pad(p, padding), _LEADING_STEPS)
    return None


def _dual(design: Array) -> Sketch:
    """The optimum lies in the span of the rows, so the trailing columns shrink to one a row."""
    lead, tail = design[:, :DENSE_COLUMNS], design[:, DENSE_COLUMNS:]
    gram = matmul(tail, tail.T)
    # Centred and repeated rows make the matrix singular.
    ridge = jnp.finfo(gram.dtype).eps * jnp.trace(gram) + jnp.finfo(gram.dtype).tiny
    factor = jnp.linalg.cholesky(gram + ridge * jnp.eye(len(gram), dtype=gram.dtype))

    def lift(parameters: Array) -> Array:
        per_row = solve_triangular(factor, parameters[:, DENSE_COLUMNS:].T, lower=True, trans=1)
        return jnp.concatenate([parameters[:, :DENSE_COLUMNS], matmul(per_row.T, tail)], axis=1)

    return Sketch(jnp.concatenate([lead, factor], axis=1), lift, None)
