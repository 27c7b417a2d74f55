"""Each readout beside the logistic one: `python -m experiments.benchmarks.learners`.

With `--against CHECKOUT`, the logistic sweep and the whole demo are timed beside another version.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import compjax
from experiments.benchmarks import harness


class Case(NamedTuple):
    options: dict[str, str | float]
    supports: int
    """Enough for a few seconds of work."""


class DemoTimes(NamedTuple):
    first_run: float
    cached_code: float


_CASES = {
    "logistic": Case({}, 600),
    "factor, fixed shrinkage": Case({"readout": "factor", "shrinkage": 0.02}, 600),
    "factor": Case({"readout": "factor"}, 600),
    "means": Case({"readout": "means"}, 600),
    "paper": Case({"readout": "paper"}, 32),
    "mlp": Case({"readout": "mlp"}, 32),
}
_PROGRAM = """
import time, compjax
options = dict(rule="fraction:0.1", only="readouts", controls=0, progress=False) | {options!r}
compjax.analyze(compjax.demo_path(), supports=16, **options)
start = time.perf_counter()
compjax.analyze(compjax.demo_path(), supports={supports}, **options)
print((time.perf_counter() - start) / {supports})
"""


def _python(checkout: Path, cache: Path, *arguments: str) -> str:
    environment = os.environ | {
        "PYTHONPATH": str(checkout),
        "JAX_COMPILATION_CACHE_DIR": str(cache),
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *arguments]
        return subprocess.check_output(
            command, cwd=folder, env=environment, text=True, stderr=subprocess.PIPE
        )


def per_support(checkout: Path, cache: Path, case: Case) -> float:
    """The seconds for one support, once the code is compiled."""
    return float(_python(checkout, cache, "-c", _PROGRAM.format(**case._asdict())))


def whole_demo(checkout: Path) -> DemoTimes:
    """Time the first run ever, and a later one."""
    with tempfile.TemporaryDirectory() as cache:
        run = partial(_python, checkout, Path(cache), "-m", "compjax", "demo")
        first_run, _ = harness.timed(run)
        cached_code, _ = harness.timed(run)
    return DemoTimes(first_run, cached_code)


def readouts_table(cases: dict[str, tuple[Path, Case]], repeats: int) -> str:
    """Each case's best time in its checkout, and its cost beside the logistic readout."""
    best = dict.fromkeys(cases, float("inf"))
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(repeats):
            for name, (checkout, case) in cases.items():
                best[name] = min(best[name], per_support(checkout, Path(cache), case))
    rows = [
        {
            "readout": name,
            "a support": f"{1e3 * seconds:.1f} ms",
            "cost": f"{seconds / best['logistic']:.2f}x",
        }
        for name, seconds in best.items()
    ]
    return harness.markdown_table(rows)


def demo_table(here: Path, other: Path, repeats: int) -> str:
    """The whole demo in two checkouts, in turns."""
    turns = [(whole_demo(here), whole_demo(other)) for _ in range(repeats)]
    rows = []
    for name in DemoTimes._fields:
        ours = min(getattr(own, name) for own, _ in turns)
        theirs = min(getattr(others, name) for _, others in turns)
        rows.append(
            {
                "demo": name.replace("_", " "),
                "now": f"{ours:.1f} s",
                "the other": f"{theirs:.1f} s",
                "cost": f"{ours / theirs:.2f}x",
            }
        )
    return harness.markdown_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    parser.add_argument("--repeats", type=int, default=2, help="turns of each; the best counts")
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    here = Path(compjax.__file__).parents[1]
    cases = {name: (here, case) for name, case in _CASES.items()}
    if options.quick:
        cases = {"logistic": (here, Case({}, 16))}
        options.repeats = 1
    if options.against:
        cases["logistic, the other version"] = (options.against.absolute(), _CASES["logistic"])
    print(harness.hardware(), flush=True)
    print(f"\n{readouts_table(cases, options.repeats)}", flush=True)
    if options.against:
        print(f"\n{demo_table(here, options.against.absolute(), options.repeats)}")


if __name__ == "__main__":
    main()
