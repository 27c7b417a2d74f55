"""Cell means without the effects of domains and groups, and the noise that is left in them.

Effects are estimated within cells, so that none of the cells' own differences is taken for one.
Where that cannot give each group's effect, as for groups nested in cells, the effects count as
noise that a group's rows share. Its size follows from the expected sums of squares.

A level is one domain, or one group. A matrix of members has a row for each row of the data, with a
1 in the column of its cell or level.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from compjax.arrays import ArrayLike, Numbers, Scalar, safe_divide, traced
from compjax.limits import MAX_VALUES, check_limit
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.cells import CellErrors, cell_errors, sums_of_rows, whitening_of
from compjax.metrics.factors import AdditiveFit, one_hot_design
from compjax.metrics.fit_quality import probe_errors
from compjax.numerics.blocks import Matrix, dense, row_blocks

# The effects of more groups than this average out, and would be slow to estimate one by one.
_MOST_REMOVED_GROUPS = 256

_Sparse = sparse.csr_array | sparse.csc_array


class Net(NamedTuple):
    """The data without the effects that could be removed. Noise is in summed squares."""

    embeddings: Matrix
    fit: AdditiveFit
    cells: CellErrors
    freedom: Scalar
    """The degrees of freedom from which the noise was estimated."""
    noise_in_cells: Scalar
    noise_in_factors: Scalar
    """What noise adds to the variance between cells, and to its additive part."""
    cell_noise: Numbers
    """The variance of each cell's mean, from the noise that no other cell shares."""


class _Reach(NamedTuple):
    """The squares that noise of variance 1 adds between cells, and to their additive part."""

    cells: float
    factors: float


@dataclass(frozen=True, eq=False)
class _WithoutEffects:
    """Embeddings less their levels' effects, never held whole."""

    source: Matrix
    levels: _Sparse
    effects: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self.source[rows] - self.levels[rows] @ self.effects


