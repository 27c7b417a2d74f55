"""The additive fit's errors, summed within cells and within the combinations of two concepts."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from compjax.arrays import Numbers, Scalar, keep, namespace, safe_divide, traced
from compjax.metrics.factors import AdditiveFit, one_hot_design
from compjax.numerics.blocks import Matrix, centred, dense, row_blocks, sums_by
from compjax.numerics.spectra import decompose

# The most numbers in the sums that one pass over the rows collects.
_PASS_NUMBERS = 2**24
# Up to this many sums for each vector of codes, dense products beat sparse ones.
_FEW_SUMS = 16

Pair = tuple[int, int]


class CellErrors(NamedTuple):
    """The additive fit's squares, summed within each cell."""

    counts: Numbers
    totals: Numbers
    errors: Numbers
    within: Numbers
    """The part of the errors that lies about the cell's mean."""
    free: Numbers
    """1 less the cell's leverage, and 0 unless the other cells determine it."""

    @property
    def missed(self) -> Numbers:
        """Leaving a cell out magnifies the error of its mean by 1 / `free`."""
        return self.within * (self.free > 0) + safe_divide(
            self.errors - self.within, self.free**2, 0
        )


def cell_errors(embeddings: Matrix, row_cells: Numbers, fit: AdditiveFit) -> CellErrors:
    rows = len(row_cells)
    cells = rows if traced(row_cells) else int(row_cells.max()) + 1
    whitening = fit.regression.scaled_axes(-0.5)
    reach = [
        ((fit.design[part] @ whitening - fit.regression.mean @ whitening) ** 2).sum(axis=1)
        for part in row_blocks(np.arange(rows), fit.design)
    ]
    by_row = np.ones(rows), *fit.errors[:2], 1 / rows + namespace(reach).concatenate(reach)
    counts, errors, totals, leverage = (sums_by(row_cells, part, cells) for part in by_row)
    # Cells of one row share place 0, so that only the others' sums take memory.
    places, within = (counts > 1).cumsum() * (counts > 1), 0 * errors
    if (count := rows // 2 + 1 if traced(places) else int(places.max()) + 1) > 1:
        [sums] = sums_of_rows(embeddings, fit.probe.target_mean, [places[row_cells]], [count])
        between = safe_divide((sums**2).sum(axis=1)[places], counts, 0)
        within = namespace(errors).clip(totals - between, 0, errors) * (counts > 1)
    free = (1 - leverage) * (1 - leverage > np.finfo(whitening.dtype).eps ** 0.5)
    return CellErrors(counts, totals, errors, within, free)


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
        return (self.counts * self.residuals**2).sum() + (self.moved**2).sum()

    @property
    def rank(self) -> Scalar:
        return (self.counts > 0).sum() + self.whitening.any(axis=0).sum()


def pair_batches(fit: AdditiveFit, pairs: Sequence[Pair]) -> Iterator[Sequence[Pair]]:
    """As many pairs at a time as one pass over the rows can serve."""
    rows, dim, start, held = fit.design.shape[0], len(fit.probe.target_mean), 0, 0
    for end, (i, j) in enumerate(pairs, 1):
        held += min(fit.sizes[i] * fit.sizes[j], rows) * dim + rows
        if held >= _PASS_NUMBERS or end == len(pairs):
            yield pairs[start:end]
            start, held = end, 0


def pair_tables(
    embeddings: Matrix, labels: Numbers, fit: AdditiveFit, pairs: Sequence[Pair]
) -> Iterator[PairTable]:
    gram, rows = dense(fit.design.T @ fit.design), len(labels)
    for batch in pair_batches(fit, pairs):
        codes = [labels[:, i] * fit.sizes[j] + labels[:, j] for i, j in batch]
        widths = [fit.sizes[i] * fit.sizes[j] for i, j in batch]
        if not traced(labels):
            codes = [np.unique(joint, return_inverse=True)[1] for joint in codes]
            widths = [int(joint.max()) + 1 for joint in codes]
        all_sums = sums_of_rows(embeddings, fit.probe.target_mean, codes, widths)
        all_totals: Iterable[Numbers] = map(sums_by, codes, repeat(fit.design), widths)
        if _few(widths):
            all_totals = sums_of_rows(fit.design, np.zeros(len(gram)), codes, widths)
        for pair, joint, sums, totals in zip(batch, codes, all_sums, all_totals, strict=True):
            counts = totals.sum(axis=1, keepdims=True) / len(fit.sizes)
            design = safe_divide(totals - counts * fit.probe.input_mean, counts, 0)
            residuals = safe_divide(sums, counts, 0) - design @ fit.probe.weights
            variances, vectors = decompose(gram - totals.T @ safe_divide(totals, counts, 0))
            kept = variances > max(1e-11, 100 * np.finfo(variances.dtype).eps) * rows
            whitening = keep(safe_divide(vectors, variances**0.5, 0), kept)
            moved = -(totals @ whitening).T @ residuals
            yield PairTable(pair, joint, counts, design, residuals, whitening, moved)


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
    return np.split(sums, np.cumsum(counts)[:-1])


def _few(counts: Sequence[int]) -> bool:
    return sum(counts) <= _FEW_SUMS * len(counts)
