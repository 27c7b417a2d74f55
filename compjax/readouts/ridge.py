"""Ridge regression in closed form."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from compjax.readouts.readout import Readout
from compjax.readouts.stacking import matmul


class Spectrum(NamedTuple):
    """Of a scatter matrix, largest first. The arrays are JAX's or NumPy's, as the matrix was."""

    eigenvalues: Any
    vectors: Any


def decompose(scatter: Any) -> Spectrum:
    xp = scatter.__array_namespace__()
    eigenvalues, vectors = xp.linalg.eigh(scatter)
    return Spectrum(xp.maximum(eigenvalues[::-1], 0), xp.asarray(vectors[:, ::-1], copy=True))


def shrinkage(eigenvalues: Any, alphas: Any) -> Any:
    """1 / (eigenvalue + alpha) as (alphas, eigenvalues); 0 where that sum is rounding error."""
    xp = eigenvalues.__array_namespace__()
    sums = eigenvalues[None, :] + alphas[:, None]
    lost = sums <= 8 * xp.finfo(eigenvalues.dtype).eps * xp.sum(eigenvalues)
    return xp.where(lost, 0, 1 / xp.where(lost, 1, sums))


def fit_ridge(
    features: Float[Array, "rows dim"],
    targets: Float[Array, "rows outputs"],
    *,
    alpha: ArrayLike,
    row_weights: Float[Array, " rows"] | None = None,
) -> Readout:
    """Minimise the weighted sum of squared errors + alpha |W|², as scikit-learn's `Ridge` does.

    The intercept is not penalised. The primal or the dual system is solved, whichever is smaller.
    Float32 resolves an alpha down to about 1e-4 of the features' sum of squares; below that, work
    in float64.

    Args:
        features: The support's rows. The result has their type.
        targets: What to predict.
        alpha: One penalty above 0, or a vector of them. A vector shares one eigendecomposition,
            gives the result a leading axis, and may hold 0 for the least-squares solution.
        row_weights: Each row's weight in the sum. 0 marks padding.

    Returns:
        Weights and bias, to predict `features @ weights.T + bias`. They are NaN where the input
        is not finite, or a single alpha is too small to make the system solvable.

    >>> features = jnp.array([[-1.0], [0.0], [1.0]])
    >>> readouts = fit_ridge(features, 3 * features + 1, alpha=jnp.array([0.0, 2.0]))
    >>> [round(weight, 3) for weight in readouts.weights[:, 0, 0].tolist()]
    [3.0, 1.5]
    """
    dtype = jnp.promote_types(features.dtype, jnp.float32)
    rows, dim = features.shape
    alphas = jnp.asarray(alpha, dtype)
    weights = jnp.ones(rows, dtype) if row_weights is None else row_weights.astype(dtype)
    inputs, input_mean = _centred(features.astype(dtype), weights)
    outputs, output_mean = _centred(targets.astype(dtype), weights)
    if rows < dim:
        solution = matmul(_solve(matmul(inputs, inputs.T), outputs, alphas), inputs)
    else:
        solution = _solve(matmul(inputs.T, inputs), matmul(inputs.T, outputs), alphas)
    offset = matmul(solution, input_mean)
    return Readout(solution, jnp.broadcast_to(output_mean, offset.shape) - offset)


def _centred(rows: Array, weights: Array) -> tuple[Array, Array]:
    mean = matmul(weights, rows) / jnp.sum(weights)
    return (rows - mean[None, :]) * jnp.sqrt(weights)[:, None], mean


def _solve(scatter: Array, right: Array, alphas: Array) -> Array:
    """The transpose of `(scatter + alpha I)⁻¹ right`."""
    if alphas.ndim == 0:
        # A Cholesky factor costs a tenth of an eigendecomposition.
        system = scatter + alphas * jnp.eye(len(scatter), dtype=scatter.dtype)
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(system), True), right).T
    eigenvalues, vectors = decompose(scatter)
    scaled = shrinkage(eigenvalues, alphas)[:, None, :] * matmul(right.T, vectors)[None]
    return matmul(scaled, vectors.T)
