"""Logistic readouts beside their peers: `python -m experiments.benchmarks.readouts`.

All fit every concept on a support and compute the posteriors of all rows. compjax is timed through
`analyze`, so its time for one more support also covers drawing it and all metrics.
"""

import argparse
import logging
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import Executor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

import compjax
from experiments.benchmarks import arithmetic, harness, lbfgs_peers, shapes, sklearn_peer
from experiments.benchmarks.shapes import CASES, FEW

# The time for one more support in another checkout. It uses only what every version has.
_OTHER_VERSION = """
import logging, time, compjax
logging.getLogger("compjax").setLevel(logging.ERROR)
def seconds(supports):
    start = time.perf_counter()
    compjax.analyze({path!r}, progress=False, **{options!r} | {{"supports": supports}})
    return time.perf_counter() - start
seconds({few})
few, more = zip(*[(seconds({few}), seconds({few} + {more})) for _ in range({repeats})])
print((min(more) - min(few)) / {more})
"""


class FirstRun(NamedTuple):
    """What compjax's first analysis in a process shows."""

    seconds: float
    megabytes: float
    seconds_at_peak: float
    """What a support's large products would take at the speed of `matmul_peak`."""
    steps: float
    device: str
    masks: list[np.ndarray]
    posteriors: list[np.ndarray]


class Peer(NamedTuple):
    """One way to do the same work."""

    name: str
    seconds_per_support: float
    error: float
    megabytes: float = math.nan


class Turns(NamedTuple):
    """The best of several turns of each side."""

    few_seconds: float
    """Of compjax's whole analysis of a few supports."""
    seconds_per_support: float
    peers: dict[str, Peer]
    """By scikit-learn's solver."""


def analyze(path: Path, rule: str, supports: int) -> compjax.Analysis:
    logging.getLogger("compjax").setLevel(logging.ERROR)
    options = shapes.options_of(rule, supports)
    return compjax.analyze(path, l2=sklearn_peer.L2, progress=False, **options)


def first_run(path: Path, rule: str, checked: int, more: int) -> FirstRun:
    seconds, _ = harness.timed(partial(analyze, path, rule, FEW))
    megabytes = harness.peak_megabytes()
    # The errors are those of the sweep that is timed. A short one may not share a start.
    count = max(FEW + more, checked)
    analysis = analyze(path, rule, count)
    with np.load(path) as file:
        embeddings = file["embeddings"]
    # The last supports, since the first ones give the others their start.
    last = range(count - checked, count)
    return FirstRun(
        seconds=seconds,
        megabytes=megabytes,
        seconds_at_peak=arithmetic.operations_per_support(analysis) / arithmetic.matmul_peak(),
        steps=analysis["readouts.mean_steps"],
        device=analysis["settings.devices"][0],
        masks=[analysis.support(j) for j in last],
        posteriors=[
            np.hstack([*analysis.weights(j).posteriors(embeddings).values()]) for j in last
        ],
    )


def later_runs(path: Path, rule: str, supports: int) -> list[float]:
    return shapes.few_and_more(partial(analyze, path, rule), supports)


def take_turns(
    ours: Executor,
    theirs: Executor,
    path: Path,
    rule: str,
    masks: list[np.ndarray],
    trials: dict[str, sklearn_peer.Trial],
    *,
    supports: int,
    repeats: int,
) -> Turns:
    """Time the sides in turns, so that a slow minute of the machine meets both."""
    own_seconds = []
    timings: dict[str, list[sklearn_peer.Timing]] = {solver: [] for solver in trials}
    for _ in range(repeats):
        own_seconds.append(ours.submit(later_runs, path, rule, supports).result())
        for solver, trial in trials.items():
            timings[solver].append(sklearn_peer.measure(theirs, path, masks, trial.setting))

    few_seconds, more_seconds = np.min(own_seconds, axis=0)
    peers = {}
    for solver, trial in trials.items():
        best = min(timings[solver])
        peers[solver] = Peer(
            str(trial.setting), best.seconds_per_support, trial.error, best.megabytes
        )
    return Turns(few_seconds, (more_seconds - few_seconds) / supports, peers)


