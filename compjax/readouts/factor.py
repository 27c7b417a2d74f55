"""The factor readout: linear, but built for the whole grid and not for the support's share."""

import math
from dataclasses import replace
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, ArrayLike

from compjax.arrays import Numbers, Scalar, floats, like_numpy, namespace, root, traced
from compjax.numerics.stacking import concept_of_value, matmul, one_hot
from compjax.readouts.learner import Learner, Pilot
from compjax.readouts.readout import Readout
from compjax.readouts.shrinkage import Additive, likeliest_shrinkage, oracle_shrinkage
from compjax.readouts.status import FitInfo, Status, ended

Shrinkage = ArrayLike | Literal["oracle"] | None

# In mean lengths of a residual. A row whose residual is longer counts as if it were this long.
_LONGEST_RESIDUAL = 3.0
_CAPPING_ROUNDS = 3
# In rounding errors of the largest factor's square. With less, the concepts cannot be unmixed.
_LEAST_NOISE = 4096


def fit_factor(
    features: Numbers,
    labels: Numbers,
    *,
    sizes: tuple[int, ...],
    shrinkage: Shrinkage = None,
    row_weights: Numbers | None = None,
    dim: ArrayLike | None = None,
) -> Readout:
    """Fit the additive model, and read each concept as if all others were independent of it.

    With u(v) the factors, μ the grid's mean, R the residuals' covariance and Fⱼ the mean of
    u(v)u(v)ᵀ over concept j's values, concept i has Σ = R + Σ_{j≠i} Fⱼ + s·tr(R + ΣⱼFⱼ)/dim·I,
    weights w(v) = Σ⁻¹u(v), and biases -w(v)·(μ + u(v)/2).

    It works under `jit`, `vmap` and `grad`, to which the default s is a constant. Otherwise NumPy
    computes it, in float64.

    Args:
        features: The support's (rows, dim) embeddings. The result has their type.
        labels: (rows, concepts) codes, from 0.
        sizes: Each concept's number of values. Static under `jit`.
        shrinkage: s, above 0, or "oracle" for the estimate of Chen et al. (2010). By default,
            outlying rows lose weight, and s is the likeliest for held-out residuals.
        row_weights: Relative weights, (rows,) or (rows, concepts). Those of several concepts are
            averaged. 0 marks padding.
        dim: The embeddings' width, if `features` leaves out directions in which nothing varies.

    >>> cells = jnp.array([[0, 0], [1, 0], [0, 1]])
    >>> readout = fit_factor(cells @ jnp.array([[1.0, 0], [3, 1]]), cells, sizes=(2, 2))
    >>> (readout.weights @ jnp.array([4.0, 1]) + readout.bias).reshape(2, 2).argmax(1).tolist()
    [1, 1]
    """
    if isinstance(shrinkage, str) and shrinkage != "oracle":
        raise ValueError(f"The shrinkage is a number, 'oracle' or None, not {shrinkage!r}.")
    dim = features.shape[1] if dim is None else dim
    row_weights = np.ones(len(features)) if row_weights is None else row_weights
    if traced(features, labels, shrinkage, row_weights, dim):
        rows = jnp.asarray(features, jnp.result_type(features, jnp.float32))
        with like_numpy():
            shares = _shares(jnp.asarray(row_weights, rows.dtype))
            return _fit(rows, jnp.asarray(labels), shares, sizes, shrinkage, dim)

    readout = _fit_on_host(features, labels, row_weights, sizes, shrinkage, dim)
    xp = jnp if isinstance(features, jax.Array) else np
    dtype = jnp.promote_types(features.dtype, np.float32)
    return Readout(xp.asarray(readout.weights, dtype), xp.asarray(readout.bias, dtype))


def _fit_on_host(
    features: Numbers,
    labels: Numbers,
    row_weights: Numbers,
    sizes: tuple[int, ...],
    shrinkage: Shrinkage,
    dim: Scalar,
) -> Readout:
    """As on a device, a fit that fails gives NaN, for its status to report."""
    if shrinkage is not None and not isinstance(shrinkage, str):
        shrinkage = floats(shrinkage)
    try:
        with np.errstate(all="ignore"):
            shares = _shares(floats(row_weights))
            return _fit(floats(features), np.asarray(labels), shares, sizes, shrinkage, floats(dim))
    except np.linalg.LinAlgError:
        weights: Numbers = np.full((sum(sizes), features.shape[1]), np.nan)
        return Readout(weights, weights[:, 0])


