"""Where the embeddings' variance lies: in factors, in their interactions, or within cells."""

from itertools import combinations
from typing import Any, NamedTuple

from compjax.arrays import Numbers, Scalar, like_numpy, namespace, row_codes, safe_divide, scalar
from compjax.metrics import checks
from compjax.metrics.cells import cell_errors, pair_tables
from compjax.metrics.factors import AdditiveFit, fit_additive
from compjax.metrics.nuisance import net_of_nuisance
from compjax.numerics.blocks import Matrix, sums_by
from compjax.numerics.stacking import concept_of_value


class VarianceSplit(NamedTuple):
    """The result of `variance_split`. Its first three fields are shares that add up to 1."""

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
    """One entry of `interactions`, for the two concepts at these positions."""

    concepts: tuple[Scalar, Scalar]
    share: Scalar
    """The variance that a term for each combination of the two explains beyond all factors."""
    chance: Scalar
    """What as many terms would explain if the additive fit left only noise."""


@like_numpy()
def variance_split(
    embeddings: Any, labels: Any, *, sizes: Any = None, domains: Any = None, groups: Any = None
) -> VarianceSplit:
    """Split the variance of (rows, dim) embeddings by their (rows, concepts) codes.

    `domains` and `groups` name each row's. They bear on `r2_cells` alone, which then leaves their
    effects out, and they need untraced arrays. Traced labels need `sizes`.

    >>> import numpy as np
    >>> cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> round(variance_split(cells[:, 0] ^ cells[:, 1], cells).interaction, 6)
    1.0
    """
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows), sizes)
    return split_variance(rows, row_codes(codes), fit_additive(rows, codes, sizes), domains, groups)


@like_numpy()
def interactions(embeddings: Any, labels: Any, *, sizes: Any = None) -> list[Interaction]:
    """For each two concepts, the variance in their interaction; most beyond chance first.

    On a balanced grid these and the higher orders add up to `variance_split`'s interaction.
    On others they may overlap.
    """
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows), sizes)
    return pair_interactions(rows, codes, fit_additive(rows, codes, sizes))


def split_variance(
    embeddings: Matrix,
    row_cells: Numbers,
    fit: AdditiveFit,
    domains: Any = None,
    groups: Any = None,
) -> VarianceSplit:
    cells = cell_errors(embeddings, row_cells, fit)
    total, errors, within = (part.sum() for part in (cells.totals, cells.errors, cells.within))
    shares = (safe_divide(part, total) for part in (total - errors, errors - within, within))
    r2_unseen = 1 - safe_divide(cells.missed.sum(), (cells.totals * (cells.free > 0)).sum())

    net = net_of_nuisance(embeddings, row_cells, fit, cells, domains, groups)
    signal = (net.cells.totals - net.cells.within).sum() - net.noise_in_cells
    additive = (net.cells.totals - net.cells.errors).sum() - net.noise_in_factors
    clear = signal * ((cells.counts > 0).sum() - 1) ** 0.5 > 3 * 2**0.5 * net.noise_in_cells
    r2_cells = safe_divide(additive, signal * clear).clip(0, 1)
    return VarianceSplit(*map(scalar, (*shares, r2_cells, r2_unseen)))


def concept_shares(fit: AdditiveFit) -> Numbers:
    """The variance of each concept's factors over the rows, as a share of the embeddings'.

    They add up to the additive share where the concepts are independent, as on a balanced grid.
    """
    weights, frequencies, *_ = fit.probe
    concepts, count = concept_of_value(fit.sizes), len(fit.sizes)
    means = sums_by(concepts, frequencies[:, None] * weights, count)
    squares = frequencies * ((weights - means[concepts]) ** 2).sum(axis=1)
    return safe_divide(sums_by(concepts, squares, count), fit.errors.row_totals.mean())


def pair_interactions(embeddings: Matrix, labels: Numbers, fit: AdditiveFit) -> list[Interaction]:
    xp, pairs = namespace(embeddings, labels), list(combinations(range(labels.shape[1]), 2))
    rank, total = fit.regression.rank + 1, fit.errors.row_totals.sum()
    noise = safe_divide(fit.errors.row_errors.sum(), len(labels) - rank, 0)
    tables = pair_tables(embeddings, labels, fit, pairs)
    found = safe_divide(
        xp.array([[t.gain, (t.rank - rank) * noise] for t in tables]), total
    ).reshape(-1, 2)
    order = xp.argsort(found[:, 1] - found[:, 0], stable=True)
    return [
        Interaction((scalar(i), scalar(j)), scalar(gain), scalar(chance))
        for (i, j), (gain, chance) in zip(xp.array(pairs)[order], found[order], strict=True)
    ]
