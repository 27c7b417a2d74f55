"""Every case on an accelerator: `python -m experiments.benchmarks.accelerator`.

Run it from a checkout. It needs no network, no install of compjax and no peer. Each case's first
supports are fitted on the CPU too, in another process, and the posteriors are compared.
"""

import argparse
import logging
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np

import compjax
from experiments.benchmarks import arithmetic, harness, shapes
from experiments.benchmarks.shapes import CASES

_CHECKED = 2
# Each side lies within 1e-3 of the optimum.
_APART = 2e-3
_MOST_SUPPORTS = 10_240


def analyze(path: Path, rule: str, supports: int) -> compjax.Analysis:
    logging.getLogger("compjax").setLevel(logging.ERROR)
    return compjax.analyze(path, progress=False, **shapes.options_of(rule, supports))


def posteriors(analysis: compjax.Analysis, path: Path) -> np.ndarray:
    with np.load(path) as file:
        embeddings = file["embeddings"]
    each = (analysis.weights(j).posteriors(embeddings) for j in range(_CHECKED))
    return np.array([np.hstack([*found.values()]) for found in each])


def use_the_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")


def on_the_cpu(path: Path, rule: str) -> np.ndarray:
    return posteriors(analyze(path, rule, _CHECKED), path)


def measure(path: Path, rule: str, seconds: float) -> tuple[dict[str, str], np.ndarray, bool]:
    """In about so many seconds: a row of figures, the posteriors, and whether all converged."""
    end, run = time.monotonic() + seconds, partial(analyze, path, rule)
    # From one chunk on each device, more supports reuse the compiled code.
    few = 16 if jax.default_backend() == "cpu" else 512 * jax.local_device_count()
    first, analysis = harness.timed(partial(run, few))
    found = posteriors(analysis, path)
    again, _ = harness.timed(partial(run, few))
    # Even if all of that time went to the supports, these fit in what is left.
    count = few * int(np.clip((end - time.monotonic()) / again, 2, 1 + _MOST_SUPPORTS // few))
    whole, analysis = harness.timed(partial(run, count))
    each = (whole - again) / (count - few)
    at_peak = arithmetic.operations_per_support(analysis) / arithmetic.matmul_peak()
    memory = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    row = {
        "supports": f"{count:,}",
        "their time": f"{whole:.1f} s",
        "one more": f"{each * 1e3:.3f} ms",
        "compile": f"{first - again:.1f} s",
        "share of matmul peak": f"{at_peak / each:.0%}",
        "peak memory so far": f"{memory / 1e6 if memory else harness.peak_megabytes():,.0f} MB",
    }
    return row, found, analysis["readouts.converged"] == analysis["readouts.fits"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--minutes", type=float, default=8, help="for all cases together")
    parser.add_argument("--quick", action="store_true", help="one small case, on any device")
    if parser.parse_args().quick:
        parser.set_defaults(cases=["1%"], minutes=0.5)
    options = parser.parse_args()
    if jax.default_backend() == "cpu" and not options.quick:
        parser.error("JAX finds no accelerator. On a CPU, use --quick.")
    end, rows, passed = time.monotonic() + 60 * options.minutes, [], True
    print(f"{jax.local_device_count()} x {jax.devices()[0].device_kind}; {harness.hardware(())}")
    checkers = harness.process_pool(max(1, harness.cores() // 2), use_the_cpu)
    with tempfile.TemporaryDirectory() as folder, checkers as cpu:
        paths = {name: shapes.file_of(CASES[name].shape, Path(folder)) for name in options.cases}
        references = {name: cpu.submit(on_the_cpu, paths[name], CASES[name].rule) for name in paths}
        # Before any timing, since the host's cores feed the accelerator.
        expected = {name: pending.result() for name, pending in references.items()}
        for done, (name, path) in enumerate(paths.items()):
            share = (end - time.monotonic()) / (len(paths) - done)
            row, found, converged = measure(path, CASES[name].rule, share)
            apart = float(np.abs(found - expected[name]).max())
            passed &= converged and apart <= _APART
            checks = {
                "converged": "all" if converged else "NOT ALL",
                "from the CPU": f"{apart:.1e}",
            }
            rows.append({"case": name} | row | checks)
            print(", ".join(f"{key}: {value}" for key, value in rows[-1].items()), flush=True)
    print(f"\n{harness.markdown_table(rows)}")
    if not passed:
        sys.exit(f"Some fits did not converge, or lie more than {_APART} from the CPU's.")


if __name__ == "__main__":
    main()
