"""Files of each format version. Every later version must open them: never remake them."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import compjax
from compjax.results.folder import load_results
from compjax.study import Study

STORED = Path(__file__).parent / "data/version-1"
OPTIONS = {"supports": 12, "controls": 2, "chunk_size": 4, "keep_weights": True}


def leaves(entry, path=()):
    if isinstance(entry, dict):
        for key, value in entry.items():
            yield from leaves(value, (*path, key))
    elif path != ("format_version",):
        yield path, entry


def test_results_open_whole():
    analysis = compjax.load(STORED / "results")
    stored = json.loads((STORED / "results/results.json").read_text("utf-8"))
    assert {"transfer", "factorization", "linearity", "zero_shot"} <= stored.keys()
    for path, value in leaves(stored):
        assert analysis[path] == value, path
    for name in ("supports", "cells"):
        with (STORED / f"results/{name}.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        table = getattr(analysis, name)
        assert set(rows[0]) <= set(table)
        assert table["accuracy"].tolist() == [float(row["accuracy"]) for row in rows]
    with np.load(STORED / "results/arrays.npz") as arrays:
        np.testing.assert_equal({name: analysis.arrays[name] for name in arrays}, dict(arrays))
    assert "too narrow" in analysis.report()
    assert analysis.weights(0).weights["color"].shape == (4, 10)
    assert "<svg" in analysis.report() or "<img" in analysis.report()


@pytest.mark.parametrize("version", [1, 2])
def test_the_embeddings_file_gives_what_it_gave_and_its_checkpoint_resumes(version, tmp_path):
    shutil.copytree(
        STORED.with_name(f"version-{version}") / "unfinished", tmp_path, dirs_exist_ok=True
    )
    now = compjax.analyze(STORED / "embeddings.npz", out=tmp_path, report=False, **OPTIONS)
    then = compjax.load(STORED / "results")
    assert now["settings.resumed_supports"] == 8
    assert ("older_checkpoint" in [w["code"] for w in now["warnings"]]) == (version == 1)
    for key in ("data.concepts", "data.fingerprint", "data.provenance", "readouts.fingerprint"):
        assert now[key] == then[key]
    figures = ("transfer.accuracy", "stability.js_divergence", "zero_shot.accuracy")
    for key in (*figures, "factorization.r2", "linearity.forward_r2"):
        assert now[key] == pytest.approx(then[key], abs=2e-3), key


def test_a_finished_job_is_not_run_again_for_the_sections_that_came_later():
    study = Study(STORED / "embeddings.npz", None, compjax.Settings(**OPTIONS))
    assert "composition" in study.sections
    assert study.gave(load_results(STORED / "results"))


def test_older_results_compare_with_newer_ones_and_are_warned_of():
    now = compjax.analyze(STORED / "embeddings.npz", only="readouts", **OPTIONS)
    comparison = compjax.compare({"then": STORED / "results", "now": now})
    assert np.ptp(comparison.table["transfer.accuracy"]) < 2e-3
    (warning,) = comparison.warnings
    assert warning.startswith("then came from an earlier compjax")
