"""Proposition 4: additive, orthogonal binary grids transfer and are stable."""

import math
from functools import cache, partial

import numpy as np

from compjax.concepts import draw_supports, full_grid
from compjax.synthetic import additive_embeddings
from theory_checks.check import Check, Finding, Trial
from theory_checks.max_margin_sweep import sweep

_LARGEST_LISTED, _SAMPLED, _GEOMETRIES = 4, 2000, 3
_CONTROL_TILT = 1e-6


@cache
def _supports(rule: str, k: int, seed: int) -> np.ndarray:
    wanted = 2**k
    if rule == "majority":
        wanted = math.comb(2**k, 2 ** (k - 1) + 1) if k <= _LARGEST_LISTED else _SAMPLED
    supports = draw_supports(full_grid((2,) * k), rule, supports=wanted, seed=seed)
    if len(supports) != wanted:
        raise ArithmeticError(f"Drew {len(supports)} {rule} supports for k = {k}, not {wanted}.")
    return supports


def _residual(embeddings: np.ndarray, cells: np.ndarray, supports: np.ndarray) -> float:
    fitted = sweep(embeddings, cells, supports)
    edges = embeddings[cells.sum(axis=1) == 1][::-1] - embeddings[0]
    weights = 2 * edges / np.sum(edges**2, axis=1, keepdims=True)
    errors = [
        fitted.weights[:, 1::2] - fitted.weights[:, ::2] - weights,
        fitted.bias[:, 1::2] - fitted.bias[:, ::2] + weights @ embeddings.mean(axis=0),
    ]
    return np.max([fitted.error_rate, fitted.max_gap, *(np.abs(error).max() for error in errors)])


def _measure(rule: str, trial: Trial) -> Finding:
    largest, geometries = 3 if trial.quick else 8, 1 if trial.broken else _GEOMETRIES
    counts, residuals = {}, {}
    for k in range(2, largest + 1):
        sizes, supports = (2,) * k, _supports(rule, k, trial.seed)
        cells, tilt = full_grid(sizes), _CONTROL_TILT * trial.broken
        grids = (
            additive_embeddings(trial.rng(k, j), cells, sizes=sizes, dim=k + 2, tilt=tilt)
            for j in range(geometries)
        )
        counts[k] = len(supports)
        residuals[k] = np.max([_residual(grid, cells, supports) for grid in grids])
    covered = ", ".join(
        f"{count:,} sampled at k = {k}"
        if rule == "majority" and k > _LARGEST_LISTED
        else f"all {count:,} at k = {k}"
        for k, count in counts.items()
    )
    return Finding(
        list(residuals.values()),
        f"{rule} supports: {covered}; on {geometries} grids each, of random offset, rotation and "
        "edge lengths, in k + 2 dimensions",
        {"supports": counts, "residuals": residuals},
    )


CHECKS = {
    f"sufficiency-{rule}": Check(
        partial(_measure, rule),
        claim=f"Proposition 4: on an additive, orthogonal binary grid, every {rule} support gives "
        "the same max-margin readout, w = 2δ/|δ|², and it is right on every cell.",
        residual="the largest held-out error rate, posterior gap, or error in w or b",
        control=f"one factor tilted by {_CONTROL_TILT:g} radians",
    )
    for rule in ("majority", "cross")
}
