"""Ridge readouts beside scikit-learn and himalaya: `python -m experiments.benchmarks.ridge`.

Each fits the demo's 26 one-hot targets on many supports at 13 penalties, in float64, on all cores.
A peer is timed in each way that it offers, and its fastest counts.
"""

import argparse
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import jax
import numpy as np
from himalaya.kernel_ridge import solve_kernel_ridge_eigenvalues
from himalaya.ridge import solve_ridge_svd
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

import compjax
from compjax.readouts import fit_ridge
from experiments.benchmarks import harness, sklearn_peer

ALPHAS = np.logspace(-4, 2, 13)
Way = Callable[[np.ndarray, np.ndarray], np.ndarray]


@cache
def data() -> tuple[np.ndarray, np.ndarray]:
    features, labels = sklearn_peer.read(compjax.demo_path(), "float64")
    return features, np.hstack([np.eye(codes.max() + 1)[codes] for codes in labels.T])


def _stacked(
    solve: Callable[..., np.ndarray], inputs: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """A copy of the targets for each penalty, so that one decomposition serves all."""
    centred = inputs - inputs.mean(axis=0), np.tile(targets - targets.mean(axis=0), len(ALPHAS))
    weights = solve(*centred, np.repeat(ALPHAS, targets.shape[1]))
    return weights.T.reshape(len(ALPHAS), targets.shape[1], -1)


WAYS: dict[str, dict[str, Way]] = {
    "scikit-learn": {
        "cholesky": lambda x, y: np.array([Ridge(alpha).fit(x, y).coef_ for alpha in ALPHAS]),
        "svd": partial(_stacked, lambda x, y, a: Ridge(a, solver="svd").fit(x, y).coef_.T),
    },
    "himalaya": {
        "svd": partial(_stacked, solve_ridge_svd),
        "kernel": partial(
            _stacked, lambda x, y, a: x.T @ solve_kernel_ridge_eigenvalues(x @ x.T, y, a)
        ),
    },
}


def fit_peer(peer: str, way: str, rows: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # himalaya's advice to try the other way
        return WAYS[peer][way](*(part[rows] for part in data()))


def _fit_and_discard(peer: str, way: str, rows: np.ndarray) -> None:
    fit_peer(peer, way, rows)


def run_compjax(supports: np.ndarray, repeats: int) -> tuple[float, np.ndarray]:
    on_cpu = jax.default_backend() == "cpu"

    @jax.jit
    def fit(features: jax.Array, targets: jax.Array, supports: jax.Array) -> jax.Array:
        def one(rows: jax.Array) -> jax.Array:
            return fit_ridge(features[rows], targets[rows], alpha=ALPHAS).weights

        return jax.lax.map(one, supports, batch_size=None if on_cpu else len(supports))

    def fit_share(share: np.ndarray) -> jax.Array:
        """Like the peers, it keeps only one result: new memory costs as much as a small fit."""
        with jax.enable_x64(True):
            arrays = jax.device_put(data())
            for part in reversed(np.split(share, len(share) // 4 if on_cpu else 1)):
                weights = fit(*arrays, part).block_until_ready()
            return weights

    shares = np.array_split(supports, harness.cores() if on_cpu else 1)
    with ThreadPoolExecutor(len(shares)) as pool, threadpool_limits(1):
        runs = [harness.timed(lambda: [*pool.map(fit_share, shares)]) for _ in range(1 + repeats)]
    return min(seconds for seconds, _ in runs[1:]), np.asarray(runs[0][1][0])[0]


def compare(rows: int, count: int, repeats: int) -> dict[str, str]:
    rng = np.random.default_rng(0)
    supports = np.array([rng.permutation(len(data()[0]))[:rows] for _ in range(count)])
    ours, weights = harness.in_fresh_process(run_compjax, supports, repeats)
    row = {"rows": f"{rows:,}", "compjax": f"{ours / count * 1e3:.1f} ms"}
    differences = []
    with harness.process_pool(harness.cores(), sklearn_peer.use_one_thread) as pool:

        def seconds(peer: str, way: str) -> float:
            fit = partial(_fit_and_discard, peer, way)
            return harness.timed(lambda: [*pool.map(fit, supports, chunksize=4)])[0]

        for peer, ways in WAYS.items():
            # The kernel form needs a decomposition of rows x rows.
            tried = [way for way in ways if way != "kernel" or rows < 2 * weights.shape[-1]]
            best, way = min((seconds(peer, way), way) for way in tried for _ in range(1 + repeats))
            row[peer] = f"{best / count * 1e3:.1f} ms ({way}), {best / ours:.1f}x"
            differences.append(np.abs(fit_peer(peer, way, supports[0]) - weights).max())
    return row | {"largest difference": f"{max(differences) / np.abs(weights).max():.0e}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    quick = parser.parse_args().quick
    count = 4 * harness.cores()
    cases = (
        [(54, count, 1)] if quick else [(54, 16 * count, 2), (540, 2 * count, 2), (2700, count, 2)]
    )
    table = harness.markdown_table([compare(*case) for case in cases])
    print(f"{harness.hardware()}\n\nTime for each support:\n\n{table}")


if __name__ == "__main__":
    main()
