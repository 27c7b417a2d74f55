"""An approximate Hessian of the logistic loss, which preconditions its solver.

Each value has a dense block for the bias and the leading features, and a diagonal for the rest.
In the embeddings' principal basis that captures nearly all that the full Hessian would.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from compjax.readouts.stacking import matmul

# Twice as many saved about one step in twenty, and cost more than that.
_DENSE_COLUMNS = 32


class Curvature(NamedTuple):
    """The inverse of the approximate Hessian. Column 0 is the bias."""

    dense: Float[Array, "*batch values lead lead"]
    diagonal: Float[Array, "*batch values rest"]


def unknown_curvature(values: int, columns: int, dtype: DTypeLike) -> Curvature:
    """Zeros, which tell a fit to measure its own. One compiled fit thus serves both cases."""
    width = min(columns, _DENSE_COLUMNS)
    return Curvature(
        jnp.zeros((values, width, width), dtype), jnp.zeros((values, columns - width), dtype)
    )


def estimate_curvature(
    design: Float[Array, "rows columns"],
    variance: Float[Array, "values rows"],
    penalty: Float[Array, " columns"],
) -> Curvature:
    """Invert `design.T @ diag(variance) @ design + diag(penalty)` for each value, approximately."""
    lead = design[:, :_DENSE_COLUMNS]
    width = lead.shape[1]
    identity = jnp.eye(width, dtype=design.dtype)[None]
    # One value at a time: all at once would hold values x rows x width numbers.
    blocks = jax.lax.map(lambda weights: matmul(lead.T * weights[None, :], lead), variance)
    blocks += identity * penalty[None, None, :width]
    # A unit diagonal and a small ridge keep the inverse positive in float32. The floor stands in
    # for the bias's curvature where every row is certain, or the value is absent.
    scale = jax.lax.rsqrt(jnp.maximum(jnp.diagonal(blocks, axis1=1, axis2=2), 1e-3 * penalty[-1]))
    scales = scale[:, :, None] * scale[:, None, :]
    dense = _invert(jnp.where(identity > 0, 1 + 1e-4, blocks * scales)) * scales
    rest = matmul(variance, jnp.square(design[:, width:])) + penalty[None, width:]
    return Curvature(dense, 1 / rest)


def _invert(blocks: Float[Array, "values lead lead"]) -> Float[Array, "values lead lead"]:
    """Invert positive definite matrices by the sweep operator.

    `jnp.linalg` would call LAPACK, whose locks make fits on different threads take turns.
    """
    positions = jnp.arange(blocks.shape[-1])

    def sweep(index: Array, matrices: Array) -> Array:
        row = matrices[:, index]
        pivot = row[:, index, None]
        here = (positions == index)[None, :]
        scaled = jnp.where(here, -1, row) / pivot
        swept = matrices - row[:, :, None] * scaled[:, None, :]
        swept = jnp.where(here[:, :, None], scaled[:, None, :], swept)
        return jnp.where(here[:, None, :], scaled[:, :, None], swept)

    return -jax.lax.fori_loop(0, len(positions), sweep, blocks)


def precondition(
    curvature: Curvature, gradient: Float[Array, "values columns"]
) -> Float[Array, "values columns"]:
    width = curvature.dense.shape[-1]
    lead = jnp.sum(curvature.dense * gradient[:, None, :width], axis=-1)
    return jnp.concatenate([lead, curvature.diagonal * gradient[:, width:]], axis=1)
