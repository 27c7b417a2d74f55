"""The benchmark for a card, run on the CPU; and those parts of the check that need no compiler."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np

import compjax
from compjax.compiling import Launch
from experiments.benchmarks import shapes
from experiments.benchmarks.accelerator import compile_only
from experiments.benchmarks.accelerator.h100 import Program
from experiments.benchmarks.accelerator.measurements import Answers
from experiments.benchmarks.accelerator.on_card import Journal
from tests.compiles import compiled_names

ROOT = Path(__file__).parents[2]


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_benchmark_runs_without_what_such_machines_lack(tmp_path):
    lacking = "PIL resvg_py openpyxl beartype sklearn matplotlib flax optax orbax transformers bs4"
    for name in lacking.split():
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    out = tmp_path / "figures.jsonl"
    module = "experiments.benchmarks.accelerator"
    command = [sys.executable, "-m", module, "--quick", "--peers", "optax", "--out", out]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    machine, demo, demo_check, case, case_check, peer = lines_of(out)
    assert machine["device"]
    assert (demo["case"], case["case"]) == ("demo", "1%")
    assert demo["converged"] == case["converged"] == "all"
    assert max(demo_check["from_the_cpu"], case_check["from_the_cpu"]) < 2e-3
    assert "failed" in peer
    assert done.stdout.index("demo: on the device") < done.stdout.index("Compiling fit")


def test_a_step_that_stalls_or_dies_costs_only_itself(tmp_path):
    journal = Journal(tmp_path / "figures.jsonl", timeout=1)
    journal.note("first", "on the device", {"seconds": 2.5})
    assert journal.attempt("second", "stalling", partial(time.sleep, 600)) is None
    journal.timeout = 120
    assert journal.attempt("third", "dying", partial(os._exit, 9)) is None
    assert journal.attempt("fourth", "working", partial(abs, -4)) == 4

    first, second, third = lines_of(journal.path)
    assert first["seconds"] == 2.5
    assert second["failed"] == "not finished after 1 s"
    assert third["failed"] == "ended with exit code 9"
    assert len(journal.faults) == 2


def test_answers_are_as_far_apart_as_their_worst_number():
    answers = Answers([], [np.array([0.5, 0.25])], [0.75], converged=True)
    assert answers.distance_to(answers._replace(posteriors=[np.array([0.5, 0.5])])) == 0.25
    assert answers.distance_to(answers._replace(figures=[0.25])) == 0.5
    assert np.isnan(answers.distance_to(answers._replace(figures=[np.nan])))


def test_the_demos_budget_holds_for_its_programs_together():
    half = Program("fit", kernels=300, products=50, bytes=0, seconds=0)
    assert compile_only.over_budget([half, half]) == []
    assert "601 kernels" in compile_only.over_budget([half, half._replace(kernels=301)])[0]
    assert "101 products" in compile_only.over_budget([half, half._replace(products=51)])[0]


def programs_of(analyze, answer):
    names = {}

    def launcher(launch):
        # Not the signature, which tells apart two spellings of a sharding over one device.
        leaves, structure = jax.tree.flatten(launch.arguments)
        arrays = tuple(str(jax.typeof(leaf)) for leaf in leaves)
        program = launch.name, structure, arrays, frozenset(launch.static.items())
        names[program] = f"jit(compjax_{launch.name})"
        return answer(launch)

    compile_only.analyze_as_on_a_gpu(analyze, launcher)
    return names


def test_the_check_sees_every_program_that_jax_compiles(tmp_path):
    # A shape of its own, so that nothing is compiled already.
    data = shapes.file_of(shapes.Shape(rows=330, dim=35, sizes=(5, 3, 7)), tmp_path)
    analyze = partial(compjax.analyze, data, supports=64)
    with compiled_names() as compiled:
        computed = programs_of(analyze, Launch.run)
    assert compiled
    assert sorted(compiled) == sorted(computed.values())
    assert programs_of(analyze, compile_only.zeros) == computed


def test_zeros_also_lead_to_the_programs_that_reduce_large_results():
    options = shapes.options_of("fraction:0.01", 512) | {"readout": "means"}
    analyze = partial(compjax.analyze, compjax.demo_path(), **options)
    with compiled_names() as compiled:
        computed = programs_of(analyze, Launch.run)
    assert "jit(compjax_reduce_chunk)" in compiled
    assert sorted(compiled) == sorted(computed.values())
    assert programs_of(analyze, compile_only.zeros) == computed
