"""Each row's first-order share in the error of a figure of the additive fit.

The factors and the labels count as fixed; the noise and each cell's own effect, as drawn. The terms
sum to about 0. Sum them within independent cells or groups: the squares of those sums add up to
an estimate of the figure's variance.
"""

from collections.abc import Iterator

import numpy as np

from compjax.arrays import safe_divide
from compjax.metrics.cells import cell_errors
from compjax.metrics.factors import AdditiveFit, factors_of
from compjax.metrics.geometry import unit_factors
from compjax.numerics.blocks import Matrix, centred, row_blocks
from compjax.numerics.stacking import concept_of_value


def unseen_influence(embeddings: Matrix, row_cells: np.ndarray, fit: AdditiveFit) -> np.ndarray:
    """For `r2_unseen`. All 0 where that is undefined."""
    cells = cell_errors(embeddings, row_cells, fit)
    counts, free = cells.counts[row_cells], cells.free[row_cells]
    scored, gain = free > 0, safe_divide(1, free, 0)
    missed, total = cells.missed.sum(), fit.errors.row_totals @ scored
    if not total:
        return np.zeros(len(row_cells))
    squares, between = fit.errors.row_errors, (cells.errors - cells.within)[row_cells] / counts

    # Cells of few rows or high leverage are missed by more in every draw, which is no deviation.
    noise = safe_divide(cells.within.sum(), len(row_cells) - len(cells.counts), 0)
    own = scored * (squares - between - noise * (1 - 1 / counts))
    between = scored * (between - noise * free / counts)
    between -= free * (gain**2 @ between) / gain.sum()
    along = [
        np.einsum("ij,ij->i", residuals, _fitted(fit, part, fit.probe.weights))
        for part, residuals in residual_blocks(embeddings, fit)
    ]
    # The fit shrinks a cell's residual by the root of `free`.
    in_errors = own + gain**2.5 * between
    in_total = own + np.sqrt(gain) * (between + 2 * np.concatenate(along))
    terms = (missed / total * in_total - in_errors) / total
    count = int(np.count_nonzero(cells.free))
    return scored * (terms - terms[scored].mean()) * np.sqrt(count / max(count - 1, 1))


def across_influence(embeddings: Matrix, row_cells: np.ndarray, fit: AdditiveFit) -> np.ndarray:
    """For `orthogonality.across`. It overstates the spread where the true cosines are 0."""
    units, lengths = unit_factors(factors_of(fit))
    concepts = concept_of_value(fit.sizes)
    counts = np.bincount(concepts, lengths > 0)
    pairs = np.count_nonzero(counts) * (np.count_nonzero(counts) - 1) / 2
    weighted = safe_divide(units, counts[concepts, None], 0)
    pull = (np.sign(units @ units.T) * (concepts[:, None] != concepts)) @ weighted
    pull -= units * np.einsum("ij,ij->i", units, pull)[:, None]
    by_factor = safe_divide(pull, (pairs * counts[concepts] * lengths)[:, None], 0)
    whitening = fit.regression.scaled_axes(-0.5)
    by_value = whitening @ (whitening.T @ by_factor)
    terms = [
        np.einsum("ij,ij->i", residuals, _fitted(fit, part, by_value))
        for part, residuals in residual_blocks(embeddings, fit)
    ]
    # Nothing shows the own effect of a cell that the fit passes through.
    free = cell_errors(embeddings, row_cells, fit).free
    return np.concatenate(terms) * np.sqrt(safe_divide(1, free, 1))[row_cells]


def residual_blocks(
    embeddings: Matrix, fit: AdditiveFit, *as_wide: Matrix
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Positions of rows, and what the additive fit leaves of them."""
    for part in row_blocks(np.arange(embeddings.shape[0]), embeddings, *as_wide):
        residuals = centred(embeddings, part, fit.probe.target_mean)
        residuals -= _fitted(fit, part, fit.probe.weights)
        yield part, residuals


def _fitted(fit: AdditiveFit, rows: np.ndarray, by_value: np.ndarray) -> np.ndarray:
    return fit.design[rows] @ by_value - fit.probe.input_mean @ by_value