def _shares(row_weights: Numbers) -> Numbers:
    """One weight for each row. They sum to 1."""
    by_concept = row_weights.reshape(len(row_weights), -1)
    return (by_concept / by_concept.sum(axis=0)).mean(axis=1)


def _fit(
    features: Numbers,
    labels: Numbers,
    shares: Numbers,
    sizes: tuple[int, ...],
    shrinkage: Shrinkage,
    dim: Scalar,
) -> Readout:
    xp = namespace(features, labels, shares, shrinkage, dim)
    members = one_hot(labels, sizes).astype(shares.dtype)
    model = _fit_additive(features, members, shares)
    if shrinkage is None:
        trust = _trust_in_rows(model)
        if traced(trust) or np.any(trust < 1):
            model = _fit_additive(features, members, _shares(trust * shares))

    same_concept = concept_of_value(sizes)[:, None] == concept_of_value(sizes)[None, :]
    # For each value, how many its concept has in the support.
    counts = xp.sum(same_concept * model.present, axis=1)
    scaled = model.factors / xp.sqrt(counts)[:, None]
    whitened = _whitened(scaled, model, shrinkage, dim)
    if shrinkage is None:
        # Rows without noise are given as much as the precision needs.
        largest_overlap = xp.max(xp.sum(scaled * whitened, axis=1))
        whitened /= xp.maximum(1, _LEAST_NOISE * xp.finfo(scaled.dtype).eps * largest_overlap)
    unmixing = _unmixing(scaled @ whitened.T, same_concept, model.present, counts)
    weights = (unmixing @ whitened) * (xp.sqrt(counts) * model.present)[:, None]
    bias = -xp.sum(weights * (model.grid_mean + model.factors / 2), axis=1)
    return Readout(weights, xp.where(model.present > 0, bias, -xp.inf))


def _fit_additive(features: Numbers, members: Numbers, shares: Numbers) -> Additive:
    """`members` is the labels as (values, rows) zeros and ones."""
    masses = members @ shares
    mean = shares @ features
    present = (masses > 0).astype(shares.dtype)
    roots = root(shares)
    design = (members - masses[:, None]) * roots
    # NumPy works in place here, which saves it a third of this function's time.
    rows = features - mean
    rows *= roots[:, None]
    gram = design @ design.T
    # The shortest solution: it is centred within each concept, and 0 for an absent value.
    inverse, rank = _traced_pseudoinverse(gram) if traced(gram) else _pseudoinverse(gram)
    factors = (inverse @ (design @ rows)) * present[:, None]
    rows -= design.T @ factors
    return Additive(
        factors=factors,
        grid_mean=mean - masses @ factors,
        residuals=rows,
        squares=namespace(rows).einsum("ij,ij->i", rows, rows),
        present=present,
        shares=shares,
        parameters=1 + rank,
    )


def _pseudoinverse(gram: Numbers) -> tuple[Numbers, Scalar]:
    """Of a Gram matrix, with its rank. `jnp.linalg.pinv` would compile a sort and its gathers."""
    xp = namespace(gram)
    values, vectors = xp.linalg.eigh(gram)
    # NumPy's sums of many rows leave more than a few of float64's rounding errors.
    kept = values > max(32 * xp.finfo(gram.dtype).eps, 1e-11) * values[-1]
    inverses = xp.where(kept, 1 / values, 0)
    return (vectors * inverses) @ vectors.T, xp.sum(kept, dtype=gram.dtype)


@jax.custom_jvp
def _traced_pseudoinverse(gram: Array) -> tuple[Array, Array]:
    with like_numpy():
        return _pseudoinverse(gram)


