"""A pair of concepts' twins: the same embeddings, made to meet the conditions for composition.

The twin lacks the pair's interaction. In an orthogonal twin, one of the two concepts also has
directions of its own. Whatever is taken out holds some noise, so as much noise is put back.
"""

from functools import cached_property

import numpy as np

from compjax.arrays import row_products
from compjax.metrics.pair_model import ROUNDING, PairFit, Predictors
from compjax.threads import blas_threads_for

# With few groups, some signs cancel all noise. So the most typical of several draws is taken.
_DRAWS_OF_SIGNS = 7


class Twins:
    """The twins that follow from one fit of a pair. Some unit must have a residual in that fit.

    Args:
        embeddings: The (rows, dim) numbers that were fitted.
        units: Each row's code from 0. The rows of a unit may share noise.
    """

    def __init__(
        self,
        embeddings: np.ndarray,
        fit: PairFit,
        predictors: Predictors,
        units: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._embeddings = embeddings
        self._model = fit.model
        self._trust = fit.trust
        self._predictors = predictors
        self._rng = rng
        self._noise = _noise_of(fit, units, rng)
        self._of_embeddings = fit.model.coordinates(embeddings)
        self._of_noise = self._fit_with_random_signs(units)

    @cached_property
    def additive(self) -> np.ndarray:
        """The twin x - T(x) + c T(e), where T is the pair's term and e is noise.

        c is 1, or less where T(x) holds less noise than that: on a balanced grid, the other pairs'
        interactions are in the residuals, but not in T(x).
        """
        term = self._model.pair_term(self._of_embeddings)
        noise = self._model.pair_term(self._of_noise)
        if np.linalg.norm(noise) > np.linalg.norm(term):
            noise *= np.linalg.norm(term) / np.linalg.norm(noise)
        change = self._model.rows(noise - term)
        return np.add(change, self._embeddings, out=change)

    def orthogonal(self, concept: int) -> np.ndarray:
        """The twin, with a concept's factors moved to new columns: one for each value but one.

        There they stand as far above the noise as they did.
        """
        codes = self._predictors.codes[:, concept]
        factors = self._factors(self._of_embeddings, concept)
        removed = factors - self._factors(self._of_noise, concept)

        variances, axes = self._spectrum
        whitened = factors @ axes / np.sqrt(variances)
        strengths, directions = np.linalg.eigh(whitened @ whitened.T)
        # Centred factors leave the first direction empty.
        moved = directions[:, 1:] * np.sqrt(np.maximum(strengths[1:], 0))
        new_columns = moved[codes] + self._rng.standard_normal((len(codes), moved.shape[1]))
        new_columns *= np.sqrt(np.median(variances))

        dtype = self._embeddings.dtype
        return np.hstack([self.additive - removed.astype(dtype)[codes], new_columns.astype(dtype)])

    def _factors(self, coordinates: np.ndarray, concept: int) -> np.ndarray:
        """A concept's centred factors in the joint additive fit."""
        factors = self._model.to_factors[self._predictors.columns_of(concept)] @ coordinates
        return np.asarray(factors - factors.mean(axis=0))

    def _fit_with_random_signs(self, units: np.ndarray) -> np.ndarray:
        signs = self._rng.choice([-1, 1], (_DRAWS_OF_SIGNS, units.max() + 1, 1))
        fits = [
            self._model.coordinates(self._noise * own[units].astype(self._noise.dtype))
            for own in signs
        ]
        sizes = [np.linalg.norm(self._model.pair_term(fit)) for fit in fits]
        return fits[np.argsort(sizes)[_DRAWS_OF_SIGNS // 2]]

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of the noise's covariance."""
        rows, dim = self._noise.shape
        with blas_threads_for(rows * dim * dim):
            variances, axes = np.linalg.eigh(_ledoit_wolf(self._noise * self._trust))
        # Without noise the twin would have no scale, and the new columns no size.
        typical = np.median(row_products(self._embeddings, self._embeddings)) / dim
        return np.maximum(variances, ROUNDING * typical + np.finfo(np.float32).tiny), axes


def _noise_of(fit: PairFit, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The residuals, enlarged by what the fit took of each unit's noise.

    A unit that the fit leaves no residual, such as a combination's only row, borrows another's.
    """
    kept_shares = fit.model.kept_shares(units)
    has_noise = kept_shares > 0
    growth = np.where(has_noise, kept_shares, 1) ** -0.5
    noise = fit.residuals * growth[units, None].astype(fit.residuals.dtype)

    borrowing = np.flatnonzero(~has_noise[units])
    if len(borrowing):
        # A far row would not be known for one in its new place.
        lent = noise * fit.trust
        lenders = rng.choice(np.flatnonzero(has_noise), len(has_noise))[units[borrowing]]
        sizes = np.bincount(units)
        starts = np.cumsum(sizes) - sizes
        rows_by_unit = np.argsort(units, kind="stable")
        noise[borrowing] = lent[rows_by_unit[starts[lenders] + rng.integers(sizes[lenders])]]
    return noise


def _ledoit_wolf(noise: np.ndarray) -> np.ndarray:
    """The covariance of rows whose mean is 0, shrunk as by Ledoit and Wolf (2004)."""
    rows, dim = noise.shape
    covariance = (noise.T @ noise).astype(float) / rows
    mean_variance = np.trace(covariance) / dim
    squares = np.square(covariance).sum()
    sampling_error = (np.mean(row_products(noise, noise).astype(float) ** 2) - squares) / rows
    distance_from_sphere = squares - dim * mean_variance**2
    shrinkage = 1.0
    if distance_from_sphere > 0:
        # The floor keeps what float32 has summed positive definite.
        shrinkage = np.clip(sampling_error / distance_from_sphere, min(1e-6 * dim, 0.01), 1)
    return np.asarray((1 - shrinkage) * covariance + shrinkage * mean_variance * np.eye(dim))
