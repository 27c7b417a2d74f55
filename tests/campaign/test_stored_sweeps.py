"""Sweeps that earlier releases left behind. See tests/data/stored-work/README.md."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax.campaign.config import read_jobs
from compjax.campaign.running import survey
from compjax.options import flag_of
from compjax.study import Study
from tests import released

STORED = Path(__file__).parents[1] / "data/stored-work"
RELEASES = ["f8300ef", "3ca219a"]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "work"))


def upgraded(release):
    """The release's configuration, after the one step that the changelog asks for."""
    config = Path(f"sweep-{release}.toml")
    config.write_text(config.read_text().replace("recipe", "readout"))
    return config


def stored_results(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("results.json")}


@pytest.mark.parametrize(
    ("release", "statuses"),
    [("f8300ef", ["finished", "to run"] * 2), ("3ca219a", ["finished"] * 4 + ["to run"] * 2)],
)
def test_finished_jobs_are_known(release, statuses):
    found = survey(read_jobs(upgraded(release)), Path(f"sweep-{release}"))
    assert found["status"].tolist() == statuses


@pytest.mark.parametrize("release", RELEASES)
def test_the_folder_is_compared_as_it_was(release):
    then = pd.read_csv(f"sweep-{release}/comparison.csv").rename(columns={"recipe": "readout"})
    comparison = compjax.compare(f"sweep-{release}", reference="readout=logistic")
    columns = ["name", "readout", "l2", "folder", "transfer.accuracy", "transfer.accuracy.low"]
    pd.testing.assert_frame_equal(comparison.table[columns], then[columns])
    assert not comparison.differences.empty
    too_narrow = [warning for warning in comparison.warnings if "too narrow" in warning]
    assert comparison.warnings == too_narrow
    assert bool(too_narrow) == (release == "f8300ef")


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_the_sweep_resumes_and_extends(release):
    config, folder = upgraded(release), Path(f"sweep-{release}")
    finished = stored_results(folder)
    (stopped,) = (job for job in folder.glob("jobs/*") if job / "results.json" not in finished)
    table = compjax.run_sweep(config, folder).table
    assert stored_results(folder).items() > finished.items()
    assert compjax.load(stopped)["settings.resumed_supports"] == 4
    assert set(folder.glob("jobs/*")) == {folder / place for place in table["folder"]}
    pd.testing.assert_frame_equal(compjax.compare(folder).table, table)

    first = folder / table["folder"][0]
    before = compjax.load(first).supports["accuracy"]
    config.write_text(config.read_text().replace("supports = 8", "supports = 12"))
    compjax.run_sweep(config, folder)
    extended = compjax.load(first)
    assert extended["settings.resumed_supports"] == 8
    assert extended["readouts.supports"] == 12
    np.testing.assert_allclose(extended.supports["accuracy"][: len(before)], before)


@pytest.mark.slow
def test_a_job_keeps_its_folder_when_an_unused_option_goes():
    config, folder = upgraded("3ca219a"), Path("sweep-3ca219a")
    # As if l2 had been 0.01 throughout: no digest is then that of a job without l2.
    shutil.rmtree(*folder.glob("jobs/*means_l2=0.0001*"))
    (stopped,) = folder.glob("jobs/*factor*")
    stopped = stopped.rename(folder / "jobs/x-0_recipe=factor_l2=0.01_0123456789")
    (finished,) = folder.glob("jobs/*means*")
    text = config.read_text().replace('"logistic", ', "").replace("l2 = [1e-4, 1e-2]", "")
    config.write_text(text)
    before = stored_results(folder)
    table = compjax.run_sweep(config, folder).table
    assert [folder / place for place in table["folder"]] == [finished, stopped]
    assert compjax.load(stopped)["settings.resumed_supports"] == 4
    assert stored_results(folder).items() > before.items()


def test_a_job_never_takes_the_folder_of_other_results_for_its_checkpoint():
    config, folder = upgraded("3ca219a"), Path("sweep-3ca219a")
    config.write_text(config.read_text() + "permutations = 9")
    assert set(survey(read_jobs(config), folder)["status"]) == {"to run"}


