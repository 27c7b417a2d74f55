"""The host's work for each support: `python -m experiments.benchmarks.host`.

An accelerator can go no faster than its host draws supports and adds up their results. Here the
devices cost nothing: their kernels run once, on a few supports, and those answers are repeated.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

import compjax
from compjax.sweep import kernels, plan, resident, runner
from experiments.benchmarks import harness, shapes
from experiments.benchmarks.shapes import Shape

_CHUNK, _REAL = 512, 4
_CASES = {
    "the demo": (None, "fraction:0.1"),
    "PUG: Animals": (Shape(39_168, 768, (64, 68, 3, 3)), "fraction:0.1"),
    "dSprites": (Shape(180_000, 768, (10, 3, 6, 10, 10, 10)), "fraction:0.1"),
    "attributes and objects": (shapes.CASES["attributes"].shape, "auto"),
    "faces": (shapes.CASES["faces"].shape, "fraction:0.9"),
}


def _answering_once(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """The kernel on a few supports, with its answers repeated for a whole chunk ever after."""
    answers: list[Any] = []

    def repeated(part: jax.Array) -> jax.Array:
        if len(part) != _REAL:
            return part
        return jax.device_put(np.concatenate([part] * (_CHUNK // _REAL)), part.sharding)

    def answer(shared: Any, per_support: Any, **options: Any) -> Any:
        if not answers:
            few = jax.tree.map(lambda part: np.asarray(part)[:_REAL], per_support)
            options |= {"width": 1} if kernel is kernels.fit_chunk else {}
            answers.append(jax.tree.map(repeated, kernel(shared, few, **options)))
        return answers[0]

    return answer


def host_seconds(path: Path, rule: str, chunks: int, repeats: int) -> np.ndarray:
    """For one more support: by the clock, and in processor time over all threads."""
    logging.getLogger("compjax").setLevel(logging.ERROR)

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])

    def seconds(count: int) -> np.ndarray:
        start, options = clocks(), shapes.options_of(rule, count * _CHUNK)
        compjax.analyze(path, progress=False, chunk_size=_CHUNK, **options)
        return clocks() - start

    made = resident._kernel
    with (
        patch.object(plan, "_CPU", plan._ACCELERATOR),
        patch.object(runner, "fit_chunk", _answering_once(kernels.fit_chunk)),
        patch.object(runner, "tally_chunk", _answering_once(kernels.tally_chunk)),
        patch.object(resident, "_kernel", cache(lambda *a, **k: _answering_once(made(*a, **k)))),
    ):
        seconds(1)
        # The first two chunks also serve the intervals, which is paid once.
        few, many = np.min([(seconds(2), seconds(2 + chunks)) for _ in range(repeats)], axis=0)
    return (many - few) / (chunks * _CHUNK)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(_CASES), default=list(_CASES))
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in ["the demo"] if options.quick else options.cases:
            shape, rule = _CASES[name]
            effort = (2, 1) if options.quick else (8, 1) if shape else (24, 2)
            measure = partial(host_seconds, shapes.file_of(shape, Path(folder)), rule, *effort)
            clock, processor = (f"{s * 1e3:.3f} ms" for s in harness.in_fresh_process(measure))
            rows.append({"case": name, "rule": rule, "a support": clock, "processor": processor})
    print(f"{harness.hardware(())}\n\n{harness.markdown_table(rows)}")


if __name__ == "__main__":
    main()
