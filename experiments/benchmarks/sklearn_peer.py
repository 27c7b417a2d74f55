"""scikit-learn at its best: a process on each core, and the fastest setting that is accurate."""

import subprocess
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib.externals import loky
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
    error: float
    seconds_per_support: float
    megabytes: float


REFERENCE = Setting("newton-cg", "float64", 1e-10)


def use_one_thread() -> None:
    threadpool_limits(1)
    warnings.simplefilter("ignore")  # Settings that fail to converge are caught by their error.


@cache
def read(path: Path, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Features, scaled as compjax scales them, and labels."""
    with np.load(path) as file:
        features, labels = file["embeddings"].astype(float), file["labels"]
    features -= features.mean(axis=0)
    return (features / np.sqrt(np.square(features).sum(axis=1).mean())).astype(dtype), labels


def process_pool() -> Executor:
    """Unlike the standard pool's, these processes do not import the benchmark, and JAX with it."""
    return loky.ProcessPoolExecutor(cores(), initializer=use_one_thread)


def start_seconds(path: Path) -> float:
    """What a script does before its loop: it imports scikit-learn, and reads the data."""
    script = f"import sys, {__name__} as peer; peer.read(sys.argv[1], 'float32')"
    run = partial(subprocess.run, [sys.executable, "-c", script, path], check=True)
    return min(timed(run)[0] for _ in range(2))


def posteriors(path: Path, setting: Setting, mask: np.ndarray) -> np.ndarray:
    """Fit each concept on the support, and score all rows."""
    features, labels = read(path, setting.dtype)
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


def accurate_settings(
    pool: Executor, path: Path, masks: list[np.ndarray], reference: list[np.ndarray]
) -> list[Timing]:
    """Each solver and type at the loosest tolerance that is accurate on every support.

    Newton-CG comes first, and what is clearly slower is dropped. On the demo at 10%,
    newton-cholesky, sag and saga take several times as long as it does, so they are not tried.
    """

    def error_of(setting: Setting) -> tuple[float, float]:
        """And the seconds for each support, up to the first that misses."""
        worst, seconds, fit = 0.0, 0.0, partial(posteriors, path, setting)
        for start in range(0, len(masks), cores()):
            seconds, fitted = timed(partial(_all, pool, fit, masks[start : start + cores()]))
            errors = [np.abs(p - q).max() for p, q in zip(fitted, reference[start:], strict=False)]
            if (worst := max(worst, *map(float, errors))) > ACCURACY:
                break
        return worst, seconds / cores()

    timings: list[Timing] = []
    for solver, dtype in product(("newton-cg", "lbfgs"), ("float32", "float64")):
        for tolerance in _TOLERANCES:
            error, seconds = error_of(setting := Setting(solver, dtype, tolerance))
            if error <= ACCURACY:
                timings.append(Timing(setting, error, *measure(pool, path, masks, setting)))
                break
            # Tighter only gets slower.
            if any(seconds > 1.5 * timing.seconds_per_support for timing in timings):
                break
    return timings


def measure(
    pool: Executor, path: Path, masks: list[np.ndarray], setting: Setting
) -> tuple[float, float]:
    """Seconds for each support, and the peak megabytes of all processes."""
    seconds, peaks = timed(partial(_all, pool, partial(_fit_and_discard, path, setting), masks))
    return seconds / len(masks), max(peaks) * cores()


def _all(
    pool: Executor, function: Callable[[np.ndarray], Any], masks: list[np.ndarray]
) -> list[Any]:
    return list(pool.map(function, masks))
