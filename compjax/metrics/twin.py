"""A pair of concepts' twins: the same embeddings, made to meet the conditions for composition.

The twin lacks the pair's interaction. In an orthogonal twin, one of the two concepts also has
directions of its own.

Whatever is taken out holds some noise, so as much noise must be put back. It is the same term, as
the fit finds it in the residuals once half of them have changed sign. That noise is moved, and not
copied: a readout learns the residuals' directions, and in wide embeddings it would cancel a copy.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from compjax.arrays import row_products, safe_divide
from compjax.metrics.pair_model import ROUNDING, PairFit, Predictors
from compjax.threads import blas_threads_for

Term = Callable[[np.ndarray], np.ndarray]
"""Picks one term of a fit. It takes and gives coordinates of the `PairModel`."""


class Twins:
    """The twins that follow from one fit of a pair. Some unit must have a residual in that fit.

    Args:
        embeddings: The (rows, dim) numbers that were fitted.
        combinations: Each row's.
        units: Each row's code from 0. The rows of a unit may share noise.
    """

    def __init__(
        self,
        embeddings: np.ndarray,
        fit: PairFit,
        predictors: Predictors,
        combinations: np.ndarray,
        units: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._embeddings = embeddings
        self._model = fit.model
        self._predictors = predictors
        self._rng = rng

        signs = _balanced_signs(combinations, units, rng)
        # The fit has taken a share of the noise, which is made up for.
        kept_shares = fit.model.kept_shares(combinations, signs)[combinations]
        flips = safe_divide(signs, np.sqrt(kept_shares), 0)
        self._flips = flips[:, None].astype(embeddings.dtype)
        noise = fit.residuals * self._flips
        without_noise = np.flatnonzero(kept_shares == 0)
        if len(without_noise):
            noise[without_noise] = _borrowed_noise(fit, units, without_noise, rng)
        self._of_embeddings = fit.model.coordinates(embeddings)
        self._of_noise = fit.model.coordinates(noise)

        # The noise's factors are measured against this, so they must have no part in it.
        in_factors = self._of_noise - fit.model.pair_term(self._of_noise)
        others = (fit.residuals - self._in_residuals(in_factors)) * fit.trust
        freedom = len(units) - sum(fit.model.additive.shape)
        self._variances, self._axes = _spectrum(others, freedom, embeddings)

    @cached_property
    def additive(self) -> np.ndarray:
        """The twin x - T(x) + c T(e), where T is the pair's term and e is noise."""
        change = self._to_noise(self._model.pair_term)
        return np.add(change, self._embeddings, out=change)

    def orthogonal(self, concept: int) -> np.ndarray:
        """The twin, with a concept's factors moved to new columns: one for each value but one.

        There they stand as far above the noise as they did.
        """
        model, codes = self._model, self._predictors.codes[:, concept]
        to_factors = model.to_factors[self._predictors.columns_of(concept)]
        to_factors = to_factors - to_factors.mean(axis=0)
        of_values = model.coordinates(np.eye(len(to_factors), dtype=model.scales.dtype)[codes])
        without = self._to_noise(lambda coordinates: of_values @ (to_factors @ coordinates))
        without += self.additive

        whitening = self._axes / np.sqrt(self._variances)
        found, noise = to_factors @ np.stack([self._of_embeddings, self._of_noise]) @ whitening
        # In wide embeddings, much of a fitted factor's length is noise.
        strengths, directions = np.linalg.eigh(found @ found.T - noise @ noise.T)
        # Centred factors have one direction fewer than values.
        moved = directions[:, 1:] * np.sqrt(np.maximum(strengths[1:], 0))
        new_columns = moved[codes] + self._rng.standard_normal((len(codes), moved.shape[1]))
        new_columns *= np.sqrt(np.median(self._variances))
        return np.hstack([without, new_columns.astype(without.dtype)])

    def _to_noise(self, term: Term) -> np.ndarray:
        """What must be added to the rows, so that a term of their fit holds nothing but noise."""
        found, noise = term(self._of_embeddings), term(self._of_noise)
        # On a balanced grid the other pairs' interactions are in the residuals, but in no term.
        share = min(safe_divide(np.linalg.norm(found), np.linalg.norm(noise), 1), 1)

        # Gaussian noise fills the gap that this leaves in the residuals.
        white = self._rng.standard_normal(noise.shape)
        filling = term(white * np.sqrt(self._variances) @ self._axes.T)
        filling *= safe_divide(np.linalg.norm(noise), np.linalg.norm(filling), 0)
        return self._in_residuals(filling - noise, plus_fitted=share * noise - found)

    def _in_residuals(
        self, coordinates: np.ndarray, plus_fitted: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """The residuals in which the fit would find this, once they have changed sign.

        The rows of the coordinates `plus_fitted` are added, which here takes no pass of its own.
        """
        rows = self._model.rows(coordinates)
        rows *= self._flips
        rows += self._model.rows(plus_fitted - self._model.coordinates(rows))
        return rows


def _balanced_signs(
    combinations: np.ndarray, units: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each row, its unit's sign. Half of each combination's units get 1, and half -1.

    The units that span several combinations are halved among themselves.
    """
    homes = np.zeros(units.max() + 1, int)
    homes[units] = combinations
    homes[units[homes[units] != combinations]] = -1
    signs = np.ones(len(homes))
    signs[np.lexsort((rng.random(len(homes)), homes))[::2]] = -1
    return signs[units]


def _borrowed_noise(
    fit: PairFit, units: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Noise for rows that have no residual to spare. Each of their units takes another's."""
    kept_shares = fit.model.kept_shares(units)
    lenders = rng.choice(np.flatnonzero(kept_shares), len(kept_shares))[units[rows]]
    sizes = np.bincount(units)
    starts = np.cumsum(sizes) - sizes
    lent = np.argsort(units, kind="stable")[starts[lenders] + rng.integers(sizes[lenders])]
    # A far row would not be known for one in its new place.
    return np.asarray(fit.residuals[lent] * fit.trust[lent] / np.sqrt(kept_shares[lenders, None]))


def _spectrum(
    residuals: np.ndarray, freedom: int, embeddings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the noise's covariance."""
    rows, dim = embeddings.shape
    with blas_threads_for(rows * dim * dim):
        variances, axes = np.linalg.eigh(_ledoit_wolf(residuals))
    variances *= rows / max(freedom, 1)
    # Without noise the twin would have no scale, and the new columns no size.
    typical = np.median(row_products(embeddings, embeddings)) / dim
    return np.maximum(variances, ROUNDING * typical + np.finfo(np.float32).tiny), axes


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
