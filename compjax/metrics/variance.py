"""Where the embeddings' variance lies: in factors, in their interactions, or within cells."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from compjax.metrics import checks
from compjax.metrics.factors import AdditiveFit, fit_additive, one_hot_design
from compjax.metrics.transfer import share
from compjax.readouts.blocks import Matrix, centred, row_blocks
from compjax.readouts.ridge import decompose

# The most numbers in the sums that one pass over the rows collects.
_PASS_NUMBERS = 2**24


class VarianceSplit(NamedTuple):
    """The first three are shares of the total variance, and add up to 1."""

    additive: float
    interaction: float
    within_cell: float
    r2_cells: float
    """The additive share among cell means, less what their noise adds; from 0 to 1.

    NaN where the means differ by no more than noise.
    """
    r2_unseen: float
    """R² of each cell's rows as the factors of all other cells predict them, where they can."""


class Interaction(NamedTuple):
    concepts: tuple[int, int]
    share: float
    """The variance that a term for each combination of the two explains beyond all factors."""
    chance: float
    """What as many terms would explain if the additive fit left only noise."""


def variance_split(embeddings: Any, labels: Any) -> VarianceSplit:
    """Split the variance of (rows, dim) embeddings by their (rows, concepts) codes.

    >>> cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> round(variance_split(cells[:, 0] ^ cells[:, 1], cells).interaction, 6)
    1.0
    """
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows))
    cells = np.unique(codes, axis=0, return_inverse=True)[1].reshape(-1)
    return split_variance(rows, cells, fit_additive(rows, codes, sizes))


def interactions(embeddings: Any, labels: Any) -> list[Interaction]:
    """For each two concepts, the variance in their interaction; most beyond chance first.

    On a balanced grid these and the higher orders add up to `variance_split`'s interaction.
    On others they may overlap.
    """
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows))
    return pair_interactions(rows, codes, fit_additive(rows, codes, sizes))


def split_variance(embeddings: Matrix, row_cells: np.ndarray, fit: AdditiveFit) -> VarianceSplit:
    counts = np.bincount(row_cells)
    errors, totals = (np.bincount(row_cells, part) for part in fit.errors[:2])
    within = np.zeros(len(counts))
    if len(repeated := np.flatnonzero(counts > 1)):
        members = one_hot_design(row_cells[:, None], (len(counts),))[:, repeated]
        sums = _sums(members, embeddings, fit.probe.target_mean)
        between = np.einsum("ij,ij->i", sums, sums) / counts[repeated]
        within[repeated] = np.clip(totals[repeated] - between, 0, errors[repeated])
    total, additive = totals.sum(), totals.sum() - errors.sum()

    noise = within.sum() / max(len(row_cells) - len(counts), 1)
    freedom = len(counts) - 1
    signal = total - within.sum() - freedom * noise
    clear = signal > 3 * np.sqrt(2 * freedom) * noise
    r2_cells = share(additive - fit.regression.rank * noise, signal * clear)

    # Leaving a cell out magnifies the error of its mean by 1 / (1 - leverage).
    whitening = fit.regression.axes / np.sqrt(fit.regression.eigenvalues)
    firsts = np.unique(row_cells, return_index=True)[1]
    reach = [
        np.square(fit.design[part] @ whitening - fit.regression.mean @ whitening).sum(axis=1)
        for part in row_blocks(firsts, fit.design)
    ]
    free = 1 - counts * (1 / len(row_cells) + np.concatenate(reach))
    determined = free > 1e-8
    missed = within[determined] + (errors - within)[determined] / np.square(free[determined])
    return VarianceSplit(
        additive=float(share(additive, total)),
        interaction=float(share(errors.sum() - within.sum(), total)),
        within_cell=float(share(within.sum(), total)),
        r2_cells=float(np.clip(r2_cells, 0, 1)),
        r2_unseen=float(1 - share(missed.sum(), totals[determined].sum())),
    )


def pair_interactions(
    embeddings: Matrix, labels: np.ndarray, fit: AdditiveFit
) -> list[Interaction]:
    gram = (fit.design.T @ fit.design).toarray()
    rank, total = fit.regression.rank + 1, fit.errors.row_totals.sum()
    noise = fit.errors.row_errors.sum() / max(len(labels) - rank, 1)
    found = []
    for pair, members, sums in _pair_sums(embeddings, labels, fit.probe.target_mean):
        counts = np.asarray(members.sum(axis=0))[:, None]
        values = (members.T @ fit.design).toarray()
        residuals = sums - (values - counts * fit.probe.input_mean) @ fit.probe.weights
        # Once each combination has a term of its own, the other factors can move too.
        eigenvalues, vectors = decompose(gram - values.T @ (values / counts))
        kept = eigenvalues > 1e-11 * len(labels)
        moved = vectors[:, kept].T @ (values.T @ (residuals / counts))
        gain = np.sum(np.square(residuals) / counts)
        gain += np.sum(np.square(moved) / eigenvalues[kept, None])
        terms = len(counts) + kept.sum() - rank
        found.append(Interaction(pair, *share([gain, terms * noise], total).tolist()))
    return sorted(found, key=lambda entry: entry.chance - entry.share)


def _pair_sums(
    embeddings: Matrix, labels: np.ndarray, mean: np.ndarray
) -> Iterator[tuple[tuple[int, int], sparse.csr_array, np.ndarray]]:
    """For each two concepts, which rows have each combination, and their sum."""
    pairs = list(combinations(range(labels.shape[1]), 2))
    batch: dict[tuple[int, int], sparse.csr_array] = {}
    for i, j in pairs:
        joint = labels[:, i] * (labels[:, j].max() + 1) + labels[:, j]
        observed, inverse = np.unique(joint, return_inverse=True)
        batch[i, j] = one_hot_design(inverse[:, None], (len(observed),))
        widths = [members.shape[1] for members in batch.values()]
        held = sum(widths) * len(mean) + len(batch) * len(labels)
        if held >= _PASS_NUMBERS or (i, j) == pairs[-1]:
            sums = _sums(sparse.hstack(list(batch.values()), "csr"), embeddings, mean)
            parts = np.split(sums, np.cumsum(widths)[:-1])
            yield from zip(batch, batch.values(), parts, strict=True)
            batch = {}


def _sums(members: Any, embeddings: Matrix, mean: np.ndarray) -> np.ndarray:
    sums = np.zeros((members.shape[1], len(mean)))
    for part in row_blocks(np.arange(members.shape[0]), embeddings):
        block = members[part]
        used = np.unique(block.indices)
        sums[used] += block[:, used].T @ centred(embeddings, part, mean)
    return sums
