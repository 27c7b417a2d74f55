"""The experiments on real encoders: their own logic, and whole runs on a tiny checkpoint."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import LinearRegression
from typer.testing import CliRunner

import compjax
from compjax import InputError
from compjax.metrics import Interval
from experiments import predictors, survey, unseen, world_model
from experiments.config import SHIPPED, read_config
from experiments.findings import Findings
from experiments.lab import Features, Lab
from experiments.margins import point
from tests.encoders.checkpoints import save_clip
from tests.planted import Planting, compose

# All supports have ten cells, so that they share their compiled fits.
CONFIG = """
[models]
Tiny = { name = 'CHECKPOINT', pools = ["projected", "mean"] }

[data.roles]
options = { values = "top=4,bottom=4", repeats = 2, render_size = 56 }
models = ["Tiny"]
control_seeds = [0, 1]
depths = 2
supports = 8
prompts = 'CHECKPOINT/prompts.toml'

[data.svg-world]
options = { scenes = 16, render_size = 56 }
models = ["Tiny"]
controls = []

[survey]
data = ["roles"]
composition = ["roles"]
coin = ["roles"]
roles = "roles"
role_supports = 3
recipes.default = { supports = 3, controls = 0, rule = "size:10" }

[world_model]
data = ["svg-world"]

[predictors]
data = ["roles"]
paper_rule = "size:10"
rules.default = { supports = 3, controls = 0, rule = "size:10" }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiments")
    checkpoint = save_clip(folder / "tiny")
    (checkpoint / "prompts.toml").write_text('top = "a {} on a"')
    (folder / "config.toml").write_text(CONFIG.replace("CHECKPOINT", str(checkpoint)))
    return folder


def invoke(experiment, folder, out, *flags):
    arguments = [str(folder / "config.toml"), "--out", str(out), *flags]
    return CliRunner().invoke(experiment.app, arguments, catch_exceptions=False)


def run(experiment, folder, name):
    result = invoke(experiment, folder, folder)
    assert result.exit_code == 0, result.output
    return [pd.read_csv(folder / f"{name}{part}.csv") for part in ("", "-verdicts")]


def test_shares_merge_into_the_survey_without_their_embeddings(folder, tmp_path, monkeypatch):
    assert invoke(survey, folder, tmp_path, "--share", "Huge*").exit_code == 2
    assert invoke(survey, folder, tmp_path, "--share", "*-random-*").exit_code == 0
    made = {path.name for path in tmp_path.glob("*/roles/*")}
    assert made == {"Tiny-random-0", "Tiny-random-1"}
    assert not list(tmp_path.glob("*.csv"))

    shutil.copytree(tmp_path / "analyses", folder / "analyses", dirs_exist_ok=True)

    def findings():
        # Without pixels, whose width would have every fit compiled again.
        lab = Lab(read_config(folder / "config.toml"), folder, ["Tiny*"])
        return survey.judge(survey.measure(lab))

    found = findings()
    figures, verdicts = found.frame(), pd.DataFrame(found.claims)
    assert not list(folder.glob("embeddings/roles/*random*"))
    table = figures[figures["table"].str.startswith("Projected")].set_index(["encoder", "figure"])
    ours, control = (table["estimate"][name, "projected R²"] for name in ("Tiny", "Tiny-random"))
    gap = verdicts[verdicts["claim"].str.startswith("Pretrained R²")].iloc[0]
    assert gap["low"] < gap["estimate"] == pytest.approx(ours - control, abs=2e-4)

    means = figures.query("table == 'Composition (roles)' and encoder == 'Tiny'")
    means = means.set_index("figure")["estimate"]
    directions = figures.query("table == 'Directions (roles)' and figure == 'fall'")
    assert set(directions["direction"]) == {"top across bottom", "bottom across top"}
    assert directions["estimate"].mean() == pytest.approx(means["fall"])
    # So small an encoder with random weights reads nothing, and its error is no noise.
    assert "noise loss" not in means
    coin = figures.query("table == 'A coin as a label (roles)'")
    assert set(coin["direction"]) == {"coin across top"}
    assert set(coin["verdict"]) <= {"unreadable", "inconclusive"}
    assert {"reversed", "new pairs", "guessing"} <= set(figures["figure"])

    monkeypatch.setattr(compjax, "analyze", None)
    monkeypatch.setattr(compjax, "embed", None)
    pd.testing.assert_frame_equal(findings().frame(), figures)


