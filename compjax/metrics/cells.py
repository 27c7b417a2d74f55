"""The additive fit's errors, summed within cells and within the combinations of two concepts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from compjax.arrays import Numbers, Scalar, keep, namespace, safe_divide, traced
from compjax.metrics.factors import AdditiveFit, one_hot_design
from compjax.numerics import blocks
from compjax.numerics.blocks import Matrix, centred, dense, row_blocks, sums_by
from compjax.numerics.spectra import decompose

# The sums that one pass over the rows collects may be as large as this many blocks of rows.
_BLOCKS_IN_A_PASS = 4
# Up to this many sums for each vector of codes, dense products beat sparse ones.
_FEW_SUMS = 16
# For each row, a direction of a design with less variance than this is rounding error.
NEGLIGIBLE_VARIANCE = 1e-11

Pair = tuple[int, int]


class CellErrors(NamedTuple):
    """The additive fit's squares, summed within each cell."""

    counts: Numbers
    """Each cell's rows."""
    totals: Numbers
    """Their squared distances from the mean of all rows."""
    errors: Numbers
    within: Numbers
    """The part of the errors that lies about the cell's mean."""
    free: Numbers
    """1 less the cell's leverage, and 0 unless the other cells determine it."""

    @property
    def between(self) -> Numbers:
        """The part of the errors that is the error of the cell's mean."""
        return self.errors - self.within

    @property
    def missed(self) -> Numbers:
        """The errors of a fit without the cell, which misses its mean by 1 / `free` as much."""
        return self.within * (self.free > 0) + safe_divide(self.between, self.free**2, 0)


class PairTable(NamedTuple):
    """What a term for each combination of two concepts adds to the additive fit."""

    concepts: Pair
    combinations: Numbers
    """Each row's."""
    counts: Numbers
    """(combinations, 1)"""
    design: Numbers
    residuals: Numbers
    """Both are means over each combination's rows, and the design is centred."""
    whitening: Numbers
    """(values, n): of the design within combinations, where only other concepts vary."""
    moved: Numbers
    """(n, dim): once each combination has its term, the other factors move by this, whitened."""

    @property
    def gain(self) -> Scalar:
        """By how much the terms lower the squared error."""
        return (self.counts * self.residuals**2).sum() + (self.moved**2).sum()

    @property
    def rank(self) -> Scalar:
        """The rank of the design with these terms."""
        return (self.counts > 0).sum() + self.whitening.any(axis=0).sum()


def cell_errors(embeddings: Matrix, row_cells: Numbers, fit: AdditiveFit) -> CellErrors:
    """Sum the fit's squares within cells. If traced, empty cells follow, up to one a row."""
    rows = len(row_cells)
    cell_count = rows if traced(row_cells) else int(row_cells.max()) + 1
    counts = sums_by(row_cells, np.ones(rows), cell_count)
    totals = sums_by(row_cells, fit.errors.row_totals, cell_count)
    errors = sums_by(row_cells, fit.errors.row_errors, cell_count)

    # Cells of one row share place 0, so that only the others' sums take memory.
    has_repeats = counts > 1
    places = has_repeats.cumsum() * has_repeats
    place_count = rows // 2 + 1 if traced(places) else int(places.max()) + 1
    within = 0 * errors
    if place_count > 1:
        [sums] = sums_of_rows(embeddings, fit.probe.target_mean, [places[row_cells]], [place_count])
        of_means = safe_divide((sums**2).sum(axis=1)[places], counts, 0)
        within = namespace(errors).clip(totals - of_means, 0, errors) * has_repeats

    free = 1 - sums_by(row_cells, _leverage(fit), cell_count)
    is_determined = free > np.finfo(fit.regression.eigenvalues.dtype).eps ** 0.5
    return CellErrors(counts, totals, errors, within, free * is_determined)


def _leverage(fit: AdditiveFit) -> Numbers:
    """How much each row counts in its own prediction."""
    rows = fit.design.shape[0]
    whitening = fit.regression.scaled_axes(-0.5)
    centre = fit.regression.mean @ whitening
    distances = [
        ((fit.design[part] @ whitening - centre) ** 2).sum(axis=1)
        for part in row_blocks(np.arange(rows), fit.design)
    ]
    return 1 / rows + namespace(distances).concatenate(distances)


