"""The experiments on real encoders: their own logic, and whole runs on a tiny checkpoint."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import LinearRegression
from typer.testing import CliRunner

import compjax
from compjax import InputError
from compjax.metrics import Interval
from experiments import predictors, survey, world_model
from experiments.config import SHIPPED, read_config
from experiments.findings import Findings, point
from experiments.lab import Lab
from tests.encoders.checkpoints import save_clip

# All supports have ten cells, so that they share their compiled fits.
CONFIG = """
[models]
Tiny = { name = 'CHECKPOINT', pools = ["projected", "mean"] }

[data.roles]
options = { values = "top=4,bottom=4", repeats = 2, render_size = 56 }
models = ["Tiny"]
depths = 2
prompts = 'CHECKPOINT/prompts.toml'

[data.svg-world]
options = { scenes = 16, render_size = 56 }
models = ["Tiny"]
controls = []

[survey]
data = ["roles"]
roles = "roles"
role_supports = 3
recipes.default = { supports = 3, controls = 0, rule = "size:10" }

[world_model]
data = ["svg-world"]

[predictors]
data = ["roles"]
rules.default = { supports = 3, controls = 0, rule = "size:10" }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiments")
    checkpoint = save_clip(folder / "tiny")
    (checkpoint / "prompts.toml").write_text('top = "a {} on a"')
    (folder / "config.toml").write_text(CONFIG.replace("CHECKPOINT", str(checkpoint)))
    return folder


