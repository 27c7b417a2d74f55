"""A pair of concepts' twin: the same embeddings, without that pair's interaction."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from compjax.arrays import row_products
from compjax.metrics.cells import whitening_of
from compjax.metrics.factors import one_hot_design
from compjax.numerics.blocks import sums_by
from compjax.threads import blas_threads_for

# Steps between values are compared for this many pairs of values at most.
_MOST_STEPS = 300
# A step this much shorter than the embeddings' spread has no direction.
_SHORTEST_STEP = 1e-5


class PairModel(NamedTuple):
    """Orthonormal bases of a term for each combination, and of what other concepts add to that."""

    combinations: sparse.csr_array
    others: np.ndarray
    additive: np.ndarray
    """Of the additive model, in the coordinates of those two."""

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Project (rows, dim) numbers on both bases."""
        return np.vstack([self.combinations.T @ rows, self.others.T @ rows])

    def rows(self, coordinates: np.ndarray) -> np.ndarray:
        """The (rows, dim) numbers that have these coordinates."""
        first, rest = np.split(coordinates.astype(self.others.dtype), [self.combinations.shape[1]])
        return self.combinations @ first + self.others @ rest


class _Stratum(NamedTuple):
    """What varies between units, or within them."""

    residuals: np.ndarray
    freedom: float
    white_noise: np.ndarray
    """Its part of the (rows, dim) noise that was drawn."""


def pair_model(
    combinations: np.ndarray, labels: np.ndarray, dtype: np.dtype, scales: np.ndarray | None = None
) -> PairModel:
    """Build the bases from each row's combination, and its labels of all concepts and nuisances.

    With `scales`, the model is for embeddings whose rows have been multiplied by them.
    """
    members = _orthonormal_members(combinations)
    design = _design(labels)
    if scales is not None:
        scaling = sparse.diags_array(scales.astype(float))
        members = scaling @ members
        members = (members @ sparse.diags_array(members.power(2).sum(axis=0) ** -0.5)).tocsr()
        design = (scaling @ design).tocsr()
    shared = (members.T @ design).toarray()
    gram = (design.T @ design).toarray()
    whitening = whitening_of(gram - shared.T @ shared, len(labels))
    others = design @ whitening - members @ (shared @ whitening)
    additive = np.vstack([shared, others.T @ design]) @ whitening_of(gram, len(labels))
    return PairModel(members.astype(dtype), others.astype(dtype), additive)


