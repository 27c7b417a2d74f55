"""Proposition 3, attained: k dimensions are enough, and k + 1 on the sphere."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from compjax.concepts import full_grid
from compjax.synthetic import lattice_construction, sphere_construction
from theory_checks.check import Check, Finding, Trial

_VALUES: tuple[int, ...] = (2, 3, 6, 12, 24, 48, 96)
_MOST_CELLS = 10_000


def _leads(scores: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """By how much each cell's value beats the best other one."""
    scores = scores.reshape(*cells.shape, -1)
    own = np.arange(scores.shape[2]) == cells[:, :, None]
    return scores[own].reshape(cells.shape) - np.where(own, -np.inf, scores).max(axis=2)


def _lattice(cells: np.ndarray, sizes: tuple[int, ...], broken: bool) -> float:
    embeddings, weights, bias = lattice_construction(cells, sizes=sizes)
    if broken:
        bias = np.zeros_like(bias)
    excess = embeddings.shape[1] - len(sizes)
    return np.max([excess, np.abs(_leads(embeddings @ weights.T + bias, cells) - 1).max()])


def _sphere(cells: np.ndarray, sizes: tuple[int, ...], broken: bool) -> float:
    embeddings, weights, _ = sphere_construction(cells, sizes=sizes)
    lengths = np.linalg.norm(np.vstack([embeddings, weights]), axis=1)
    if broken:
        embeddings, weights = embeddings[:, :-1], weights[:, :-1]
    excess = embeddings.shape[1] - len(sizes) - 1
    wrong = ~(_leads(embeddings @ weights.T, cells) > 0)
    return np.max([excess, wrong.mean(), np.abs(lengths - 1).max()])


def _measure(
    residual: Callable[[np.ndarray, tuple[int, ...], bool], float], trial: Trial
) -> Finding:
    largest, values = (3, _VALUES[:3]) if trial.quick else (8, _VALUES)
    if trial.broken and residual is _sphere:
        values = values[1:]  # Two values lie on either side of the origin, and need no more room.
    residuals, whole, total = [], 0, 0
    for k, n in product(range(1, largest + 1), values):
        small = n**k <= _MOST_CELLS
        cells = full_grid((n,) * k) if small else trial.rng(k, n).integers(n, size=(_MOST_CELLS, k))
        residuals.append(residual(cells, (n,) * k, trial.broken))
        whole, total = whole + small, total + len(cells)
    return Finding(
        residuals,
        f"k = 1 to {largest}, n in {values}: {total:,} cells of {len(residuals)} grids, {whole} "
        f"of them whole; a grid of over {_MOST_CELLS:,} cells gives a sample of that many",
    )


CHECKS = {
    "construction-lattice": Check(
        partial(_measure, _lattice),
        claim="Proposition 3: d = k is enough. With z = c, the score 2jc - j² of the right value "
        "leads by exactly 1.",
        residual="the largest distance of a lead from 1",
        control="no bias",
        tolerance=0.0,
    ),
    "construction-sphere": Check(
        partial(_measure, _sphere),
        claim="Unit embeddings and unit weights with no bias label every cell in d = k + 1.",
        residual="the largest error rate, or distance of a length from 1",
        control="the last coordinate dropped, with three or more values",
    ),
}
