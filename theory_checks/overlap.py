"""The two conditions of Propositions 1 and 4, and the two losses that measure their cost.

A grid that is additive but not orthogonal should lose accuracy to overlap, and none to interaction.
These checks are statistical, because without noise a small angle costs nothing.
"""

from functools import cache

import numpy as np

import compjax
from compjax.concepts import full_grid
from theory_checks.check import Check, Finding, Trial

DEGREES = (90, 45, 20, 0)
_VALUES = (4, 6)
_ROWS_A_CELL, _DIM, _NOISE, _SUPPORTS = 60, 16, 0.25, 32
# A loss that is truly 0 must be measured within this much of it.
_NEAR_ZERO = 0.03
# How far a cell lies from the additive grid, in the control that has an interaction.
_INTERACTION = 1.5


def _embeddings(
    rng: np.random.Generator, labels: np.ndarray, degrees: int, change: str
) -> np.ndarray:
    """Each value has an axis, and the second concept's axes lie at `degrees` to the first's.

    At 0 degrees, "a on b" equals "b on a" but for noise. The draws do not depend on the angle.
    """
    values, (first, second) = labels.max() + 1, labels.T
    axes = np.linalg.qr(rng.normal(size=(_DIM, 2 * values)))[0].T
    first_factors, second_factors = axes[:values], axes[values:]
    noise = _NOISE * rng.normal(size=(len(labels), _DIM))
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    if change == "stretch":
        second_factors = (1 + cosine) * second_factors
    else:
        second_factors = cosine * first_factors + sine * second_factors
    embeddings = first_factors[first] + second_factors[second] + noise
    if change == "turn and interact":
        by_cell = _INTERACTION * rng.normal(size=(values, values, _DIM)) / np.sqrt(_DIM)
        embeddings += by_cell[first, second]
    return embeddings


@cache
def _curves(change: str, quick: bool, seed: int) -> list[dict]:
    """For each grid, both losses at every angle."""
    curves = []
    for values in _VALUES[:1] if quick else _VALUES:
        labels = np.repeat(full_grid((values, values)), _ROWS_A_CELL, axis=0)
        overlap, interaction = [], []
        for degrees in DEGREES:
            rng = np.random.default_rng([seed, values])
            analysis = compjax.analyze(
                _embeddings(rng, labels, degrees, change),
                labels,
                only="composition",
                readout="factor",
                precision="float64",
                supports=_SUPPORTS,
                seed=seed,
                progress=False,
            )
            overlap.append(analysis["composition.overlap_loss"])
            interaction.append(analysis["composition.interaction_loss"])
        curves.append({"values": values, "overlap": overlap, "interaction": interaction})
    return curves


def _finding(residuals: np.ndarray, curves: list[dict]) -> Finding:
    cases = (
        f"{len(curves)} grids of two concepts with {_ROWS_A_CELL} rows a cell and noise of "
        f"{_NOISE}, each at {', '.join(map(str, DEGREES))} degrees"
    )
    return Finding(residuals, cases, {"degrees": DEGREES, "curves": curves})


def _overlap(trial: Trial) -> Finding:
    curves = _curves("stretch" if trial.broken else "turn", trial.quick, trial.seed)
    losses = np.array([curve["overlap"] for curve in curves])
    starts_at_zero = np.abs(losses[:, :1]) <= _NEAR_ZERO
    return _finding(np.where(starts_at_zero, np.diff(losses), np.nan), curves)


def _interaction(trial: Trial) -> Finding:
    curves = _curves("turn and interact" if trial.broken else "turn", trial.quick, trial.seed)
    return _finding(np.abs([curve["interaction"] for curve in curves]).max(axis=1), curves)


CHECKS = {
    "overlap-rises": Check(
        _overlap,
        claim="As two concepts' factors turn from orthogonal to parallel, under noise, the overlap "
        f"loss starts within {_NEAR_ZERO} of 0 and rises at every step.",
        residual="the smallest rise of the overlap loss from one angle to the next",
        control="a concept's factors stretched instead, which keeps the grid ideal",
        tolerance=_NEAR_ZERO,
        above=True,
    ),
    "overlap-is-no-interaction": Check(
        _interaction,
        claim="As they turn, the grid stays additive, and its interaction loss stays at 0.",
        residual="the largest size of the interaction loss at any angle",
        control="a random vector added to each cell",
        tolerance=_NEAR_ZERO,
    ),
}
