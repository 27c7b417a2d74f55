"""Where the embeddings' variance lies: in factors, in their interactions, or within cells."""

from itertools import combinations
from typing import NamedTuple

from compjax.arrays import (
    ArrayLike,
    Numbers,
    Scalar,
    like_numpy,
    namespace,
    row_codes,
    safe_divide,
    scalar,
)
from compjax.metrics import checks
from compjax.metrics.cells import cell_errors, pair_tables
from compjax.metrics.factors import AdditiveFit, fit_additive
from compjax.metrics.nuisance import net_of_nuisance
from compjax.numerics.blocks import Matrix, sums_by
from compjax.numerics.scaling import in_range
from compjax.numerics.stacking import concept_of_value

# Cell means count as different if their squares exceed what noise gives by this many deviations.
_CLEARLY = 3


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
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    sizes: ArrayLike | None = None,
    domains: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> VarianceSplit:
    """Split the variance of (rows, dim) embeddings by their (rows, concepts) codes.

    `domains` and `groups` name each row's. They bear on `r2_cells` alone, which then leaves their
    effects out, and they need untraced arrays. Traced labels need `sizes`.

    >>> import numpy as np
    >>> cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> round(variance_split(cells[:, 0] ^ cells[:, 1], cells).interaction, 6)
    1.0
    """
    rows, _ = in_range(checks.real_matrix(embeddings, "embeddings"))
    codes, sizes = checks.codes(labels, len(rows), sizes)
    return split_variance(rows, row_codes(codes), fit_additive(rows, codes, sizes), domains, groups)


@like_numpy()
def interactions(
    embeddings: ArrayLike, labels: ArrayLike, *, sizes: ArrayLike | None = None
) -> list[Interaction]:
    """For each two concepts, the variance in their interaction; most beyond chance first.

    On a balanced grid these and the higher orders add up to `variance_split`'s interaction.
    On others they may overlap.
    """
    rows, _ = in_range(checks.real_matrix(embeddings, "embeddings"))
    codes, sizes = checks.codes(labels, len(rows), sizes)
    return pair_interactions(rows, codes, fit_additive(rows, codes, sizes))


def split_variance(
    embeddings: Matrix,
    row_cells: Numbers,
    fit: AdditiveFit,
    domains: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> VarianceSplit:
    """`variance_split`, for checked input whose additive fit is known."""
    cells = cell_errors(embeddings, row_cells, fit)
    total = cells.totals.sum()
    errors = cells.errors.sum()
    within = cells.within.sum()
    determined_total = (cells.totals * (cells.free > 0)).sum()

    net = net_of_nuisance(embeddings, row_cells, fit, cells, domains, groups)
    between_cells = (net.cells.totals - net.cells.within).sum() - net.noise_in_cells
    additive = (net.cells.totals - net.cells.errors).sum() - net.noise_in_factors
    # A sum of squares with n degrees of freedom deviates by the root of 2 / n of its size.
    freedom = (cells.counts > 0).sum() - 1
    is_clear = between_cells * freedom**0.5 > _CLEARLY * 2**0.5 * net.noise_in_cells
    return VarianceSplit(
        additive=scalar(safe_divide(total - errors, total)),
        interaction=scalar(safe_divide(errors - within, total)),
        within_cell=scalar(safe_divide(within, total)),
        r2_cells=scalar(safe_divide(additive, between_cells * is_clear).clip(0, 1)),
        r2_unseen=scalar(1 - safe_divide(cells.missed.sum(), determined_total)),
    )


def concept_shares(fit: AdditiveFit) -> Numbers:
    """The variance of each concept's factors over the rows, as a share of the embeddings'.

    They add up to the additive share where the concepts are independent, as on a balanced grid.
    """
    factors = fit.probe.weights
    frequencies = fit.probe.input_mean
    concepts = concept_of_value(fit.sizes)
    means = sums_by(concepts, frequencies[:, None] * factors, len(fit.sizes))
    squares = frequencies * ((factors - means[concepts]) ** 2).sum(axis=1)
    return safe_divide(sums_by(concepts, squares, len(fit.sizes)), fit.errors.row_totals.mean())


def pair_interactions(embeddings: Matrix, labels: Numbers, fit: AdditiveFit) -> list[Interaction]:
    """`interactions`, for checked input whose additive fit is known."""
    xp = namespace(embeddings, labels)
    pairs = list(combinations(range(labels.shape[1]), 2))
    rank = fit.regression.rank + 1
    noise = safe_divide(fit.errors.row_errors.sum(), len(labels) - rank, 0)
    gains, gains_by_chance = [], []
    for table in pair_tables(embeddings, labels, fit, pairs):
        gains.append(table.gain)
        gains_by_chance.append((table.rank - rank) * noise)
    total = fit.errors.row_totals.sum()
    shares = safe_divide(xp.array(gains), total)
    chances = safe_divide(xp.array(gains_by_chance), total)
    # The order may be traced, so it picks from arrays and not from lists.
    order = xp.argsort(chances - shares, stable=True)
    return [
        Interaction((scalar(first), scalar(second)), scalar(share), scalar(chance))
        for (first, second), share, chance in zip(
            xp.array(pairs)[order], shares[order], chances[order], strict=True
        )
    ]
