"""The programs that an analysis would launch on an H100, and whether they keep to their budgets.

Each case is an analysis on the CPU, with the plans and paths of a GPU. A CPU is slow on chunks
as wide as a GPU's, so each launch is answered with zeros. A test shows that this leads to the
same programs as computing does.
"""

import json
import logging
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import compjax
from compjax import compiling
from compjax.compiling import Launch
from compjax.messages import byte_size
from compjax.readouts.learners import LEARNERS
from experiments.benchmarks import harness, shapes
from experiments.benchmarks.accelerator import h100
from experiments.benchmarks.accelerator.h100 import Program
from experiments.benchmarks.shapes import CASES

READOUTS = tuple(LEARNERS)
NAMES = ("demo", *CASES, *READOUTS)
# For all programs of the demo together.
MOST_KERNELS = 600
MOST_PRODUCTS = 100
# One chunk of the widest plan. More supports launch the same programs again.
_SUPPORTS = 512

Launcher = Callable[[Launch], Any]


class Inspection:
    """A launcher that compiles each new program for the card, and answers with zeros."""

    def __init__(self, compiled: dict[Hashable, Program]) -> None:
        """`compiled` holds what earlier cases have compiled, and gains what this one does."""
        self.programs: dict[Hashable, Program] = {}
        self.faults: list[str] = []
        self._compiled = compiled
        self._failed: set[Hashable] = set()
        self._lock = threading.Lock()

    def __call__(self, launch: Launch) -> Any:
        with self._lock:
            self._inspect(launch)
        return zeros(launch)

    def _inspect(self, launch: Launch) -> None:
        signature = launch.signature()
        if signature in self._failed:
            return
        if signature not in self._compiled:
            try:
                self._compiled[signature] = h100.compile_program(launch)
            except Exception as error:
                self._failed.add(signature)
                self.faults.append(f"{launch.name} does not compile: {error}")
                return
        program = self._compiled[signature]
        self.programs[signature] = program
        if launch.planned_bytes is not None and program.bytes > launch.planned_bytes:
            self._failed.add(signature)
            self.faults.append(
                f"{launch.name} needs {byte_size(program.bytes)}, and the plan counted on "
                f"{byte_size(launch.planned_bytes)}."
            )


def run(names: Sequence[str], *, as_json: bool) -> list[str]:
    """Print the programs of these cases, and return what is wrong with them."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)
    jax.config.update("jax_enable_compilation_cache", False)
    logging.getLogger("compjax").setLevel(logging.ERROR)
    try:
        h100.device()
    except NotImplementedError:
        return ['XLA\'s GPU compiler is missing. Install it with: pip install ".[gpu-compiler]"']

    compiled: dict[Hashable, Program] = {}
    found: dict[str, list[Program]] = {}
    faults = []
    for name in names:
        if not as_json:
            print(f"\n{name}\n", flush=True)
        inspection = Inspection(compiled)
        analyze_case(name, inspection)
        found[name] = list(inspection.programs.values())
        faults += [f"{name}: {fault}" for fault in inspection.faults]
        if not as_json:
            print(_table(found[name]), *inspection.faults, sep="\n", flush=True)
    if as_json:
        plain = {name: [program._asdict() for program in found[name]] for name in found}
        json.dump(plain, sys.stdout, indent=2)
        print()
    return faults + over_budget(found.get("demo", []))


def analyze_case(name: str, launcher: Launcher) -> None:
    """Run a case as on a GPU, with each launch handed to `launcher`."""
    with tempfile.TemporaryDirectory() as folder:
        if name == "demo":
            path = compjax.demo_path()
            options = {}
        elif name in CASES:
            path = shapes.file_of(CASES[name].shape, Path(folder))
            options = shapes.options_of(CASES[name].rule, _SUPPORTS)
        else:
            path = compjax.demo_path()
            # This readout takes only supports of a few dozen rows.
            rule = "cross" if name == "max-margin" else "fraction:0.1"
            options = shapes.options_of(rule, _SUPPORTS) | {"readout": name}
        analyze_as_on_a_gpu(partial(compjax.analyze, path, **options), launcher)


def analyze_as_on_a_gpu(analyze: Callable[..., object], launcher: Launcher) -> None:
    """Call `analyze` with a GPU's plans, paths and memory."""
    with compiling.as_if_on("gpu"), compiling.intercepting(launcher), warnings.catch_warnings():
        # The host divides by the counts that `zeros` answers with.
        warnings.simplefilter("ignore", RuntimeWarning)
        analyze(memory=h100.MEMORY_BUDGET, progress=False)


def zeros(launch: Launch) -> Any:
    """Answer a launch with zeros of its results' shapes, without compiling or running it."""
    results = launch.jitted().trace(*launch.arguments).out_info
    meshes = [value for value in launch.static.values() if isinstance(value, jax.sharding.Mesh)]

    def zeros_like(result: jax.ShapeDtypeStruct) -> jax.Array:
        # A program with a mesh leaves its results there, split along their first axis.
        place = jax.NamedSharding(meshes[0], jax.P(*meshes[0].axis_names)) if meshes else None
        return jax.device_put(np.zeros(result.shape, result.dtype), place)

    return jax.tree.map(zeros_like, results)


def over_budget(programs: Sequence[Program]) -> list[str]:
    """Say where the demo's programs together exceed their budget."""
    total = _total(programs)
    faults = []
    if total.kernels > MOST_KERNELS:
        faults.append(f"demo: {total.kernels} kernels, of at most {MOST_KERNELS}.")
    if total.products > MOST_PRODUCTS:
        faults.append(f"demo: {total.products} products, of at most {MOST_PRODUCTS}.")
    return faults


def _total(programs: Sequence[Program]) -> Program:
    return Program(
        name="all (the largest memory)",
        kernels=sum(program.kernels for program in programs),
        products=sum(program.products for program in programs),
        bytes=max((program.bytes for program in programs), default=0),
        seconds=sum(program.seconds for program in programs),
    )


def _table(programs: Sequence[Program]) -> str:
    rows = [
        {
            "program": program.name,
            "kernels": str(program.kernels),
            "products": str(program.products),
            "memory": byte_size(program.bytes),
            "compiles in": f"{program.seconds:.1f} s",
        }
        for program in [*programs, _total(programs)]
    ]
    return harness.markdown_table(rows)
