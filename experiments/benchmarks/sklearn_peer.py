"""scikit-learn at its best: a process on each core, and the fastest setting that is accurate."""

import math
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib.externals import loky
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from experiments.benchmarks.harness import cores, peak_megabytes, timed

L2 = 1e-4
ACCURACY = 1e-3
_TOLERANCES = (1e-4, 3e-5, 1e-5, 5e-6, 3e-6, 2e-6, 1e-6, 5e-7, 3e-7, 1e-7, 3e-8, 1e-8)
# A setting is given up once it has taken this many times as long as the fastest.
_CLEARLY_SLOWER = 1.5


class Setting(NamedTuple):
    solver: str
    dtype: str
    tolerance: float

    def __str__(self) -> str:
        return f"{self.solver}, {self.dtype}, tol {self.tolerance:g}"


class Trial(NamedTuple):
    """How a setting did. One that was given up has only run for so many seconds."""

    setting: Setting
    error: float
    seconds: float


class Timing(NamedTuple):
    seconds_per_support: float
    megabytes: float
    """The peak of all processes together."""


REFERENCE = Setting("newton-cg", "float64", 1e-10)


def use_one_thread() -> None:
    """Set up a process that has one core to itself."""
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


def posteriors(path: Path, setting: Setting, mask: np.ndarray) -> list[np.ndarray]:
    """Fit each concept on the support, and score all rows."""
    return list(_each_concept(path, setting, mask))


def _each_concept(path: Path, setting: Setting, mask: np.ndarray) -> Iterator[np.ndarray]:
    features, labels = read(path, setting.dtype)
    for codes in labels.T:
        seen = np.unique(codes[mask])
        strength = (2 if len(seen) == 2 else 1) / (L2 * mask.sum())
        model = LogisticRegression(
            C=strength, solver=setting.solver, tol=setting.tolerance, max_iter=5000
        )
        part = np.zeros((len(codes), codes.max() + 1), setting.dtype)
        part[:, seen] = model.fit(features[mask], codes[mask]).predict_proba(features)
        yield part


def fastest_settings(
    pool: Executor, path: Path, masks: list[np.ndarray], optima: list[list[np.ndarray]]
) -> dict[str, Trial]:
    """For each solver, the fastest type and tolerance that are accurate on every support.

    Newton-CG comes first, and what is clearly slower is dropped. On the demo at 10%,
    newton-cholesky, sag and saga take several times as long as it does, so they are not tried.
    """

    def on_all_supports(setting: Setting) -> Trial:
        """A round on all cores at a time, up to the first that misses."""
        attempt = partial(_try_setting, path, setting)
        trials: list[Trial] = []
        for start in range(0, len(masks), cores()):
            part = slice(start, start + cores())
            trials += pool.map(attempt, masks[part], optima[part])
            error = max(trial.error for trial in trials)
            if error > ACCURACY:
                break
        return Trial(setting, error, float(np.mean([trial.seconds for trial in trials])))

    fastest: dict[str, Trial] = {}
    for solver in ("newton-cg", "lbfgs"):
        for dtype in ("float32", "float64"):
            best_seconds = min((trial.seconds for trial in fastest.values()), default=math.inf)
            most_seconds = _CLEARLY_SLOWER * best_seconds
            for tolerance in _TOLERANCES:
                trial = on_all_supports(Setting(solver, dtype, tolerance))
                # Tighter only gets slower.
                if trial.seconds > most_seconds:
                    break
                if trial.error <= ACCURACY:
                    if solver not in fastest or trial.seconds < fastest[solver].seconds:
                        fastest[solver] = trial
                    break
    return fastest


def _try_setting(
    path: Path, setting: Setting, mask: np.ndarray, optimum: list[np.ndarray]
) -> Trial:
    """Fit one support, up to the first concept that misses. Checks are not timed."""
    read(path, setting.dtype)
    concepts = _each_concept(path, setting, mask)
    error = seconds = 0.0
    for expected in optimum:
        start = time.process_time()
        found = next(concepts)
        seconds += time.process_time() - start
        error = max(error, float(np.abs(found - expected).max()))
        if error > ACCURACY:
            break
    return Trial(setting, error, seconds)


def measure(pool: Executor, path: Path, masks: list[np.ndarray], setting: Setting) -> Timing:
    """Time a setting on these supports, on all cores."""
    fit = partial(_fit_and_discard, path, setting)
    seconds, peaks = timed(lambda: list(pool.map(fit, masks)))
    return Timing(seconds / len(masks), max(peaks) * cores())


def _fit_and_discard(path: Path, setting: Setting, mask: np.ndarray) -> float:
    # Sending posteriors between processes is no part of the peer's work.
    posteriors(path, setting, mask)
    return peak_megabytes()