def test_the_survey_gives_the_four_parts_of_a_readable_encoders_error():
    p = Planting()
    analysis = compose(p.bag_of_words() + 0.1 * p.noise(), p.labels)
    findings = Findings()
    tests = unseen.Tests({Features("words", "Bag", None, 1, "mean"): analysis}, ["a", "b"])
    unseen.judge(findings, "words", tests)
    figures = findings.frame()
    losses = figures.query("table == 'Composition (words)'").set_index("figure")["estimate"]
    assert losses[unseen.LOSSES].sum() == pytest.approx(1 - losses["unseen accuracy"])
    directions = figures.query("table == 'Directions (words)' and figure == 'overlap loss'")
    assert directions["estimate"].mean() == pytest.approx(losses["overlap loss"])
    assert losses["overlap loss"] > 0.4


def test_a_result_is_kept_only_for_what_it_was_made_from(folder, tmp_path):
    text, made = (folder / "config.toml").read_text(), []

    def measure(old="", new=""):
        (tmp_path / "config.toml").write_text(text.replace(old, new))
        lab = Lab(read_config(tmp_path / "config.toml"), tmp_path, ["Tiny"])
        lab.measure(lab.outputs("roles")[0], "nothing", lambda: made.append(new) or {})

    measure()
    measure("depths = 2", "depths = 1")
    assert len(made) == 1
    measure("repeats = 2", "repeats = 3")
    measure("depths = 2", "crop = true")
    (tmp_path / "prompts.toml").write_text('top = "on a {}"')
    measure(str(folder / "tiny/prompts.toml"), str(tmp_path / "prompts.toml"))
    assert len(made) == 4


def test_the_predictors_are_the_pretrained_layers_figures(folder):
    figures, verdicts = run(predictors, folder, "predictors")
    lab = Lab(read_config(folder / "config.toml"), folder)
    layers = figures.query("table == 'Layers (roles)' and figure == 'unseen accuracy'")
    analyses = [lab.composition(features) for features in lab.layers("roles")]
    assert list(layers["encoder"]) == ["Tiny", "Tiny"]
    expected = [analysis["composition.unseen_accuracy"] for analysis in analyses]
    np.testing.assert_allclose(layers["estimate"], expected, atol=1e-4)
    # Two layers of one network correlate perfectly, and show nothing.
    assert set(verdicts["verdict"]) == {"inconclusive"}


def test_the_predictors_find_the_planted_diagnostic_for_each_outcome_apart():
    random = np.random.default_rng(0)

    def row(model, layer):
        names = [*predictors._PREDICTORS, *predictors._OUTCOMES, "accuracy under a"]
        own = dict(zip(names, random.normal(size=len(names)), strict=True))
        own["unseen accuracy"] = 0.2 * own["unseen accuracy"] + own["D2"]
        own["interaction loss"] = 0.2 * own["interaction loss"] - own["paper's R²"]
        own["overlap loss"] = 0.2 * own["overlap loss"] + own["cosine across"]
        own["accuracy under a"] = 0.2 * own["accuracy under a"] - own["D2"]
        about = Features("", f"M{model}", None, layer, "cls").about()
        return about | {name: point(value) for name, value in own.items()}

    rows = [row(model, layer) for model in range(8) for layer in range(1, 5)]
    claims = pd.DataFrame(predictors.judge({"planted": rows}).claims).set_index(["claim", "case"])
    planted = {
        "unseen accuracy": "D2",
        "interaction loss": "paper's R²",
        "overlap loss": "cosine across",
    }
    for outcome, best in planted.items():
        assert claims["verdict"][f"A diagnostic predicts {outcome} (planted)", best] == "held"
        leads = claims["verdict"].xs(f"For {outcome}, {best} beats another (planted)")
        assert list(leads) == ["held"] * 10
    assert claims["verdict"]["A diagnostic predicts accuracy under a (planted)", "D2"] == "failed"
    scipy = spearmanr([(r["D1"].estimate, r["unseen accuracy"].estimate) for r in rows]).statistic
    ours = claims["estimate"]["A diagnostic predicts unseen accuracy (planted)", "D1"]
    assert ours == pytest.approx(scipy)


