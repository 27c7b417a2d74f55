"""Additivity on held-out combinations of two concepts, which a lookup table cannot pass."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from compjax.arrays import ArrayLike, row_codes, row_products, safe_divide, traced
from compjax.messages import InputError
from compjax.metrics import checks
from compjax.metrics.cells import CellErrors, Pair, cell_errors, pair_batches, pair_tables
from compjax.metrics.factors import AdditiveFit, fit_additive
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.influence import residual_blocks
from compjax.metrics.nuisance import Net, net_of_nuisance
from compjax.metrics.pair_score import PairAdditivity, Slopes, left_over, score_pair
from compjax.numerics.blocks import Matrix
from compjax.numerics.scaling import in_range

# Up to this many combinations a pair, one product with all of them beats picking each row's.
_FEW_COMBINATIONS = 64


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


def held_out_additivity(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    pairs: Iterable[ArrayLike] | None = None,
    domains: ArrayLike | None = None,
    groups: ArrayLike | None = None,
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
    rows, _ = in_range(checks.real_matrix(embeddings, "embeddings"))
    codes, sizes = checks.codes(labels, len(rows))
    wanted = _checked_pairs(pairs, len(sizes))
    fit = fit_additive(rows, codes, sizes)
    return pair_additivity(rows, codes, row_codes(codes), fit, wanted, domains, groups)


def pair_additivity(
    embeddings: Matrix,
    labels: np.ndarray,
    row_cells: np.ndarray,
    fit: AdditiveFit,
    pairs: Sequence[Pair],
    domains: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Additivity:
    """`held_out_additivity`, for checked input whose additive fit is known."""
    cells = cell_errors(embeddings, row_cells, fit)
    net = net_of_nuisance(embeddings, row_cells, fit, cells, domains, groups)
    corrected = bool(net.freedom)
    if not corrected and len(fit.sizes) > 2:
        # What a pair's terms leave over is noise, or another interaction. The least is nearest.
        tables = pair_tables(net.embeddings, labels, net.fit, pairs)
        left_overs = [left_over(net, table) for table in tables]
        estimates = [left.squares / left.freedom for left in left_overs if left.freedom]
        corrected = bool(estimates)
        net = net._replace(cell_noise=min(estimates, default=0) / cells.counts)

    found = []
    worst = None
    influence = {key: np.zeros(len(labels)) for key in ("r2", "score", "worst_r2", "worst_score")}
    for pair, on_r2 in _scored_pairs(net, labels, row_cells, pairs):
        found.append(pair)
        if on_r2 is None:
            continue
        on_score = on_r2 / (1 - pair.null_r2)
        influence["r2"] += on_r2
        influence["score"] += on_score
        if worst is None or pair.score < worst.score:
            worst = pair
            influence["worst_r2"] = on_r2
            influence["worst_score"] = on_score

    defined = [pair for pair in found if not np.isnan(pair.r2)]
    influence["r2"] /= max(len(defined), 1)
    influence["score"] /= max(len(defined), 1)
    return Additivity(
        r2=defined_mean(np.array([pair.r2 for pair in defined])),
        null_r2=defined_mean(np.array([pair.null_r2 for pair in defined])),
        score=defined_mean(np.array([pair.score for pair in defined])),
        pairs=found,
        worst=worst,
        corrected=corrected,
        influence=influence,
    )


def _checked_pairs(pairs: Iterable[ArrayLike] | None, concepts: int) -> list[Pair]:
    every = set(combinations(range(concepts), 2))
    if pairs is None:
        return sorted(every)
    wanted = [tuple(np.ravel(pair).tolist()) for pair in pairs]
    if not all(pair in every or pair[::-1] in every for pair in wanted):
        raise InputError(f"Each of pairs needs two different positions below {concepts}.")
    return [(int(first), int(second)) for first, second in wanted]


def _scored_pairs(
    net: Net, labels: np.ndarray, row_cells: np.ndarray, pairs: Sequence[Pair]
) -> Iterator[tuple[PairAdditivity, np.ndarray | None]]:
    """Yield each pair's figures, with each row's influence on its R² if that is defined."""
    noise_error = _influence_on_noise(net.cells)[row_cells]
    _, first_rows = np.unique(row_cells, return_index=True)
    for batch in pair_batches(net.fit, pairs):
        tables = pair_tables(net.embeddings, labels, net.fit, batch)
        scored = [score_pair(net, table, first_rows) for table in tables]
        terms = _row_terms(net, [slopes for _, slopes in scored if slopes is not None])
        for pair, slopes in scored:
            yield pair, None if slopes is None else next(terms) + slopes.by_noise * noise_error


def _influence_on_noise(cells: CellErrors) -> np.ndarray:
    """For each cell, how far one of its rows moves the estimate of the noise, as a share of it."""
    if not cells.within.any():
        return np.zeros(len(cells.counts))
    repeats = cells.counts - 1
    found = safe_divide(cells.within, cells.within.sum(), 0)
    expected = safe_divide(repeats, repeats.sum(), 0)
    return (found - expected) / cells.counts


def _row_terms(net: Net, pairs: list[Slopes]) -> Iterator[np.ndarray]:
    """Yield each pair's slopes applied to the rows' residuals. One pass serves all pairs."""
    if not pairs:
        return
    # The pairs' combinations are stacked, and `places` is (rows, pairs).
    starts = np.cumsum([0, *(len(pair.offsets) for pair in pairs[:-1])])
    places = np.column_stack([pair.row_combinations for pair in pairs]) + starts
    slopes = np.concatenate([pair.by_residual for pair in pairs])
    terms = np.concatenate([pair.offsets for pair in pairs])[places]
    if len(slopes) <= _FEW_COMBINATIONS * len(pairs):
        for part, residuals in residual_blocks(net.embeddings, net.fit, slopes.T):
            terms[part] += np.take_along_axis(residuals @ slopes.T, places[part], axis=1)
    else:
        for part, residuals in residual_blocks(net.embeddings, net.fit):
            picked = [row_products(residuals, slopes[own]) for own in places[part].T]
            terms[part] += np.column_stack(picked)
    yield from terms.T
