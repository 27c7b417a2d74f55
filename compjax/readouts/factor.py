"""The factor readout: linear, but built for the whole grid and not for the support's share."""

from dataclasses import replace
from typing import Any, ClassVar

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.numerics.stacking import (
    concept_of_value,
    concept_sum,
    matmul,
    one_hot,
    row_shares,
    spread,
)
from compjax.readouts.learner import Learner, Pilot
from compjax.readouts.readout import Readout
from compjax.readouts.status import Status, ended

_LEAST_SHRINKAGE = 0.01
# Of the residuals' mean variance. More would drown the other concepts' factors too.
_LARGEST_RIDGE = 4.0


def fit_factor(
    features: Float[Array, "rows dim"],
    labels: Int[Array, "rows concepts"],
    *,
    sizes: tuple[int, ...],
    shrinkage: ArrayLike | None = None,
    row_weights: Float[Array, " rows"] | Float[Array, "rows #concepts"] | None = None,
    dim: ArrayLike | None = None,
) -> Readout:
    """Fit the additive model, and read each concept as if all others were independent of it.

    With u(v) the factors, μ the grid's mean, R the residuals' covariance and Fⱼ the mean of
    u(v)u(v)ᵀ over concept j's values, concept i has Σ = R + Σ_{j≠i} Fⱼ + s·tr(R + ΣⱼFⱼ)/dim·I,
    weights w(v) = Σ⁻¹u(v), and biases -w(v)·(μ + u(v)/2).

    Args:
        features: The support's rows. The result has their type.
        labels: Each row's code, from 0, for each concept.
        sizes: Each concept's number of values. Static under `jit`.
        shrinkage: s, above 0. By default it follows from how well the rows determine R.
        row_weights: Relative weights; those of several concepts are averaged. 0 marks padding.
        dim: The embeddings' width, if `features` leaves out directions in which nothing varies.

    >>> cells = jnp.array([[0, 0], [1, 0], [0, 1]])
    >>> readout = fit_factor(cells @ jnp.array([[1.0, 0], [3, 1]]), cells, sizes=(2, 2))
    >>> (readout.weights @ jnp.array([4.0, 1]) + readout.bias).reshape(2, 2).argmax(1).tolist()
    [1, 1]
    """
    shares = row_shares(row_weights, labels.shape, features.dtype).mean(axis=0)
    dim = features.shape[1] if dim is None else dim
    design = one_hot(labels, sizes).astype(shares.dtype)
    mass, mean = matmul(design, shares), matmul(shares, features)
    present = (mass > 0).astype(shares.dtype)
    values = spread(concept_sum(present, sizes), sizes)

    root = jnp.sqrt(jnp.where(shares > 0, shares, 1)) * (shares > 0)
    design, rows = (design - mass[:, None]) * root[None, :], (features - mean[None]) * root[:, None]
    gram = matmul(design, design.T)
    # The shortest solution: it is centred within each concept, and 0 for an absent value.
    inverse = jnp.linalg.pinv(gram, rtol=32 * jnp.finfo(gram.dtype).eps, hermitian=True)
    factors = matmul(inverse, matmul(design, rows)) * present[:, None]
    residuals = rows - matmul(design.T, factors)
    scaled = factors / jnp.sqrt(values)[:, None]

    dual = len(residuals) < residuals.shape[1]
    scatter = matmul(residuals, residuals.T) if dual else matmul(residuals.T, residuals)
    variance = (jnp.trace(scatter) + jnp.sum(scaled**2)) / dim
    variance = jnp.where(variance > 0, variance, 1)
    if shrinkage is None:
        freedom = 1 / jnp.sum(shares**2) - 1 - jnp.sum(inverse * gram)
        shrinkage = jnp.maximum(_ridge(scatter, freedom, dim) / variance, _LEAST_SHRINKAGE)
    ridge = shrinkage * variance
    if dual:
        explained = matmul(_solve(scatter, ridge, matmul(residuals, scaled.T)).T, residuals)
        whitened = (scaled - explained) / ridge
    else:
        whitened = _solve(scatter, ridge, scaled.T).T

    # By Woodbury's identity, with M = (I + overlaps)⁻¹, concept i's rows are M[i, i]⁻¹ M[i, :].
    # Adding what centred factors cannot see keeps M[i, i] well conditioned, and changes nothing.
    own = concept_of_value(sizes)[:, None] == concept_of_value(sizes)[None, :]
    overlaps = matmul(scaled, whitened.T)
    unseen = own * jnp.outer(present, present) / values[:, None] + jnp.diag(1 - present)
    level = spread(concept_sum(jnp.diag(overlaps), sizes), sizes) / values
    mixing = _solve(overlaps + level[:, None] * unseen, 1.0, jnp.eye(len(own), dtype=gram.dtype))
    weights = matmul(_solve(mixing * own, 0.0, mixing), whitened)
    weights *= (jnp.sqrt(values) * present)[:, None]
    bias = -jnp.sum(weights * ((mean - matmul(mass, factors))[None, :] + factors / 2), axis=1)
    return Readout(weights, jnp.where(mass > 0, bias, -jnp.inf))


def _solve(matrix: Array, ridge: ArrayLike, right: Array) -> Array:
    factor = jnp.linalg.cholesky(matrix + ridge * jnp.eye(len(matrix), dtype=matrix.dtype))
    return cho_solve((factor, True), right)


def _ridge(scatter: Array, freedom: Array, dim: ArrayLike) -> Array:
    """What to add to R, by the oracle approximating shrinkage of Chen et al. (2010)."""
    trace, squares = jnp.trace(scatter), jnp.sum(scatter**2)
    excess = (jnp.maximum(freedom, 0) + 1) * (squares - trace**2 / dim) - squares - trace**2
    odds = (squares + trace**2) / jnp.where(excess > 0, excess, 1)
    return jnp.where(excess > 0, jnp.minimum(odds, _LARGEST_RIDGE), _LARGEST_RIDGE) * trace / dim


class Factor(Learner):
    """`fit_factor`: a closed form that is meant for combinations that the support lacks."""

    axes: ClassVar = "principal"
    joint: ClassVar = True
    random: ClassVar = False
    advice: ClassVar = "Raise --shrinkage, or use --precision float64."
    shrinkage: Any = None
    _dim: Any = None

    def fit(self, key: Array, features: Array, labels: Array, **options: Any) -> Any:
        readout = fit_factor(features, labels, shrinkage=self.shrinkage, dim=self._dim, **options)
        return readout, ended(readout, options["sizes"], Status.CONVERGED)

    def prepare(self, pilot: Pilot) -> Learner:
        return replace(self, _dim=float(len(pilot.features.mean)))
