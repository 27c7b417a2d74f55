"""Additivity on held-out combinations of two concepts, which a lookup table cannot pass."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from compjax.arrays import row_codes, safe_divide, traced
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.cells import Pair, PairTable, cell_errors, pair_batches, pair_tables
from compjax.metrics.factors import AdditiveFit, fit_additive
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.influence import residual_blocks
from compjax.metrics.nuisance import Net, net_of_nuisance
from compjax.numerics.blocks import Matrix, sums_by
from compjax.numerics.spectra import decompose
from compjax.numerics.stacking import concept_of_value

# Up to this many combinations a pair, one product with all of them beats picking each row's.
_FEW_COMBINATIONS = 64


class PairAdditivity(NamedTuple):
    """The figures of `held_out_additivity` for one pair of concepts.

    They are NaN where no combination is determined, or their means differ by no more than noise.
    """

    concepts: Pair
    r2: float
    """R² of the combinations' means, each predicted without its rows, less noise. At most 1."""
    null_r2: float
    """The same over all relabellings of the combinations. It depends on the labels alone."""
    score: float
    """(r2 - null_r2) / (1 - null_r2): 1 for additive embeddings, and 0 for a lookup table."""
    combinations: int
    """How many the others determine. Only those are scored."""


class Additivity(NamedTuple):
    """The result of `held_out_additivity`."""

    r2: float
    null_r2: float
    score: float
    """Like `r2` and `null_r2`, the mean over the pairs that have one."""
    pairs: list[PairAdditivity]
    worst: PairAdditivity | None
    """The pair of the lowest score."""
    corrected: bool
    """Whether noise could be estimated. With two concepts, that takes cells of several rows."""
    influence: dict[str, np.ndarray]
    """For 'r2', 'score', 'worst_r2' and 'worst_score', each row's first-order deviation."""


class _Slopes(NamedTuple):
    """How a pair's R² follows its rows."""

    row_combinations: np.ndarray
    by_residual: np.ndarray
    """(combinations, dim): with a row's additive residual."""
    offsets: np.ndarray
    """(combinations,): what each of its rows gets besides."""
    by_noise: float
    """With a relative error of the estimated noise."""


def held_out_additivity(
    embeddings: Any, labels: Any, *, pairs: Any = None, domains: Any = None, groups: Any = None
) -> Additivity:
    """How well the additive model predicts a combination of two concepts that it has not seen.

    Each combination's mean is taken net of the other concepts' factors, and each pair is scored
    against its own variance. It runs on the host.

    Args:
        embeddings: (rows, dim).
        labels: (rows, concepts) codes from 0.
        pairs: Positions of two concepts each. By default all pairs.
        domains, groups: Each row's, so that their effects are not taken for an interaction.

    >>> cells = np.indices((4, 4)).reshape(2, -1).T
    >>> [round(held_out_additivity(x, cells).score, 6) + 0 for x in (cells, np.eye(16))]
    [1.0, 0.0]
    """
    if traced(embeddings, labels):
        raise InputError("held_out_additivity needs untraced embeddings and labels.")
    rows = checks.real_matrix(embeddings, "embeddings")
    codes, sizes = checks.codes(labels, len(rows))
    every = set(combinations(range(len(sizes)), 2))
    wanted = sorted(every) if pairs is None else [tuple(np.ravel(p).tolist()) for p in pairs]
    if not all(pair in every or pair[::-1] in every for pair in wanted):
        raise InputError(f"Each of pairs needs two different positions below {len(sizes)}.")
    cells = row_codes(codes)
    wanted = [(int(i), int(j)) for i, j in wanted]
    return pair_additivity(
        rows, codes, cells, fit_additive(rows, codes, sizes), wanted, domains, groups
    )


