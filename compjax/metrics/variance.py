"""Where the embeddings' variance lies: in factors, in their interactions, or within cells."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from compjax.arrays import Numbers, Scalar, keep, like_numpy, namespace, scalar, share, traced
from compjax.metrics import checks
from compjax.metrics.factors import AdditiveFit, fit_additive, one_hot_design
from compjax.readouts.blocks import Matrix, centred, dense, row_blocks, sums_by
from compjax.readouts.spectra import decompose

# The most numbers in the sums that one pass over the rows collects.
_PASS_NUMBERS = 2**24


class VarianceSplit(NamedTuple):
    """The first three are shares of the total variance, and add up to 1."""

    additive: Scalar
    interaction: Scalar
    within_cell: Scalar
    r2_cells: Scalar
    """The additive share among cell means, less what their noise adds; from 0 to 1.

    NaN where the means differ by no more than noise.
    """
    r2_unseen: Scalar
    """R² of each cell's rows as the factors of all other cells predict them, where they can."""


class Interaction(NamedTuple):
    concepts: tuple[Scalar, Scalar]
    share: Scalar
    """The variance that a term for each combination of the two explains beyond all factors."""
    chance: Scalar
    """What as many terms would explain if the additive fit left only noise."""


@like_numpy()
def variance_split(embeddings: Any, labels: Any, *, sizes: Any = None) -> VarianceSplit:
    """Split the variance of (rows, dim) embeddings by their (rows, concepts) codes.

    >>> cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> round(variance_split(cells[:, 0] ^ cells[:, 1], cells).interaction, 6)
    1.0
    """
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows), sizes)
    unique = partial(jnp.unique, size=len(rows)) if traced(codes) else np.unique
    cells = unique(codes, axis=0, return_inverse=True)[1].reshape(-1)
    return split_variance(rows, cells, fit_additive(rows, codes, sizes))


@like_numpy()
def interactions(embeddings: Any, labels: Any, *, sizes: Any = None) -> list[Interaction]:
    """For each two concepts, the variance in their interaction; most beyond chance first.

    On a balanced grid these and the higher orders add up to `variance_split`'s interaction.
    On others they may overlap.
    """
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows), sizes)
    return pair_interactions(rows, codes, fit_additive(rows, codes, sizes))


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
        return self.within * (self.free > 0) + share(self.errors - self.within, self.free**2, 0)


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
        [sums] = sums_of_rows(embeddings, fit, [places[row_cells]], [count])
        between = share((sums**2).sum(axis=1)[places], counts, 0)
        within = namespace(errors).clip(totals - between, 0, errors) * (counts > 1)
    free = (1 - leverage) * (1 - leverage > np.finfo(whitening.dtype).eps ** 0.5)
    return CellErrors(counts, totals, errors, within, free)


def split_variance(embeddings: Matrix, row_cells: Numbers, fit: AdditiveFit) -> VarianceSplit:
    cells = cell_errors(embeddings, row_cells, fit)
    total, errors, within = (part.sum() for part in (cells.totals, cells.errors, cells.within))
    freedom = (cells.counts > 0).sum() - 1
    noise = share(within, len(row_cells) - freedom - 1, 0)
    signal = total - within - freedom * noise
    clear = signal > 3 * (2 * freedom) ** 0.5 * noise
    r2_cells = share(total - errors - fit.regression.rank * noise, signal * clear).clip(0, 1)
    r2_unseen = 1 - share(cells.missed.sum(), (cells.totals * (cells.free > 0)).sum())
    shares = (share(part, total) for part in (total - errors, errors - within, within))
    return VarianceSplit(*map(scalar, (*shares, r2_cells, r2_unseen)))


class PairTable(NamedTuple):
    """What a term for each combination of two concepts adds to the additive fit."""

    concepts: tuple[int, int]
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


def pair_interactions(embeddings: Matrix, labels: Numbers, fit: AdditiveFit) -> list[Interaction]:
    xp, pairs = namespace(embeddings, labels), list(combinations(range(labels.shape[1]), 2))
    rank, total = fit.regression.rank + 1, fit.errors.row_totals.sum()
    noise = share(fit.errors.row_errors.sum(), len(labels) - rank, 0)
    tables = pair_tables(embeddings, labels, fit, pairs)
    found = share(xp.array([[t.gain, (t.rank - rank) * noise] for t in tables]), total).reshape(
        -1, 2
    )
    order = xp.argsort(found[:, 1] - found[:, 0], stable=True)
    return [
        Interaction((scalar(i), scalar(j)), scalar(gain), scalar(chance))
        for (i, j), (gain, chance) in zip(xp.array(pairs)[order], found[order], strict=True)
    ]


def pair_tables(
    embeddings: Matrix, labels: Numbers, fit: AdditiveFit, pairs: list[tuple[int, int]]
) -> Iterator[PairTable]:
    gram, rows = dense(fit.design.T @ fit.design), len(labels)
    batch: list[tuple[tuple[int, int], Numbers, int]] = []
    for place, (i, j) in enumerate(pairs, 1):
        joint, count = labels[:, i] * fit.sizes[j] + labels[:, j], fit.sizes[i] * fit.sizes[j]
        if not traced(joint):
            observed, joint = np.unique(joint, return_inverse=True)
            count = len(observed)
        batch.append(((i, j), joint, count))
        _, codes, widths = zip(*batch, strict=True)
        held = sum(widths) * embeddings.shape[1] + len(batch) * rows
        if held < _PASS_NUMBERS and place < len(pairs):
            continue
        for (pair, joint, count), sums in zip(
            batch, sums_of_rows(embeddings, fit, codes, widths), strict=True
        ):
            counts = sums_by(joint, np.ones((rows, 1)), count)
            totals = sums_by(joint, fit.design, count)
            design = share(totals - counts * fit.probe.input_mean, counts, 0)
            residuals = share(sums, counts, 0) - design @ fit.probe.weights
            variances, vectors = decompose(gram - totals.T @ share(totals, counts, 0))
            kept = variances > max(1e-11, 100 * np.finfo(variances.dtype).eps) * rows
            whitening = keep(share(vectors, variances**0.5, 0), kept)
            moved = -(totals @ whitening).T @ residuals
            yield PairTable(pair, joint, counts, design, residuals, whitening, moved)
        batch = []


def sums_of_rows(
    embeddings: Matrix, fit: AdditiveFit, codes: Sequence[Numbers], counts: Sequence[int]
) -> list[Numbers]:
    """For each vector of codes, the sums of the centred rows that share one. It takes one pass."""
    rows, mean = np.arange(embeddings.shape[0]), fit.probe.target_mean
    if traced(embeddings, codes):
        whole = centred(embeddings, rows, mean)
        return [sums_by(own, whole, count) for own, count in zip(codes, counts, strict=True)]
    members = one_hot_design(np.column_stack(codes), tuple(counts))
    sums = np.zeros((members.shape[1], len(mean)))
    for part in row_blocks(rows, embeddings):
        block = members[part]
        used = np.unique(block.indices)
        sums[used] += block[:, used].T @ centred(embeddings, part, mean)
    return np.split(sums, np.cumsum(counts)[:-1])