def test_a_named_pair_is_reported_in_place_of_the_mean():
    random = np.random.default_rng(0)
    agent, verb, patient = np.repeat(compjax.concepts.full_grid((4, 3, 4)), 6, axis=0).T
    nouns, verbs = random.normal(size=(2, 4, 16))
    blind = nouns[agent] + verbs[verb] + nouns[patient] + random.normal(0, 0.1, (len(verb), 16))
    labels = {"agent": agent, "verb": verb, "patient": patient}
    analysis = compjax.analyze(
        blind, labels, only="composition,geometry", readout="factor", supports=24
    )
    of_roles, of_all = (unseen.figures_of(analysis, pair) for pair in (["patient", "agent"], []))
    assert of_roles["overlap loss"].low > of_all["overlap loss"].estimate
    cosines = [predictors._cosine(analysis, ["agent", other]) for other in ("patient", "verb")]
    assert cosines[0].estimate > cosines[1].estimate


def test_the_world_model_sets_an_encoder_against_pixels(folder):
    figures, _ = run(world_model, folder, "world-model")
    for name in ("D1", "cross-style correlation"):
        found = figures[(figures["figure"] == name) & (figures["pool"] != "projected")]
        ours, pixels, difference = found["estimate"]
        assert list(found["encoder"]) == ["Tiny", "pixels", "Tiny"]
        assert difference == pytest.approx(ours - pixels, abs=2e-4)
        assert (found["low"] < found["high"]).all()


def test_a_grid_of_texts_stands_in_the_config_and_has_no_pixels(tmp_path):
    lab = Lab(read_config(SHIPPED / "default.toml"), tmp_path, ["pixels"])
    assert next(lab.rows("sentences").texts()) == "The dog chased the dog."
    assert lab.outputs("sentences") == []
    assert [features.encoder for features in lab.outputs("shapes")] == ["pixels"]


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
    assert abs(world_model.cross_style(features, *labels)[0]) < 0.2


def test_a_path_is_recovered_from_linear_features_with_a_large_offset():
    random = np.random.default_rng(0)
    mixing, factors = random.normal(size=(3, 6)), random.random((200, 3))
    truth = np.column_stack(list(world_model.path().values()))
    known = factors @ mixing + 1e4 + random.normal(0, 0.01, (200, 6))
    course, r2 = world_model.recovered(known, factors, truth @ mixing + 1e4, truth)
    expected = LinearRegression().fit(known, factors).predict(truth @ mixing + 1e4)
    np.testing.assert_allclose(course, expected, atol=5e-3)
    assert r2 > 0.999


def test_a_claim_holds_or_fails_only_where_its_whole_interval_does():
    findings = Findings()
    margins = {
        "clear": Interval(0.2, 0.1, 0.3),
        "close": Interval(0.1, -0.1, 0.3),
        "wrong": Interval(-0.2, -0.3, -0.1),
        "bare": point(1),
        "tie": Interval(0, 0, 0),
        "missing": point(None),
    }
    findings.claim("It is", margins)
    assert "| It is | clear | close, bare, tie | wrong |" in findings.markdown({})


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
        ('models = ["Tiny"]\ncontrol_', "control_", "needs models"),
        ("[0, 1]", "[1, 1]", "distinct whole numbers"),
        ("[0, 1]", "[0, '1']", "distinct whole numbers"),
        ('composition = ["roles"]', 'composition = ["rolls"]', "Unknown data set: 'rolls'"),
        ("depths = 2", "pair = ['top', 'top']", "must name two concepts"),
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
