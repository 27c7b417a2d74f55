"""Files of each format version. Every later version must open them: never remake them.

Results of version 1 come in two kinds: those in version-1/ are of the first release, and those in
released/ of the second.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import compjax
from compjax.earlier_work import going_on_in
from compjax.readouts import Factor
from compjax.results.folder import load_results
from compjax.study import Study
from tests import released
from tests.test_results_schema import assert_valid

DATA = Path(__file__).parent / "data"
STORED = DATA / "version-1"
OPTIONS = {"supports": 12, "controls": 2, "chunk_size": 4, "keep_weights": True}
FOLDERS = sorted(
    path.parent.relative_to(DATA).as_posix()
    for pattern in ("version-*/*/results.json", "released/*/results.json")
    for path in DATA.glob(pattern)
)
# Version 1 had the paper's projected R² under another key.
BY_THE_PAPER = ("version-1/paper", "released/paper")


def leaves(entry, path=()):
    if isinstance(entry, dict):
        for key, value in entry.items():
            yield from leaves(value, (*path, key))
    else:
        yield path, entry


def read_summary(folder):
    return json.loads((folder / "results.json").read_text("utf-8"))


def todays_name(parts, folder):
    """Where an entry of results.json, or an array, of a stored folder is found after loading."""
    renamed = {"recipe": "readout"}
    if folder in BY_THE_PAPER:
        renamed["r2_projected"] = "r2_projected_paper"
    return tuple(renamed.get(part, part) for part in parts)


@pytest.mark.parametrize("folder", FOLDERS)
def test_results_open_whole(folder):
    analysis = compjax.load(DATA / folder)
    stored = read_summary(DATA / folder)
    assert analysis["format_version"] == 2
    del stored["format_version"]
    for warning in stored.pop("warnings"):
        assert warning in analysis["warnings"]
    for path, value in leaves(stored):
        assert analysis[todays_name(path, folder)] == value, path
    for path in (DATA / folder).glob("*.csv"):
        with path.open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        table = getattr(analysis, path.stem)
        assert list(rows[0]) == list(table)
        np.testing.assert_array_equal(
            table["accuracy"], [float(r["accuracy"] or "nan") for r in rows]
        )
    loaded = analysis.arrays
    with np.load(DATA / folder / "arrays.npz") as arrays:
        for name, array in arrays.items():
            np.testing.assert_equal(loaded[".".join(todays_name(name.split("."), folder))], array)
    assert "<p>" in analysis._repr_html_()
    assert analysis.summary()


@pytest.mark.parametrize("folder", [name for name in FOLDERS if name != "released/demo"])
def test_old_results_are_saved_over_themselves_in_todays_format(folder, tmp_path):
    shutil.copytree(DATA / folder, tmp_path, dirs_exist_ok=True)
    loaded = compjax.load(tmp_path)
    loaded.save(tmp_path, report=False)
    saved = read_summary(tmp_path)
    assert_valid(saved)
    assert "recipe" not in saved["settings"]
    again = compjax.load(tmp_path)
    assert again.to_dict() == loaded.to_dict()
    np.testing.assert_equal(again.arrays, loaded.arrays)


@pytest.mark.parametrize("folder", ["version-1/results", *BY_THE_PAPER])
def test_a_comparison_loads_the_same_summary_and_terms(folder):
    whole, part = load_results(DATA / folder), load_results(DATA / folder, whole=False)
    assert part.summary == whole.summary
    terms = [name for name in whole.arrays if name.startswith("terms.")]
    assert "terms.transfer.accuracy.rows" in terms
    for name in terms:
        np.testing.assert_equal(part.arrays[name], whole.arrays[name])


@pytest.mark.parametrize(
    ("folder", "kind", "options"),
    [
        ("version-1/results", "cells", {"l2": 1e-4, "tolerance": 1e-3, "max_steps": 5000}),
        ("version-1/paper", "cells", {"epochs": 30, "learning_rate": 0.01, "batch_size": 256}),
        ("released/split", "given", {"l2": "auto:fixed", "tolerance": 1e-9, "max_steps": 5000}),
        ("released/masks", "masks", {"l2": 1e-4, "tolerance": 1e-9, "max_steps": 5000}),
        ("released/folds", "folds", {"shrinkage": "oracle"}),
    ],
)
def test_old_results_learn_their_kind_of_split_and_their_readouts_options(folder, kind, options):
    analysis = compjax.load(DATA / folder)
    assert analysis["readouts.kind"] == kind
    assert analysis["settings.readout_options"] == options
    codes = [warning["code"] for warning in analysis["warnings"]]
    assert ("narrow_intervals" in codes) == folder.startswith("version-1")


def test_old_results_say_which_defaults_they_used_and_which_method_of_composition():
    analysis = compjax.load(DATA / "released/grid")
    assert analysis["settings.earlier_defaults"] == released.DEFAULTS
    assert analysis["composition.method"] == 1
    # This run named its weights, and had its penalty chosen.
    of_tuned = compjax.load(DATA / "released/tuned")["settings.earlier_defaults"]
    assert released.DEFAULTS.keys() - of_tuned == {"weight"}
    assert of_tuned["l2"] == "auto:fixed"


@pytest.mark.parametrize(
    ("case", "options", "kept"),
    [
        ("tuned", {}, {"l2": "auto:fixed"}),
        ("folds", {}, {"shrinkage": "oracle"}),
        ("folds", {"readout": Factor()}, {"shrinkage": "oracle"}),
    ],
)
def test_a_finished_run_keeps_its_way_of_choosing(case, options, kept):
    folder = DATA / "released" / case
    stored = json.loads((folder.parent / "cases.json").read_text("utf-8"))[case]
    embeddings = folder.parent / stored.pop("embeddings")
    study = going_on_in(folder, Study(embeddings, None, compjax.Settings(**stored | options)))
    assert study.kept_defaults.items() >= kept.items()
    assert study.identity.is_finished_in(load_results(folder))


@pytest.mark.parametrize("folder", BY_THE_PAPER)
def test_the_papers_r2_is_shown_and_compared_under_its_own_key(folder):
    analysis = compjax.load(DATA / folder)
    stored = read_summary(DATA / folder)
    for section in ("factorization", "zero_shot"):
        assert analysis[f"{section}.r2_projected"] is None
        assert "r2_projected" not in analysis[f"intervals.{section}"]
        assert f"projected R² is {stored[section]['r2_projected']:.2f}" in analysis._repr_html_()
    assert "Projected R², by the paper's method" in analysis.summary(verbose=True)
    paired = set(compjax.compare({"a": analysis, "b": analysis}).differences["key"])
    assert "factorization.r2_projected_paper" in paired
    assert "factorization.r2_projected" not in paired


def test_the_first_releases_results_pair_as_they_did_in_the_second():
    comparison = compjax.compare({"logistic": STORED / "results", "paper": STORED / "paper"})
    found = comparison.differences.set_index("key")[["difference", "low", "high"]]
    # From release 3ca219a.
    of_release = {
        "transfer.accuracy": [-0.1111111, -0.1436279, -0.0785943],
        "stability.disagreement": [0.1782934, 0.1485819, 0.2080048],
        "stability.js_divergence": [-0.1146352, -0.1484081, -0.0808624],
    }
    for key, expected in of_release.items():
        assert found.loc[key].tolist() == pytest.approx(expected, abs=1e-6)


def test_the_first_releases_results_give_a_report_and_weights():
    analysis = compjax.load(STORED / "results")
    page = analysis.report()
    assert "too narrow" in page
    assert "An interval is for the expected value" not in page
    assert "all rows, training rows included" in page
    assert "A lookup table can score high on this" in page
    assert "<svg" in page
    assert analysis.weights(0).weights["color"].shape == (4, 10)


def test_old_results_that_are_damaged_say_so(tmp_path):
    shutil.copytree(STORED / "results", tmp_path, dirs_exist_ok=True)
    summary = read_summary(tmp_path)
    del summary["settings"]["recipe"]
    (tmp_path / "results.json").write_text(json.dumps(summary))
    with pytest.raises(compjax.InputError, match=r"results\.json is cut off or damaged"):
        compjax.load(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_the_embeddings_file_gives_what_it_gave_and_its_checkpoint_resumes(version, tmp_path):
    shutil.copytree(DATA / f"version-{version}/unfinished", tmp_path, dirs_exist_ok=True)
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
    identity = going_on_in(STORED / "results", study).identity
    assert {"composition", "across"} <= identity.sections
    assert identity.is_finished_in(load_results(STORED / "results"))


def test_older_results_compare_with_newer_ones_and_are_warned_of():
    now = compjax.analyze(
        **released.as_released(STORED / "embeddings.npz", only="readouts", **OPTIONS)
    )
    comparison = compjax.compare({"then": STORED / "results", "now": now})
    assert np.ptp(comparison.table["transfer.accuracy"]) < 2e-3
    (warning,) = comparison.warnings
    assert "too narrow" in warning
    assert "then" in warning
