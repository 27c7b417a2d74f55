"""How much the factor readout adds to the residuals' covariance, which few rows determine badly.

All residuals here are (rows, dim), each times the root of its row's share, so that their
covariance is `residuals.T @ residuals`.
"""

import jax
import numpy as np

from compjax.arrays import Numbers, Scalar, keep, namespace, root, traced

CANDIDATES = np.logspace(-7, 1, 33)
"""The shrinkages among which a support chooses."""

# Of the residuals' mean variance. More would drown the other concepts' factors too.
_LARGEST_RIDGE = 4.0
_LEAST_ORACLE_SHRINKAGE = 0.01
# Half of the rows determine half of the columns as well as all rows do all, in an eighth of the
# time. Of fewer columns, half might miss the quiet directions.
_WIDEST_IN_FULL = 128
# A column with a smaller share of the variance holds only the rounding errors of float32.
_EMPTY_COLUMN = 1e-13


def likeliest_shrinkage(
    residuals: Numbers,
    has_weight: Numbers,
    parameters: Scalar,
    column_variances: Numbers,
    mean_variance: Scalar,
) -> Scalar:
    """The candidate with which half of the residuals make the other half most likely.

    The model is a Gaussian whose covariance is any multiple of R + shrinkage · mean_variance · I.
    Its likelihood weighs each direction's error against that direction's own variance, so loud
    directions count no more than quiet ones.

    Args:
        residuals: Of the additive model.
        has_weight: False for the rows that only pad the support.
        parameters: How many degrees of freedom that model took.
        column_variances: The features' own. Columns without any only pad them, and do not count.
        mean_variance: What a shrinkage is a multiple of.
    """
    given = (residuals, column_variances, mean_variance)
    xp = namespace(given)
    if traced(given):
        # The choice is constant between its jumps.
        residuals, column_variances, mean_variance = jax.lax.stop_gradient(given)
    candidates = xp.asarray(CANDIDATES, residuals.dtype)
    ridges = candidates * mean_variance
    varies = column_variances > _EMPTY_COLUMN * xp.sum(column_variances)
    noise = xp.einsum("ij,ij->j", residuals, residuals)
    largest_ridge = _LARGEST_RIDGE * xp.sum(noise) / xp.maximum(xp.sum(varies), 1)

    # Copies and similar rows lie at about one height. Parted, they would predict each other.
    deviations = xp.where(varies & (noise > 0), root(noise), xp.inf)
    heights = xp.where(has_weight, residuals @ (1 / deviations), -xp.inf)
    # It is the freedom that is halved: as many rows as it has would span all other residuals.
    rows = xp.sum(has_weight, dtype=residuals.dtype)
    known_rows = xp.maximum((rows - parameters) // 2, 1)
    is_known = heights >= xp.sort(heights)[-known_rows.astype(int)]

    step = 1 if residuals.shape[1] <= _WIDEST_IN_FULL else 2
    columns = residuals[:, ::step].T
    known, held_out = keep(columns, is_known), keep(columns, ~is_known)
    # The scatter of a share of the rows is that share of R.
    misfits = _misfits(known, held_out, ridges * known_rows / rows, xp.sum(varies[::step]))
    # Without noise no candidate is allowed, and this gives the first.
    return candidates[xp.argmin(xp.where(ridges <= largest_ridge, misfits, xp.inf))]


def _misfits(known: Numbers, held_out: Numbers, ridges: Numbers, dim: Scalar) -> Numbers:
    """For each ridge, the held-out rows' negative log likelihood, up to constants.

    Both sets of residuals are (dim, rows). One eigendecomposition serves all ridges.
    """
    xp = namespace(known, held_out)
    precision = xp.finfo(known.dtype)
    is_wide = known.shape[1] < known.shape[0]
    eigenvalues, vectors = xp.linalg.eigh(known.T @ known if is_wide else known @ known.T)
    # (ridges, eigenvalues), in units of the ridge
    variances = 1 + xp.maximum(eigenvalues, 0) / ridges[:, None]
    if is_wide:
        total = xp.sum(xp.square(held_out))
        along_rows = xp.sum(xp.square(vectors.T @ (known.T @ held_out)), axis=1)
        explained = xp.sum(along_rows / variances, axis=1) / ridges
        distances = xp.maximum(total - explained, 16 * precision.eps * total)
    else:
        along_axes = xp.sum(xp.square(vectors.T @ held_out), axis=1)
        distances = xp.sum(along_axes / variances, axis=1)
    return xp.sum(xp.log(variances), axis=1) + dim * xp.log(distances + precision.tiny)


def oracle_shrinkage(
    scatter: Numbers, freedom: Scalar, dim: Scalar, mean_variance: Scalar
) -> Scalar:
    """The oracle approximating shrinkage of Chen et al. (2010), and at least 0.01.

    It follows the total variance, so a few loud directions make it drown all others.

    Args:
        scatter: The residuals' covariance, or the products of their rows.
        freedom: Their degrees of freedom.
        dim: The embeddings' width.
        mean_variance: What a shrinkage is a multiple of.
    """
    xp = namespace(scatter, freedom, dim)
    trace = xp.trace(scatter)
    squares = xp.sum(xp.square(scatter))
    noise = squares + trace**2
    excess = (xp.maximum(freedom, 0) + 1) * (squares - trace**2 / dim) - noise
    odds = noise / xp.where(excess > 0, excess, 1)
    ridge = xp.where(excess > 0, xp.minimum(odds, _LARGEST_RIDGE), _LARGEST_RIDGE) * trace / dim
    return xp.maximum(ridge / mean_variance, _LEAST_ORACLE_SHRINKAGE)
