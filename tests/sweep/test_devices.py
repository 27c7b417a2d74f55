"""The same results on any devices."""

import socket

import jax
import numpy as np
import pytest

import compjax
from compjax import compiling, limits
from compjax.concepts import splitting
from compjax.numerics.features import FeatureViews
from compjax.readouts import Means
from compjax.sweep import Agreement, Directions, Divisibility, Setup, Task, Transfer, cluster, run
from tests.sweep.runs import COLUMNS, EMBEDDINGS, analyze, assert_close, finish, start

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def alone():
    return analyze()


@pytest.mark.parametrize("kind", ["none", "accelerators"])
def test_four_devices_agree_with_one(alone, tmp_path, kind):
    code, _, errors = finish(start(tmp_path, mishap=kind, devices=4))
    assert code == 0, errors
    shared = compjax.load(tmp_path / "out")
    assert len(shared["settings.devices"]) == 4
    assert_close(shared, alone)


def two_processes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"]


def test_two_processes_share_the_draws_agree_with_one_and_only_the_first_speaks(alone, tmp_path):
    flags = two_processes()
    hosts = [start(tmp_path, *flags, f"--process-id={i}", mishap="many draws") for i in range(2)]
    (first_code, first, errors), (second_code, second, more_errors) = map(finish, hosts)
    assert (first_code, second_code) == (0, 0), errors + more_errors
    assert "accuracy" in first
    assert "accuracy" not in second
    shared = compjax.load(tmp_path / "out")
    assert shared["settings.processes"] == 2
    assert_close(shared, alone)


def test_an_accelerators_wide_batches_agree_with_single_fits(alone):
    with compiling.as_if_on("gpu"):
        wide = analyze(chunk_size=None)
        assert_close(wide, alone)
    assert wide["readouts.chunk_size"] == 512


def test_results_that_stay_on_an_accelerator_give_what_the_host_finds():
    seen = []

    class Own(Directions):
        def collect(self, counts, chunk, task):
            seen.append(chunk.models.weights)
            return super().collect(counts, chunk, task)

    labels = np.column_stack([*COLUMNS.values()])
    tasks = {"task": Task(Means(), FeatureViews(EMBEDDINGS), labels, (4, 3, 2))}
    splits = splitting.of_roles(np.random.default_rng(0).integers(1, 3, (37, len(labels))))
    tallies = {"own": Own(), "directions": Directions(), "divisibility": Divisibility()}
    tallies |= {"transfer": Transfer(), "agreement": Agreement()}
    expected = run(Setup(tasks, splits, {"task": tallies}))
    seen.clear()
    with compiling.as_if_on("gpu"):
        setup = Setup(tasks, splits, {"task": tallies}, most_supports=10**6)
        assert setup.plan.resident
        found = run(setup)
    # Only compjax's own tallies get arrays that are padded and lie on the device.
    assert [(type(weights), weights.shape) for weights in seen] == [(np.ndarray, (37, 9, 10))]
    assert np.isfinite(found["task"]["transfer"].supports["auroc"][:, 2]).all()
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def slurm(per_node, node=0, task=0, gpus="0,1,2,3", **more):
    names = ("STEP_NUM_TASKS", "STEP_TASKS_PER_NODE", "NODEID", "LOCALID")
    given = dict(zip(names, ("8", per_node, str(node), str(task)), strict=True)) | more
    return {f"SLURM_{name}": value for name, value in given.items()} | {
        "CUDA_VISIBLE_DEVICES": gpus
    }


ALL_GPUS = {"local_device_ids": []}


@pytest.mark.parametrize(
    ("variables", "processes", "joined"),
    [
        ({}, None, []),
        ({"SLURM_STEP_NUM_TASKS": "1"}, None, []),
        (slurm("1(x8)", node=5), None, [ALL_GPUS]),
        (slurm("4(x2)", node=1, task=3), None, [{"local_device_ids": [3]}]),
        (slurm("3(x2),2", node=2, task=1), None, [{"local_device_ids": [1, 3]}]),
        (slurm("4(x2)", task=3, gpus="0"), None, [ALL_GPUS]),
        (slurm("2(x4)", task=1, gpus="0,1", GPUS_PER_TASK="2"), None, [ALL_GPUS]),
        (slurm("8", PTY_PORT="1"), None, []),
        (slurm("8"), 1, []),
        ({"TPU_WORKER_HOSTNAMES": "first"}, None, []),
        ({"TPU_WORKER_HOSTNAMES": "first,second"}, None, [{}]),
        ({"libtpu": "installed"}, None, [{}]),
    ],
)
def test_hosts_and_their_gpus_are_found_from_the_environment(
    variables, processes, joined, monkeypatch
):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    monkeypatch.setattr(cluster.os, "environ", variables)
    monkeypatch.setattr(cluster, "find_spec", variables.get)
    cluster.join(None, processes, None)
    monkeypatch.undo()
    assert calls == joined


def test_a_pods_other_hosts_do_not_write_though_nothing_was_initialised(monkeypatch):
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    assert not cluster.is_primary()


@pytest.mark.parametrize(
    ("line", "folder", "name"),
    [
        ("0::/slurm/job/step", "", "memory.max"),
        ("4:memory:/slurm/job/step", "memory", "memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_of_an_outer_control_group_counts(line, folder, name, tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"3:cpu:/other\n{line}\n")
    step = tmp_path / "sys/fs/cgroup" / folder / "slurm/job/step"
    step.mkdir(parents=True)
    (step / name).write_text("max\n")
    (step.parent / name).write_text("4096\n")
    assert list(limits._cgroup_limits(tmp_path)) == [4096]


def test_when_one_process_is_asked_to_end_all_save_and_exit(alone, tmp_path):
    flags = [*two_processes(), "--checkpoint-every=999"]
    hosts = [
        start(tmp_path, *flags, f"--process-id={i}", mishap=mishap)
        for i, mishap in enumerate(["none", "asked to end"])
    ]
    assert [finish(host)[0] for host in hosts] == [143, 143]
    resumed = analyze(tmp_path / "x.npy", tmp_path / "labels.csv", out=tmp_path / "out")
    assert 0 < resumed["settings.resumed_supports"] < 37
    assert_close(resumed, alone)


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
