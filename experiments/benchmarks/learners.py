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
from typing import Any

import compjax
from experiments.benchmarks import harness

# The options, and how many supports make a few seconds of work.
_CASES: dict[str, tuple[dict[str, Any], int]] = {
    "logistic": ({}, 600),
    "factor, fixed shrinkage": ({"readout": "factor", "shrinkage": 0.02}, 600),
    "factor": ({"readout": "factor"}, 600),
    "means": ({"readout": "means"}, 600),
    "paper": ({"readout": "paper"}, 32),
    "mlp": ({"readout": "mlp"}, 32),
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
        options: dict[str, Any] = {"capture_output": True, "text": True, "check": True}
        return subprocess.run(command, cwd=folder, env=environment, **options).stdout


def per_support(checkout: Path, cache: Path, options: dict[str, Any], supports: int) -> float:
    return float(
        _python(checkout, cache, "-c", _PROGRAM.format(options=options, supports=supports))
    )


def whole_demo(checkout: Path) -> list[float]:
    """The first run ever, and a later one."""
    with tempfile.TemporaryDirectory() as cache:
        run = partial(_python, checkout, Path(cache), "-m", "compjax", "demo")
        return [harness.timed(run)[0] for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    parser.add_argument("--repeats", type=int, default=2, help="turns of each; the best counts")
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    here, other = Path(compjax.__file__).parents[1], options.against and options.against.absolute()
    cases = {name: (here, *case) for name, case in _CASES.items()}
    if options.quick:
        cases, options.repeats = {"logistic": (here, {}, 16)}, 1
    if other:
        cases["logistic, the other version"] = (other, *_CASES["logistic"])
    print(harness.hardware(), flush=True)
    with tempfile.TemporaryDirectory() as cache:
        turns = [
            {name: per_support(root, Path(cache), own, n) for name, (root, own, n) in cases.items()}
            for _ in range(options.repeats)
        ]
    best = {name: min(turn[name] for turn in turns) for name in cases}
    rows = [
        {"readout": name, "a support": f"{1e3 * t:.1f} ms", "cost": f"{t / best['logistic']:.2f}x"}
        for name, t in best.items()
    ]
    print(f"\n{harness.markdown_table(rows)}", flush=True)
    if other:
        demos = [whole_demo(root) for _ in range(options.repeats) for root in (here, other)]
        ours, theirs = ([*map(min, zip(*demos[i::2], strict=True))] for i in (0, 1))
        rows = [
            {"demo": name, "now": f"{a:.1f} s", "the other": f"{b:.1f} s", "cost": f"{a / b:.2f}x"}
            for name, a, b in zip(("first run", "cached code"), ours, theirs, strict=True)
        ]
        print(f"\n{harness.markdown_table(rows)}")


if __name__ == "__main__":
    main()
