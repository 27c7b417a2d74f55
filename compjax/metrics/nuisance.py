"""Cell means without the effects of domains and groups, and the noise that is left in them.

Effects are estimated within cells, so that none of the cells' own differences is taken for one.
Where that cannot give each group's effect, as for groups nested in cells, the effects count as
noise that a group's rows share. Its size follows from the expected sums of squares.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from compjax.arrays import Numbers, Scalar, safe_divide, traced
from compjax.limits import MAX_VALUES, check_limit
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.cells import CellErrors, cell_errors, sums_of_rows
from compjax.metrics.factors import AdditiveFit, one_hot_design
from compjax.metrics.fit_quality import probe_errors
from compjax.numerics.blocks import Matrix, dense, row_blocks
from compjax.numerics.spectra import decompose

# The effects of more groups than this average out, and would be slow to estimate one by one.
_MOST_REMOVED_GROUPS = 256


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


@dataclass(frozen=True, eq=False)
class _Without:
    source: Matrix
    levels: sparse.csr_array
    effects: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return self.source[rows] - self.levels[rows] @ self.effects


def net_of_nuisance(
    embeddings: Matrix,
    row_cells: Numbers,
    fit: AdditiveFit,
    cells: CellErrors,
    domains: Any = None,
    groups: Any = None,
) -> Net:
    rows, count = len(row_cells), (cells.counts > 0).sum()
    noise = safe_divide(cells.within.sum(), rows - count, 0)
    noises = noise * (count - 1), noise * fit.regression.rank, safe_divide(noise, cells.counts, 0)
    plain = Net(embeddings, fit, cells, rows - count, *noises)
    if domains is None and groups is None:
        return plain
    if traced(embeddings, row_cells):
        raise InputError("domains and groups need untraced embeddings and labels.")
    removed = [np.zeros(rows, int) if domains is None else checks.units(domains, rows, "domains")]
    check_limit(int(removed[0].max()) + 1, MAX_VALUES, "Domains", "Pass them as groups.")
    shared = None if groups is None else checks.units(groups, rows)
    if shared is not None and _removable(shared, row_cells):
        removed, shared = [*removed, shared], None
    return _net(plain, row_cells, removed, shared) if rows > count else plain


def _net(plain: Net, row_cells: np.ndarray, removed: list[np.ndarray], groups: Numbers) -> Net:
    embeddings, fit, cells, freedom, *_ = plain
    members, levels = _members(row_cells), sparse.hstack([*map(_members, removed)], "csr")
    mixes = _scaled(members.T @ levels, 1 / cells.counts)
    variances, vectors = decompose(dense(levels.T @ levels - (levels.T @ members) @ mixes))
    kept = variances > 1e-11 * len(row_cells)
    whitening = vectors[:, kept] / np.sqrt(variances[kept])
    if kept.any():
        effects = whitening @ (whitening.T @ _sums_within(embeddings, fit, row_cells, removed))
        embeddings, freedom = _Without(embeddings, levels, effects), freedom - kept.sum()
        probe = fit.regression.fit(embeddings, 0.0)
        errors = probe_errors(probe, fit.design, embeddings, np.arange(len(row_cells)))
        fit = fit._replace(probe=probe, errors=errors)
        cells = cell_errors(embeddings, row_cells, fit)

    # Where cells differ in their mix of levels, the error of the effects enters their means.
    leaked = _between(levels, members, fit, whitening)
    row_noise, group_noise = safe_divide(cells.within.sum(), freedom, 0), 0.0
    in_cells, own = np.zeros(2), np.zeros(len(cells.counts))
    if groups is not None:
        grouped = _members(groups)
        table = members.T @ grouped
        lost = (grouped.T @ levels - table.T @ mixes) @ whitening
        trace, squares = _moments(table, lost)
        sums = _sums_within(embeddings, fit, row_cells, [groups])
        expected, found = (
            [[freedom, trace], [trace, squares]],
            [cells.within.sum(), np.sum(sums**2)],
        )
        row_noise, group_noise = np.linalg.lstsq(expected, found, rcond=1e-12)[0]
        in_cells = _between(grouped, members, fit)
        if table.nnz == table.shape[1]:
            own = table.power(2).sum(axis=1) / cells.counts**2
    terms = np.array([len(cells.counts) - 1, fit.regression.rank]) + leaked
    between, additive = np.maximum(row_noise * terms + group_noise * in_cells, 0)
    cell_noise = np.maximum(row_noise / cells.counts + group_noise * own, 0)
    return Net(embeddings, fit, cells, freedom, between, additive, cell_noise)


def _removable(groups: np.ndarray, row_cells: np.ndarray) -> bool:
    """Whether groups are few, and shared cells link them all."""
    if groups.max() >= _MOST_REMOVED_GROUPS:
        return False
    table = _members(row_cells).T @ _members(groups)
    return bool(connected_components(table.T @ table, directed=False)[0] == 1)


def _sums_within(
    embeddings: Matrix, fit: AdditiveFit, row_cells: np.ndarray, codes: list[np.ndarray]
) -> np.ndarray:
    """For each level, the sum of its rows' differences from their cells' means."""
    everything = [row_cells, *codes]
    counts = [int(own.max()) + 1 for own in everything]
    cells, *sums = sums_of_rows(embeddings, fit.probe.target_mean, everything, counts)
    cells /= np.bincount(row_cells)[:, None]
    tables = (_members(own).T @ _members(row_cells) for own in codes)
    return np.vstack([part - table @ cells for part, table in zip(sums, tables, strict=True)])


def _between(levels: Any, members: Any, fit: AdditiveFit, mixing: Numbers = None) -> np.ndarray:
    """The squares of `levels @ mixing` between cells, and of their additive part."""
    table, values, totals = members.T @ levels, levels.T @ fit.design, levels.sum(axis=0)
    table = _scaled(table, members.sum(axis=0) ** -0.5)
    if mixing is not None:
        table, values, totals = table @ mixing, mixing.T @ values, totals @ mixing
    whitening, additive = fit.regression.scaled_axes(-0.5), 0.0
    for part in row_blocks(np.arange(len(totals)), values):
        centre = np.outer(totals[part], fit.regression.mean @ whitening)
        additive += np.sum((values[part] @ whitening - centre) ** 2)
    return np.array([(table * table).sum() - totals @ totals / members.shape[0], additive])


def _moments(table: Any, lost: np.ndarray) -> tuple[float, float]:
    """The trace and the sum of squares of K - lost lostᵀ, without forming a matrix of groups.

    K is the Gram matrix of the groups' indicators, centred within cells.
    """
    sizes, root = table.sum(axis=0), _scaled(table, table.sum(axis=1) ** -0.5)
    diagonal = root.power(2).sum(axis=0)
    by_cell, by_group = (np.sum((table > 0).sum(axis=axis) ** 2.0) for axis in (1, 0))
    overlaps = root.T @ root if by_cell < by_group else root @ root.T
    squares = sizes @ (sizes - 2 * diagonal) + overlaps.power(2).sum()
    along = sizes @ (lost**2).sum(axis=1) - np.sum((root @ lost) ** 2)
    trace = np.sum(sizes - diagonal) - np.sum(lost**2)
    return float(trace), float(squares - 2 * along + np.sum((lost.T @ lost) ** 2))


def _members(codes: np.ndarray) -> Any:
    return one_hot_design(codes[:, None], (int(codes.max()) + 1,))


def _scaled(table: Any, by_row: np.ndarray) -> Any:
    return sparse.diags_array(by_row) @ table
