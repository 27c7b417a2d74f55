"""Jobs that cannot run, options that no job uses, and checkpoints that are in a job's way."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import compjax
from compjax.campaign.config import read_jobs
from compjax.campaign.running import survey
from tests.sweep.stops import interrupted

STORED = Path(__file__).parents[1] / "data/stored-work"
OPTIONS = {"supports": 8, "controls": 0, "only": "readouts", "chunk_size": 4}
FIRST, SECOND = np.load(STORED / "x-0.npy"), np.load(STORED / "x-1.npy")
CONSTANT = np.ones_like(FIRST)


def layers(*arrays, **options):
    return compjax.analyze_layers(
        dict(enumerate(arrays)), STORED / "labels.csv", **(OPTIONS | options)
    )


def config(folder, lines):
    for name in ("x-0.npy", "labels.csv"):
        shutil.copy(STORED / name, folder)
    path = folder / "sweep.toml"
    path.write_text(f'embeddings = "x-0.npy"\nlabels = "labels.csv"\nonly = "readouts"\n{lines}')
    return path


def test_a_constant_layer_is_left_out_with_a_warning(caplog):
    found = layers(FIRST, CONSTANT, SECOND)
    assert found.table["layer"].tolist() == [0, 2]
    assert found.warnings == ["Left out layer 1: All 36 rows of the embeddings are equal."]
    assert found.warnings[0] in caplog.text
    assert set(found.differences["name"]) == {"layer 2"}


@pytest.mark.slow
def test_a_constant_layer_is_left_out_of_a_folder_until_it_varies(tmp_path):
    with interrupted(8, sweep=2):
        layers(CONSTANT, FIRST, SECOND, out=tmp_path, checkpoint_every=0)
    found = layers(CONSTANT, FIRST, SECOND, out=tmp_path)
    assert found.table["layer"].tolist() == [1, 2]
    assert compjax.load(tmp_path / found.table["folder"][1])["settings.resumed_supports"] == 4
    assert "Left out layer 0" in (tmp_path / "comparison.html").read_text("utf-8")
    assert compjax.compare(tmp_path).warnings == found.warnings

    layers(FIRST + SECOND, FIRST, SECOND, out=tmp_path)
    assert compjax.compare(tmp_path).warnings == []


def test_a_constant_reference_does_not_cost_the_comparison():
    found = layers(CONSTANT, FIRST, SECOND, reference="layer=0")
    assert "The reference layer=0 was left out" in found.warnings[1]
    assert set(found.differences["reference"]) == {"layer 1"}


def test_layers_that_are_all_constant_are_refused():
    with pytest.raises(compjax.InputError, match="No job has embeddings that vary"):
        layers(CONSTANT, CONSTANT)


@pytest.mark.slow
def test_a_checkpoint_of_other_input_is_kept_where_it_can_go_on(tmp_path, caplog):
    with interrupted(8):
        layers(FIRST, SECOND, out=tmp_path, checkpoint_every=0)
    found = layers(SECOND, FIRST, out=tmp_path)
    job = tmp_path / found.table["folder"][0]
    assert compjax.load(job)["settings.resumed_supports"] == 0
    assert f"kept in {job / 'unfinished-1'}" in caplog.text
    inputs = FIRST, STORED / "labels.csv"
    resumed = compjax.analyze(*inputs, out=job / "unfinished-1", report=False, **OPTIONS)
    assert resumed["settings.resumed_supports"] == 4


@pytest.mark.parametrize(
    ("lines", "option"),
    [
        ('readout = ["logistic", "means"]\nepochs = 7', "epochs"),
        ('readout = "means"\nl2 = [1e-4, 1e-2]', "l2"),
        ("rule = 'cross'\nseed = [0, 1]\npairs = 3", "pairs"),
    ],
)
def test_an_option_that_no_job_uses_is_refused(lines, option, tmp_path):
    with pytest.raises(compjax.InputError, match=f"No job uses {option}"):
        compjax.run_sweep(config(tmp_path, lines), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_option_that_no_layer_uses_is_refused():
    with pytest.raises(compjax.InputError, match="No job uses shrinkage"):
        layers(FIRST, SECOND, shrinkage=0.1)


def test_an_option_that_one_job_uses_is_taken(tmp_path):
    lines = 'readout = ["factor", "mlp"]\nshrinkage = 0.1\nepochs = 7\nl2 = [1e-3, 1e-2]'
    assert len(survey(read_jobs(config(tmp_path, lines)), None)) == 4


def test_an_option_differs_only_between_analyses_that_use_it():
    def analyze(**options):
        return compjax.analyze(FIRST, STORED / "labels.csv", **OPTIONS, **options)

    named = {"means": analyze(readout="means"), "strong": analyze(l2=0.1)}
    readouts = 'The setting readout differs: "means" in means; "logistic" in strong.'
    assert compjax.compare(named).warnings == [readouts]
    warnings = compjax.compare(named | {"weak": analyze()}).warnings
    assert "The setting l2 differs: 0.1 in strong; the default in weak." in warnings
