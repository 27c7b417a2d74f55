"""How the factors lie: angles between concepts, and the dimensions that each one spans."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import subspace_angles

from compjax.messages import InputError
from compjax.metrics.factors import Factors
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.transfer import share
from compjax.readouts.stacking import first_values

# A factor has no direction when it is this much shorter than the embeddings' spread, or than its
# concept's longest: the middle one of evenly spaced values is 0 but for rounding.
_OF_SPREAD, _OF_LONGEST = 1e-5, 1e-3


class Orthogonality(NamedTuple):
    matrix: np.ndarray
    """(concepts, concepts) mean absolute cosines; on the diagonal, between distinct values."""
    within: float
    """The unweighted mean of the diagonal. Two values always score 1; a simplex, 1 / (n - 1)."""
    across: float
    """The unweighted mean of the rest."""


class FactorSpectrum(NamedTuple):
    """The principal components of one concept's factors."""

    shares: np.ndarray
    """Each component's share of the factors' variance."""
    coordinates: np.ndarray
    """(values, components)"""
    axes: np.ndarray
    """(components, dim)"""


def orthogonality(factors: Factors) -> Orthogonality:
    """Mean absolute cosines between unit factors. Those of length near 0 are left out.

    >>> from compjax.metrics import fit_factors
    >>> cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> round(orthogonality(fit_factors(cells @ [[1, 0], [0.6, 0.8]], cells)).across, 6)
    0.6
    """
    stacked = np.concatenate(factors.factors)
    lengths = np.linalg.norm(stacked, axis=1)
    starts = first_values(factors.sizes)
    longest = np.repeat(np.maximum.reduceat(lengths, starts), factors.sizes)
    kept = lengths > np.maximum(_OF_SPREAD * factors.spread, _OF_LONGEST * longest)
    units = stacked * (kept / np.where(kept, lengths, 1))[:, None]
    cosines = np.minimum(np.abs(units @ units.T), 1)
    np.fill_diagonal(cosines, 0)
    counts = np.add.reduceat(kept, starts, dtype=int)
    sums = np.add.reduceat(np.add.reduceat(cosines, starts), starts, axis=1)
    matrix = share(sums, np.outer(counts, counts) - np.diag(counts))
    across = matrix[np.triu_indices(len(counts), 1)]
    return Orthogonality(matrix, defined_mean(np.diag(matrix)), defined_mean(across))


def factor_spectra(factors: Factors) -> list[FactorSpectrum]:
    """For each concept, without the components of length near 0."""
    spectra = []
    for vectors in factors.factors:
        left, lengths, axes = np.linalg.svd(vectors, full_matrices=False)
        kept = lengths > max(_OF_SPREAD * factors.spread, _OF_LONGEST * lengths[0])
        # A fixed sign, so that a figure does not flip between machines.
        signs = np.where(left[-1] < left[0], -1, 1)[kept]
        shares = share(np.square(lengths[kept]), np.square(lengths).sum())
        coordinates = left[:, kept] * lengths[kept] * signs
        spectra.append(FactorSpectrum(shares, coordinates, axes[kept] * signs[:, None]))
    return spectra


def factor_ranks(factors: Factors, *, variance: float = 0.95) -> list[int]:
    """For each concept, the fewest principal components that reach this share of its variance."""
    if not 0 < variance <= 1:
        raise InputError(f"variance must be above 0 and at most 1, not {variance}.")
    return [
        min(len(shares), int(np.searchsorted(np.cumsum(shares), variance - 1e-12)) + 1)
        for shares, _, _ in factor_spectra(factors)
    ]


def principal_angles(factors: Factors) -> dict[tuple[int, int], np.ndarray]:
    """For each two concepts, the degrees between their factors' spans, smallest first."""
    spans = [spectrum.axes.T for spectrum in factor_spectra(factors)]
    return {
        (i, j): np.sort(np.degrees(subspace_angles(spans[i], spans[j])))
        if spans[i].size and spans[j].size
        else np.empty(0)
        for i, j in combinations(range(len(spans)), 2)
    }
