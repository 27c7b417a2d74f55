"""How well the additive model predicts each combination of two concepts without that one's rows.

No fit is repeated: leaving a combination out magnifies its residual by a known gain.
"""

import math
from typing import NamedTuple

import numpy as np

from compjax.arrays import row_products, safe_divide
from compjax.metrics.cells import Pair, PairTable, whitening_of
from compjax.metrics.nuisance import Net
from compjax.numerics.blocks import sums_by
from compjax.numerics.stacking import concept_of_value

# A combination whose leverage is within this of 1 is not determined by the others.
_ROUNDING = 1e-8
# Means count as different if their squares exceed what noise gives by this many deviations.
_CLEARLY = 3


class PairAdditivity(NamedTuple):
    """The figures of `held_out_additivity` for one pair of concepts.

    They are NaN where no combination is determined, or their means differ by no more than noise.
    """

    concepts: Pair
    r2: float
    """R² of the combinations' means, each predicted without its rows, less noise. At most 1."""
    null_r2: float
    """The same over all relabellings of the combinations. It depends on the labels alone."""
    score: float
    """(r2 - null_r2) / (1 - null_r2): 1 for additive embeddings, and 0 for a lookup table."""
    combinations: int
    """How many the others determine. Only those are scored."""


class Slopes(NamedTuple):
    """How a pair's R² follows its rows."""

    row_combinations: np.ndarray
    by_residual: np.ndarray
    """(combinations, dim): with a row's additive residual."""
    offsets: np.ndarray
    """(combinations,): what each of its rows gets besides."""
    by_noise: float
    """With a relative error of the estimated noise."""


class LeftOver(NamedTuple):
    """What lies between cells beyond the factors and one pair's terms."""

    squares: float
    freedom: int


class _Model:
    """The additive model on a pair's combinations, each weighted by its rows."""

    def __init__(self, table: PairTable) -> None:
        self.rows = table.counts[:, 0]
        self.basis = _basis(table)
        self.leverage = self.rows * _squares(self.basis)
        self.scored = self.leverage < 1 - _ROUNDING
        """Which combinations the others determine."""
        self.gain = safe_divide(self.scored, (1 - self.leverage) * self.scored, 0)
        """By how much leaving a combination out magnifies its residual."""

    def residuals(self, columns: np.ndarray) -> np.ndarray:
        """What the model leaves of (combinations, n) numbers."""
        return columns - self.basis @ (self.basis.T @ (self.rows[:, None] * columns))

    def residual_variances(self, variances: np.ndarray) -> np.ndarray:
        """Those of the residuals, if the combinations have independent noise of these variances."""
        passed_on = self.basis.T @ ((self.rows**2 * variances)[:, None] * self.basis)
        from_all = row_products(self.basis @ passed_on, self.basis)
        return (1 - 2 * self.leverage) * variances + from_all


class _Squares(NamedTuple):
    """The means of a pair's combinations, and the squares that make up its R²."""

    means: np.ndarray
    residuals: np.ndarray
    """Both (combinations, dim). The means are centred, and net of other concepts' factors."""
    errors: np.ndarray
    """Each combination's squared residual, less `error_noise`."""
    error_noise: np.ndarray
    total: float
    """The scored means' squares, less `total_noise`."""
    total_noise: float


def score_pair(
    net: Net, table: PairTable, first_rows: np.ndarray
) -> tuple[PairAdditivity, Slopes | None]:
    """A pair's figures, and its slopes if they are defined. `first_rows` has a row of each cell."""
    model = _Model(table)
    count = len(model.rows)
    scored_count = int(model.scored.sum())
    if not scored_count:
        return PairAdditivity(table.concepts, np.nan, np.nan, np.nan, 0), None

    # Relabelled means are exchangeable, so their expected squares need no sampling.
    relabelled = model.residual_variances(np.ones(count))
    null_r2 = float(1 - model.gain**2 @ relabelled / (scored_count * (1 - 1 / count)))

    cell_combinations = table.combinations[first_rows]
    squares = _squares_of_pair(net, table, model, cell_combinations)
    rounding = 1e-12 * scored_count * net.fit.errors.row_totals.mean()
    if squares.total <= _CLEARLY * np.sqrt(2 / scored_count) * squares.total_noise + rounding:
        return PairAdditivity(table.concepts, np.nan, null_r2, np.nan, scored_count), None

    missed = float(model.gain**2 @ squares.errors / squares.total)
    r2 = min(1 - missed, 1.0)
    score = (r2 - null_r2) / (1 - null_r2)
    slopes = _slopes(table, model, squares, missed, relabelled, np.bincount(cell_combinations))
    return PairAdditivity(table.concepts, r2, null_r2, score, scored_count), slopes


def left_over(net: Net, table: PairTable) -> LeftOver:
    """The squares between cells that this pair's terms do not explain either."""
    squares = net.cells.between.sum() - table.gain
    return LeftOver(max(float(squares), 0.0), int(len(net.cells.counts) - table.rank))