def test_finished_jobs_say_in_one_line_which_defaults_they_keep(caplog):
    finished = stored_results("uneven-3ca219a")
    compjax.run_sweep("uneven-3ca219a.toml", "uneven-3ca219a")
    assert stored_results("uneven-3ca219a") == finished
    (line,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    for option, value in released.DEFAULTS.items():
        assert f"{flag_of(option)} {value}" in line
    assert "For today's, choose another folder" in line


@pytest.mark.slow
def test_extended_jobs_give_the_releases_numbers_and_todays_composition(caplog):
    config = Path("uneven-3ca219a.toml")
    config.write_text(config.read_text().replace("supports = 8", "supports = 12"))
    table = compjax.run_sweep(config, "uneven-3ca219a").table
    then = pd.read_csv("uneven-3ca219a-extended.csv")
    figures = [
        *("transfer.accuracy", "transfer.balanced_accuracy", "stability.js_divergence"),
        *("ridge.r2", "factorization.r2", "factorization.r2_projected", "linearity.forward_r2"),
    ]
    pd.testing.assert_frame_equal(table[figures], then[figures], rtol=1e-5)
    for folder in table["folder"]:
        extended = compjax.load(f"uneven-3ca219a/{folder}")
        assert extended["settings.resumed_supports"] == 8
        assert extended["composition.method"] == 2
    for name in table["name"]:
        assert f"{name}: This run goes on with the work of an earlier compjax" in caplog.text
    assert caplog.text.count("Composition was measured again by today's method") == 2
    assert set(survey(read_jobs(config), Path("uneven-3ca219a"))["status"]) == {"finished"}


@pytest.mark.slow
def test_geometry_is_not_shared_between_the_two_ways_to_choose_a_penalty():
    def projected_r2(l2, measured):
        settings = compjax.Settings(concepts="a,b", only="geometry", l2=l2)
        study = Study("uneven.npy", "uneven.csv", settings, measured=measured, refuse_unused=False)
        return study.run(None, restart=False, progress=False).get("factorization.r2_projected")

    measured = {}
    of_auto, of_fixed = projected_r2("auto", measured), projected_r2("auto:fixed", measured)
    assert of_fixed == projected_r2(1e-4, {})
    assert of_fixed != of_auto


def test_a_job_that_names_an_earlier_default_keeps_its_folder():
    config, folder = upgraded("3ca219a"), Path("sweep-3ca219a")
    # With other controls, the run alone would not lead to the folder.
    config.write_text(config.read_text().replace("controls = 0", "controls = 1\nweight = 'rows'"))
    statuses = survey(read_jobs(config), folder)["status"].tolist()
    assert statuses == ["changed"] * 4 + ["to run"] * 2


def test_todays_default_is_not_compared_with_the_earlier_one_that_it_would_keep():
    config = Path("uneven-3ca219a.toml")
    config.write_text(config.read_text() + "rule = ['auto', 'auto:cells']")
    with pytest.raises(compjax.InputError, match=r"keeps rule=auto:cells.*another folder"):
        compjax.run_sweep(config, "uneven-3ca219a")


@pytest.mark.parametrize("named", [{}, {"rule": "auto:cells", "l2": 1e-4, "weight": "rows"}])
def test_layers_are_finished_and_more_can_be_added(named):
    options = {"supports": 8, "controls": 0, "only": "readouts", "chunk_size": 4} | named
    finished = stored_results("layers-3ca219a")
    assert compjax.compare("layers-3ca219a").table["layer"].tolist() == [0, 1]
    np.save("x-2.npy", np.load("x-0.npy") + np.load("x-1.npy"))
    found = compjax.analyze_layers("x-{layer}.npy", "labels.csv", out="layers-3ca219a", **options)
    assert found.table["layer"].tolist() == [0, 1, 2]
    # The new layer has today's defaults, unless the earlier ones are named.
    assert any("The setting rule differs" in warning for warning in found.warnings) == (not named)
    assert bool(found.warnings) == (not named)
    again = compjax.compare("layers-3ca219a")
    assert again.warnings == found.warnings
    pd.testing.assert_frame_equal(again.table, found.table)
    assert stored_results("layers-3ca219a").items() > finished.items()


def test_digests_are_those_of_the_release():
    config = Path("digests.toml")
    config.write_text(
        'embeddings = "x-0.npy"\nreadout = ["factor", "mlp"]\nepochs = 7\npairs = 3\n'
        "permutations = [0, 9]\nalpha = 0.5\ncontrols = 1\nconcepts = 'a,b'\nencoding = 'ordinal'"
    )
    assert [job.folder for job in read_jobs(config)] == [
        "x-0_readout=factor_permutations=0_2287a93c77",
        "x-0_readout=factor_permutations=9_48418343de",
        "x-0_readout=mlp_permutations=0_41a0a8b229",
        "x-0_readout=mlp_permutations=9_5b1e7d9835",
    ]
