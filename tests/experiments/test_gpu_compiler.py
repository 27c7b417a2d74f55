"""Compiling for an H100. These tests need the gpu-compiler extra."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compjax import compiling
from experiments.benchmarks.accelerator import compile_only

pytestmark = pytest.mark.skipif(not find_spec("jax_cuda13_plugin"), reason="needs the GPU compiler")
SQUARE = np.ones((512, 512), np.float32)


@compiling.program
def squared_in_a_loop(matrix):
    return jax.lax.while_loop(lambda m: m[0, 0] < 9, lambda m: jnp.tanh(m @ m), matrix)


def inspected(program, planned_bytes=10**9):
    inspection = compile_only.Inspection({})
    with compiling.intercepting(inspection), compiling.counting_on(planned_bytes):
        program(SQUARE)
        program(SQUARE)
    return list(inspection.programs.values()), inspection.faults


def test_fused_operations_count_as_one_kernel():
    (program,), faults = inspected(compiling.program(lambda matrix: jnp.tanh(2 * matrix) + 1))
    assert faults == []
    assert (program.kernels, program.products) == (1, 0)
    assert program.bytes == 2 * SQUARE.nbytes


def test_a_product_counts_inside_a_loop_too():
    (program,), _ = inspected(squared_in_a_loop)
    assert program.products == 1
    assert program.kernels > 1


def test_a_program_may_not_need_more_than_was_planned():
    _, (fault,) = inspected(squared_in_a_loop, planned_bytes=SQUARE.nbytes)
    assert "squared_in_a_loop needs" in fault


def test_a_program_that_a_card_cannot_run_is_a_fault():
    @compiling.program
    def only_for_a_cpu(matrix):
        return jax.scipy.linalg.schur(matrix)

    programs, (fault,) = inspected(only_for_a_cpu)
    assert programs == []
    assert "only_for_a_cpu does not compile" in fault


def test_json_is_all_that_is_printed():
    module = "experiments.benchmarks.accelerator"
    command = [sys.executable, "-m", module, "--compile-only", "--json", "--cases", "means"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (programs,) = json.loads(done.stdout).values()
    assert programs
    for program in programs:
        assert list(program) == ["name", "kernels", "products", "bytes", "seconds"]
        assert program["kernels"] > 0
