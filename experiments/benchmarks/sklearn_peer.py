"""scikit-learn at its best: a process on each core, and the fastest setting that is accurate."""

import warnings
from concurrent.futures import Executor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from experiments.benchmarks.harness import cores, peak_megabytes, timed

L2 = 1e-4
ACCURACY = 1e-3
_TOLERANCES = (1e-4, 3e-5, 1e-5, 5e-6, 3e-6, 2e-6, 1e-6, 5e-7, 3e-7, 1e-7, 3e-8, 1e-8)


class Setting(NamedTuple):
    solver: str
    dtype: str
    tolerance: float

    def __str__(self) -> str:
        return f"{self.solver}, {self.dtype}, tol {self.tolerance:g}"


class Timing(NamedTuple):
    setting: Setting
    seconds_per_support: float
    error: float
    megabytes: float


REFERENCE = Setting("newton-cg", "float64", 1e-10)


def use_one_thread() -> None:
    threadpool_limits(1)
    warnings.simplefilter("ignore")  # Settings that fail to converge are caught by their error.


@cache
def _data(path: Path, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(path) as file:
        features, labels = file["embeddings"].astype(float), file["labels"]
    features -= features.mean(axis=0)
    return (features / np.sqrt(np.square(features).sum(axis=1).mean())).astype(dtype), labels


def posteriors(path: Path, setting: Setting, mask: np.ndarray) -> np.ndarray:
    """Fit each concept on the support, and score all rows."""
    features, labels = _data(path, setting.dtype)
    parts = []
    for codes in labels.T:
        seen = np.unique(codes[mask])
        strength = (2 if len(seen) == 2 else 1) / (L2 * mask.sum())
        model = LogisticRegression(
            C=strength, solver=setting.solver, tol=setting.tolerance, max_iter=5000
        )
        part = np.zeros((len(codes), codes.max() + 1), setting.dtype)
        part[:, seen] = model.fit(features[mask], codes[mask]).predict_proba(features)
        parts.append(part)
    return np.hstack(parts)


def _fit_and_discard(path: Path, setting: Setting, mask: np.ndarray) -> float:
    # Sending posteriors between processes is no part of the peer's work.
    posteriors(path, setting, mask)
    return peak_megabytes()


def fastest_accurate(
    pool: Executor, path: Path, masks: list[np.ndarray], reference: list[np.ndarray], repeats: int
) -> Timing:
    """Try each solver and type at the loosest tolerance that is accurate on every support.

    Left out: newton-cholesky, which factorises a Hessian of (values x dim)² entries, and sag and
    saga, which take hundreds of epochs here.
    """

    def error_of(setting: Setting) -> float:
        worst = 0.0
        for start in range(0, len(masks), cores()):
            fitted = pool.map(partial(posteriors, path, setting), masks[start : start + cores()])
            errors = [np.abs(p - q).max() for p, q in zip(fitted, reference[start:], strict=False)]
            if (worst := max(worst, *map(float, errors))) > ACCURACY:
                break
        return worst

    def measure(setting: Setting, error: float, rounds: int) -> Timing:
        fit = partial(_fit_and_discard, path, setting)
        seconds, peaks = timed(lambda: list(pool.map(fit, masks * rounds)))
        return Timing(setting, seconds / (len(masks) * rounds), error, max(peaks) * cores())

    timings = []
    for solver in ("newton-cg", "lbfgs"):
        for dtype in ("float32", "float64"):
            settings = (Setting(solver, dtype, tolerance) for tolerance in _TOLERANCES)
            accurate = ((s, error) for s in settings if (error := error_of(s)) <= ACCURACY)
            if found := next(accurate, None):
                timings.append(measure(*found, rounds=1))
    best = min(timings, key=lambda timing: timing.seconds_per_support)
    again = [measure(best.setting, best.error, rounds=1) for _ in range(repeats - 1)]
    return min([best, *again], key=lambda timing: timing.seconds_per_support)