def lbfgs_peer(name: str, path: Path, masks: list[np.ndarray], optima: list[np.ndarray]) -> Peer:
    """L-BFGS on a batch of supports. It is slow, so it gets a quarter of them."""
    few = max(2, len(masks) // 4)
    outcome = harness.in_fresh_process(lbfgs_peers.run, name, path, masks[:few], optima[:few])
    return Peer(f"{name}, {outcome.dtype}", outcome.seconds_per_support, outcome.error)


def other_version(checkout: Path, path: Path, rule: str, supports: int, repeats: int) -> float:
    """The seconds for one more support, with the code of another checkout."""
    options = shapes.options_of(rule, FEW) | {"l2": sklearn_peer.L2}
    program = _OTHER_VERSION.format(
        path=str(path), options=options, few=FEW, more=supports, repeats=repeats
    )
    command = [sys.executable, "-c", program]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    # In the checkout, since Python looks in the working folder first.
    return float(subprocess.check_output(command, cwd=checkout, env=environment))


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
        seconds, _ = harness.timed(run)
    return seconds


def compare(name: str, folder: Path, options: argparse.Namespace) -> dict[str, str]:
    """Measure one case, as a row of the table."""
    case = CASES[name]
    path = shapes.file_of(case.shape, folder)
    # A whole number for each core, so that none of the peer's stands idle.
    checked = math.ceil((options.checked or case.checked) / harness.cores()) * harness.cores()
    counts = {"supports": options.supports or case.supports, "repeats": options.repeats}
    with harness.process_pool(1) as ours, sklearn_peer.process_pool() as theirs:
        first = ours.submit(first_run, path, case.rule, checked, counts["supports"]).result()
        tightly = partial(sklearn_peer.posteriors, path, sklearn_peer.REFERENCE)
        optima = list(theirs.map(tightly, first.masks))
        trials = sklearn_peer.fastest_settings(theirs, path, first.masks, optima)
        turns = take_turns(ours, theirs, path, case.rule, first.masks, trials, **counts)

    stacked_optima = [np.hstack(optimum) for optimum in optima]
    batched_names = options.peers
    if batched_names is None:
        batched_names = [] if case.shape else _usual_peers(first.device)
    batched = [lbfgs_peer(peer, path, first.masks, stacked_optima) for peer in batched_names]
    peers = [*turns.peers.values(), *batched]
    accurate = [peer for peer in peers if peer.error <= sklearn_peer.ACCURACY]
    fastest = min(accurate, key=lambda peer: peer.seconds_per_support)

    def beside_ours(seconds: float) -> str:
        return f"{seconds * 1e3:,.1f} ms, {seconds / turns.seconds_per_support:.2f}x"

    def described(peer: Peer) -> str:
        return f"{beside_ours(peer.seconds_per_support)} ({peer.name}; error {peer.error:.1e})"

    row = {
        "case": f"{name} ({first.masks[0].sum():,} rows)",
        f"compjax ({first.device})": f"{turns.seconds_per_support * 1e3:,.1f} ms",
        "Newton-CG": described(turns.peers["newton-cg"]),
        "fastest peer": described(fastest),
        "batched L-BFGS": "; ".join(map(described, batched)),
        "compjax's error": f"{np.abs(np.array(first.posteriors) - stacked_optima).max():.1e}",
        "mean steps": f"{first.steps:.0f}",
        "share of peak": f"{first.seconds_at_peak / turns.seconds_per_support:.0%}",
        "compiling": f"{first.seconds - turns.few_seconds:.1f} s",
        "compjax's memory": f"{first.megabytes:.0f} MB",
        "scikit-learn's": f"{min(peer.megabytes for peer in turns.peers.values()):.0f} MB",
    }
    if options.against:
        row["other version"] = beside_ours(
            other_version(options.against, path, case.rule, **counts)
        )
    if options.whole_command:
        # The first run fills the cache.
        command_seconds(path, case.rule, folder / "compiled")
        command = command_seconds(path, case.rule, folder / "compiled")
        loop = FEW * min(peer.seconds_per_support for peer in turns.peers.values())
        row[f"command, {FEW} supports"] = f"{command:.1f} s"
        row["scikit-learn's loop"] = f"{sklearn_peer.start_seconds(path) + loop:.1f} s"
    return row


def _usual_peers(device: str) -> list[str]:
    with_torch = device.startswith("gpu") and find_spec("torch") is not None
    return ["optax", "torch"] if with_torch else ["optax"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    add("--supports", type=int, help="how many compjax is timed on; default: by case")
    add("--checked", type=int, help="and scikit-learn")
    add("--repeats", type=int, default=2, help="timings of each side; the best counts")
    add("--peers", nargs="*", choices=list(lbfgs_peers.PEERS), help="default: optax on the demo")
    add("--against", type=Path, help="a checkout of another version, to time as well")
    add("--whole-command", action="store_true", help="also time the command on a few supports")
    add("--quick", action="store_true", help="only show that it runs")
    if parser.parse_args().quick:
        parser.set_defaults(cases=["1%"], supports=256, checked=2, repeats=1, whole_command=True)
    options = parser.parse_args()
    # Compilation is one of the figures, and the peers need the device's memory too.
    os.environ.update(JAX_ENABLE_COMPILATION_CACHE="false", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    print(harness.hardware(), flush=True)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases:
            rows.append(compare(name, Path(folder), options))
            print(" | ".join(f"{key}: {text}" for key, text in rows[-1].items()), flush=True)
    print(f"\nTime for each support, and its ratio to compjax's:\n\n{harness.markdown_table(rows)}")


if __name__ == "__main__":
    main()
