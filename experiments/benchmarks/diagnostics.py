"""Geometry and linearity: `python -m experiments.benchmarks.diagnostics`.

Times the demo's figures beside NumPy and scikit-learn, and measures the peak memory of a whole
analysis of the size of the first paper's dSprites.
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import compjax
from experiments.benchmarks import diagnostics_peer, harness

_KEYS = (
    "factorization.r2",
    "factorization.r2_projected",
    "factorization.r2_projected_heldout",
    "orthogonality.within",
    "orthogonality.across",
    "linearity.forward_r2",
    "linearity.reverse_r2",
    "linearity.ceiling",
    "linearity.spectral_concentration",
)
_DSPRITES = {"color": 10, "shape": 3, "scale": 6, "orientation": 10, "x": 10, "y": 10}


class Run(NamedTuple):
    seconds: list[float]
    figures: dict[str, float]


def run_compjax(cache: str, repeats: int) -> tuple[Run, np.ndarray]:
    logging.getLogger("compjax").setLevel(logging.ERROR)
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    run = partial(compjax.analyze, compjax.demo_path(), only="geometry,linearity")
    seconds, analyses = zip(*(harness.timed(run) for _ in range(repeats)), strict=True)
    figures = {key: analyses[0][key] for key in _KEYS}
    return Run(list(seconds), figures), analyses[0].arrays["test_mask"]


def run_peer(test: np.ndarray, repeats: int) -> Run:
    run = partial(diagnostics_peer.figures, compjax.demo_path(), test)
    seconds, found = zip(*(harness.timed(run) for _ in range(repeats)), strict=True)
    return Run(list(seconds), {key: found[0][key] for key in _KEYS})


def speed(repeats: int) -> str:
    with tempfile.TemporaryDirectory() as cache:
        ours, test = harness.in_fresh_process(run_compjax, cache, 1 + repeats)
        cached, _ = harness.in_fresh_process(run_compjax, cache, 1)
    peer = harness.in_fresh_process(run_peer, test, repeats)
    times = {
        "NumPy and scikit-learn": min(peer.seconds),
        "compjax, first call ever, which compiles": ours.seconds[0],
        "compjax, first call of a process, compiled code on disk": cached.seconds[0],
        "compjax, later calls": min(ours.seconds[1:]),
    }
    timing = [
        {"run": name, "time": f"{time:.2f} s", "speed": f"{min(peer.seconds) / time:.2f}x"}
        for name, time in times.items()
    ]
    agreement = [
        {"key": key, "compjax": f"{ours.figures[key]:.5f}", "peer": f"{peer.figures[key]:.5f}"}
        for key in _KEYS
    ]
    return f"{harness.markdown_table(timing)}\n\n{harness.markdown_table(agreement)}"


def write_embeddings(path: Path, rows: int, dim: int) -> None:
    """Additive factors under noise whose spectrum falls off, as an encoder's does."""
    rng = np.random.default_rng(0)
    sizes = tuple(_DSPRITES.values())
    labels = np.column_stack(np.unravel_index(rng.permutation(np.prod(sizes))[:rows], sizes))
    embeddings = rng.standard_normal((len(labels), dim), np.float32)
    for codes, size in zip(labels.T, sizes, strict=True):
        embeddings += 0.15 * rng.standard_normal((size, dim), np.float32)[codes]
    embeddings /= np.sqrt(np.arange(1, dim + 1, dtype=np.float32))
    np.savez(path, embeddings=embeddings, labels=labels, concepts=np.array(list(_DSPRITES)))


def whole_analysis(path: Path, supports: int) -> dict[str, Any]:
    """From the file to the saved report, with every section and the default controls."""
    logging.getLogger("compjax").setLevel(logging.ERROR)
    run = partial(compjax.analyze, path, supports=supports, out=path.parent / "out", progress=False)
    seconds, analysis = harness.timed(run)
    return {
        "embeddings": f"{analysis['data.rows']:,} x {analysis['data.dim']:,}",
        "supports": str(analysis["readouts.supports"]),
        "converged": f"{analysis['readouts.converged']} of {analysis['readouts.fits']}",
        "time": f"{seconds:.0f} s",
        "peak memory": f"{harness.peak_megabytes() / 1000:.2f} GB",
    }


def memory(rows: int, dim: int, supports: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "embeddings.npz")
        harness.in_fresh_process(write_embeddings, path, rows, dim)
        return harness.markdown_table([harness.in_fresh_process(whole_analysis, path, supports)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("speed", "memory"))
    parser.add_argument("--quick", action="store_true", help="one timing, and a small analysis")
    options = parser.parse_args()
    print(harness.hardware(), flush=True)
    if options.only != "memory":
        print(f"\n{speed(1 if options.quick else 3)}", flush=True)
    if options.only != "speed":
        print(f"\n{memory(*((3000, 64, 4) if options.quick else (180_000, 1024, 20)))}")


if __name__ == "__main__":
    main()
