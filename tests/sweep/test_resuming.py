"""Whatever stops a run, the same command finishes it with the same results."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax.results.folder import claim
from compjax.sweep.checkpoint_folder import FOLDER
from tests.sweep.runs import (
    COLUMNS,
    EMBEDDINGS,
    OPTIONS,
    analyze,
    assert_close,
    assert_identical,
    finish,
    start,
)
from tests.sweep.stops import before_saving, interrupted, interrupted_before_results

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def uninterrupted():
    return analyze()


def stop_after_8_supports(folder):
    with interrupted(12):
        analyze(out=folder)


def run_stopped(stop, folder):
    """`analyze` as a command that writes to `folder / "out"`, and is stopped in this way."""
    np.save(folder / "x.npy", EMBEDDINGS)
    pd.DataFrame(COLUMNS).to_csv(folder / "labels.csv", index=False)
    arguments = ["analyze", folder / "x.npy", "--labels", folder / "labels.csv"]
    arguments += [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    arguments += ["--keep-weights", "--checkpoint-every=0", "--no-report", "--out", folder / "out"]
    return subprocess.run(
        [sys.executable, "-m", "tests.sweep.stops", stop, *arguments],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("stop", "secured"),
    [
        ("killed between checkpoints", 8),
        ("killed in a checkpoint", 4),
        ("killed deleting a checkpoint", 8),
        ("killed writing results", 37),
        ("disk full in a checkpoint", 4),
        ("disk full writing results", 37),
    ],
)
def test_a_run_resumes_to_exactly_the_same_results(uninterrupted, stop, secured, tmp_path):
    process = run_stopped(stop, tmp_path)
    if stop.startswith("killed"):
        assert process.returncode == -signal.SIGKILL, process.stderr
    else:
        assert process.returncode == 2, process.stderr
        assert "Cannot write results" in process.stderr
    assert "Traceback" not in process.stderr
    assert "absl" not in process.stderr
    assert not (tmp_path / "out/results.json").exists()
    resumed = analyze(tmp_path / "x.npy", tmp_path / "labels.csv", out=tmp_path / "out")
    assert resumed["settings.resumed_supports"] == secured
    assert_identical(compjax.load(tmp_path / "out"), uninterrupted)
    assert len(list((tmp_path / "out" / FOLDER).iterdir())) == 1


def test_a_run_that_is_asked_to_end_saves_first(uninterrupted, tmp_path):
    terminate = partial(signal.raise_signal, signal.SIGTERM)
    # The chunk in hand is the next one.
    with before_saving(8, terminate), pytest.raises(SystemExit, match="143"):
        analyze(out=tmp_path, checkpoint_every=999)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    resumed = analyze(out=tmp_path)
    assert resumed["settings.resumed_supports"] == 12
    assert_identical(resumed, uninterrupted)


def test_a_run_resumes_on_other_devices(uninterrupted, tmp_path):
    stop_after_8_supports(tmp_path / "out")
    assert finish(start(tmp_path, devices=4))[0] == 0
    resumed = compjax.load(tmp_path / "out")
    assert resumed["settings.resumed_supports"] == 8
    assert_close(resumed, uninterrupted)


def test_asking_for_more_supports_extends_a_finished_run(uninterrupted, tmp_path):
    analyze(out=tmp_path, supports=20)
    extended = analyze(out=tmp_path)
    assert extended["settings.resumed_supports"] == 20
    assert_identical(extended, uninterrupted)


@pytest.mark.parametrize("first", ["readouts", "readouts,composition"])
def test_composition_takes_the_hits_of_resumed_supports(first, tmp_path):
    both = "readouts,composition"
    with interrupted(12):
        analyze(out=tmp_path, only=first)
    resumed = analyze(out=tmp_path, only=both)
    assert resumed["settings.resumed_supports"] == 8
    assert resumed["composition.fingerprint"] == resumed["readouts.fingerprint"]
    assert_identical(resumed, analyze(only=both))


def test_an_unfinished_run_is_neither_mixed_with_another_nor_lost(tmp_path):
    stop_after_8_supports(tmp_path)
    changes = {
        "l2": {"l2": 1e-3},
        "seed": {"seed": 1},
        "embeddings": {"embeddings": EMBEDDINGS[::-1]},
        "labels": {"labels": COLUMNS | {"size": 1 - COLUMNS["size"]}},
        "fewer than are done": {"supports": 4},
        "other supports": {"accept": lambda cells: cells[0]["shape"] != "0"},
    }
    for named, change in changes.items():
        with pytest.raises(compjax.InputError, match=f"{named}.*--restart"):
            analyze(out=tmp_path, **change)
    assert analyze(out=tmp_path, supports=8)["settings.resumed_supports"] == 8


@pytest.mark.parametrize("earlier_results", [False, True])
def test_a_run_is_unfinished_until_its_results_are_stored(earlier_results, tmp_path):
    if earlier_results:
        analyze(out=tmp_path, supports=4)
    with interrupted_before_results():
        analyze(out=tmp_path, supports=8)
    with pytest.raises(compjax.InputError, match=r"unfinished.*embeddings.*--restart"):
        analyze(EMBEDDINGS[::-1], out=tmp_path, supports=8)
    assert analyze(out=tmp_path, supports=8)["settings.resumed_supports"] == 8


def test_restart_and_new_settings_on_a_finished_run_start_afresh(tmp_path):
    stop_after_8_supports(tmp_path)
    assert analyze(out=tmp_path, supports=8, restart=True)["settings.resumed_supports"] == 0
    assert_identical(analyze(out=tmp_path, supports=8, l2=1e-2), analyze(supports=8, l2=1e-2))


@pytest.mark.parametrize("name", ["about.json", "totals.npz"])
def test_a_damaged_checkpoint_says_so(name, tmp_path):
    stop_after_8_supports(tmp_path)
    (path,) = (tmp_path / FOLDER).rglob(name)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(compjax.InputError, match=r"damaged.*--restart"):
        analyze(out=tmp_path)


def test_a_checkpoint_of_a_later_format_is_left_alone(tmp_path):
    stop_after_8_supports(tmp_path)
    (path,) = (tmp_path / FOLDER).rglob("about.json")
    path.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(compjax.InputError, match="Upgrade compjax"):
        analyze(out=tmp_path)
    assert path.exists()


def test_two_runs_cannot_write_to_one_folder(tmp_path):
    with claim(tmp_path / "out"):
        code, _, errors = finish(start(tmp_path))
    assert code == 2
    assert "Another run is writing" in errors


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524])
def test_a_file_system_without_locks_runs_and_resumes(code, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", no_locks)
    # A copy that is made in the middle of a run has all that a kill would leave behind.
    copy = partial(shutil.copytree, tmp_path / "out", tmp_path / "killed")
    with before_saving(8, copy):
        analyze(out=tmp_path / "out", supports=8)
    assert analyze(out=tmp_path / "killed", supports=8)["settings.resumed_supports"] == 4
