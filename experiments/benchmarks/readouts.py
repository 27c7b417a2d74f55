"""Logistic readouts beside their peers: `python -m experiments.benchmarks.readouts`.

All fit every concept on a support and compute the posteriors of all rows. compjax is timed through
`analyze`, so its time also covers reading the file, drawing supports and all metrics.
"""

import argparse
import logging
import os
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import compjax
from compjax.readouts.logistic.sketch import sketch_of
from experiments.benchmarks import harness, lbfgs_peers, sklearn_peer

_WIDE = "768 wide"


class Case(NamedTuple):
    data: str
    fraction: float
    supports: int
    """What compjax is timed on: some ten seconds of work for two cores."""
    checked: int
    """What the peers are timed on, and what all errors are measured on."""


_CASES = {
    "1%": Case("demo", 0.01, 4000, 32),
    "10%": Case("demo", 0.1, 2000, 16),
    "50%": Case("demo", 0.5, 500, 8),
    "wide": Case(_WIDE, 0.1, 160, 4),
}


class Ours(NamedTuple):
    first_seconds: float
    megabytes: float
    seconds_at_peak: float
    """What a support's large products would take at the speed of `matmul_peak`."""
    device: str
    masks: list[np.ndarray]
    posteriors: list[np.ndarray]


def write_wide(path: Path, rows: int = 6000, dim: int = 768) -> Path:
    """Synthetic, with PUG: Animals' concepts: additive factors and noise, in a falling spectrum."""
    rng, sizes = np.random.default_rng(0), (64, 68, 3, 3)
    cells = rng.choice(np.prod(sizes), rows, replace=False)
    labels = np.stack(np.unravel_index(cells, sizes), axis=1)
    signal = sum(rng.normal(size=(n, dim))[codes] for n, codes in zip(sizes, labels.T, strict=True))
    embeddings = (signal + 2 * rng.normal(size=(rows, dim))) / np.sqrt(1 + np.arange(dim))
    np.savez(path, embeddings=embeddings.astype(np.float32), labels=labels)
    return path


def matmul_peak() -> float:
    """Floating-point operations a second in a large float32 product, on all devices."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jnp.ones((side, side), jnp.float32)
    square = jax.jit(lambda m: jnp.matmul(m, m, precision="highest"))
    seconds = min(harness.timed(lambda: square(matrix).block_until_ready())[0] for _ in range(6))
    return 2 * side**3 / seconds * jax.local_device_count()


def operations_per_support(analysis: compjax.Analysis) -> float:
    """In the steps' two large products and in scoring. Other work counts as overhead."""
    sizes = tuple(len(concept["values"]) for concept in analysis["data.concepts"])
    rows, dim = round(analysis["readouts.mean_train_rows"]), analysis["data.dim"]
    steps = analysis.supports.groupby("support")["steps"].max().mean()
    columns = steps * dim
    # No part of the API, but steps on a sketch are cheaper and must not count in full.
    if sketch := sketch_of(jnp.ones((rows, dim + 1)), sizes):
        columns -= min(steps, sketch.steps or steps) * (dim - sketch.design.shape[1])
    return 2 * (sum(sizes) - len(sizes)) * (2 * rows * columns + analysis["data.rows"] * dim)


def analyze(path: Path, fraction: float, supports: int) -> compjax.Analysis:
    logging.getLogger("compjax").setLevel(logging.ERROR)
    return compjax.analyze(
        path,
        rule=f"fraction:{fraction}",
        supports=supports,
        l2=sklearn_peer.L2,
        only="readouts",
        controls=0,
        progress=False,
    )


def first_run(path: Path, fraction: float, supports: int, checked: int) -> Ours:
    seconds, analysis = harness.timed(partial(analyze, path, fraction, supports))
    megabytes = harness.peak_megabytes()
    with np.load(path) as file:
        embeddings = file["embeddings"]
    return Ours(
        seconds,
        megabytes,
        operations_per_support(analysis) / matmul_peak(),
        analysis["settings.devices"][0],
        [analysis.support(j) for j in range(checked)],
        [np.hstack([*analysis.weights(j).posteriors(embeddings).values()]) for j in range(checked)],
    )


def later_run(path: Path, fraction: float, supports: int) -> float:
    return harness.timed(partial(analyze, path, fraction, supports))[0]


