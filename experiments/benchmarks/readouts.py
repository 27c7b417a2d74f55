"""Logistic readouts beside their peers: `python -m experiments.benchmarks.readouts`.

All fit every concept on a support and compute the posteriors of all rows. compjax is timed through
`analyze`, so its time for one more support also covers drawing it and all metrics.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

import compjax
from experiments.benchmarks import arithmetic, harness, lbfgs_peers, shapes, sklearn_peer
from experiments.benchmarks.shapes import CASES, FEW


class Ours(NamedTuple):
    first_seconds: float
    megabytes: float
    seconds_at_peak: float
    """What a support's large products would take at the speed of `matmul_peak`."""
    steps: float
    device: str
    masks: list[np.ndarray]
    posteriors: list[np.ndarray]


def analyze(path: Path, rule: str, supports: int) -> compjax.Analysis:
    logging.getLogger("compjax").setLevel(logging.ERROR)
    options = shapes.options_of(rule, supports)
    return compjax.analyze(path, l2=sklearn_peer.L2, progress=False, **options)


def first_run(path: Path, rule: str, checked: int) -> Ours:
    seconds, analysis = harness.timed(partial(analyze, path, rule, max(FEW, checked)))
    megabytes = harness.peak_megabytes()
    with np.load(path) as file:
        embeddings = file["embeddings"]
    return Ours(
        seconds,
        megabytes,
        arithmetic.operations_per_support(analysis) / arithmetic.matmul_peak(),
        analysis["readouts.mean_steps"],
        analysis["settings.devices"][0],
        [analysis.support(j) for j in range(checked)],
        [np.hstack([*analysis.weights(j).posteriors(embeddings).values()]) for j in range(checked)],
    )


def later_runs(path: Path, rule: str, supports: int) -> list[float]:
    return shapes.few_and_more(partial(analyze, path, rule), supports)


def command_seconds(path: Path, rule: str, cache: Path) -> float:
    """The whole command in a new process, from reading the file to writing the report."""
    flags = [f"--{name}={value}" for name, value in shapes.options_of(rule, FEW).items()]
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",  # An installed package has its bytecode.
        "JAX_ENABLE_COMPILATION_CACHE": "true",
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "compjax", "analyze", str(path), f"--out={out}", *flags]
        run = partial(subprocess.run, command, env=environment, capture_output=True, check=True)
        return harness.timed(run)[0]


def compare(
    name: str, folder: Path, options: argparse.Namespace
) -> tuple[dict[str, str], list[dict[str, str]]]:
    """A row for the table beside scikit-learn, and a row for each L-BFGS peer."""
    case = CASES[name]
    path = shapes.file_of(case.shape, folder)
    # A whole number for each core, so that none of the peer's stands idle.
    checked = -(-(options.checked or case.checked) // harness.cores()) * harness.cores()
    supports = options.supports or case.supports
    with (
        harness.process_pool(1) as own,
        sklearn_peer.process_pool() as pool,
    ):
        ours = own.submit(first_run, path, case.rule, checked).result()
        tight = partial(sklearn_peer.posteriors, path, sklearn_peer.REFERENCE)
        reference = list(pool.map(tight, ours.masks))
        accurate = sklearn_peer.accurate_settings(pool, path, ours.masks, reference)
        peer = min(accurate, key=lambda timing: timing.seconds_per_support)
        # In turns, so that a slow minute of the machine meets both sides.
        turns = [
            (
                *own.submit(later_runs, path, case.rule, supports).result(),
                sklearn_peer.measure(pool, path, ours.masks, peer.setting)[0],
            )
            for _ in range(options.repeats)
        ]
    few_seconds, more_seconds, peer_seconds = np.min(turns, axis=0)
    our_seconds = (more_seconds - few_seconds) / supports
    ratios = [theirs * supports / (more - few) for few, more, theirs in turns]
    title = {"case": f"{name} ({ours.masks[0].sum():,} rows)"}
    peer_seconds = min(peer_seconds, peer.seconds_per_support)
    newton = peer_seconds if peer is accurate[0] else accurate[0].seconds_per_support
    # The first fills the cache.
    command = [command_seconds(path, case.rule, folder / "compiled") for _ in range(2)][1]
    loop = sklearn_peer.start_seconds(path) + FEW * peer_seconds

    def against(seconds: float) -> tuple[str, str]:
        return f"{seconds * 1e3:,.1f} ms", f"{seconds / our_seconds:.1f}x"

    on_gpu = ours.device.startswith("gpu") and find_spec("torch")
    usual = [] if case.shape else ["optax", "torch"][: 1 + bool(on_gpu)]
    names = usual if options.peers is None else options.peers
    others = []
    for other in names:
        few = max(2, checked // 4)
        outcome = harness.in_fresh_process(
            lbfgs_peers.run, other, path, ours.masks[:few], reference[:few]
        )
        time, ratio = against(outcome.seconds_per_support)
        about = {"peer": f"{other}, {outcome.dtype}", "time": time, "ratio": ratio}
        others.append(title | about | {"its error": f"{outcome.error:.1e}"})
    time, ratio = against(peer_seconds)
    return title | {
        f"compjax ({ours.device})": against(our_seconds)[0],
        "scikit-learn": time,
        "ratio": ratio,
        "over Newton-CG": against(newton)[1],
        "in single turns": f"{min(ratios):.1f}x to {max(ratios):.1f}x",
        "compjax's error": f"{np.abs(np.array(ours.posteriors) - reference).max():.1e}",
        "its error": f"{peer.error:.1e}",
        "its setting": str(peer.setting),
        "compile": f"{ours.first_seconds - few_seconds:.1f} s",
        "compjax's memory": f"{ours.megabytes:.0f} MB",
        "its memory": f"{peer.megabytes:.0f} MB",
        "share of matmul peak": f"{ours.seconds_at_peak / our_seconds:.0%}",
        "mean steps": f"{ours.steps:.0f}",
        f"command, {FEW} supports": f"{command:.1f} s",
        "its loop": f"{loop:.1f} s",
    }, others


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    add("--supports", type=int, help="how many compjax is timed on; default: by case")
    add("--checked", type=int, help="and scikit-learn")
    add("--repeats", type=int, default=3, help="timings of each side; the best counts")
    add("--peers", nargs="*", choices=list(lbfgs_peers.PEERS), help="default: optax on the demo")
    add("--quick", action="store_true", help="only show that it runs")
    if parser.parse_args().quick:
        parser.set_defaults(cases=["1%"], supports=256, checked=2, repeats=1)
    options = parser.parse_args()
    # Compilation is one of the figures, and the peers need the device's memory too.
    os.environ.update(JAX_ENABLE_COMPILATION_CACHE="false", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    print(harness.hardware(), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        results = []
        for name in options.cases:
            results.append(compare(name, Path(folder), options))
            print(", ".join(f"{key}: {text}" for key, text in results[-1][0].items()), flush=True)
    print(f"\nTime for each support:\n\n{harness.markdown_table([row for row, _ in results])}")
    if others := [row for _, rows in results for row in rows]:
        print(f"\nL-BFGS on a batch of supports:\n\n{harness.markdown_table(others)}")


if __name__ == "__main__":
    main()
