"""An approximate Hessian of the logistic loss, which preconditions its solver.

Each value has a dense block for the bias and the leading features, and a diagonal for the rest.
In the embeddings' principal basis that captures nearly all that the full Hessian would.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from compjax.numerics.stacking import matmul

# Twice as many saved about one step in twenty, and cost more than that.
DENSE_COLUMNS = 32
_FEW_ROWS = 128


class Curvature(NamedTuple):
    """The inverse of the approximate Hessian. Column 0 is the bias."""

    dense: Float[Array, "*batch values lead lead"]
    diagonal: Float[Array, "*batch values rest"]


def unknown_curvature(values: int, columns: int, dtype: DTypeLike) -> Curvature:
    """Zeros, which tell a fit to measure its own. One compiled fit thus serves both cases."""
    width = min(columns, DENSE_COLUMNS)
    return Curvature(
        jnp.zeros((values, width, width), dtype), jnp.zeros((values, columns - width), dtype)
    )


def estimate_curvature(
    design: Float[Array, "rows columns"],
    variance: Float[Array, "values rows"],
    penalty: Float[Array, " columns"],
) -> Curvature:
    """Invert `design.T @ diag(variance) @ design + diag(penalty)` for each value, approximately."""
    lead = design[:, :DENSE_COLUMNS]
    width = lead.shape[1]
    identity = jnp.eye(width, dtype=design.dtype)[None]
    blocks = _weighted_scatters(lead, variance) + identity * penalty[None, None, :width]
    # A unit diagonal and a small ridge keep the inverse positive in float32. The floor stands in
    # for the bias's curvature where every row is certain, or the value is absent.
    scale = jax.lax.rsqrt(jnp.maximum(jnp.diagonal(blocks, axis1=1, axis2=2), 1e-3 * penalty[-1]))
    scales = scale[:, :, None] * scale[:, None, :]
    dense = _invert(jnp.where(identity > 0, 1 + 1e-4, blocks * scales)) * scales
    rest = matmul(variance, jnp.square(design[:, width:])) + penalty[None, width:]
    return Curvature(dense, 1 / rest)


def _weighted_scatters(lead: Array, variance: Array) -> Float[Array, "values lead lead"]:
    rows, width = lead.shape
    if rows <= _FEW_ROWS:
        products = (lead[:, :, None] * lead[:, None, :]).reshape(rows, -1)
        return matmul(variance, products).reshape(-1, width, width)
    # One column at a time: the products of many rows would take more memory than the design.
    columns = jax.lax.map(lambda column: matmul(variance, lead * column[:, None]), lead.T)
    return columns.swapaxes(0, 1)


def _invert(blocks: Float[Array, "values lead lead"]) -> Float[Array, "values lead lead"]:
    """Invert positive definite matrices by the sweep operator.

    `jnp.linalg` would call LAPACK, whose locks make fits on different threads take turns.
    """
    identity = jnp.eye(blocks.shape[-1], dtype=blocks.dtype)

    # Each sweep subtracts an outer product, and leaves its diagonal entry too large by 2. Only the
    # next pivot's row is kept up to date, so the matrices are written once.
    def sweep(index: Array, updates: Array) -> Array:
        pick = partial(jax.lax.dynamic_index_in_dim, index=index, allow_negative_indices=False)
        row = pick(blocks, axis=1)[:, 0] - _apply(updates, pick(updates, axis=1)[:, 0])
        update = (row - pick(identity)) * jax.lax.rsqrt(pick(row, axis=1))
        return jax.lax.dynamic_update_index_in_dim(
            updates, update, index, axis=2, allow_negative_indices=False
        )

    updates = jax.lax.fori_loop(0, len(identity), sweep, jnp.zeros_like(blocks))
    return 2 * identity[None] - blocks + matmul(updates, updates.mT)


def _apply(matrices: Array, vectors: Array) -> Array:
    return jnp.einsum("vj,vij->vi", vectors, matrices, precision=jax.lax.Precision.HIGHEST)


def precondition(
    curvature: Curvature, gradient: Float[Array, "values columns"]
) -> Float[Array, "values columns"]:
    width = curvature.dense.shape[-1]
    lead = _apply(curvature.dense, gradient[:, :width])
    return jnp.concatenate([lead, curvature.diagonal * gradient[:, width:]], axis=1)
