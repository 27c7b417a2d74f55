"""The same results on any devices."""

import socket

import jax
import numpy as np
import pytest

import compjax
from compjax.sweep import cluster, plan
from tests.sweep.runs import EMBEDDINGS, analyze, assert_close, finish, start


@pytest.fixture(scope="module")
def alone():
    return analyze()


def test_four_devices_agree_with_one(alone, tmp_path):
    code, _, errors = finish(start(tmp_path, devices=4))
    assert code == 0, errors
    shared = compjax.load(tmp_path / "out")
    assert len(shared["settings.devices"]) == 4
    assert_close(shared, alone)


def test_two_processes_agree_with_one_and_only_the_first_speaks(alone, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        flags = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"]
    hosts = [start(tmp_path, *flags, f"--process-id={i}") for i in range(2)]
    (first_code, first, errors), (second_code, second, more_errors) = map(finish, hosts)
    assert (first_code, second_code) == (0, 0), errors + more_errors
    assert "accuracy" in first
    assert "accuracy" not in second
    shared = compjax.load(tmp_path / "out")
    assert shared["settings.processes"] == 2
    assert_close(shared, alone)


def test_an_accelerators_wide_batches_agree_with_single_fits(alone, monkeypatch):
    monkeypatch.setattr(plan, "_CPU", plan._ACCELERATOR)
    wide = analyze(chunk_size=None)
    assert wide["readouts.chunk_size"] == 64
    assert_close(wide, alone)


@pytest.mark.parametrize(
    ("variables", "joins"),
    [
        ({}, False),
        ({"SLURM_STEP_NUM_TASKS": "1"}, False),
        ({"SLURM_STEP_NUM_TASKS": "4"}, True),
        ({"TPU_WORKER_HOSTNAMES": "first"}, False),
        ({"TPU_WORKER_HOSTNAMES": "first,second"}, True),
    ],
)
def test_hosts_are_found_from_the_environment(variables, joins, monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda: calls.append("joined"))
    for name in ("SLURM_STEP_NUM_TASKS", "TPU_WORKER_HOSTNAMES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    cluster.join(None, None, None)
    assert bool(calls) == joins


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("127.0.0.1:1", None, None), "together"),
        (("127.0.0.1", 2, 0), "node1:8476"),
        (("127.0.0.1:1", 2, 2), "from 0 to 1"),
    ],
)
def test_bad_host_flags_are_refused(flags, message):
    with pytest.raises(compjax.InputError, match=message):
        cluster.join(*flags)


@pytest.fixture
def gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("no GPU")


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu")
def test_a_gpu_agrees_with_the_cpu(alone, tmp_path):
    assert finish(start(tmp_path))[0] == 0
    on_cpu = compjax.load(tmp_path / "out")
    assert on_cpu["settings.devices"][0].startswith("cpu")
    assert alone["settings.devices"][0].startswith("gpu")
    assert_close(alone, on_cpu, EMBEDDINGS)


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("chunk_size", [1, 24])
def test_a_gpus_results_do_not_depend_on_the_chunk_size(chunk_size):
    runs = [analyze(compjax.demo_path(), None, chunk_size=size) for size in (None, chunk_size)]
    with np.load(compjax.demo_path()) as file:
        assert_close(*runs, file["embeddings"])
