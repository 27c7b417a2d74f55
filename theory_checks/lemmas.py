"""Lemmas 1 to 4: the steps from stability to Proposition 1."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import nnls

from compjax.concepts import draw_supports, full_grid
from compjax.readouts import Readout, fit_max_margin, fit_ridge, posteriors
from compjax.synthetic import additive_embeddings
from theory_checks.check import EXACT, Check, Finding, Trial
from theory_checks.max_margin_sweep import sweep
from theory_checks.necessity import lopsided

_LARGEST_K, _READOUTS, _GEOMETRIES, _CONTROL_TILT = 5, 20, 3, 0.01
# Every problem with a lone cell is padded to this shape, and so shares one compilation.
_ROWS, _DIM = 2 ** (_LARGEST_K - 1) + 2, _LARGEST_K + 2


def _concepts(trial: Trial) -> range:
    return range(2, 1 + (3 if trial.quick else _LARGEST_K))


@jax.jit
def _recovered(readout: Readout, points: jax.Array) -> jax.Array:
    """The (w, b) that least squares reads back from a readout's posteriors at some points."""
    log_odds = jnp.diff(jnp.log(posteriors(readout, points, sizes=(2,))))
    weights, bias = fit_ridge(points, log_odds, alpha=jnp.zeros(1))
    return jnp.append(weights, bias)


def _posteriors_fix_weights(trial: Trial) -> Finding:
    dims, errors = [3] if trial.quick else [2, 3, 8, 32], []
    for dim, draw in product(dims, range(_READOUTS)):
        rng = trial.rng(dim, draw)
        weights, bias = rng.normal(size=(2, dim)) / np.sqrt(dim), rng.normal(size=2)
        corners = np.vstack([np.zeros(dim), np.linalg.qr(rng.normal(size=(dim, dim)))[0]])
        if trial.broken:
            corners[-1] = corners[:-1].mean(axis=0)
        found = _recovered(
            Readout(jnp.asarray(weights), jnp.asarray(bias)), corners + rng.normal(size=dim)
        )
        errors.append(np.abs(found - np.append(weights[1] - weights[0], bias[1] - bias[0])).max())
    return Finding(errors, f"{_READOUTS} random readouts for each d in {dims}")


def _lone_cells(trial: Trial) -> Iterator[np.ndarray]:
    """For each support with a single cell of some value: that cell's row, and then the others."""
    for k in _concepts(trial):
        rng, cells = trial.rng(k), full_grid((2,) * k)
        anywhere = rng.normal(size=(len(cells), k + 2))
        # The noise is too small to make a value inseparable from the other.
        skewed = additive_embeddings(rng, cells, sizes=(2,) * k, dim=k + 2, tilt=0.5)
        skewed += rng.uniform(-0.03, 0.03, skewed.shape)
        for grid, supports in (anywhere, draw_supports(cells, "cross")), (skewed, lopsided(cells)):
            for support, i, value in product(supports, range(k), (0, 1)):
                side = cells[support, i] == value
                if side.sum() == 1:
                    yield np.vstack([grid[support][side], grid[support][~side]])


@jax.jit
def _separate(points: jax.Array, side: jax.Array, support: jax.Array) -> jax.Array:
    """(w, b), or NaN unless the fit is certified optimal."""
    readout, info = fit_max_margin(points, side[:, None], sizes=(2,), support=support)
    line = jnp.diff(jnp.column_stack(readout), axis=0)[0]
    return jnp.where(info.converged[0], line, jnp.nan)


def _score_error(points: np.ndarray, weights: np.ndarray, bias: float) -> float:
    return abs(points[0] @ weights + bias - 1)


def _projection_error(points: np.ndarray, weights: np.ndarray, bias: float) -> float:
    towards = (points[1:] - points[0]).T
    # The hull's nearest point comes from another solver: these shares, scaled to sum to 1.
    shares, _ = nnls(np.vstack([towards, np.ones(len(points) - 1)]), np.eye(len(towards) + 1)[-1])
    return np.abs(towards @ shares / shares.sum() + 2 * weights / (weights @ weights)).max()


def _alone(error: Callable[[np.ndarray, np.ndarray, float], float], trial: Trial) -> Finding:
    errors = []
    for points in _lone_cells(trial):
        count, dim = points.shape
        padded = np.pad(points, ((0, _ROWS - count), (0, _DIM - dim)))
        # Only the control's support includes this second row of the lone cell's value.
        padded[count] = (padded[0] + padded[1]) / 2
        side, support = np.isin(range(_ROWS), (0, count)), np.arange(_ROWS) < count + trial.broken
        line = np.asarray(_separate(padded, side.astype(int), support))
        errors.append(error(points, line[:dim], line[-1]))
    return Finding(
        errors,
        f"{len(errors)} lone cells, for k = 2 to {_concepts(trial)[-1]}: in all crosses of random "
        "embeddings, and in all majority supports that have one, on a tilted grid with noise",
    )


def _unit_scores(trial: Trial) -> Finding:
    geometries, errors = 1 if trial.quick else _GEOMETRIES, []
    for k, j in product(_concepts(trial), range(geometries)):
        cells, tilt = full_grid((2,) * k), _CONTROL_TILT * trial.broken
        grid = additive_embeddings(trial.rng(k, j), cells, sizes=(2,) * k, dim=k + 2, tilt=tilt)
        for supports in draw_supports(cells, "cross"), lopsided(cells):
            fitted = sweep(grid, cells, supports)
            logits = grid @ fitted.weights.mT + fitted.bias[:, None, :]
            error = np.abs(logits[..., 1::2] - logits[..., ::2] - (2 * cells - 1)).max()
            # The control must give up stability, and nothing else.
            as_meant = fitted.error_rate == 0 and (fitted.max_gap > EXACT) == trial.broken
            errors.append(error if as_meant else np.nan)
    return Finding(
        errors,
        f"{len(errors)} sweeps of stable grids, k = 2 to {_concepts(trial)[-1]}: over all crosses, "
        "and over all majority supports that hold a single cell of some value",
    )


_NOT_ALONE = "a second row of that value, halfway to a cell of the other"
CHECKS = {
    "posteriors-fix-weights": Check(
        _posteriors_fix_weights,
        claim="Lemma 1: posteriors on R^d determine w and b. Those at the d + 1 corners of a "
        "simplex do already.",
        residual="the largest error in the w and b read back from them",
        control="d + 1 points within one hyperplane",
    ),
    "lone-cell-score": Check(
        partial(_alone, _score_error),
        claim="Lemma 2: a cell that is alone with its value in a support scores exactly its label.",
        residual="the largest distance of its score from the label",
        control=_NOT_ALONE,
    ),
    "stable-scores": Check(
        _unit_scores,
        claim="Lemma 3: on a grid that transfers and is stable, every cell scores exactly ±1.",
        residual="the largest distance of a score from its label",
        control=f"a tilt of {_CONTROL_TILT} radians, which transfers but is not stable",
    ),
    "lone-cell-projection": Check(
        partial(_alone, _projection_error),
        claim="Lemma 4: a lone cell lies 2w/|w|² from the nearest point of the others' "
        "convex hull.",
        residual="the largest error in a coordinate of that step",
        control=_NOT_ALONE,
    ),
}
