"""Embeddings as all concepts' factors plus a term for each combination of two concepts.

The fit is weighted least squares, in which a few far rows or large groups decide little.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from compjax.arrays import row_products
from compjax.metrics.cells import whitening_of
from compjax.metrics.factors import one_hot_design
from compjax.numerics.blocks import sums_by
from compjax.numerics.stacking import first_values

# A row counts less once its squared residual is so many times the median.
_FAR = 4
_ROUNDS = 4
_LEAST_WEIGHT = 1e-6
ROUNDING = 1e-10
"""Residuals with less than this share of the embeddings' squares are rounding errors."""
# Rows with more leverage than this are fitted exactly, so their residuals say nothing of noise.
_FULL_LEVERAGE = 0.99


class Predictors(NamedTuple):
    """All that may explain the embeddings, one term at a time."""

    codes: np.ndarray
    """(rows, columns): of the concepts and of any domain."""
    numbers: np.ndarray
    """(rows, columns): the continuous labels."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple((self.codes.max(axis=0) + 1).tolist())

    def design(self) -> sparse.csr_array:
        """A column for each value, and then one for each continuous label."""
        centred = self.numbers - self.numbers.mean(axis=0)
        largest = np.abs(centred).max(axis=0)
        numbers = sparse.csr_array(centred / np.where(largest > 0, largest, 1))
        return sparse.hstack([one_hot_design(self.codes, self.sizes), numbers], format="csr")

    def columns_of(self, concept: int) -> slice:
        """Where a concept's values lie in the design."""
        start = first_values(self.sizes)[concept]
        return slice(start, start + self.sizes[concept])


@dataclass(frozen=True, eq=False)
class PairModel:
    """Orthonormal bases of a term for each combination, and of what other predictors add to that.

    They are for rows that have been multiplied by `scales`. The methods do that themselves.
    """

    scales: np.ndarray
    """(rows, 1): the roots of the rows' weights."""
    combinations: sparse.csr_array
    others: np.ndarray
    additive: np.ndarray
    """Of the additive model, in the coordinates of those two."""
    to_factors: np.ndarray
    """From coordinates to the additive model's coefficients, one for each column of the design."""

    @classmethod
    def of(
        cls, combinations: np.ndarray, design: sparse.csr_array, scales: np.ndarray
    ) -> "PairModel":
        """Build the bases from each row's combination. They get the type of `scales`."""
        members = _orthonormal_members(combinations, scales.astype(float))
        scaled = (sparse.diags_array(scales.astype(float)) @ design).tocsr()
        shared = (members.T @ scaled).toarray()
        gram = (scaled.T @ scaled).toarray()
        whitening = whitening_of(gram - shared.T @ shared, len(scales))
        others = scaled @ whitening - members @ (shared @ whitening)
        of_additive = whitening_of(gram, len(scales))
        additive = np.vstack([shared, others.T @ scaled]) @ of_additive
        return cls(
            scales=scales[:, None],
            combinations=members.astype(scales.dtype),
            others=others.astype(scales.dtype),
            additive=additive,
            to_factors=of_additive @ additive.T,
        )

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Fit (rows, dim) numbers."""
        # Scaling the bases is less work than scaling the rows.
        combinations = self.combinations.multiply(self.scales).T
        return np.vstack([combinations @ rows, (self.others * self.scales).T @ rows])

    def rows(self, coordinates: np.ndarray) -> np.ndarray:
        """The fitted (rows, dim) numbers that have these coordinates."""
        first, rest = np.split(coordinates.astype(self.others.dtype), [self.combinations.shape[1]])
        fitted = self.combinations.multiply(1 / self.scales) @ first
        if len(rest):
            fitted += (self.others / self.scales) @ rest
        return np.asarray(fitted)

    def residuals(self, rows: np.ndarray) -> np.ndarray:
        """What the model leaves of (rows, dim) numbers."""
        fitted = self.rows(self.coordinates(rows))
        return np.subtract(rows, fitted, out=fitted)

    def pair_term(self, coordinates: np.ndarray) -> np.ndarray:
        """The part of a fit that lies beyond the additive model, as coordinates too."""
        return coordinates - self.additive @ (self.additive.T @ coordinates)

    def kept_shares(self, codes: np.ndarray, signs: np.ndarray | float = 1.0) -> np.ndarray:
        """For each code, how much noise the residuals keep of the signed sum of its rows."""
        members = _orthonormal_members(codes, self.scales[:, 0] * signs)
        leverage = (members.T @ self.combinations).power(2).sum(axis=1)
        leverage += np.square(members.T @ self.others).sum(axis=1)
        return np.where(leverage < _FULL_LEVERAGE, 1 - leverage, 0)


class PairFit(NamedTuple):
    """The result of `fit_pair`."""

    model: PairModel
    residuals: np.ndarray
    trust: np.ndarray
    """(rows, 1): the roots of the weights that far rows lose. The others have 1."""


def fit_pair(
    embeddings: np.ndarray, combinations: np.ndarray, predictors: Predictors, units: np.ndarray
) -> PairFit:
    """Fit the model again and again, each time with less weight on the rows that lie far from it.

    `units` has codes from 0, of which none is missing.
    """
    design = predictors.design()
    trust = np.ones(len(embeddings), embeddings.dtype)
    model = PairModel.of(combinations, design, trust)
    residuals = model.residuals(embeddings)
    has_residual = model.kept_shares(np.arange(len(embeddings))) > 0
    if not has_residual.any():
        return PairFit(model, residuals, trust[:, None])

    floor = ROUNDING * np.median(row_products(embeddings, embeddings))
    for _ in range(_ROUNDS):
        squares = row_products(residuals, residuals)
        limit = _FAR * max(np.median(squares[has_residual]), floor, np.finfo(trust.dtype).tiny)
        trust = np.sqrt(np.maximum(limit / np.maximum(squares, limit), _LEAST_WEIGHT))
        scales = trust * _equalising_scales(residuals, trust, units, combinations)
        if np.allclose(scales, model.scales[:, 0], rtol=0.05, atol=0):
            break
        model = PairModel.of(combinations, design, scales.astype(embeddings.dtype))
        residuals = model.residuals(embeddings)
    return PairFit(model, residuals, trust[:, None].astype(embeddings.dtype))


def _orthonormal_members(codes: np.ndarray, scales: np.ndarray) -> sparse.csr_array:
    """A column of length 1 for each code, which is like `scales` on the rows that have it."""
    lengths = np.sqrt(np.bincount(codes, np.square(scales)))
    return sparse.csr_array((scales / lengths[codes], codes, np.arange(len(codes) + 1)))


def _equalising_scales(
    residuals: np.ndarray, trust: np.ndarray, units: np.ndarray, combinations: np.ndarray
) -> np.ndarray | float:
    """For each row, a factor under which groups of all sizes are equally noisy.

    What k rows share adds k times as much to their combination's mean as what each has alone. So
    the noise of one large group would otherwise pass for its combination's own term.
    """
    _, blocks, sizes = np.unique(
        units.astype(np.int64) * (combinations.max() + 1) + combinations,
        return_inverse=True,
        return_counts=True,
    )
    if sizes.min() == sizes.max():
        return 1.0
    residuals = residuals * trust[:, None]
    means = sums_by(blocks, residuals, len(sizes)) / sizes[:, None]
    own = np.square(residuals - means[blocks]).sum() / (len(units) - len(sizes))
    shared = np.mean(row_products(means, means) - own / sizes)
    if not shared > 0:
        return 1.0
    variances = sizes * shared + own
    return np.asarray(np.sqrt(variances.min() / variances)[blocks])