def run(experiment, folder, name):
    arguments = [str(folder / "config.toml"), "--out", str(folder)]
    result = CliRunner().invoke(experiment.app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return pd.read_csv(folder / f"{name}.csv")


def test_the_survey_s_gap_is_the_difference_of_its_figures_and_work_is_kept(folder, monkeypatch):
    first = run(survey, folder, "survey")
    table = first[first["table"].str.startswith("Projected")].set_index(["encoder", "figure"])
    ours, control = (table["estimate"][name, "projected R²"] for name in ("Tiny", "Tiny-random-0"))
    assert table["estimate"]["Tiny", "R² minus control's"] == pytest.approx(
        ours - control, abs=2e-4
    )
    assert {"reversed", "new pairs", "prompted top"} <= set(first["figure"])

    written = {path: path.stat().st_mtime_ns for path in folder.glob("embeddings/**/*.npz")}
    monkeypatch.setattr(compjax, "analyze", None)
    pd.testing.assert_frame_equal(run(survey, folder, "survey"), first)
    assert written == {path: path.stat().st_mtime_ns for path in written}


def test_the_predictors_correlations_are_scipy_s_without_pixels(folder):
    found = run(predictors, folder, "predictors")
    lab = Lab(read_config(folder / "config.toml"), folder)
    networks = [features for features in lab.embed("roles") if features.kind != "pixels"]
    analyses = [
        lab.analyse(features, **lab.config.predictors.rules["default"]) for features in networks
    ]
    points = [(each["linearity.reverse_r2"], each["transfer.accuracy"]) for each in analyses]
    row = found.query("among == 'all networks' and outcome == 'accuracy' and figure == 'D1'")
    assert row["points"].item() == len(points) == 8
    assert row["estimate"].item() == pytest.approx(spearmanr(points).statistic, abs=1e-4)
    # Eight points would have an interval, if they were not the layers of just two networks.
    assert row["low"].isna().item()


def test_the_world_model_sets_an_encoder_against_pixels(folder):
    found = run(world_model, folder, "world-model").query("figure == 'D1' and pool != 'projected'")
    ours, pixels, difference = found["estimate"]
    assert list(found["encoder"]) == ["Tiny", "pixels", "Tiny"]
    assert difference == pytest.approx(ours - pixels, abs=2e-4)


@pytest.mark.parametrize("objects", [3, 4, 8])
def test_role_supports_hold_out_reversals_or_whole_pairs(objects):
    top, bottom = compjax.concepts.full_grid((objects, objects)).T
    masks = survey.role_supports(top, bottom, 6)
    one_way, both_ways = (masks[k].reshape(-1, objects, objects) for k in ("reversed", "new pairs"))
    same = np.eye(objects, dtype=bool)
    assert one_way[:, same].all()
    assert both_ways[:, same].all()
    assert (one_way != one_way.swapaxes(1, 2))[:, ~same].all()
    assert (both_ways == both_ways.swapaxes(1, 2)).all()
    assert np.ptp([*one_way.sum(axis=(1, 2)), *both_ways.sum(axis=(1, 2))]) <= 1


def test_cross_style_correlation_follows_the_second_style_s_sign():
    random = np.random.default_rng(0)
    factors = random.random((60, 2))
    features = factors @ random.normal(size=(2, 5))
    labels = np.tile(factors, (2, 1)), np.repeat([0, 1], 60), np.tile(np.arange(60), 2)
    for scale in (3, -3):
        found = world_model.cross_style(np.vstack([features, scale * features + 7]), *labels)
        np.testing.assert_allclose(found, np.sign(scale), atol=1e-4)


def test_cross_style_scores_no_scene_that_it_trained_on():
    random = np.random.default_rng(0)
    factors = random.random((60, 8))
    # Only a probe that had seen a scene could read its factors from these.
    features = np.tile(random.normal(size=(60, 80)), (2, 1))
    labels = np.tile(factors, (2, 1)), np.repeat([0, 1], 60), np.tile(np.arange(60), 2)
    assert abs(world_model.cross_style(features, *labels).mean()) < 0.2


def test_a_path_is_recovered_from_linear_features_with_a_large_offset():
    random = np.random.default_rng(0)
    mixing, factors = random.normal(size=(3, 6)), random.random((200, 3))
    truth = np.column_stack(list(world_model.path().values()))
    known = factors @ mixing + 1e4 + random.normal(0, 0.01, (200, 6))
    course, r2 = world_model.recovered(known, factors, truth @ mixing + 1e4, truth)
    expected = LinearRegression().fit(known, factors).predict(truth @ mixing + 1e4)
    np.testing.assert_allclose(course, expected, atol=5e-3)
    assert r2 > 0.999


def test_a_claim_holds_only_where_its_whole_interval_does():
    findings = Findings()
    margins = {
        "clear": Interval(0.2, 0.1, 0.3),
        "close": Interval(0.1, -0.1, 0.3),
        "wrong": Interval(-0.2, -0.3, -0.1),
        "exact": point(1),
        "tie": point(0),
        "missing": point(None),
    }
    findings.claim("It is", margins)
    assert findings.claims == [
        {"Claim": "It is", "Held": "2 of 5", "Undecided": "close", "Failed": "wrong, tie"}
    ]


@pytest.mark.parametrize("name", ["default", "quick", "papers"])
def test_shipped_configs_serve_all_three_experiments(name):
    config = read_config(SHIPPED / f"{name}.toml")
    assert all(part.data for part in (config.survey, config.world_model, config.predictors))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("depths = 2", "depth = 2", r"Unknown key in \[data.roles\]: 'depth'"),
        ("depths = 2", "depths = 0", "1 or more"),
        ("depths = 2", "depths = 'all'", "of type int"),
        ("depths = 2", "depths = ", "no valid TOML"),
        ("controls = []", "controls = ['Huge']", "Unknown model"),
        ('models = ["Tiny"]\ndepths', "depths", "needs models"),
        ("Tiny = ", '"../Tiny" = ', "Rename"),
        ("pools = ", "revision = 15, pools = ", r"revision in \[models.Tiny\] must be of type str"),
        ('data = ["svg-world"]', 'data = ["faces"]', "Unknown data set: 'faces'"),
        ('roles = "roles"', 'roles = "svg-world"', "must be the data set roles"),
        ("rules.default = { supports", "rules.default = { suports", "suports"),
    ],
)
def test_a_bad_config_is_refused_before_any_work(tmp_path, old, new, message):
    (tmp_path / "config.toml").write_text(CONFIG.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "config.toml")