def net_of_nuisance(
    embeddings: Matrix,
    row_cells: Numbers,
    fit: AdditiveFit,
    cells: CellErrors,
    domains: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Net:
    """Remove the effects of each row's domain and group, and estimate the noise that is left."""
    rows = len(row_cells)
    cell_count = (cells.counts > 0).sum()
    noise = safe_divide(cells.within.sum(), rows - cell_count, 0)
    plain = Net(
        embeddings=embeddings,
        fit=fit,
        cells=cells,
        freedom=rows - cell_count,
        noise_in_cells=noise * (cell_count - 1),
        noise_in_factors=noise * fit.regression.rank,
        cell_noise=safe_divide(noise, cells.counts, 0),
    )
    if domains is None and groups is None:
        return plain
    if traced(embeddings, row_cells):
        raise InputError("domains and groups need untraced embeddings and labels.")
    row_cells = np.asarray(row_cells)
    row_domains = np.zeros(rows, int) if domains is None else checks.units(domains, rows, "domains")
    check_limit(int(row_domains.max()) + 1, MAX_VALUES, "Domains", "Pass them as groups.")
    row_groups = None if groups is None else checks.units(groups, rows)
    if rows == cell_count:
        return plain  # Nothing varies within a cell.
    if row_groups is not None and _removable(row_groups, row_cells):
        return _net(plain, row_cells, removed=[row_domains, row_groups], groups=None)
    return _net(plain, row_cells, removed=[row_domains], groups=row_groups)


def _net(
    plain: Net, row_cells: np.ndarray, removed: list[np.ndarray], groups: np.ndarray | None
) -> Net:
    """Remove the effects of some vectors of levels. Those of `groups` count as shared noise."""
    in_cells = _members(row_cells)
    in_levels = sparse.hstack([_members(codes) for codes in removed], "csr")
    # For each cell, the share of its rows that have each level.
    mixes = _scaled(in_cells.T @ in_levels, 1 / plain.cells.counts)
    gram_within_cells = dense(in_levels.T @ in_levels - (in_levels.T @ in_cells) @ mixes)
    whitening = whitening_of(gram_within_cells, len(row_cells))

    net = plain
    if whitening.size:
        sums = _sums_within(plain, row_cells, removed)
        embeddings = _WithoutEffects(plain.embeddings, in_levels, whitening @ (whitening.T @ sums))
        net = _refitted(plain, embeddings, row_cells)
        net = net._replace(freedom=plain.freedom - whitening.shape[1])
    cells = net.cells

    # Where cells differ in their mix of levels, the error of the effects enters their means.
    leaked = _reach(in_levels, in_cells, net.fit, whitening)
    row_reach = _Reach(
        cells=len(cells.counts) - 1 + leaked.cells,
        factors=float(net.fit.regression.rank + leaked.factors),
    )
    row_noise = safe_divide(cells.within.sum(), net.freedom, 0)
    group_noise = 0.0
    group_reach = _Reach(0.0, 0.0)
    group_share = np.zeros(len(cells.counts))
    if groups is not None:
        in_groups = _members(groups)
        table = in_cells.T @ in_groups
        lost = (in_groups.T @ in_levels - table.T @ mixes) @ whitening
        trace, squares = _moments(table, lost)
        # Two sums of squares, each set equal to what the two kinds of noise make it on average.
        expected = np.array([[net.freedom, trace], [trace, squares]])
        found = np.array([cells.within.sum(), np.sum(_sums_within(net, row_cells, [groups]) ** 2)])
        row_noise, group_noise = np.linalg.lstsq(expected, found, rcond=1e-12)[0]
        group_reach = _reach(in_groups, in_cells, net.fit)
        each_in_one_cell = table.nnz == table.shape[1]
        if each_in_one_cell:
            group_share = table.power(2).sum(axis=1) / cells.counts**2
    return net._replace(
        noise_in_cells=np.maximum(row_noise * row_reach.cells + group_noise * group_reach.cells, 0),
        noise_in_factors=np.maximum(
            row_noise * row_reach.factors + group_noise * group_reach.factors, 0
        ),
        cell_noise=np.maximum(row_noise / cells.counts + group_noise * group_share, 0),
    )


def _refitted(net: Net, embeddings: Matrix, row_cells: np.ndarray) -> Net:
    """The same with other embeddings, and with the additive fit to them."""
    probe = net.fit.regression.fit(embeddings, 0.0)
    errors = probe_errors(probe, net.fit.design, embeddings, np.arange(len(row_cells)))
    fit = net.fit._replace(probe=probe, errors=errors)
    return net._replace(
        embeddings=embeddings, fit=fit, cells=cell_errors(embeddings, row_cells, fit)
    )


def _removable(groups: np.ndarray, row_cells: np.ndarray) -> bool:
    """Whether groups are few, and shared cells link them all."""
    if groups.max() >= _MOST_REMOVED_GROUPS:
        return False
    table = _members(row_cells).T @ _members(groups)
    components, _ = connected_components(table.T @ table, directed=False)
    return bool(components == 1)


def _sums_within(net: Net, row_cells: np.ndarray, levels: list[np.ndarray]) -> np.ndarray:
    """For each level, the sum of its rows' differences from their cells' means."""
    codes = [row_cells, *levels]
    counts = [int(own.max()) + 1 for own in codes]
    cell_means, *sums = sums_of_rows(net.embeddings, net.fit.probe.target_mean, codes, counts)
    cell_means /= np.bincount(row_cells)[:, None]
    in_cells = _members(row_cells)
    return np.vstack(
        [
            level_sums - (_members(own).T @ in_cells) @ cell_means
            for level_sums, own in zip(sums, levels, strict=True)
        ]
    )


def _reach(
    in_levels: _Sparse, in_cells: _Sparse, fit: AdditiveFit, mixing: np.ndarray | None = None
) -> _Reach:
    """The squares of `in_levels @ mixing` between cells, and of their additive part."""
    by_cell = _scaled(in_cells.T @ in_levels, in_cells.sum(axis=0) ** -0.5)
    by_value = in_levels.T @ fit.design
    totals = in_levels.sum(axis=0)
    if mixing is not None:
        by_cell = by_cell @ mixing
        by_value = mixing.T @ by_value
        totals = totals @ mixing
    between = (by_cell * by_cell).sum() - totals @ totals / in_cells.shape[0]

    whitening = fit.regression.scaled_axes(-0.5)
    additive = 0.0
    for part in row_blocks(np.arange(len(totals)), by_value):
        centre = np.outer(totals[part], fit.regression.mean @ whitening)
        additive += np.sum((by_value[part] @ whitening - centre) ** 2)
    return _Reach(float(between), float(additive))


def _moments(table: _Sparse, lost: np.ndarray) -> tuple[float, float]:
    """The trace and the sum of squares of K - lost lostᵀ, without forming a matrix of groups.

    `table` counts the rows of each cell and group. K is the Gram matrix of the groups' indicators,
    centred within cells: diag(sizes) - rootᵀ root.
    """
    sizes = table.sum(axis=0)
    root = _scaled(table, table.sum(axis=1) ** -0.5)
    diagonal = root.power(2).sum(axis=0)
    trace = np.sum(sizes - diagonal) - np.sum(lost**2)

    # Both products have the same sum of squares, so the cheaper one is formed.
    cost_over_cells = np.sum((table > 0).sum(axis=1) ** 2.0)
    cost_over_groups = np.sum((table > 0).sum(axis=0) ** 2.0)
    overlaps = root.T @ root if cost_over_cells < cost_over_groups else root @ root.T
    squares_of_k = sizes @ (sizes - 2 * diagonal) + overlaps.power(2).sum()
    k_along_lost = sizes @ (lost**2).sum(axis=1) - np.sum((root @ lost) ** 2)
    squares = squares_of_k - 2 * k_along_lost + np.sum((lost.T @ lost) ** 2)
    return float(trace), float(squares)


def _members(codes: np.ndarray) -> sparse.csr_array:
    return one_hot_design(codes[:, None], (int(codes.max()) + 1,))


def _scaled(table: _Sparse, by_row: Numbers) -> _Sparse:
    return (sparse.diags_array(by_row) @ table).tocsr()
