"""Time and memory against the number of supports: `python -m experiments.benchmarks.scaling`.

Each count is a fresh process that runs the demo's readouts, with compilation, checkpoints and
saving.
"""

import argparse
import logging
import os
import tempfile
from typing import Any

import compjax
from experiments.benchmarks import harness


def whole_run(supports: int, rule: str) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    logging.getLogger("compjax").setLevel(logging.ERROR)
    options: dict[str, Any] = {"supports": supports, "rule": rule, "only": "readouts"}
    with tempfile.TemporaryDirectory() as out:
        seconds, _ = harness.timed(
            lambda: compjax.analyze(
                compjax.demo_path(), out=out, report=False, progress=False, **options
            )
        )
    return seconds, harness.peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--supports", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--rule", default="fraction:0.01")
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    counts = [32] if options.quick else options.supports
    runs = [harness.in_fresh_process(whole_run, count, options.rule) for count in counts]
    rows = [
        {
            "supports": f"{count:,}",
            "whole run": f"{seconds:.1f} s",
            "for each support": f"{seconds / count * 1e3:.1f} ms",
            "peak memory": f"{megabytes:.0f} MB",
            "against the first": f"{megabytes / runs[0][1]:.2f}x",
        }
        for count, (seconds, megabytes) in zip(counts, runs, strict=True)
    ]
    print(f"{harness.hardware()}\n\n{harness.markdown_table(rows)}")


if __name__ == "__main__":
    main()