def _basis(table: PairTable) -> np.ndarray:
    """A basis of the additive model on the combinations, orthonormal when weighted by their rows.

    It includes what the other concepts can do without varying within a combination.
    """
    rows = int(table.counts.sum())
    within = table.whitening / np.linalg.norm(table.whitening, axis=0)
    design = table.design - table.design @ within @ within.T
    whitened = design @ whitening_of(design.T @ (table.counts * design), rows)
    return np.column_stack([np.full(len(design), rows**-0.5), whitened])


def _squares_of_pair(
    net: Net, table: PairTable, model: _Model, cell_combinations: np.ndarray
) -> _Squares:
    is_own = np.isin(concept_of_value(net.fit.sizes), table.concepts)
    own_factors = table.design[:, is_own] @ net.fit.probe.weights[is_own]
    others = table.design @ table.whitening
    means = own_factors + table.residuals - others @ table.moved
    means -= means.mean(axis=0)
    residuals = model.residuals(means)

    # Noise reaches a mean through its own rows, and through the other concepts' factors.
    variances, row_variance = _noise(net, table, cell_combinations)
    error_noise = model.residual_variances(variances)
    error_noise += row_variance * _squares(model.residuals(others))
    mean_noise = variances * (1 - 2 / len(means)) + variances.mean() / len(means)
    mean_noise += row_variance * _squares(others - others.mean(axis=0))
    total_noise = float(model.scored @ mean_noise)
    return _Squares(
        means=means,
        residuals=residuals,
        errors=_squares(residuals) - error_noise,
        error_noise=error_noise,
        total=float(model.scored @ _squares(means)) - total_noise,
        total_noise=total_noise,
    )


def _noise(net: Net, table: PairTable, cell_combinations: np.ndarray) -> tuple[np.ndarray, float]:
    """The variance of each combination's mean, and of a row in the fit of the other factors."""
    cell_rows = net.cells.counts
    combination_rows = table.counts[:, 0]
    count = len(combination_rows)
    weights = (cell_rows / combination_rows[cell_combinations]) ** 2
    from_noise = sums_by(cell_combinations, weights * net.cell_noise, count)

    # Cells differ by more than noise. That moves a combination's mean as far as its cells are
    # an uneven sample of all that it could have: on a balanced grid, not at all.
    left = left_over(net, table)
    row_noise = float(np.mean(cell_rows * net.cell_noise))
    excess = max(left.squares / left.freedom - row_noise, 0) if left.freedom else 0
    unevenness = sums_by(cell_combinations, weights, count)
    cell_variance = safe_divide(
        excess * (len(cell_rows) - count), combination_rows @ (1 - unevenness), 0
    )
    other_sizes = [size for i, size in enumerate(net.fit.sizes) if i not in table.concepts]
    from_sampling = cell_variance * (unevenness - 1 / math.prod(other_sizes))
    return from_noise + from_sampling, row_noise + excess


def _slopes(
    table: PairTable,
    model: _Model,
    squares: _Squares,
    missed: float,
    relabelled: np.ndarray,
    cell_counts: np.ndarray,
) -> Slopes:
    """Differentiate R², which is 1 - `missed`. `cell_counts` has each combination's cells."""
    gain, total = model.gain, squares.total

    # A combination of several cells varies as they do about its mean.
    by_errors = gain[:, None] ** 2 * squares.residuals
    by_errors -= table.counts * (model.basis @ (model.basis.T @ by_errors))
    by_total = model.scored[:, None] * squares.means
    by_total -= by_total.mean(axis=0)
    scale = 2 * _small_sample_factor(cell_counts) / (model.rows * total)
    by_residual = scale[:, None] * (missed * by_total - by_errors)

    # One that is a single cell varies as the combinations do about the additive model.
    usual_errors = relabelled * (gain**2 @ squares.errors) / (gain**2 @ relabelled)
    surprise = squares.errors - usual_errors
    along_fit = row_products(squares.means - squares.residuals, squares.residuals)
    alone = np.sqrt(gain) * (2 * missed * along_fit + (missed - gain**2) * surprise) / total
    is_single = model.scored & (cell_counts == 1)
    if is_single.any():
        alone = (alone - alone[is_single].mean()) * _small_sample_factor(is_single.sum())

    offsets = alone * is_single / model.rows - row_products(by_residual, table.residuals)
    by_noise = (gain**2 @ squares.error_noise - missed * squares.total_noise) / total
    return Slopes(table.combinations, by_residual, offsets, float(by_noise))


def _small_sample_factor(count: np.ndarray | np.integer) -> np.ndarray | np.floating:
    """Bessel's correction, for deviations from the mean of so many."""
    return np.sqrt(count / np.maximum(count - 1, 1))


def _squares(rows: np.ndarray) -> np.ndarray:
    return row_products(rows, rows)
