"""Proposition 1: a grid that is not additive and orthogonal is not stable."""

from functools import partial

import numpy as np

from compjax.concepts import draw_supports, full_grid
from compjax.synthetic import additive_embeddings
from theory_checks.check import EXACT, Check, Finding, Trial
from theory_checks.max_margin_sweep import sweep

STRENGTHS = (0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3)


def lopsided(cells: np.ndarray) -> np.ndarray:
    """The majority supports that the proof needs: all of one value, and one cell of the other."""
    others = cells[:, None, :] != cells[None, :, :]
    alone = np.eye(len(cells), dtype=bool)[:, :, None]
    return np.unique(np.concatenate(np.moveaxis(others | alone, 2, 0)), axis=0)


def _gaps(defect: str, trial: Trial, k: int, supports: np.ndarray, geometry: int) -> list[float]:
    sizes, gaps = (2,) * k, []
    cells = full_grid(sizes)
    for strength in STRENGTHS:
        build = partial(additive_embeddings, trial.rng(k, geometry), cells, sizes=sizes, dim=k + 2)
        if trial.broken:
            embeddings = build()
            embeddings += strength * np.outer(cells[:, -1], embeddings[1] - embeddings[0])
        else:
            embeddings = build(tilt=strength) if defect == "tilt" else build(interaction=strength)
        gaps.append(sweep(embeddings, cells, supports).max_gap)
    return gaps


def _measure(defect: str, trial: Trial) -> Finding:
    largest, geometries = (3, 1) if trial.quick else (5, 3)
    curves = []
    for k in range(2, largest + 1):
        cells = full_grid((2,) * k)
        families = {"majority": lopsided(cells), "cross": draw_supports(cells, "cross")}
        for rule, supports in families.items():
            curves += [
                {"k": k, "rule": rule, "max_gap": _gaps(defect, trial, k, supports, geometry)}
                for geometry in range(geometries)
            ]
    gaps = np.array([curve["max_gap"] for curve in curves])
    return Finding(
        np.diff(gaps) if gaps[:, 0].max() <= EXACT else np.nan,
        f"strengths 0 and {STRENGTHS[1]:g} to {STRENGTHS[-1]:g}, on {len(curves)} sweeps: k = 2 to "
        f"{largest}, over all crosses, and over all majority supports that hold a single cell of "
        "some value",
        {"strengths": STRENGTHS, "curves": curves},
    )


def _sampled(trial: Trial) -> Finding:
    sizes, tilt = (2,) * 8, 0.1
    cells, count = full_grid(sizes), 64 if trial.quick else 1000
    embeddings = additive_embeddings(trial.rng(), cells, sizes=sizes, dim=10, tilt=tilt)
    if trial.broken:
        supports = trial.rng().permutation(lopsided(cells))[:count]
    else:
        supports = draw_supports(cells, "majority", supports=count, seed=trial.seed)
    cases = f"{count:,} random majority supports at k = 8, one factor tilted by {tilt} radians"
    return Finding(sweep(embeddings, cells, supports).max_gap, cases)


CHECKS = {
    f"necessity-{defect}": Check(
        partial(_measure, defect),
        claim=f"Proposition 1: instability is zero on an ideal grid, and grows as {change}.",
        residual="the smallest rise of the posterior gap from one strength to the next",
        control="a factor stretched instead, which keeps the grid ideal",
        above=True,
    )
    for defect, change in [
        ("tilt", "one factor tilts towards another"),
        ("interaction", "an interaction term is added"),
    ]
}
CHECKS["sampled-stability"] = Check(
    _sampled,
    claim="Proposition 1 needs every majority support: a tilted grid can be exactly stable over "
    "a random sample of them.",
    residual="the posterior gap",
    control="as many majority supports that hold a single cell of some value",
)
