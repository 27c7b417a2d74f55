"""How much the factor readout adds to the residuals' covariance R, which few rows determine badly.

Residuals here are (rows, dim), each times the root of its row's share, so R = residualsᵀ residuals.
"""

from typing import NamedTuple

import jax
import numpy as np

from compjax.arrays import Numbers, Scalar, namespace, traced

CANDIDATES = np.logspace(-7, 1, 33)
"""The shrinkages among which a support chooses."""

# Of the residuals' mean variance. More would drown the other concepts' factors too.
_LARGEST_RIDGE = 4.0
_LEAST_ORACLE_SHRINKAGE = 0.01
# In each half. The eigendecomposition costs the cube of this.
_MOST_ROWS = 192
# A smaller share of the variance is only the rounding of embeddings that were float32.
_LEAST_VARIANCE = 1e-13


class Additive(NamedTuple):
    """The least-squares fit of rows by a mean plus one factor for each concept's value."""

    factors: Numbers
    """(values, dim). Centred within each concept, and 0 for an absent value."""
    grid_mean: Numbers
    residuals: Numbers
    squares: Numbers
    """Each residual's squared length."""
    present: Numbers
    """1 for each value that the support has, and else 0."""
    shares: Numbers
    """The rows' weights, which sum to 1."""
    parameters: Scalar
    """How many degrees of freedom the fit takes from the rows."""


def likeliest_shrinkage(model: Additive, dim: Scalar, mean_variance: Scalar) -> Scalar:
    """The candidate with which half of the residuals make the other half most likely.

    The likelihood is a Gaussian's, whose covariance is any multiple of the first half's scatter
    plus shrinkage · mean_variance · I. It weighs each direction's error against that direction's
    own variance, so loud directions count no more than quiet ones. The ridge acts as a prior,
    whose strength does not depend on the number of rows, so it suits all of them too.

    The choice depends neither on the order of the rows nor on the axes of the features.
    """
    xp = namespace(model, dim, mean_variance)
    if traced(model, dim, mean_variance):
        # The choice is constant between its jumps.
        model, dim, mean_variance = jax.lax.stop_gradient((model, dim, mean_variance))
    known, held_out = _halves(model)
    variances, axes = _principal_axes(known)
    coordinates = held_out @ axes
    along_axes = xp.sum(xp.square(coordinates), axis=0)
    beside_axes = xp.sum(xp.square(held_out - coordinates @ axes.T))

    # Directions in which nothing varies, such as columns of zeros, would ask for no ridge at all.
    factors = model.factors
    factors_beside = xp.sum(xp.square(factors - (factors @ axes) @ axes.T))
    total = xp.sum(along_axes) + xp.sum(xp.square(factors))
    axes_span_all = beside_axes + factors_beside <= _negligible(known) * total
    most_directions = xp.minimum(dim, xp.sum(model.shares > 0))
    directions = xp.where(axes_span_all, xp.sum(variances > 0), most_directions)

    candidates = xp.asarray(CANDIDATES, known.dtype)
    ridges = candidates * mean_variance
    # (ridges, axes), in units of the ridge
    spreads = 1 + variances / ridges[:, None]
    distances = xp.sum(along_axes / spreads, axis=1) + beside_axes + xp.finfo(known.dtype).tiny
    misfits = xp.sum(xp.log(spreads), axis=1) + directions * xp.log(distances)
    noise = xp.sum(model.squares)
    is_allowed = ridges * xp.where(axes_span_all, directions, dim) <= _LARGEST_RIDGE * noise
    # Without noise no candidate is allowed, and this gives the first.
    return candidates[xp.argmin(xp.where(is_allowed, misfits, xp.inf))]


def _halves(model: Additive) -> tuple[Numbers, Numbers]:
    """Residuals from either side of a plane.

    Copies and similar rows then stay together. Parted, they would predict each other, and seem to
    need no shrinkage.
    """
    residuals = model.residuals
    xp = namespace(residuals)
    has_weight = model.shares > 0
    # The residuals' skew: any direction would do that turns with the features.
    normal = model.squares @ residuals
    order = xp.argsort(xp.where(has_weight, residuals @ normal, xp.inf))
    rows = xp.sum(has_weight)
    # It is the freedom that is halved: as many rows as it has would span all other residuals.
    border = xp.maximum((rows - model.parameters.astype(rows.dtype)) // 2, 1)

    def evenly_from(start: Scalar, count: Scalar) -> Numbers:
        """Rows of zeros keep the shape fixed, where there are too few."""
        places = xp.arange(min(len(residuals), _MOST_ROWS))
        if not traced(count):
            places = places[:count]
        steps = places * xp.maximum(count, len(places)) // max(len(places), 1)
        chosen = order[xp.minimum(start + steps, len(order) - 1)]
        return residuals[chosen] * (places < count)[:, None]

    return evenly_from(0, border), evenly_from(border, rows - border)


def _principal_axes(rows: Numbers) -> tuple[Numbers, Numbers]:
    """The eigenvalues of the rows' scatter, and its (dim, axes) vectors. Negligible ones are 0."""
    xp = namespace(rows)
    is_wide = len(rows) < rows.shape[1]
    variances, vectors = xp.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    counts = variances > _negligible(rows) * variances[-1]
    if is_wide:
        vectors = rows.T @ (vectors / xp.sqrt(xp.where(counts, variances, 1)))
    return variances * counts, vectors * counts


def _negligible(rows: Numbers) -> float:
    """The share of these rows' variance that rounding errors can have."""
    return max(16 * float(np.finfo(rows.dtype).eps), _LEAST_VARIANCE)


def oracle_shrinkage(
    model: Additive, scatter: Numbers, dim: Scalar, mean_variance: Scalar
) -> Scalar:
    """The oracle approximating shrinkage of Chen et al. (2010), and at least 0.01.

    It follows the total variance, so a few loud directions make it drown all others.

    Args:
        model: The additive fit.
        scatter: R, or the products of the residuals with each other.
        dim: The embeddings' width.
        mean_variance: What a shrinkage is a multiple of.
    """
    xp = namespace(model, dim)
    freedom = 1 / xp.sum(xp.square(model.shares)) - model.parameters
    trace = xp.trace(scatter)
    squares = xp.sum(xp.square(scatter))
    noise = squares + trace**2
    excess = (xp.maximum(freedom, 0) + 1) * (squares - trace**2 / dim) - noise
    odds = noise / xp.where(excess > 0, excess, 1)
    ridge = xp.where(excess > 0, xp.minimum(odds, _LARGEST_RIDGE), _LARGEST_RIDGE) * trace / dim
    return xp.maximum(ridge / mean_variance, _LEAST_ORACLE_SHRINKAGE)