def compare(
    case: Case, path: Path, options: argparse.Namespace
) -> tuple[dict[str, str], list[dict[str, str]]]:
    """A row for the table beside scikit-learn, and a row for each L-BFGS peer."""
    # A whole number for each core, so that none of the peer's stands idle.
    checked = -(-(options.checked or case.checked) // harness.cores()) * harness.cores()
    supports = max(options.supports or case.supports, checked)
    with (
        harness.process_pool(1) as own,
        harness.process_pool(harness.cores(), sklearn_peer.use_one_thread) as pool,
    ):
        ours = own.submit(first_run, path, case.fraction, supports, checked).result()
        tight = partial(sklearn_peer.posteriors, path, sklearn_peer.REFERENCE)
        reference = list(pool.map(tight, ours.masks))
        peer = sklearn_peer.fastest_accurate(pool, path, ours.masks, reference)
        # In turns, so that a slow minute of the machine meets both sides.
        turns = [
            (
                own.submit(later_run, path, case.fraction, supports).result() / supports,
                sklearn_peer.measure(pool, path, ours.masks, peer.setting)[0],
            )
            for _ in range(options.repeats)
        ]
    our_seconds, peer_seconds = np.min(turns, axis=0)
    ratios = [theirs / own for own, theirs in turns]
    title = {"case": f"{case.data}, {case.fraction:.0%} ({ours.masks[0].sum():,} rows)"}

    def against(seconds: float) -> tuple[str, str]:
        return f"{seconds * 1e3:,.1f} ms", f"{seconds / our_seconds:.1f}x"

    on_gpu = ours.device.startswith("gpu") and find_spec("torch")
    names = options.peers if options.peers is not None else ["optax", "torch"][: 1 + bool(on_gpu)]
    others = []
    for other in names:
        few = max(2, checked // 4)
        outcome = harness.in_fresh_process(
            lbfgs_peers.run, other, path, ours.masks[:few], reference[:few]
        )
        time, ratio = against(outcome.seconds_per_support)
        about = {"peer": f"{other}, {outcome.dtype}", "time": time, "ratio": ratio}
        others.append(title | about | {"its error": f"{outcome.error:.1e}"})
    time, ratio = against(min(peer_seconds, peer.seconds_per_support))
    return title | {
        f"compjax ({ours.device})": against(our_seconds)[0],
        "scikit-learn": time,
        "ratio": ratio,
        "in single turns": f"{min(ratios):.1f}x to {max(ratios):.1f}x",
        "compjax's error": f"{np.abs(np.array(ours.posteriors) - reference).max():.1e}",
        "its error": f"{peer.error:.1e}",
        "its setting": str(peer.setting),
        "compile": f"{ours.first_seconds - our_seconds * supports:.1f} s",
        "compjax's memory": f"{ours.megabytes:.0f} MB",
        "its memory": f"{peer.megabytes:.0f} MB",
        "share of matmul peak": f"{ours.seconds_at_peak / our_seconds:.0%}",
    }, others


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=list(_CASES), default=list(_CASES))
    add("--supports", type=int, help="how many compjax is timed on; default: by case")
    add("--checked", type=int, help="and scikit-learn")
    add("--repeats", type=int, default=5, help="timings of each side; the best counts")
    add("--peers", nargs="*", choices=list(lbfgs_peers.PEERS), help="default: torch too on a GPU")
    add("--quick", action="store_true", help="only show that it runs")
    if parser.parse_args().quick:
        parser.set_defaults(cases=["1%"], supports=32, checked=2, repeats=1)
    options = parser.parse_args()
    # Compilation is one of the figures, and the peers need the device's memory too.
    os.environ.update(JAX_ENABLE_COMPILATION_CACHE="false", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    print(harness.hardware(), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        files = {"demo": compjax.demo_path(), _WIDE: write_wide(Path(folder, "wide.npz"))}
        cases = [_CASES[case] for case in options.cases]
        results = [compare(case, files[case.data], options) for case in cases]
    print(f"\nTime for each support:\n\n{harness.markdown_table([row for row, _ in results])}")
    if others := [row for _, rows in results for row in rows]:
        print(f"\nL-BFGS on a batch of supports:\n\n{harness.markdown_table(others)}")


if __name__ == "__main__":
    main()
