"""A sweep mends its own folders, and replaces nothing of the user's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax.campaign import comparison
from compjax.campaign.config import read_jobs
from compjax.campaign.running import survey
from compjax.files.ownership import COMPARISON_FILES
from tests.references import toy

STORED = Path(__file__).parents[1] / "data/version-1"
# The name that version 0.1.0 gave to the folder of this job.
STORED_JOB = "out/jobs/embeddings-1ef439d2d5"
STORED_CONFIG = 'embeddings = "embeddings.npz"\nsupports = 12\ncontrols = 2\nkeep_weights = true'
CONFIG = """
embeddings = "x.npy"
labels = "labels.csv"
rule = "fraction:0.5"
supports = 6
controls = 0
only = "readouts"
"""


@pytest.fixture
def stored_job(tmp_path):
    shutil.copy(STORED / "embeddings.npz", tmp_path)
    (tmp_path / "sweep.toml").write_text(STORED_CONFIG)
    return shutil.copytree(STORED / "results", tmp_path / STORED_JOB)


def status(folder):
    return survey(read_jobs(folder / "sweep.toml"), folder / "out")["status"].item()


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def edit(path, change):
    summary = json.loads(path.read_bytes())
    change(summary)
    path.write_text(json.dumps(summary))


def test_a_job_of_the_first_version_is_finished_until_it_is_damaged(stored_job, tmp_path):
    assert status(tmp_path) == "finished"
    for name in ("results.json", "arrays.npz", "supports.csv", "cells.csv"):
        for damage in (halve, Path.unlink):
            damage(stored_job / name)
            assert status(tmp_path) == "damaged", (name, damage)
        shutil.copy(STORED / "results" / name, stored_job)
    edit(stored_job / "results.json", lambda summary: summary["data"].clear())
    assert status(tmp_path) == "damaged"


def test_a_newer_format_and_a_lack_of_memory_are_no_damage(stored_job, tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr("compjax.results.folder.count_rows", fail)
        with pytest.raises(compjax.InputError, match="Memory ran out"):
            status(tmp_path)
    edit(stored_job / "results.json", lambda summary: summary.update(format_version=99))
    with pytest.raises(compjax.InputError, match="Upgrade compjax"):
        status(tmp_path)


def test_a_damaged_job_runs_again_with_a_warning_and_its_files_are_kept(tmp_path, caplog):
    np.save(tmp_path / "x.npy", toy()[0])
    pd.DataFrame(toy()[1]).to_csv(tmp_path / "labels.csv", index=False)
    (config := tmp_path / "sweep.toml").write_text(CONFIG)
    first = compjax.run_sweep(config, tmp_path / "out").table
    job = tmp_path / "out" / first["folder"].item()
    supports = compjax.load(job).supports
    (job / "notes.txt").write_text("mine")
    for number, (name, damage) in enumerate(
        [("supports.csv", Path.unlink), ("results.json", halve)], 1
    ):
        damage(job / name)
        left = (job / "results.json").read_bytes()
        caplog.clear()
        pd.testing.assert_frame_equal(compjax.run_sweep(config, tmp_path / "out").table, first)
        pd.testing.assert_frame_equal(compjax.load(job).supports, supports)
        assert "damaged or incomplete, so it runs again" in caplog.text
        assert (job / f"damaged-{number}/results.json").read_bytes() == left
    assert (job / "notes.txt").read_text() == "mine"
    assert status(tmp_path) == "finished"


@pytest.mark.parametrize("name", COMPARISON_FILES)
def test_a_users_file_is_refused_before_any_work(name, tmp_path, command, monkeypatch):
    monkeypatch.setattr("compjax.campaign.job.Study", None)
    monkeypatch.setattr(comparison, "compare", None)
    np.save(tmp_path / "x.npy", toy()[0])
    # The sweep's own labels stand where its output would go.
    (tmp_path / name).write_text(labels := pd.DataFrame(toy()[1]).to_csv())
    (tmp_path / "sweep.toml").write_text(CONFIG.replace("labels.csv", name))
    before = set(tmp_path.iterdir())
    for arguments in (["sweep", tmp_path / "sweep.toml"], ["compare", "a", "b"]):
        code, _, error = command(*arguments, "--out", tmp_path)
        assert code != 0
        assert f"overwritten: {name}" in " ".join(error.split())
    assert set(tmp_path.iterdir()) == before
    assert (tmp_path / name).read_text() == labels


def test_compare_passes_over_a_default_folder_with_a_users_file(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("compjax-comparison").mkdir()
    Path("compjax-comparison/comparison.tex").write_text("mine")
    assert command("compare", STORED / "results", STORED / "results")[0] == 0
    assert Path("compjax-comparison/comparison.tex").read_text() == "mine"
    assert Path("compjax-comparison-2/comparison.tex").exists()
