"""The host's work for each support: `python -m experiments.benchmarks.host`.

An accelerator can go no faster than its host draws supports and adds up their results. This times
an analysis of the readouts, from drawing the supports to the tables and intervals, on an
accelerator's plan. The devices cost nothing: each program runs once, on a few supports, and those
answers are repeated.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from compjax import compiling
from compjax.settings import Settings
from compjax.study import Study
from experiments.benchmarks import harness, shapes
from experiments.benchmarks.shapes import Shape

_CHUNK = 512
_REAL_SUPPORTS = 4
# What a sweep takes of an H100 by default.
_MEMORY = "40GB"
# The first chunks also serve the intervals, which is paid once.
_FIRST_CHUNKS = 2


class Case(NamedTuple):
    shape: Shape | None
    """None stands for the demo."""
    rule: str
    chunks: int = 8
    repeats: int = 1


_DSPRITES = Shape(180_000, 768, (10, 3, 6, 10, 10, 10))
_CASES = {
    "the demo": Case(None, "fraction:0.1", chunks=48, repeats=3),
    "the demo by default": Case(None, "combinations", chunks=12, repeats=2),
    "PUG: Animals": Case(Shape(39_168, 768, (64, 68, 3, 3)), "fraction:0.1"),
    "dSprites": Case(_DSPRITES, "fraction:0.1"),
    "dSprites by default": Case(_DSPRITES, "combinations", chunks=4),
    "attributes and objects": Case(shapes.CASES["attributes"].shape, "auto:cells"),
    "faces": Case(shapes.CASES["faces"].shape, "fraction:0.9"),
}


class FreeDevices:
    """Answers each launch of a program as it answered the first with the same shapes."""

    def __init__(self) -> None:
        self.answers: dict[Hashable, PyTree] = {}

    def launch(self, launch: compiling.Launch) -> PyTree:
        # Handing its arrays over is the host's work.
        jax.block_until_ready(jax.device_put(launch.arguments))
        signature = launch.signature()
        if signature not in self.answers:
            self.answers[signature] = jax.tree.map(_for_whole_chunk, _on_few(launch).run())
        return self.answers[signature]


def _on_few(launch: compiling.Launch) -> compiling.Launch:
    """The same launch on a few supports. A sweep's programs take theirs as the last argument."""
    *shared, per_support = launch.arguments
    few = jax.tree.map(lambda part: np.asarray(part)[:_REAL_SUPPORTS], per_support)
    static: dict[str, Any] = dict(launch.static)
    if "fitting" in static:
        static["fitting"] = static["fitting"]._replace(width=1)
    return launch._replace(arguments=(*shared, few), static=static)


def _for_whole_chunk(answer: jax.Array) -> jax.Array:
    if len(answer) != _REAL_SUPPORTS:
        return answer  # A total over the supports.
    return jax.device_put(np.concatenate([answer] * (_CHUNK // _REAL_SUPPORTS)), answer.sharding)


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def _analysis_seconds(path: Path, rule: str, chunks: int) -> np.ndarray:
    options = shapes.options_of(rule, chunks * _CHUNK)
    settings = Settings(chunk_size=_CHUNK, memory=_MEMORY, **options)
    start = _clocks()
    study = Study(path, None, settings)
    drawing = _clocks() - start

    # The principal axes take the same time for any number of supports, and would only add noise.
    study.prepare()

    start = _clocks()
    study.run(None, restart=False, progress=False)
    return drawing + _clocks() - start


def host_seconds(path: Path, case: Case) -> np.ndarray:
    """For one more support: by the clock, and in processor time over all threads."""
    logging.getLogger("compjax").setLevel(logging.ERROR)
    devices = FreeDevices()

    def seconds(chunks: int) -> np.ndarray:
        """The best of the runs in which no program really ran."""
        timings: list[np.ndarray] = []
        while len(timings) < case.repeats:
            known = len(devices.answers)
            taken = _analysis_seconds(path, case.rule, chunks)
            if len(devices.answers) == known:
                timings.append(taken)
        return np.min(timings, axis=0)

    with compiling.as_if_on("gpu"), compiling.intercepting(devices.launch):
        few = seconds(_FIRST_CHUNKS)
        many = seconds(_FIRST_CHUNKS + case.chunks)
    return (many - few) / (case.chunks * _CHUNK)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(_CASES), default=list(_CASES))
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    cases = {name: _CASES[name] for name in options.cases}
    if options.quick:
        cases = {"the demo": _CASES["the demo"]._replace(chunks=2, repeats=1)}

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, case in cases.items():
            path = shapes.file_of(case.shape, Path(folder))
            clock, processor = harness.in_fresh_process(partial(host_seconds, path, case))
            rows.append(
                {
                    "case": name,
                    "rule": case.rule,
                    "a support": f"{clock * 1e3:.3f} ms",
                    "processor": f"{processor * 1e3:.3f} ms",
                }
            )
    print(f"{harness.hardware(())}\n\n{harness.markdown_table(rows)}")


if __name__ == "__main__":
    main()
