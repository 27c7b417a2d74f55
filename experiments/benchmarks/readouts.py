"""compjax beside scikit-learn: `python -m experiments.benchmarks.readouts`.

Both fit every concept on a support and compute the posteriors of all rows. compjax is timed through
`analyze`, so its time also covers reading the file, drawing supports and all metrics.
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import compjax
from experiments.benchmarks import harness, sklearn_peer


class Ours(NamedTuple):
    seconds_per_support: float
    compile_seconds: float
    megabytes: float
    device: str
    masks: list[np.ndarray]
    posteriors: list[np.ndarray]


def run_compjax(path: Path, fraction: float, supports: int, checked: int, repeats: int) -> Ours:
    logging.getLogger("compjax").setLevel(logging.ERROR)
    run = partial(
        compjax.analyze,
        path,
        rule=f"fraction:{fraction}",
        supports=supports,
        l2=sklearn_peer.L2,
        only="readouts",
        controls=0,
        progress=False,
    )
    first, analysis = harness.timed(run)
    megabytes = harness.peak_megabytes()
    warm = min(harness.timed(run)[0] for _ in range(repeats))
    with np.load(path) as file:
        embeddings = file["embeddings"]
    return Ours(
        warm / supports,
        first - warm,
        megabytes,
        analysis["settings.devices"][0],
        [analysis.support(j) for j in range(checked)],
        [np.hstack([*analysis.weights(j).posteriors(embeddings).values()]) for j in range(checked)],
    )


def compare(
    path: Path, fraction: float, supports: int, checked: int, repeats: int
) -> dict[str, str]:
    ours = harness.in_fresh_process(run_compjax, path, fraction, supports, checked, repeats)
    with harness.process_pool(harness.cores(), sklearn_peer.use_one_thread) as pool:
        tight = partial(sklearn_peer.posteriors, path, sklearn_peer.REFERENCE)
        reference = list(pool.map(tight, ours.masks))
        peer = sklearn_peer.fastest_accurate(pool, path, ours.masks, reference, repeats)
    return {
        "support": f"{fraction:.0%} ({ours.masks[0].sum():,} rows)",
        f"compjax ({ours.device.partition(':')[0]})": f"{ours.seconds_per_support * 1e3:.1f} ms",
        "scikit-learn": f"{peer.seconds_per_support * 1e3:.1f} ms",
        "ratio": f"{peer.seconds_per_support / ours.seconds_per_support:.1f}x",
        "compjax's error": f"{np.abs(np.array(ours.posteriors) - reference).max():.1e}",
        "its error": f"{peer.error:.1e}",
        "its setting": str(peer.setting),
        "compile": f"{ours.compile_seconds:.1f} s",
        "compjax's peak": f"{ours.megabytes:.0f} MB",
        "its peak": f"{peer.megabytes:.0f} MB",
    }


def whole_run(supports: int) -> tuple[float, float]:
    """Seconds and peak megabytes of the demo, compilation and saving included."""
    logging.getLogger("compjax").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as out:
        run = partial(compjax.analyze, only="readouts", progress=False, out=out)
        seconds, _ = harness.timed(partial(run, compjax.demo_path(), supports=supports))
    return seconds, harness.peak_megabytes()


def scaling(counts: list[int]) -> list[dict[str, str]]:
    runs = [harness.in_fresh_process(whole_run, supports) for supports in counts]
    return [
        {
            "supports": f"{supports:,}",
            "whole run": f"{seconds:.1f} s",
            "peak memory": f"{megabytes:.0f} MB",
            "against the first": f"{megabytes / runs[0][1]:.2f}x",
        }
        for supports, (seconds, megabytes) in zip(counts, runs, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--fractions", type=float, nargs="*", default=[0.01, 0.1, 0.5], help="support sizes")
    add("--supports", type=int, default=1000, help="supports that compjax is timed on")
    add("--checked", type=int, default=max(16, 2 * harness.cores()), help="and scikit-learn")
    add("--repeats", type=int, default=3, help="timings of each side; the best counts")
    add("--scaling", type=int, nargs="*", default=[1000, 10_000], help="counts for peak memory")
    options = parser.parse_args()
    print(harness.hardware(), flush=True)
    sizes = (options.supports, min(options.checked, options.supports), options.repeats)
    if options.fractions:
        rows = [compare(compjax.demo_path(), fraction, *sizes) for fraction in options.fractions]
        print(f"\nTime for each support:\n\n{harness.markdown_table(rows)}", flush=True)
    if options.scaling:
        print(f"\n{harness.markdown_table(scaling(options.scaling))}")


if __name__ == "__main__":
    main()
