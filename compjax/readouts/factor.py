"""The factor readout: linear, but built for the whole grid and not for the support's share."""

from dataclasses import replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.arrays import root
from compjax.numerics.stacking import (
    concept_of_value,
    matmul,
    one_hot,
    row_shares,
)
from compjax.readouts.learner import Learner, Pilot
from compjax.readouts.readout import Readout
from compjax.readouts.status import FitInfo, Status, ended

_LEAST_SHRINKAGE = 0.01
# Of the residuals' mean variance. More would drown the other concepts' factors too.
_LARGEST_RIDGE = 4.0


class _Additive(NamedTuple):
    """The least-squares fit of rows by a mean plus one factor for each concept's value."""

    factors: Float[Array, "values dim"]
    """Centred within each concept, and 0 for an absent value."""
    grid_mean: Float[Array, " dim"]
    residuals: Float[Array, "rows dim"]
    """Each times the root of its row's share."""
    present: Float[Array, " values"]
    """1 for each value that the support has, and else 0."""
    freedom: Float[Array, ""]
    """The residuals' degrees of freedom."""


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
    weight_columns = 1 if row_weights is None else row_weights.size // len(features)
    shares = row_shares(row_weights, (len(features), weight_columns), features.dtype).mean(axis=0)
    dim = features.shape[1] if dim is None else dim
    model = _fit_additive(features, one_hot(labels, sizes).astype(shares.dtype), shares)
    same_concept = concept_of_value(sizes)[:, None] == concept_of_value(sizes)[None, :]
    # For each value, how many its concept has in the support.
    counts = jnp.sum(same_concept * model.present[None, :], axis=1)
    scaled = model.factors / jnp.sqrt(counts)[:, None]

    residuals = model.residuals
    dual = len(residuals) < residuals.shape[1]
    scatter = matmul(residuals, residuals.T) if dual else matmul(residuals.T, residuals)
    trace = jnp.sum(jnp.square(residuals))
    variance = (trace + jnp.sum(jnp.square(scaled))) / dim
    variance = jnp.where(variance > 0, variance, 1)
    if shrinkage is None:
        estimated = _oracle_ridge(scatter, trace, model.freedom, dim)
        shrinkage = jnp.maximum(estimated / variance, _LEAST_SHRINKAGE)
    ridge = shrinkage * variance
    if dual:
        explained = matmul(_solve(scatter, ridge, matmul(residuals, scaled.T)).T, residuals)
        whitened = (scaled - explained) / ridge
    else:
        whitened = _solve(scatter, ridge, scaled.T).T

    unmixing = _unmixing(matmul(scaled, whitened.T), same_concept, model.present, counts)
    weights = matmul(unmixing, whitened) * (jnp.sqrt(counts) * model.present)[:, None]
    bias = -jnp.sum(weights * (model.grid_mean[None, :] + model.factors / 2), axis=1)
    return Readout(weights, jnp.where(model.present > 0, bias, -jnp.inf))


def _fit_additive(features: Array, members: Array, shares: Array) -> _Additive:
    """`members` is the labels as (values, rows) zeros and ones."""
    masses = matmul(members, shares)
    mean = matmul(shares, features)
    present = (masses > 0).astype(shares.dtype)
    roots = root(shares)
    design = (members - masses[:, None]) * roots[None, :]
    rows = (features - mean[None, :]) * roots[:, None]
    # The shortest solution: it is centred within each concept, and 0 for an absent value.
    inverse, rank = _pseudoinverse(matmul(design, design.T))
    factors = matmul(inverse, matmul(design, rows)) * present[:, None]
    return _Additive(
        factors=factors,
        grid_mean=mean - matmul(masses, factors),
        residuals=rows - matmul(design.T, factors),
        present=present,
        freedom=1 / jnp.sum(jnp.square(shares)) - 1 - rank,
    )


@jax.custom_jvp
def _pseudoinverse(gram: Array) -> tuple[Array, Array]:
    """Of a Gram matrix, with its rank. `jnp.linalg.pinv` would compile a sort and its gathers."""
    vectors, values = jax.lax.linalg.eigh(gram, symmetrize_input=False)
    kept = values > 32 * jnp.finfo(gram.dtype).eps * values[-1]
    inverses = jnp.where(kept, 1 / values, 0)
    return matmul(vectors * inverses[None, :], vectors.T), jnp.sum(kept, dtype=gram.dtype)


@_pseudoinverse.defjvp
def _pseudoinverse_change(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Positive row weights do not move the null space, so this is an inverse's derivative."""
    inverse, rank = _pseudoinverse(*primals)
    (change,) = tangents
    return (inverse, rank), (-matmul(matmul(inverse, change), inverse), jnp.zeros_like(rank))


def _unmixing(overlaps: Array, same_concept: np.ndarray, present: Array, counts: Array) -> Array:
    """The combinations of whitened factors that read each concept apart from all others.

    By Woodbury's identity, with M = (I + overlaps)⁻¹, concept i's rows are M[i, i]⁻¹ M[i, :].
    """
    identity = np.eye(len(overlaps), dtype=overlaps.dtype)
    # Adding what centred factors cannot see keeps M[i, i] well conditioned, and changes nothing.
    shared_by_present = same_concept * jnp.outer(present, present) / counts[:, None]
    unseen = shared_by_present + identity * (1 - present)[:, None]
    level = jnp.sum(same_concept * jnp.diag(overlaps)[None, :], axis=1) / counts
    mixing = _solve(overlaps + level[:, None] * unseen, 1.0, jnp.asarray(identity))
    return _solve(mixing * same_concept, 0.0, mixing)


def _solve(matrix: Array, ridge: ArrayLike, right: Array) -> Array:
    """`(matrix + ridge I)⁻¹ @ right`, for a symmetric matrix."""
    system = matrix + ridge * jnp.eye(len(matrix), dtype=matrix.dtype)
    return cho_solve((jnp.linalg.cholesky(system), True), right)


def _oracle_ridge(scatter: Array, trace: Array, freedom: Array, dim: ArrayLike) -> Array:
    """What to add to R, by the oracle approximating shrinkage of Chen et al. (2010)."""
    squares = jnp.sum(jnp.square(scatter))
    noise = squares + trace**2
    excess = (jnp.maximum(freedom, 0) + 1) * (squares - trace**2 / dim) - noise
    odds = noise / jnp.where(excess > 0, excess, 1)
    return jnp.where(excess > 0, jnp.minimum(odds, _LARGEST_RIDGE), _LARGEST_RIDGE) * trace / dim


class Factor(Learner):
    """`fit_factor`: a closed form that is meant for combinations that the support lacks."""

    axes: ClassVar = "principal"
    joint: ClassVar = True
    random: ClassVar = False
    advice: ClassVar = "Raise --shrinkage, or use --precision float64."
    shrinkage: ArrayLike | None = None
    _dim: ArrayLike | None = None

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> tuple[Readout, FitInfo]:
        readout = fit_factor(
            features,
            labels,
            sizes=sizes,
            shrinkage=self.shrinkage,
            row_weights=row_weights,
            dim=self._dim,
        )
        return readout, ended(readout, sizes, Status.CONVERGED)

    def prepare(self, pilot: Pilot) -> Learner:
        """Note the embeddings' own width, which principal axes and padding hide from a fit."""
        return replace(self, _dim=float(len(pilot.features.mean)))