@_traced_pseudoinverse.defjvp
def _pseudoinverse_change(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Positive row weights do not move the null space, so this is an inverse's derivative."""
    inverse, rank = _traced_pseudoinverse(*primals)
    (change,) = tangents
    return (inverse, rank), (-matmul(matmul(inverse, change), inverse), jnp.zeros_like(rank))


def _trust_in_rows(model: Additive) -> Numbers:
    """1 for most rows. A far row gets so little that it adds no more to R than a nearer one."""
    xp, shares = namespace(model), model.shares
    lengths = root(model.squares / xp.where(shares > 0, shares, 1))
    # The far rows would lift the mean, so it is taken again with their lengths capped.
    longest = xp.inf
    for _ in range(_CAPPING_ROUNDS):
        longest = _LONGEST_RESIDUAL * xp.sum(shares * xp.minimum(lengths, longest))
    is_far = lengths > longest
    return xp.where(is_far, longest / xp.where(is_far, lengths, 1), 1) ** 2


def _whitened(scaled: Numbers, model: Additive, shrinkage: Shrinkage, dim: Scalar) -> Numbers:
    """The scaled factors, times the inverse of R with its shrinkage."""
    xp = namespace(scaled, shrinkage, dim)
    residuals = model.residuals
    is_wide = len(residuals) < residuals.shape[1]
    scatter = residuals @ residuals.T if is_wide else residuals.T @ residuals
    variance = (xp.trace(scatter) + xp.sum(xp.square(scaled))) / dim
    variance = xp.where(variance > 0, variance, 1)
    if shrinkage is None:
        shrinkage = likeliest_shrinkage(model, dim, variance)
    elif isinstance(shrinkage, str):
        shrinkage = oracle_shrinkage(model, scatter, dim, variance)

    # A smaller ridge would be lost among the scatter's rounding errors.
    rounding = 2 * math.sqrt(len(scatter)) * xp.finfo(scatter.dtype).eps * xp.diag(scatter)
    if not is_wide:
        return _solve(scatter, xp.maximum(shrinkage * variance, rounding), scaled.T).T
    ridge = xp.maximum(shrinkage * variance, xp.max(rounding))
    explained = _solve(scatter, ridge, residuals @ scaled.T).T @ residuals
    return (scaled - explained) / ridge


def _unmixing(
    overlaps: Numbers, same_concept: np.ndarray, present: Numbers, counts: Numbers
) -> Numbers:
    """The combinations of whitened factors that read each concept apart from all others.

    By Woodbury's identity, with M = (I + overlaps)⁻¹, concept i's rows are M[i, i]⁻¹ M[i, :].
    """
    xp = namespace(overlaps)
    identity = xp.eye(len(overlaps), dtype=overlaps.dtype)
    # Adding what centred factors cannot see keeps M[i, i] well conditioned, and changes nothing.
    shared_by_present = same_concept * xp.outer(present, present) / counts[:, None]
    unseen = shared_by_present + identity * (1 - present)[:, None]
    level = xp.sum(same_concept * xp.diag(overlaps), axis=1) / counts
    mixing = _solve(overlaps + level[:, None] * unseen, 1.0, identity)
    return _solve(mixing * same_concept, 0.0, mixing)


def _solve(matrix: Numbers, ridge: Numbers, right: Numbers) -> Numbers:
    """`(matrix + diag(ridge))⁻¹ @ right`, for a symmetric matrix."""
    xp = namespace(matrix, ridge)
    system = matrix + xp.diag(xp.broadcast_to(ridge, len(matrix)))
    if traced(system, right):
        return cho_solve((jnp.linalg.cholesky(system), True), right)
    # SciPy's Cholesky solver would keep other threads waiting.
    return np.linalg.solve(system, right)


class Factor(Learner):
    """`fit_factor`: a closed form that is meant for combinations that the support lacks."""

    backends: ClassVar = ("jax", "numpy")
    axes: ClassVar = "principal"
    joint: ClassVar = True
    random: ClassVar = False
    advice: ClassVar = "Raise --shrinkage, or use --precision float64."
    shrinkage: Shrinkage = None
    _dim: ArrayLike | None = None

    def fit(
        self,
        key: Numbers,
        features: Numbers,
        labels: Numbers,
        *,
        sizes: tuple[int, ...],
        row_weights: Numbers,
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
