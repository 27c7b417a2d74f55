"""The benchmark on a card: each case is timed, checked against the CPU, and set beside its peers.

Each step has a process of its own, which is ended if it stalls. This one never touches the card.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TypeVar

from experiments.benchmarks import harness, shapes
from experiments.benchmarks.accelerator import measurements
from experiments.benchmarks.accelerator.measurements import Answers, Measured
from experiments.benchmarks.shapes import CASES

NAMES = ("demo", *CASES)
PEERS = ("optax", "torch")
_TOLERANCE = 1e-3
# Each side lies within the tolerance of the optimum.
_MOST_APART = 2 * _TOLERANCE
_QUICK_DEMO = {"supports": 16, "controls": 0, "concepts": ["shape", "size"]}
_COLUMNS = {
    "supports": "{:,}",
    "seconds": "{:.1f}",
    "support_seconds": "{:.2e}",
    "compile_seconds": "{:.1f}",
    "share_of_matmul_peak": "{:.0%}",
    "peak_megabytes": "{:,.0f}",
    "converged": "{}",
    "from_the_cpu": "{:.1e}",
    "fastest_peer": "{}",
    "times_as_fast": "{:.1f}",
}

_Result = TypeVar("_Result")
Figures = Mapping[str, float | str]


class Effort(NamedTuple):
    seconds: float
    """To spend on a case's supports."""
    timeout: float
    """The seconds after which a step is ended."""
    quick: bool


@dataclass
class Journal:
    """Runs steps, and appends what they find to a file at once, as lines of JSON."""

    path: Path
    timeout: float
    rows: dict[str, dict[str, float | str]] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def attempt(
        self, case: str, step: str, work: Callable[[], _Result], *, needed: bool = True
    ) -> _Result | None:
        """Do a step in a fresh process. If it fails or stalls, note that and return None."""
        print(f"{time.strftime('%H:%M:%S')} {case}: {step}", flush=True)
        try:
            return harness.within(self.timeout, work)
        except (TimeoutError, ChildProcessError) as error:
            self.note(case, step, {"failed": str(error)})
            if needed:
                self.faults.append(f"{case}, {step}: {error}")
            return None

    def note(self, case: str, step: str, figures: Figures) -> None:
        """Print figures, and keep them in the file."""
        line = {"time": time.strftime("%Y-%m-%dT%H:%M:%S"), "case": case, "step": step, **figures}
        with self.path.open("a") as file:
            print(json.dumps(line), file=file)
        shown = (f"{name}: {_formatted(name, value)}" for name, value in figures.items())
        print(f"  {', '.join(shown)}", flush=True)

    def report(self, case: str, step: str, figures: Figures) -> None:
        """Note figures that also go into the final table."""
        self.note(case, step, figures)
        self.rows.setdefault(case, {}).update(figures)

    def table(self) -> str:
        rows = [
            {"case": case}
            | {name: _formatted(name, row[name]) if name in row else "" for name in _COLUMNS}
            for case, row in self.rows.items()
        ]
        return harness.markdown_table(rows)


def run(names: Sequence[str], peers: Sequence[str], effort: Effort, out: Path) -> list[str]:
    """Measure these cases, and return what went wrong."""
    # PyTorch's peer shares the card with JAX, which would otherwise take three quarters of it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not effort.quick:
        # Compiling is one of the figures.
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    journal = Journal(out, effort.timeout)
    device = journal.attempt("machine", "starting JAX", measurements.find_device)
    if device is None:
        return journal.faults
    if device.platform == "cpu" and not effort.quick:
        return ["JAX finds no accelerator. On a CPU, use --quick or --compile-only."]
    journal.note("machine", "found", {"device": device.description, "host": harness.hardware(())})

    for name in names:
        if name == "demo":
            _run_demo(journal, _QUICK_DEMO if effort.quick else {})
        else:
            with tempfile.TemporaryDirectory() as folder:
                _run_case(journal, name, peers, effort.seconds, Path(folder))
    if journal.rows:
        print(f"\n{journal.table()}\n\nEach step's figures are in {out}.")
    return journal.faults


def _run_demo(journal: Journal, options: dict) -> None:
    on_device = partial(measurements.time_demo, options)
    _measure_and_check(journal, "demo", on_device, partial(measurements.demo_on_the_cpu, options))


def _run_case(
    journal: Journal, name: str, peers: Sequence[str], seconds: float, folder: Path
) -> None:
    case = CASES[name]
    path = shapes.file_of(case.shape, folder)
    on_device = partial(measurements.time_case, path, case.rule, seconds)
    on_the_cpu = partial(measurements.case_on_the_cpu, path, case.rule)
    reference = _measure_and_check(journal, name, on_device, on_the_cpu)
    if reference is not None:
        _compare_with_peers(journal, name, peers, path, reference)


def _measure_and_check(
    journal: Journal,
    case: str,
    on_device: Callable[[], Measured],
    on_the_cpu: Callable[[], Answers],
) -> Answers | None:
    """Return the CPU's answers, if both sides gave theirs."""
    measured = journal.attempt(case, "on the device", on_device)
    if measured is None:
        return None
    converged = "all" if measured.answers.converged else "NOT ALL"
    journal.report(case, "on the device", {**measured.figures, "converged": converged})
    if not measured.answers.converged:
        journal.faults.append(f"{case}: some fits did not converge.")

    # Afterwards and not meanwhile, since the host's cores feed the accelerator.
    reference = journal.attempt(case, "the CPU's reference", on_the_cpu)
    if reference is None:
        return None
    distance = measured.answers.distance_to(reference)
    journal.report(case, "the CPU's reference", {"from_the_cpu": distance})
    if not distance <= _MOST_APART:
        journal.faults.append(f"{case}: {distance:.1e} from the CPU, of at most {_MOST_APART}.")
    return reference


def _compare_with_peers(
    journal: Journal, case: str, peers: Sequence[str], path: Path, reference: Answers
) -> None:
    """Time each peer that is installed. One that fails is noted, and is no fault of compjax's."""
    accurate = {}
    for peer in peers:
        step = f"the peer {peer}"
        if find_spec(peer) is None:
            journal.note(case, step, {"skipped": f"{peer} is not installed"})
            continue
        work = partial(measurements.time_peer, peer, path, reference)
        figures = journal.attempt(case, step, work, needed=False)
        if figures is None:
            continue
        journal.note(case, step, figures)
        if figures["error"] <= _TOLERANCE:
            accurate[peer] = figures["support_seconds"]
    if accurate:
        fastest = min(accurate, key=lambda peer: accurate[peer])
        ratio = accurate[fastest] / float(journal.rows[case]["support_seconds"])
        journal.report(case, "peers", {"fastest_peer": fastest, "times_as_fast": ratio})


def _formatted(name: str, value: float | str) -> str:
    return value if isinstance(value, str) else _COLUMNS.get(name, "{:.3g}").format(value)
