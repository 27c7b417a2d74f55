"""How the factors lie: angles between concepts, and the dimensions that each one spans."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from compjax.arrays import (
    Numbers,
    Scalar,
    floats,
    keep,
    like_numpy,
    namespace,
    root,
    safe_divide,
    scalar,
)
from compjax.messages import InputError
from compjax.metrics.factors import Factors
from compjax.metrics.fit_quality import defined_mean
from compjax.numerics.blocks import sums_by
from compjax.numerics.scaling import unit_of
from compjax.numerics.spectra import svd
from compjax.numerics.stacking import concept_of_value

# A factor has no direction when it is this much shorter than the embeddings' spread, or than its
# concept's longest: the middle one of evenly spaced values is 0 but for rounding.
_OF_SPREAD = 1e-5
_OF_LONGEST = 1e-3


class Orthogonality(NamedTuple):
    """The result of `orthogonality`."""

    matrix: Numbers
    """(concepts, concepts) mean absolute cosines; on the diagonal, between distinct values."""
    within: Scalar
    """The unweighted mean of the diagonal. Two values always score 1; a simplex, 1 / (n - 1)."""
    across: Scalar
    """The unweighted mean of the rest."""


class FactorSpectrum(NamedTuple):
    """The principal components of one concept's factors."""

    shares: Numbers
    """Each component's share of the factors' variance."""
    coordinates: Numbers
    """(values, components)"""
    axes: Numbers
    """(components, dim)"""


@like_numpy()
def orthogonality(factors: Factors) -> Orthogonality:
    """Mean absolute cosines between unit factors. Those of length near 0 are left out.

    >>> from compjax.metrics import fit_factors
    >>> cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> round(orthogonality(fit_factors(cells @ [[1, 0], [0.6, 0.8]], cells)).across, 6)
    0.6
    """
    xp = namespace(factors)
    concepts = concept_of_value(factors.sizes)
    count = len(factors.sizes)
    units, lengths = unit_factors(factors)
    cosines = xp.where(np.eye(len(units), dtype=bool), 0, abs(units @ units.T).clip(max=1))
    counts = sums_by(concepts, floats(lengths > 0), count)
    sums = sums_by(concepts, sums_by(concepts, cosines, count).T, count)
    pairs_of_values = xp.outer(counts, counts) - xp.diag(counts)
    matrix = safe_divide(sums, pairs_of_values)
    across = matrix[np.triu_indices(count, 1)]
    return Orthogonality(matrix, defined_mean(xp.diag(matrix)), defined_mean(across))


def unit_factors(factors: Factors) -> tuple[Numbers, Numbers]:
    """All factors' directions and lengths. Both are 0 for a factor that has no direction."""
    xp = namespace(factors)
    vectors = [floats(own) for own in factors.factors]
    unit = unit_of(factors.spread)
    by_concept = [unit * root(((own / unit) ** 2).sum(axis=1)) for own in vectors]
    lengths = xp.concatenate([own * _has_direction(own, factors) for own in by_concept])
    return safe_divide(xp.concatenate(vectors), lengths[:, None], 0), lengths


@like_numpy()
def factor_spectra(factors: Factors) -> list[FactorSpectrum]:
    """The principal components of each concept's factors.

    Components of length near 0 are left out. Under a transformation they are 0 instead.
    """
    spectra = []
    for vectors in factors.factors:
        left, lengths, axes = svd(floats(vectors))
        squares = (lengths / unit_of(factors.spread)) ** 2
        shares = safe_divide(squares, squares.sum(), 0)
        # A fixed sign, so that a figure does not flip between machines.
        signs = 1 - 2 * (left[-1] < left[0])
        # Centred factors span one dimension less than they are many.
        most = len(vectors) - 1
        kept = _has_direction(lengths, factors)[:most]
        spectra.append(
            FactorSpectrum(
                shares=keep(shares[:most], kept),
                coordinates=keep((left * lengths * signs)[:, :most], kept),
                axes=keep((axes.T * signs)[:, :most], kept).T,
            )
        )
    return spectra


def factor_ranks(factors: Factors, *, variance: float = 0.95) -> list[Scalar]:
    """For each concept, the fewest principal components that reach this share of its variance."""
    if not 0 < variance <= 1:
        raise InputError(f"variance must be above 0 and at most 1, not {variance}.")
    ranks = []
    for spectrum in factor_spectra(factors):
        reached_before = spectrum.shares.cumsum() - spectrum.shares
        is_needed = (spectrum.shares > 0) & (reached_before < variance - 1e-12)
        ranks.append(scalar(is_needed.sum()))
    return ranks


@like_numpy()
def principal_angles(factors: Factors) -> dict[tuple[int, int], Numbers]:
    """For each two concepts, the degrees between their factors' spans, smallest first.

    If traced, NaN fills the places that spans of a lower rank leave open.
    """
    pairs = combinations(enumerate(factor_spectra(factors)), 2)
    return {(i, j): _angles(first, second) for (i, first), (j, second) in pairs}


def _angles(first: FactorSpectrum, second: FactorSpectrum) -> Numbers:
    xp = namespace(first, second)
    overlap = second.axes @ first.axes.T
    if not overlap.size:
        return xp.zeros(0)
    # Cosines resolve angles near 90 degrees, and sines those near 0. Both come largest first.
    cosines = xp.linalg.svdvals(overlap)
    sines = xp.linalg.svdvals(second.axes - overlap @ first.axes)
    first_rank = (first.shares > 0).sum()
    second_rank = (second.shares > 0).sum()
    places = np.arange(len(cosines))
    exists = places < xp.minimum(first_rank, second_rank)
    radians = xp.arctan2(sines[second_rank - 1 - places], xp.where(exists, cosines, 1))
    return xp.where(exists, xp.degrees(radians), np.nan)


def _has_direction(lengths: Numbers, factors: Factors) -> Numbers:
    return (lengths > _OF_SPREAD * floats(factors.spread)) & (lengths > _OF_LONGEST * lengths.max())