def pair_additivity(
    embeddings: Matrix,
    labels: np.ndarray,
    row_cells: np.ndarray,
    fit: AdditiveFit,
    pairs: Sequence[Pair],
    domains: Any = None,
    groups: Any = None,
) -> Additivity:
    cells = cell_errors(embeddings, row_cells, fit)
    net = net_of_nuisance(embeddings, row_cells, fit, cells, domains, groups)
    corrected, counts, within = bool(net.freedom), cells.counts, net.cells.within
    if not corrected and len(fit.sizes) > 2:
        # What a pair's terms leave over is noise, or another interaction. The least is nearest.
        left = [_left_over(net, t) for t in pair_tables(net.embeddings, labels, net.fit, pairs)]
        estimates = [squares / freedom for squares, freedom in left if freedom]
        net, corrected = (
            net._replace(cell_noise=min(estimates, default=0) / counts),
            bool(estimates),
        )
    repeats = counts - 1
    noise_error = (
        safe_divide(within, within.sum(), 0) - safe_divide(repeats, repeats.sum(), 0) * within.any()
    )
    noise_error = (noise_error / counts)[row_cells]

    found, worst = [], None
    influence = {key: np.zeros(len(labels)) for key in ("r2", "score", "worst_r2", "worst_score")}
    firsts = np.unique(row_cells, return_index=True)[1]
    for batch in pair_batches(fit, pairs):
        scored = [
            _score(net, t, firsts) for t in pair_tables(net.embeddings, labels, net.fit, batch)
        ]
        found += [pair for pair, _ in scored]
        defined = {pair: slopes for pair, slopes in scored if slopes}
        terms = _row_terms(net, list(defined.values()))
        for (pair, slopes), own in zip(defined.items(), terms, strict=True):
            own = own + slopes.by_noise * noise_error
            influence["r2"] += own
            influence["score"] += own / (1 - pair.null_r2)
            if worst is None or pair.score < worst.score:
                worst = pair
                influence |= {"worst_r2": own, "worst_score": own / (1 - pair.null_r2)}
    figures = np.array([pair[1:4] for pair in found]).reshape(-1, 3)
    figures = figures[~np.isnan(figures[:, 0])]
    for key in ("r2", "score"):
        influence[key] /= max(len(figures), 1)
    r2, null_r2, score = map(defined_mean, figures.T)
    return Additivity(r2, null_r2, score, found, worst, corrected, influence)


def _left_over(net: Net, table: PairTable) -> tuple[float, int]:
    """The squares between cells beyond the factors and this pair's terms, and their freedom."""
    squares = (net.cells.errors - net.cells.within).sum() - table.gain
    return max(float(squares), 0.0), int(len(net.cells.counts) - table.rank)


def _noise(net: Net, table: PairTable, of_cell: np.ndarray) -> tuple[np.ndarray, float]:
    """The variance of each combination's mean, and of a row in the fit of the other factors."""
    counts, sizes, count = net.cells.counts, table.counts[:, 0], len(table.counts)
    weights = (counts / sizes[of_cell]) ** 2
    squares, freedom = _left_over(net, table)
    per_row = np.mean(counts * net.cell_noise)
    excess = max(squares / freedom - per_row, 0) if freedom else 0
    # Cells differ by more than noise. That moves a combination's mean as far as its cells are
    # an uneven sample of all that it could have: on a balanced grid, not at all.
    evenness = sums_by(of_cell, weights, count)
    cell_variance = safe_divide(excess * (len(counts) - count), sizes @ (1 - evenness), 0)
    possible = math.prod(n for i, n in enumerate(net.fit.sizes) if i not in table.concepts)
    sampling = cell_variance * (evenness - 1 / possible)
    return sums_by(of_cell, weights * net.cell_noise, count) + sampling, float(per_row + excess)


def _basis(table: PairTable) -> np.ndarray:
    """Of the additive model on the combinations, orthonormal when weighted by their rows.

    It includes what the other concepts can do without varying within a combination.
    """
    within = table.whitening / np.linalg.norm(table.whitening, axis=0)
    design, rows = table.design - table.design @ within @ within.T, table.counts.sum()
    variances, vectors = decompose(design.T @ (table.counts * design))
    kept = variances > 1e-11 * rows
    constant = np.full(len(design), rows**-0.5)
    return np.column_stack([constant, design @ (vectors[:, kept] / np.sqrt(variances[kept]))])


