"""A pair of concepts' twin: the same embeddings, without that pair's interaction."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from compjax.metrics.factors import one_hot_design

# Steps between values are compared for this many pairs of values at most.
_MOST_STEPS = 300


class PairModel(NamedTuple):
    """Orthonormal bases of a term for each combination, and of what other concepts add to that."""

    combinations: sparse.csr_array
    others: np.ndarray
    additive: np.ndarray
    """Of the additive model, in the coordinates of those two."""

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        return np.vstack([self.combinations.T @ rows, self.others.T @ rows])

    def rows(self, coordinates: np.ndarray) -> np.ndarray:
        first, rest = np.split(coordinates.astype(self.others.dtype), [self.combinations.shape[1]])
        return self.combinations @ first + self.others @ rest


def pair_model(combinations: np.ndarray, labels: np.ndarray, dtype: np.dtype) -> PairModel:
    """`combinations` has each row's code, and `labels` all concepts and nuisances."""
    members = _members(combinations)
    design = one_hot_design(labels, tuple((labels.max(axis=0) + 1).tolist()))
    shared = (members.T @ design).toarray()
    gram = (design.T @ design).toarray()
    whitening = _whitening(gram - shared.T @ shared, len(labels))
    others = design @ whitening - members @ (shared @ whitening)
    additive = np.vstack([shared, others.T @ design]) @ _whitening(gram, len(labels))
    return PairModel(members.astype(dtype), others.astype(dtype), additive)


def twin(
    embeddings: np.ndarray, model: PairModel, units: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """x - T(x) + T(e), where T is the pair's term beyond all factors, and e is Gaussian noise.

    The noise is like what the term leaves, both between units (groups or scenes) and within them.
    None where nothing is left to tell an interaction from noise.
    """
    coordinates = model.coordinates(embeddings)
    residuals, members = (
        embeddings - model.rows(coordinates),
        _members(units).astype(embeddings.dtype),
    )
    rows, count = members.shape
    noise = rng.standard_normal(embeddings.shape, embeddings.dtype)
    # Each stratum: its residuals, their degrees of freedom, and its part of white noise.
    strata = [(residuals, float(rows - len(coordinates)), noise)]
    if count < rows:
        overlap = ((members.T @ model.combinations) ** 2).sum() + np.square(
            members.T @ model.others
        ).sum()
        between, shared = members.T @ residuals, members @ (members.T @ noise)
        within = residuals - members @ between, strata[0][1] - (count - overlap), noise - shared
        strata = [(between, count - overlap, shared), within]
    roots = [
        _covariance_root(part, float(freedom)) for part, freedom, _ in strata if freedom >= 0.5
    ]
    if not roots:
        return None
    parts = zip(strata, roots * 2, strict=False)
    change = sum(model.coordinates(white) @ root.T for (_, _, white), root in parts) - coordinates
    return embeddings + model.rows(change - model.additive @ (model.additive.T @ change))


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
    design = one_hot_design(labels, tuple((labels.max(axis=0) + 1).tolist()))
    factors = np.linalg.lstsq(model.others.T @ design, model.others.T @ embeddings, rcond=1e-5)[0]
    sums = model.combinations.T @ embeddings - (model.combinations.T @ design) @ factors
    means = sums / model.combinations.sum(axis=0)[:, None]
    shortest, cosines = 1e-5 * np.sqrt(embeddings.var(axis=0).sum()), []
    for own, other in (values.T, values.T[::-1]):
        places = np.full((own.max() + 1, other.max() + 1), -1)
        places[own, other] = np.arange(len(values))
        total = count = 0.0
        for ends in rng.permutation(np.column_stack(np.triu_indices(len(places), 1)))[:_MOST_STEPS]:
            start, end = places[ends][:, (places[ends] >= 0).all(axis=0)]
            lengths = np.linalg.norm(steps := means[end] - means[start], axis=1)
            units = steps[lengths > shortest] / lengths[lengths > shortest, None]
            total += np.square(units.sum(axis=0)).sum() - len(units)
            count += len(units) * (len(units) - 1)
        cosines += [total / count] if count else []
    return float(np.mean(cosines)) if cosines else np.nan


def _members(codes: np.ndarray) -> sparse.csr_array:
    """Orthonormal columns, one for each code that occurs."""
    _, codes, counts = np.unique(codes, return_inverse=True, return_counts=True)
    return sparse.csr_array((counts[codes] ** -0.5, codes, np.arange(len(codes) + 1)))


def _whitening(gram: np.ndarray, rows: int) -> np.ndarray:
    variances, vectors = np.linalg.eigh(gram)
    kept = variances > 1e-11 * rows
    return vectors[:, kept] / np.sqrt(variances[kept])


def _covariance_root(residuals: np.ndarray, freedom: float) -> np.ndarray:
    """A Cholesky factor of Ledoit and Wolf's estimate, on the true degrees of freedom."""
    rows, dim = residuals.shape
    covariance = (residuals.T @ residuals).astype(float) / freedom
    mean, squares = np.trace(covariance) / dim, np.square(covariance).sum()
    lengths = np.einsum("ij,ij->i", residuals, residuals).astype(float) * rows / freedom
    error, spread = (np.mean(lengths**2) - squares) / freedom, squares - dim * mean**2
    # The floor keeps what float32 has summed positive definite.
    shrinkage = np.clip(error / spread, min(1e-6 * dim, 0.01), 1) if spread > 0 else 1
    if not mean > 0:
        return covariance
    return np.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * mean * np.eye(dim))