def pair_batches(fit: AdditiveFit, pairs: Sequence[Pair]) -> Iterator[Sequence[Pair]]:
    """Yield as many pairs at a time as one pass over the rows can serve."""
    rows = fit.design.shape[0]
    dim = len(fit.probe.target_mean)
    batch: list[Pair] = []
    numbers_held = 0
    for first, second in pairs:
        batch.append((first, second))
        combinations = min(fit.sizes[first] * fit.sizes[second], rows)
        numbers_held += combinations * dim + rows
        if numbers_held >= _BLOCKS_IN_A_PASS * blocks.BLOCK_NUMBERS:
            yield batch
            batch = []
            numbers_held = 0
    if batch:
        yield batch


def pair_tables(
    embeddings: Matrix, labels: Numbers, fit: AdditiveFit, pairs: Sequence[Pair]
) -> Iterator[PairTable]:
    """Yield the table of each pair."""
    gram = dense(fit.design.T @ fit.design)
    for batch in pair_batches(fit, pairs):
        codes = [labels[:, i] * fit.sizes[j] + labels[:, j] for i, j in batch]
        widths = [fit.sizes[i] * fit.sizes[j] for i, j in batch]
        if not traced(labels):
            # Only the combinations that occur take memory.
            codes = [np.unique(joint, return_inverse=True)[1] for joint in codes]
            widths = [int(joint.max()) + 1 for joint in codes]
        row_sums = sums_of_rows(embeddings, fit.probe.target_mean, codes, widths)
        design_sums: Iterable[Numbers]
        if _few(widths):
            design_sums = sums_of_rows(fit.design, np.zeros(len(gram)), codes, widths)
        else:
            design_sums = (
                sums_by(joint, fit.design, width)
                for joint, width in zip(codes, widths, strict=True)
            )
        for pair, joint, sums, values in zip(batch, codes, row_sums, design_sums, strict=True):
            yield _pair_table(fit, gram, pair, joint, sums, values)


def _pair_table(
    fit: AdditiveFit,
    gram: Numbers,
    pair: Pair,
    combinations: Numbers,
    row_sums: Numbers,
    design_sums: Numbers,
) -> PairTable:
    """Build a table from each combination's sums of the centred rows and of the design."""
    counts = design_sums.sum(axis=1, keepdims=True) / len(fit.sizes)
    design = safe_divide(design_sums - counts * fit.probe.input_mean, counts, 0)
    residuals = safe_divide(row_sums, counts, 0) - design @ fit.probe.weights
    variances, vectors = decompose(gram - design_sums.T @ safe_divide(design_sums, counts, 0))
    floor = max(NEGLIGIBLE_VARIANCE, 100 * float(np.finfo(variances.dtype).eps)) * len(combinations)
    whitening = keep(safe_divide(vectors, variances**0.5, 0), variances > floor)
    moved = -(design_sums @ whitening).T @ residuals
    return PairTable(pair, combinations, counts, design, residuals, whitening, moved)


def sums_of_rows(
    embeddings: Matrix, mean: Numbers, codes: Sequence[Numbers], counts: Sequence[int]
) -> list[Numbers]:
    """For each vector of codes, the sums of the centred rows that share one. It takes one pass."""
    rows = np.arange(embeddings.shape[0])
    if traced(embeddings, codes):
        whole = centred(embeddings, rows, mean)
        return [sums_by(own, whole, count) for own, count in zip(codes, counts, strict=True)]
    members = one_hot_design(np.column_stack(codes), tuple(counts))
    sums = np.zeros((members.shape[1], len(mean)))
    if _few(counts):
        for part in row_blocks(rows, embeddings, members):
            sums += members[part].toarray().T @ centred(embeddings, part, mean)
    else:
        for part in row_blocks(rows, embeddings):
            block = members[part]
            used = np.unique(block.indices)
            sums[used] += block[:, used].T @ centred(embeddings, part, mean)
    return list(np.split(sums, np.cumsum(counts)[:-1]))


def whitening_of(gram: np.ndarray, rows: int) -> np.ndarray:
    """Columns that make a design of so many rows orthonormal, given its Gram matrix."""
    variances, vectors = decompose(gram)
    kept = variances > NEGLIGIBLE_VARIANCE * rows
    return vectors[:, kept] / np.sqrt(variances[kept])


def _few(counts: Sequence[int]) -> bool:
    return sum(counts) <= _FEW_SUMS * len(counts)
