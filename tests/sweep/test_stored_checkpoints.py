"""Checkpoints that earlier versions left behind. See tests/data/stored-work/README.md."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax import sweep
from compjax.options import flag_of
from compjax.readouts import Logistic, fit_logistic
from compjax.sweep.checkpoint_folder import FOLDER
from tests.released import as_released
from tests.sweep.stops import interrupted

STORED = Path(__file__).parents[1] / "data/stored-work"
OPTIONS = {"supports": 8, "controls": 0, "only": "readouts", "chunk_size": 4}
FINISHED_JOBS = [
    "sweep-3ca219a/jobs/x-0_recipe=logistic_l2=0.0001_8d9b3236c3",
    "sweep-f8300ef/jobs/x-0-8d9b3236c3",
]


def analyze(out, embeddings="x-0.npy", **options):
    inputs = STORED / embeddings, STORED / "labels.csv"
    return compjax.analyze(*inputs, out=out, report=False, **(OPTIONS | options))


def copy_of(name, tmp_path):
    return shutil.copytree(STORED / name, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "options", "done"),
    [
        ("swept-3ca219a", {}, 8),
        ("swept-3ca219a", {"supports": 12}, 8),
        ("instance-3ca219a", {"readout": Logistic(l2=0.1)}, 4),
    ],
)
def test_an_unfinished_analysis_is_kept_and_goes_on(name, options, done, tmp_path, caplog):
    out = copy_of(name, tmp_path)
    with pytest.raises(compjax.InputError, match=r"differs from this one in: embeddings\."):
        analyze(out, "x-1.npy", **options)
    resumed = analyze(out, **options)
    assert resumed["settings.resumed_supports"] == done
    assert "keeps its defaults: --rule auto:cells" in caplog.text
    inputs = STORED / "x-0.npy", STORED / "labels.csv"
    whole = compjax.analyze(**as_released(*inputs, **(OPTIONS | options)))
    for key in ("transfer.accuracy", "stability.js_divergence"):
        assert resumed[key] == pytest.approx(whole[key], abs=2e-3)


def analyze_loud(out, **options):
    inputs = STORED / "loud.npy", STORED / "uneven.csv"
    own = {"concepts": "a,b", "continuous": "depth", "readout": "means"}
    options = OPTIONS | own | {"only": "readouts,linearity"} | options
    return compjax.analyze(*inputs, out=out, report=False, **options)


@pytest.mark.slow
def test_ridge_keeps_its_penalty_where_today_a_smaller_one_is_chosen(tmp_path):
    then = compjax.load(STORED / "loud-3ca219a")
    extended = analyze_loud(copy_of("loud-3ca219a", tmp_path), supports=12)
    assert extended["settings.resumed_supports"] == 8
    for key in ("ridge.alpha", "linearity.alpha.forward", "linearity.forward_r2"):
        assert extended[key] == pytest.approx(then[key], rel=1e-4)

    today = analyze_loud(None, rule="auto:cells", label_scale="raw", far_rows="keep")
    assert today["ridge.alpha"] < then["ridge.alpha"] / 10
    assert today["linearity.forward_r2"] > then["linearity.forward_r2"] + 0.1
    compared = set(compjax.compare({"then": then, "today": today}).differences["key"])
    assert "transfer.accuracy" in compared
    assert compared.isdisjoint({"ridge.r2", "linearity.forward_r2"})


@pytest.mark.slow
def test_a_first_sweep_in_a_folder_of_earlier_results_has_todays_defaults(tmp_path):
    out = copy_of("loud-3ca219a", tmp_path)
    shutil.rmtree(out / FOLDER)
    of_the_sweep = {"readout": None, "supports": None, "chunk_size": None}
    assert analyze_loud(out, only="linearity", **of_the_sweep)["settings.alpha"] == "narrow"
    swept = analyze_loud(out)
    assert swept["readouts.rule"] == "combinations"
    assert swept["settings.earlier_defaults"] == {}


def test_a_checkpoint_of_todays_format_goes_on(tmp_path):
    resumed = analyze(copy_of("format-3", tmp_path))
    assert resumed["settings.resumed_supports"] == 4
    assert resumed["settings.earlier_defaults"] == {}
    for key in ("transfer.accuracy", "stability.js_divergence"):
        assert resumed[key] == pytest.approx(analyze(None)[key], abs=2e-3)


def test_kept_defaults_outlast_another_interruption_and_the_checkpoint(tmp_path):
    out = copy_of("swept-3ca219a", tmp_path)
    with interrupted(16):
        analyze(out, supports=16, checkpoint_every=0)
    resumed = analyze(out, supports=16)
    assert resumed["settings.resumed_supports"] == 12
    assert resumed["settings.rule"] == "auto:cells"
    shutil.rmtree(out / FOLDER)
    assert analyze(out, supports=16)["readouts.fingerprint"] == resumed["readouts.fingerprint"]


def test_a_restart_gets_todays_defaults_and_keeps_them_if_it_is_interrupted(tmp_path, caplog):
    out = copy_of(FINISHED_JOBS[0], tmp_path)
    with interrupted(8):
        analyze(out, restart=True, checkpoint_every=0)
    resumed = analyze(out)
    assert resumed["settings.resumed_supports"] == 4
    assert resumed["readouts.rule"] == "combinations"
    assert resumed["settings.earlier_defaults"] == {}
    assert "earlier compjax" not in caplog.text


def test_the_command_goes_on_in_a_default_folder(command, tmp_path, monkeypatch):
    out = shutil.copytree(STORED / "swept-3ca219a", tmp_path / "compjax-results")
    monkeypatch.chdir(tmp_path)
    flags = [f"{flag_of(name)}={value}" for name, value in OPTIONS.items()]
    inputs = [str(STORED / "x-0.npy"), "--labels", str(STORED / "labels.csv")]
    assert command("analyze", *inputs, *flags, "--no-report")[0] == 0
    assert compjax.load(out)["settings.resumed_supports"] == 8


def test_a_learners_own_penalty_tells_its_checkpoint_apart(tmp_path):
    # That release recorded the default penalty beside the learner's.
    with pytest.raises(compjax.InputError, match="differs from this one in: l2"):
        analyze(copy_of("instance-3ca219a", tmp_path))


@pytest.mark.parametrize("name", FINISHED_JOBS)
@pytest.mark.parametrize("change", [{"embeddings": "x-1.npy"}, {"seed": 1}])
def test_another_run_replaces_finished_work_and_has_todays_defaults(name, change, tmp_path):
    replacing = analyze(copy_of(name, tmp_path), **change)
    assert replacing["settings.resumed_supports"] == 0
    assert replacing["readouts.rule"] == "combinations"


def test_a_checkpoint_beside_another_runs_results_is_unfinished(tmp_path):
    out = copy_of("swept-3ca219a", tmp_path)
    (other,) = (STORED / "sweep-3ca219a/jobs").glob("*logistic_l2=0.01_*")
    shutil.copytree(other, out, dirs_exist_ok=True)
    with pytest.raises(compjax.InputError, match="unfinished"):
        analyze(out, "x-1.npy")


def test_a_damaged_checkpoint_of_an_earlier_format_says_so(tmp_path):
    out = copy_of("swept-3ca219a", tmp_path)
    for path in out.rglob("d/*"):
        path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(compjax.InputError, match=r"damaged.*--restart"):
        analyze(out)


def test_a_first_checkpoint_that_lacks_only_its_results_gives_them(tmp_path):
    job = STORED / "sweep-f8300ef/jobs/x-0-8d9b3236c3"
    shutil.copytree(job / ".compjax-checkpoint", tmp_path / ".compjax-checkpoint")
    resumed = analyze(tmp_path)
    assert resumed["settings.resumed_supports"] == 8
    assert resumed["transfer.accuracy"] == compjax.load(job)["transfer.accuracy"]


def accuracies(readout, out):
    codes = pd.read_csv(STORED / "labels.csv").apply(lambda column: pd.factorize(column)[0])
    inputs = np.load(STORED / "x-0.npy"), codes.to_numpy(), np.load(STORED / "masks.npy")
    found = sweep.run(readout, *inputs, {"transfer": sweep.Transfer()}, out=out, chunk_size=4)
    return found["transfer"].supports["accuracy"]


@pytest.mark.slow
def test_a_checkpoint_of_own_code_goes_on_with_a_warning(tmp_path, caplog):
    def own(key, features, labels, **options):
        return fit_logistic(features, labels, l2=0.1, **options)

    out = copy_of("own-3ca219a", tmp_path)
    with pytest.raises(compjax.InputError, match="differs from this one in: own_code"):
        accuracies("logistic", out)
    with caplog.at_level("INFO", "compjax"):
        resumed = accuracies(own, out)
    assert "checkpoint of 4 supports" in caplog.text
    assert "cannot tell whether your own readout or tallies changed" in caplog.text
    np.testing.assert_allclose(resumed, accuracies(own, None))


def test_a_checkpoint_of_sweep_run_goes_on(tmp_path, caplog):
    out = copy_of("run-3ca219a", tmp_path)
    with pytest.raises(compjax.InputError, match="differs from this one in: l2"):
        accuracies(Logistic(l2=0.1), out)
    with caplog.at_level("INFO", "compjax"):
        resumed = accuracies("logistic", out)
    assert "checkpoint of 4 supports" in caplog.text
    np.testing.assert_allclose(resumed, accuracies("logistic", None))
    # It is finished now, so another run may take its place.
    accuracies(Logistic(l2=0.1), out)
