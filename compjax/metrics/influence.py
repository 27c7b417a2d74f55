"""Each row's first-order share in the error of a figure of the additive fit.

The factors and the labels count as fixed; the noise and each cell's own effect, as drawn. The terms
sum to about 0. Sum them within independent cells or groups: the squares of those sums add up to
an estimate of the figure's variance.
"""

import math
from collections.abc import Iterator

import numpy as np

from compjax.arrays import row_products, safe_divide
from compjax.metrics.cells import cell_errors
from compjax.metrics.factors import AdditiveFit, Factors
from compjax.metrics.geometry import unit_factors
from compjax.numerics.blocks import Matrix, centred, row_blocks
from compjax.numerics.stacking import concept_of_value


def unseen_influence(embeddings: Matrix, row_cells: np.ndarray, fit: AdditiveFit) -> np.ndarray:
    """Each row's influence on `r2_unseen`. All 0 where that is undefined."""
    cells = cell_errors(embeddings, row_cells, fit)
    cell_rows = cells.counts[row_cells]
    free = cells.free[row_cells]
    scored = free > 0
    total = fit.errors.row_totals @ scored
    if not total:
        return np.zeros(len(row_cells))
    gain = safe_divide(1, free, 0)

    # A row's squared error has a part within its cell, and its share of the error of the mean.
    between = cells.between[row_cells] / cell_rows
    within = fit.errors.row_errors - between
    # Cells of few rows or high leverage are missed by more in every draw, which is no deviation.
    noise = safe_divide(cells.within.sum(), len(row_cells) - len(cells.counts), 0)
    within = scored * (within - noise * (1 - 1 / cell_rows))
    between = scored * (between - noise * free / cell_rows)
    between -= free * (gain**2 @ between) / gain.sum()

    # The fit shrinks a cell's residual by the root of `free`.
    along_fit = _along_residuals(embeddings, fit, fit.probe.weights)
    in_errors = within + gain**2.5 * between
    in_total = within + np.sqrt(gain) * (between + 2 * along_fit)
    terms = (cells.missed.sum() / total * in_total - in_errors) / total
    scored_cells = int(np.count_nonzero(cells.free))
    small_sample_factor = np.sqrt(scored_cells / max(scored_cells - 1, 1))
    return scored * (terms - terms[scored].mean()) * small_sample_factor


def across_influence(
    embeddings: Matrix, row_cells: np.ndarray, fit: AdditiveFit, factors: Factors
) -> np.ndarray:
    """Each row's influence on the cosine across these factors. It is too large where that is 0."""
    directions, lengths = unit_factors(factors)
    concepts = concept_of_value(fit.sizes)
    # Only factors that have a direction count, and only concepts that have such a factor.
    counts = np.bincount(concepts, lengths > 0)
    pair_count = math.comb(int(np.count_nonzero(counts)), 2)

    # The gradient: by each direction, then by each factor, then by the sum of each value's rows.
    signs = np.sign(directions @ directions.T) * (concepts[:, None] != concepts)
    by_direction = signs @ safe_divide(directions, counts[concepts, None], 0)
    by_direction -= directions * row_products(directions, by_direction)[:, None]
    by_factor = safe_divide(by_direction, (pair_count * counts[concepts] * lengths)[:, None], 0)
    whitening = fit.regression.scaled_axes(-0.5)
    by_value = whitening @ (whitening.T @ by_factor)

    # Nothing shows the own effect of a cell that the fit passes through.
    free = cell_errors(embeddings, row_cells, fit).free
    return _along_residuals(embeddings, fit, by_value) * np.sqrt(safe_divide(1, free, 1))[row_cells]


def residual_blocks(
    embeddings: Matrix, fit: AdditiveFit, *as_wide: Matrix
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions of rows, and what the additive fit leaves of them.

    Blocks are small enough that their product with any matrix of `as_wide` fits in memory too.
    """
    for part in row_blocks(np.arange(embeddings.shape[0]), embeddings, *as_wide):
        residuals = centred(embeddings, part, fit.probe.target_mean)
        residuals -= _fitted(fit, part, fit.probe.weights)
        yield part, residuals


def _along_residuals(embeddings: Matrix, fit: AdditiveFit, by_value: np.ndarray) -> np.ndarray:
    """The product of each row's residual with the centred sum of its values' vectors."""
    return np.concatenate(
        [
            row_products(residuals, _fitted(fit, part, by_value))
            for part, residuals in residual_blocks(embeddings, fit)
        ]
    )


def _fitted(fit: AdditiveFit, rows: np.ndarray, by_value: np.ndarray) -> np.ndarray:
    return fit.design[rows] @ by_value - fit.probe.input_mean @ by_value
