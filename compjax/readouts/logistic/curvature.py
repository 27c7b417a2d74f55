"""An approximate Hessian of the logistic loss, which preconditions its solver.

Each value has a dense block for the bias and the leading features, and a diagonal for the rest.
In the embeddings' principal basis that captures most of what the full Hessian would.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.numerics.stacking import matmul
from compjax.readouts.logistic.problem import Problem

# More dense columns save steps, and cost their square to measure.
_USUAL_DENSE_COLUMNS = 16
_MOST_DENSE_COLUMNS = 32
# The products of all pairs of those columns take one to four kilobytes for each row.
_MOST_ROWS_AT_ONCE = 2**14
# Added to each block's diagonal, as a share of it, to keep the inverse positive in float32.
_RIDGE = 1e-4
# Stands in for the bias's curvature where every row is certain, unless l2 asks for less.
_LEAST_BIAS_CURVATURE = 1e-7


class Curvature(NamedTuple):
    """The inverse of the approximate Hessian. Column 0 is the bias."""

    dense: Float[Array, "*batch values lead lead"]
    diagonal: Float[Array, "*batch values columns"]
    """Of the whole inverse, so it starts with that of `dense`."""


def measure_curvature(problem: Problem, posteriors: Array) -> Curvature:
    """Invert each value's own block of the Hessian at these posteriors, approximately."""
    leading = problem.features[:, : _dense_columns(problem) - 1]
    lead = jnp.pad(leading, ((0, 0), (1, 0)), constant_values=1)
    width = lead.shape[1]
    variances = problem.shares * posteriors * jnp.maximum(1 - posteriors, 0)
    blocks = _scatters(lead, variances)
    # Values compete, which a block for each value leaves out; n / (n - 1) makes up for it.
    counts = problem.present_counts
    blocks *= problem.for_each_value(counts / jnp.maximum(counts - 1, 1))[:, :, None]

    identity = jnp.eye(width, dtype=bool)[None]
    least = jnp.minimum(_LEAST_BIAS_CURVATURE, problem.l2 / 1000)
    floor = jnp.maximum(problem.penalty[:, None, :width], least)
    dense = _invert(jnp.where(identity, (1 + _RIDGE) * blocks + floor, blocks))

    total_variances = blocks[:, 0, :1]
    rest = 1 / (total_variances * problem.mean_squares[None, width - 1 :] + problem.l2)
    return Curvature(dense, jnp.hstack([jnp.sum(dense * identity, axis=1), rest]))


def _dense_columns(problem: Problem) -> int:
    """Enough for the directions of all values, where a step costs more than measuring them."""
    if problem.features.shape[1] < _MOST_DENSE_COLUMNS**2:
        return _USUAL_DENSE_COLUMNS
    return min(max(sum(problem.sizes), _USUAL_DENSE_COLUMNS), _MOST_DENSE_COLUMNS)


def _scatters(
    lead: Float[Array, "rows lead"], variances: Float[Array, "values rows"]
) -> Float[Array, "values lead lead"]:
    """`lead.T @ diag(variances) @ lead` for each value."""
    rows, width = lead.shape
    if rows > _MOST_ROWS_AT_ONCE:
        by_column = jax.lax.map(lambda column: matmul(variances, lead * column[:, None]), lead.T)
        return by_column.swapaxes(0, 1)
    pairs = (lead[:, :, None] * lead[:, None, :]).reshape(rows, width * width)
    return matmul(variances, pairs).reshape(-1, width, width)


def _invert(blocks: Float[Array, "values lead lead"]) -> Float[Array, "values lead lead"]:
    """Invert positive definite matrices by the sweep operator, one pivot at a time.

    `jnp.linalg` would call LAPACK, whose locks make fits on different threads take turns.
    """
    places = jnp.arange(blocks.shape[-1])[None, :]

    def sweep(index: Array, matrices: Array) -> Array:
        row = jax.lax.dynamic_index_in_dim(matrices, index, 1, False, allow_negative_indices=False)
        pivot = jax.lax.dynamic_index_in_dim(row, index, 1, allow_negative_indices=False)
        at_pivot = places == index
        row = jnp.where(at_pivot, -1, row)
        crossed_out = jnp.where(at_pivot[:, :, None] | at_pivot[:, None, :], 0, matrices)
        return crossed_out - row[:, :, None] * (row / pivot)[:, None, :]

    return -jax.lax.fori_loop(0, blocks.shape[-1], sweep, blocks)


def precondition(
    curvature: Curvature, gradient: Float[Array, "values columns"]
) -> Float[Array, "values columns"]:
    """Multiply a gradient by the inverse of the approximate Hessian."""
    width = curvature.dense.shape[-1]
    lead = jnp.sum(curvature.dense * gradient[:, :width, None], axis=1)
    return jnp.hstack([lead, (curvature.diagonal * gradient)[:, width:]])
