"""What a check is, and how it gets its verdict."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

# For what is exact but for float64's rounding.
EXACT = 1e-9


class Trial(NamedTuple):
    broken: bool
    """Measure the negative control: a case in which the claim is false."""
    quick: bool
    seed: int

    def rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


class Finding(NamedTuple):
    residual: ArrayLike
    """One for each case. NaN where one could not be measured, which no check accepts."""
    cases: str
    details: dict[str, Any] | None = None


class Check(NamedTuple):
    measure: Callable[[Trial], Finding]
    claim: str
    residual: str
    control: str
    tolerance: float = EXACT
    above: bool = False
    """The claim is that something fails or grows, so the residual must exceed the tolerance."""

    def accepts(self, residual: float) -> bool:
        return bool(residual > self.tolerance if self.above else residual <= self.tolerance)


def judge(check: Check, trial: Trial) -> dict[str, Any]:
    """A check passes if it accepts every case, and rejects every case of its control."""
    with jax.enable_x64(True):
        finding = check.measure(trial)
        control = finding if trial.broken else check.measure(trial._replace(broken=True))
    worst, mildest = (np.min, np.max) if check.above else (np.max, np.min)
    residual = float(worst(np.asarray(finding.residual)))
    nearest = float(mildest(np.asarray(control.residual)))
    holds = check.accepts(residual)
    # A control that could not be measured shows nothing.
    rejected = bool(np.isfinite(control.residual).all()) and not check.accepts(nearest)
    return {
        "claim": check.claim,
        "cases": finding.cases,
        "residual_is": check.residual,
        "residual": residual,
        "must_be": ">" if check.above else "<=",
        "tolerance": check.tolerance,
        "holds": holds,
        "control": {
            "case": check.control,
            "residual": nearest,
            "count": int(np.size(control.residual)),
            "rejected": rejected,
            "details": control.details,
        },
        "passed": holds and rejected,
        "details": finding.details,
    }