def _score(net: Net, table: PairTable, firsts: np.ndarray) -> tuple[PairAdditivity, _Slopes | None]:
    basis, sizes, count = _basis(table), table.counts[:, 0], len(table.counts)
    leverage = sizes * _squares(basis)
    scored = leverage < 1 - 1e-8
    if not (scored_count := int(scored.sum())):
        return PairAdditivity(table.concepts, np.nan, np.nan, np.nan, 0), None
    # Leaving a combination out magnifies its residual by this.
    gain = safe_divide(scored, (1 - leverage) * scored, 0)

    def residuals_of(columns: np.ndarray) -> np.ndarray:
        return columns - basis @ (basis.T @ (table.counts * columns))

    def residual_variance(variances: np.ndarray) -> np.ndarray:
        passed = basis.T @ ((sizes**2 * variances)[:, None] * basis)
        return (1 - 2 * leverage) * variances + np.einsum("ij,ij->i", basis @ passed, basis)

    own = np.isin(concept_of_value(net.fit.sizes), table.concepts)
    others = table.design @ table.whitening
    means = (
        table.design[:, own] @ net.fit.probe.weights[own] + table.residuals - others @ table.moved
    )
    means -= means.mean(axis=0)
    residuals = residuals_of(means)

    of_cell = table.combinations[firsts]
    variances, per_row = _noise(net, table, of_cell)
    error_noise = residual_variance(variances) + per_row * _squares(residuals_of(others))
    total_noise = variances * (1 - 2 / count) + variances.mean() / count
    total_noise = scored @ (total_noise + per_row * _squares(others - others.mean(axis=0)))
    errors = _squares(residuals) - error_noise
    total = scored @ _squares(means) - total_noise
    # Relabelled means are exchangeable, so their expected squares need no sampling.
    relabelled = residual_variance(np.ones(count))
    null = float(1 - gain**2 @ relabelled / (scored_count * (1 - 1 / count)))
    rounding = 1e-12 * scored_count * net.fit.errors.row_totals.mean()
    if total <= 3 * np.sqrt(2 / scored_count) * total_noise + rounding:
        return PairAdditivity(table.concepts, np.nan, null, np.nan, scored_count), None
    missed = gain**2 @ errors / total
    r2 = float(min(1 - missed, 1))
    pair = PairAdditivity(table.concepts, r2, null, (r2 - null) / (1 - null), scored_count)

    # A combination of several cells varies as they do about its mean.
    pulled, spread = gain[:, None] ** 2 * residuals, scored[:, None] * means
    pulled -= table.counts * (basis @ (basis.T @ pulled))
    cells = np.bincount(of_cell)
    scale = 2 * np.sqrt(cells / np.maximum(cells - 1, 1)) / (sizes * total)
    slopes = scale[:, None] * (missed * (spread - spread.mean(axis=0)) - pulled)
    # One that is a single cell varies as the combinations do about the additive model.
    surprise = errors - relabelled * (gain**2 @ errors) / (gain**2 @ relabelled)
    along = np.einsum("ij,ij->i", means - residuals, residuals)
    alone = np.sqrt(gain) * (2 * missed * along + (missed - gain**2) * surprise) / total
    if (single := scored & (cells == 1)).any():
        alone = (alone - alone[single].mean()) * np.sqrt(single.sum() / max(single.sum() - 1, 1))
    offsets = alone * single / sizes - np.einsum("ij,ij->i", slopes, table.residuals)
    by_noise = (gain**2 @ error_noise - missed * total_noise) / total
    return pair, _Slopes(table.combinations, slopes, offsets, float(by_noise))


def _row_terms(net: Net, pairs: list[_Slopes]) -> Iterator[np.ndarray]:
    if not pairs:
        return
    starts = np.cumsum([0, *(len(pair.offsets) for pair in pairs[:-1])])
    places = np.column_stack([pair.row_combinations for pair in pairs]) + starts
    slopes = np.concatenate([pair.by_residual for pair in pairs])
    terms = np.concatenate([pair.offsets for pair in pairs])[places]
    few = len(slopes) <= _FEW_COMBINATIONS * len(pairs)
    for part, residuals in residual_blocks(net.embeddings, net.fit, *[slopes.T] * few):
        if few:
            terms[part] += np.take_along_axis(residuals @ slopes.T, places[part], axis=1)
        else:
            picked = [np.einsum("ij,ij->i", residuals, slopes[own]) for own in places[part].T]
            terms[part] += np.column_stack(picked)
    yield from terms.T


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