def twin(
    embeddings: np.ndarray, model: PairModel, units: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """x - T(x) + T(e), where T is the pair's term beyond all factors, and e is Gaussian noise.

    The noise is like what the term leaves, both between units (groups or scenes) and within them.
    None where nothing is left to tell an interaction from noise.
    """
    coordinates = model.coordinates(embeddings)
    residuals = embeddings - model.rows(coordinates)
    white_noise = rng.standard_normal(embeddings.shape, embeddings.dtype)
    strata = _strata(model, residuals, white_noise, units)
    measured = [stratum for stratum in strata if stratum.freedom >= 0.5]
    if not measured:
        return None
    with blas_threads_for(embeddings.size * embeddings.shape[1]):
        roots = [_covariance_root(stratum.residuals, stratum.freedom) for stratum in measured]
    if len(roots) < len(strata):
        roots *= 2  # A stratum that nothing measures gets the other's noise.
    noise = sum(
        model.coordinates(stratum.white_noise) @ root.T
        for stratum, root in zip(strata, roots, strict=True)
    )
    change = noise - coordinates
    return embeddings + model.rows(change - model.additive @ (model.additive.T @ change))


def equalising_scales(embeddings: np.ndarray, model: PairModel, units: np.ndarray) -> np.ndarray:
    """For each row, a factor that makes units of all sizes equally noisy, as `twin` assumes.

    What k rows share adds k times as much to their unit's variance as what each has alone.
    """
    _, row_units, sizes = np.unique(units, return_inverse=True, return_counts=True)
    residuals = embeddings - model.rows(model.coordinates(embeddings))
    unit_means = sums_by(row_units, residuals, len(sizes)) / sizes[:, None]
    within = np.square(residuals - unit_means[row_units]).sum()
    own = within / max(len(units) - len(sizes), 1)
    shared = np.mean(row_products(unit_means, unit_means) - own / sizes)
    if not shared > 0:
        return np.ones(len(units), embeddings.dtype)
    variances = sizes * shared + own
    return np.sqrt(variances.min() / variances)[row_units].astype(embeddings.dtype)


def parallelism(
    embeddings: np.ndarray,
    model: PairModel,
    values: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """The mean cosine between the same step in one concept, taken at two values of the other.

    `values` has each combination's two codes. Its mean is taken net of the other concepts' factors.
    """
    design = _design(labels)
    factors = np.linalg.lstsq(model.others.T @ design, model.others.T @ embeddings, rcond=1e-5)[0]
    sums = model.combinations.T @ embeddings - (model.combinations.T @ design) @ factors
    means = sums / model.combinations.sum(axis=0)[:, None]
    shortest = float(_SHORTEST_STEP * np.sqrt(embeddings.var(axis=0).sum()))
    first, second = values.T
    cosines = [
        _mean_cosine_of_steps(means, first, second, shortest, rng),
        _mean_cosine_of_steps(means, second, first, shortest, rng),
    ]
    defined = [cosine for cosine in cosines if cosine is not None]
    return float(np.mean(defined)) if defined else np.nan


def _strata(
    model: PairModel, residuals: np.ndarray, white_noise: np.ndarray, units: np.ndarray
) -> list[_Stratum]:
    """Split residuals and noise between and within units, if any unit has several rows."""
    members = _orthonormal_members(units).astype(residuals.dtype)
    rows, unit_count = members.shape
    freedom = float(rows - model.combinations.shape[1] - model.others.shape[1])
    if unit_count == rows:
        return [_Stratum(residuals, freedom, white_noise)]
    # How many of the model's dimensions lie between units.
    overlap = ((members.T @ model.combinations) ** 2).sum()
    overlap += np.square(members.T @ model.others).sum()
    between = _Stratum(
        residuals=members.T @ residuals,
        freedom=float(unit_count - overlap),
        white_noise=members @ (members.T @ white_noise),
    )
    within = _Stratum(
        residuals=residuals - members @ between.residuals,
        freedom=freedom - between.freedom,
        white_noise=white_noise - between.white_noise,
    )
    return [between, within]


def _mean_cosine_of_steps(
    means: np.ndarray,
    stepping: np.ndarray,
    fixed: np.ndarray,
    shortest: float,
    rng: np.random.Generator,
) -> float | None:
    """For steps in one concept. `stepping` and `fixed` have each combination's two codes."""
    # Where each combination's mean is, or -1 if it does not occur.
    places = np.full((stepping.max() + 1, fixed.max() + 1), -1)
    places[stepping, fixed] = np.arange(len(means))
    all_steps = np.column_stack(np.triu_indices(len(places), 1))
    total = 0.0
    count = 0
    for start, end in rng.permutation(all_steps)[:_MOST_STEPS]:
        has_both = (places[start] >= 0) & (places[end] >= 0)
        steps = means[places[end, has_both]] - means[places[start, has_both]]
        lengths = np.linalg.norm(steps, axis=1)
        directions = steps[lengths > shortest] / lengths[lengths > shortest, None]
        # The square of a sum has all products, and each direction's with itself is 1.
        total += np.square(directions.sum(axis=0)).sum() - len(directions)
        count += len(directions) * (len(directions) - 1)
    return float(total / count) if count else None


def _design(labels: np.ndarray) -> sparse.csr_array:
    return one_hot_design(labels, tuple((labels.max(axis=0) + 1).tolist()))


def _orthonormal_members(codes: np.ndarray) -> sparse.csr_array:
    """A column of length 1 for each code that occurs, equal on the rows that have it."""
    _, codes, counts = np.unique(codes, return_inverse=True, return_counts=True)
    return sparse.csr_array((counts[codes] ** -0.5, codes, np.arange(len(codes) + 1)))


def _covariance_root(residuals: np.ndarray, freedom: float) -> np.ndarray:
    """A Cholesky factor of Ledoit and Wolf's estimate, on the true degrees of freedom."""
    rows, dim = residuals.shape
    covariance = (residuals.T @ residuals).astype(float) / freedom
    mean_variance = np.trace(covariance) / dim
    if not mean_variance > 0:
        return covariance
    squares = np.square(covariance).sum()
    squared_lengths = row_products(residuals, residuals).astype(float) * rows / freedom
    sampling_error = (np.mean(squared_lengths**2) - squares) / freedom
    distance_from_sphere = squares - dim * mean_variance**2
    shrinkage = 1.0
    if distance_from_sphere > 0:
        # The floor keeps what float32 has summed positive definite.
        shrinkage = np.clip(sampling_error / distance_from_sphere, min(1e-6 * dim, 0.01), 1)
    shrunk = (1 - shrinkage) * covariance + shrinkage * mean_variance * np.eye(dim)
    return np.linalg.cholesky(shrunk)
