"""Proposition 5 and Corollary 1: the design's rank, and the factors that a support fixes."""

from itertools import combinations_with_replacement

import numpy as np

from compjax import metrics
from compjax.concepts import design_rank, draw_supports, full_grid
from theory_checks.check import Check, Finding, Trial

# How many supports of 1 + q cells identify a grid. With two concepts they are the spanning trees of
# a complete bipartite graph; with two values, the simplices of full dimension in a cube.
_IDENTIFYING = {(3, 3): 3**4, (4, 4): 4**6, (2, 2, 2): 58, (2, 2, 2, 2): 3008}
_SAMPLED = 300


def _rank(trial: Trial) -> Finding:
    largest = 2 if trial.quick else 4
    grids = [
        sizes
        for k in range(1, largest + 1)
        for sizes in combinations_with_replacement((2, 3, 4, 6, 10), k)
    ]
    errors = []
    for sizes in grids:
        cells = full_grid(sizes)
        if trial.broken:
            cells = cells[cells[:, 0] % 2 == cells[:, -1] % 2]
        errors.append(abs(design_rank(cells) - (1 + sum(sizes) - len(sizes))))
    cases = f"all {len(grids)} grids of 1 to {largest} concepts with 2, 3, 4, 6 or 10 values each"
    return Finding(max(errors), cases)


def _smallest_supports(sizes: tuple[int, ...], trial: Trial) -> np.ndarray:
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
        cells, supports = full_grid(sizes), _smallest_supports(sizes, trial)
        # Neither orthogonal nor centred, and in fewer dimensions than most designs' rank.
        factors = [trial.rng(i, *sizes).normal(size=(n, 4)) for i, n in enumerate(sizes)]
        embeddings = np.sum([factor[cells[:, i]] for i, factor in enumerate(factors)], axis=0)
        centred = np.vstack([factor - factor.mean(axis=0) for factor in factors])
        for support in supports:
            found = metrics.fit_factors(embeddings[support], cells[support])
            errors.append(np.abs(np.vstack(found.factors) - centred).max())
            rebuilt = found.predict(cells)
            errors += [np.isnan(rebuilt).mean(), np.nanmax(np.abs(rebuilt - embeddings))]
        listed = sizes in _IDENTIFYING
        covered.append(f"{'all' if listed else 'a sample of'} {len(supports):,} on {sizes}")
    return Finding(np.max(errors), "identifying supports of 1 + q cells: " + ", ".join(covered))


CHECKS = {
    "design-rank": Check(
        _rank,
        claim="Proposition 5: the one-hot design of a full grid has rank 1 + q, q = Σ(n - 1).",
        residual="the largest error of the rank",
        control="half a checkerboard, which confounds two concepts",
        tolerance=0.0,
    ),
    "factor-recovery": Check(
        _recovery,
        claim="Corollary 1: any support of design rank 1 + q gives back the centred factors of an "
        "additive grid, and all its cells.",
        residual="the largest error in a factor or a rebuilt cell, or share of cells not rebuilt",
        control="supports that show every value but are one cell short",
    ),
}
