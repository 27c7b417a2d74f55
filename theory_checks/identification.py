"""Proposition 5, Lemma 5 and Corollary 1: the design's rank, and the factors that cells fix."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike

from compjax import metrics
from compjax.concepts import design_rank, draw_supports, full_grid
from theory_checks.check import EXACT, Check, Finding, Trial

# How many supports of 1 + q cells identify a grid. With two concepts they are the spanning trees of
# a complete bipartite graph; with two values, the simplices of full dimension in a cube.
_IDENTIFYING = {(3, 3): 3**4, (4, 4): 4**6, (2, 2, 2): 58, (2, 2, 2, 2): 3008}
_SAMPLED = 300
_SIZES = "with 2, 3, 4, 6 or 10 values each"


def _grids(fewest: int, most: int) -> list[tuple[int, ...]]:
    return [
        sizes
        for k in range(fewest, most + 1)
        for sizes in combinations_with_replacement((2, 3, 4, 6, 10), k)
    ]


def _cells(sizes: tuple[int, ...], trial: Trial) -> np.ndarray:
    """The whole grid; for a control, half a checkerboard, which still shows every value."""
    cells = full_grid(sizes)
    return cells[cells[:, 0] % 2 == cells[:, -1] % 2] if trial.broken else cells


def random_factors(sizes: tuple[int, ...], dim: int, trial: Trial) -> list[np.ndarray]:
    """Neither orthogonal nor centred."""
    return [trial.rng(i, *sizes).normal(size=(n, dim)) for i, n in enumerate(sizes)]


def added(factors: Sequence[ArrayLike], cells: np.ndarray) -> np.ndarray:
    return np.sum([np.asarray(factor)[cells[:, i]] for i, factor in enumerate(factors)], axis=0)


def _rank(trial: Trial) -> Finding:
    fewest, most = 2 if trial.broken else 1, 2 if trial.quick else 4
    errors = [
        abs(design_rank(_cells(sizes, trial)) - (1 + sum(sizes) - len(sizes)))
        for sizes in _grids(fewest, most)
    ]
    return Finding(errors, f"all {len(errors)} grids of {fewest} to {most} concepts {_SIZES}")


def _shifts(trial: Trial) -> Finding:
    most, errors = 2 if trial.quick else 4, []
    for sizes in _grids(2, most):
        cells, planted = _cells(sizes, trial), random_factors(sizes, 4, trial)
        embeddings = added(planted, cells)
        fitted = metrics.fit_factors(embeddings, cells)
        found = [factor + fitted.mean / len(sizes) for factor in fitted.factors]
        moves = [ours - theirs for ours, theirs in zip(found, planted, strict=True)]
        unequal = max(np.ptp(move, axis=0).max() for move in moves)
        total = np.abs(sum(move.mean(axis=0) for move in moves)).max()
        # Also in the control, both sets must give the same embeddings.
        same = np.abs(added(found, cells) - embeddings).max() <= EXACT
        errors.append(max(unequal, total) if same else np.nan)
    return Finding(
        errors,
        f"planted against fitted factors, on all {len(errors)} grids of 2 to {most} concepts "
        f"{_SIZES}",
    )


def smallest_supports(sizes: tuple[int, ...], trial: Trial) -> np.ndarray:
    """Those of 1 + q cells that identify the grid; for a control, some of one cell fewer."""
    cells, rank = full_grid(sizes), 1 + sum(sizes) - len(sizes)
    if trial.broken:
        return draw_supports(cells, f"covering:{rank - 1}", supports=10, seed=trial.seed)
    wanted = _IDENTIFYING.get(sizes, _SAMPLED)
    supports = draw_supports(cells, f"identifying:{rank}", supports=wanted, seed=trial.seed)
    if len(supports) != wanted:
        raise ArithmeticError(f"Drew {len(supports)} supports of {sizes}, not {wanted}.")
    return supports


def _recovery(trial: Trial) -> Finding:
    grids = [(3, 3), (2, 2, 2)]
    if not trial.quick:
        grids += [(2, 2, 2, 2), (4, 4), (3, 3, 3), (2, 3, 4), (5, 5, 5), (10, 10)]
    errors, covered = [], []
    for sizes in grids:
        cells, supports = full_grid(sizes), smallest_supports(sizes, trial)
        # In fewer dimensions than most designs' rank.
        factors = random_factors(sizes, 4, trial)
        embeddings = added(factors, cells)
        centred = np.vstack([factor - factor.mean(axis=0) for factor in factors])
        for support in supports:
            found = metrics.fit_factors(embeddings[support], cells[support])
            rebuilt = found.predict(cells)
            misses = np.abs(np.vstack(found.factors) - centred).max(), np.isnan(rebuilt).mean()
            errors.append(np.max([*misses, np.nanmax(np.abs(rebuilt - embeddings))]))
        listed = sizes in _IDENTIFYING
        covered.append(f"{'all' if listed else 'a sample of'} {len(supports):,} on {sizes}")
    return Finding(errors, "identifying supports of 1 + q cells: " + ", ".join(covered))


CHECKS = {
    "design-rank": Check(
        _rank,
        claim="Proposition 5: the one-hot design of a full grid has rank 1 + q, q = Σ(n - 1).",
        residual="the largest error of the rank",
        control="half a checkerboard, which confounds two concepts",
        tolerance=0.0,
    ),
    "factor-shifts": Check(
        _shifts,
        claim="Lemma 5: two sets of factors that give the same whole grid differ by one shift for "
        "each concept, and the shifts sum to 0.",
        residual="the largest difference between two values' shifts, or sum of the shifts",
        control="two sets that give the same half of a checkerboard",
    ),
    "factor-recovery": Check(
        _recovery,
        claim="Corollary 1: any support of design rank 1 + q gives back the centred factors of an "
        "additive grid, and all its cells.",
        residual="the largest error in a factor or a rebuilt cell, or share of cells not rebuilt",
        control="supports that show every value but are one cell short",
    ),
}
