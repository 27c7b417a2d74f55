"""Geometry, linearity, ridge readouts and zero-shot readouts within a whole analysis."""

from itertools import combinations

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, r2_score

import compjax
from compjax import InputError, metrics
from compjax.report.headlines import headlines
from compjax.results import Results
from compjax.results.keys import DIAGNOSTICS, FIGURES, HEADLINES, Limits
from tests import analyses
from tests.references import full_grid, named, normalised, one_hot, rotation, toy, warning_codes

pytestmark = pytest.mark.slow

LABELS = np.column_stack([*toy()[1].values()])
SCORES = (
    "factorization.r2",
    "factorization.r2_projected",
    "factorization.r2_projected_heldout",
    "orthogonality.across",
    "linearity.forward_r2",
    "linearity.reverse_r2",
    "linearity.ceiling",
    "linearity.spectral_concentration",
)


def diagnose(embeddings, labels, **options):
    return compjax.analyze(embeddings, labels, **{"only": "geometry,linearity"} | options)


def scores(analysis):
    return [analysis[key] for key in SCORES]


def test_an_additive_orthogonal_grid_scores_one_and_zero():
    analysis = diagnose(one_hot(LABELS) @ rotation(9), named(LABELS))
    assert scores(analysis) == pytest.approx([1, 1, 1, 0, 1, 1, 1, 1], abs=1e-5)
    assert analysis["rank"] == {"color": 3, "shape": 2, "size": 1}
    assert analysis["baselines.factorization.r2"] < 0.2


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_nothing_changes_with_scale(scale):
    embeddings, labels = toy()
    scaled = diagnose(scale * embeddings, labels)
    assert scores(scaled) == pytest.approx(scores(analyses.plain()), abs=1e-4)
    alpha = analyses.plain()["linearity.alpha.forward"]
    assert scaled["linearity.alpha.forward"] == pytest.approx(scale**2 * alpha, rel=1e-4)


def test_projected_r2_is_on_the_span_of_scikit_learns_readouts():
    analysis = diagnose(*toy(), only="geometry")
    features, test = normalised(toy()[0]), analysis.arrays["test_mask"]
    everything = np.ones(len(test), bool)
    for key, train, scored in (("", everything, everything), ("_heldout", ~test, test)):
        span = []
        for codes, factor in zip(LABELS.T, (1, 1, 2), strict=True):
            model = LogisticRegression(
                C=factor / (1e-4 * train.sum()), solver="newton-cg", tol=1e-10
            )
            span.extend(model.fit(features[train], codes[train]).coef_)
        expected = metrics.projected_r2(features[scored], LABELS[scored], span, centre=False)
        assert analysis[f"factorization.r2_projected{key}"] == pytest.approx(expected, abs=1e-3)


def test_wide_noise_scores_high_in_sample_and_q_over_rows_held_out():
    labels = full_grid((5, 5, 4), repeats=2)
    noise = np.random.default_rng(0).normal(size=(200, 300))
    analysis = diagnose(noise, named(labels), only="geometry")
    assert analysis["factorization.r2_projected"] > 0.7
    assert analysis["baselines.factorization.r2_projected"] > 0.7
    assert analysis["factorization.r2_projected_heldout"] == pytest.approx(11 / 99, abs=0.03)
    assert analysis["factorization.r2"] == pytest.approx(11 / 199, abs=0.005)
    shown = {headline.key for headline in headlines(Results(analysis.to_dict()))}
    assert "factorization.r2_projected_heldout" in shown
    assert "factorization.r2_projected" not in {*shown, *DIAGNOSTICS}


def test_float32_features_of_norm_768_and_variance_a_tenth_give_the_float64_answer():
    stored = (np.sqrt(0.1) * normalised(toy()[0]) + np.sqrt(76.8)).astype(np.float32)
    found = diagnose(stored, named(LABELS))
    test = found.arrays["test_mask"]
    exact = metrics.linearity(toy()[0], one_hot(LABELS), test=test)
    assert scores(found)[4:] == pytest.approx(exact[:4], abs=1e-5)
    assert scores(found) == pytest.approx(scores(analyses.plain()), abs=1e-4)


def test_an_unseen_cells_embedding_is_predicted_in_the_users_coordinates():
    embeddings = 40 * toy(noise=1e-6)[0] + 3
    # The first cell's rows stand in for the last one's.
    seen = np.arange(96) % 92
    analysis = diagnose(embeddings[seen], named(LABELS[seen]), only="geometry")
    predicted = analysis.predict_embedding({"color": 3, "shape": 2, "size": 1})
    np.testing.assert_allclose(predicted, embeddings[-1], atol=1e-3)


def test_the_half_follows_row_ids_not_row_order(tmp_path):
    order, halves = np.random.default_rng(0).permutation(96), []
    for rows in (np.arange(96), order):
        arrays = {"embeddings": toy()[0][rows], "labels": LABELS[rows], "row_ids": rows}
        np.savez(tmp_path / "x.npz", concepts=np.array(["a", "b", "c"]), **arrays)
        halves.append(diagnose(tmp_path / "x.npz", None, only="linearity"))
    assert (halves[0].arrays["test_mask"][order] == halves[1].arrays["test_mask"]).all()
    assert halves[0]["linearity.reverse_r2"] == pytest.approx(halves[1]["linearity.reverse_r2"])


def test_domains_are_probed_apart_and_then_against_each_other():
    rng = np.random.default_rng(0)
    factors = rng.random((300, 2))
    day = factors @ rng.normal(size=(2, 8)) + 0.01 * rng.normal(size=(300, 8))
    columns = dict(zip("xy", np.tile(factors, (2, 1)).T, strict=True))
    columns["style"] = np.repeat(["day", "night"], 300)
    analysis = compjax.analyze(
        np.vstack([day, 3 * day + 7]), columns, continuous="x,y", domain="style", label_scale="raw"
    )
    test, again = analysis.arrays["test_mask"].reshape(2, -1)
    assert (test == again).all()
    assert "readouts" not in analysis.to_dict()
    assert analysis["linearity.reverse_r2"] > 0.99
    own = metrics.linearity(
        day, factors, test=test, alpha=analysis["per_domain.day.linearity.alpha.reverse"]
    )
    assert analysis["per_domain.day.linearity.reverse_r2"] == pytest.approx(own.reverse_r2)

    there, back = (entry for entry in analysis["linearity.ood"] if entry["kind"] == "domain")
    assert (there["source"], there["target"], back["source"]) == ("day", "night", "night")
    model = Ridge(analysis["per_domain.day.linearity.alpha.forward"]).fit(
        day[~test], factors[~test]
    )
    predicted = model.predict(3 * day[test] + 7)
    expected = r2_score(factors[test], predicted, multioutput="variance_weighted")
    assert there["zero_shot_r2"] == pytest.approx(expected, rel=1e-4)
    assert there["zero_shot_r2"] < -1 < 0.98 < there["calibrated_r2"]
    assert analysis["linearity.domain_pearson"] > 0.99


def test_the_interval_across_domains_counts_the_training_rows():
    """The second style hides the factors where the first has noise, whose weights are chance."""
    mixing = np.random.default_rng(0).normal(size=(2, 2, 16))
    found = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        factors = rng.normal(size=(400, 2))
        styles = [factors @ own + rng.normal(size=(400, 16)) for own in mixing]
        columns = dict(zip("xy", np.tile(factors.T, 2), strict=True))
        columns["style"] = np.repeat(["day", "night"], 400)
        analysis = diagnose(np.vstack(styles), columns, domain="style", only="linearity")
        key = "linearity.domain_pearson"
        found.append([analysis[key], *analysis[f"intervals.{key}"]])
    estimates, low, high = np.transpose(found)
    assert np.mean((low < estimates.mean()) & (estimates.mean() < high)) >= 0.8
    assert np.mean(high - low) < 2 * 3.92 * estimates.std()


def test_a_tiny_domain_is_left_out_with_a_warning():
    embeddings, labels = toy()
    style = np.where(np.arange(96) == 0, "dusk", analyses.STYLE)
    analysis = diagnose(embeddings, labels | {"style": style}, domain="style", only="linearity")
    assert list(analysis["per_domain"]) == ["day", "night"]
    assert "small_domains" in warning_codes(analysis)
    assert analysis["linearity.domain_pearson"] > 0.3


def test_a_kernel_machine_fails_beyond_its_region_and_a_linear_code_does_not():
    rng = np.random.default_rng(0)
    factors = rng.uniform(-1, 1, (800, 2))
    columns = dict(zip("xy", factors.T, strict=True))
    bumps = np.exp(-20 * np.square(factors[:, None] - rng.uniform(-1, 1, (150, 2))).sum(axis=2))
    linear, kernel = (
        compjax.analyze(features + 0.01 * rng.normal(size=features.shape), columns)
        for features in (factors @ rng.normal(size=(2, 6)), bumps)
    )
    kinds = [entry["kind"] for entry in linear["linearity.ood"]]
    assert kinds == ["radial", "checkerboard", "extrapolation", "extrapolation"]
    assert all(entry["zero_shot_r2"] > 0.99 for entry in linear["linearity.ood"])
    assert kernel["linearity.reverse_r2"] < 0.3 < 0.95 < kernel["linearity.forward_r2"]
    assert all(e["zero_shot_r2"] < e["control_r2"] - 0.05 for e in kernel["linearity.ood"])


def test_ridge_readouts_of_each_support_are_scikit_learns():
    (embeddings, labels), depth = analyses.with_depth(), analyses.DEPTH
    options = {"only": "readouts", "rule": "fraction:0.5", "alpha": 0.5}
    analysis = compjax.analyze(embeddings, labels, **options, **analyses.QUICK)
    masks = [analysis.support(j) for j in range(16)]
    predicted = np.array(
        [Ridge(0.5).fit(embeddings[m], depth[m]).predict(embeddings) for m in masks]
    )
    r2 = np.array([r2_score(depth[~m], p[~m]) for m, p in zip(masks, predicted, strict=True)])
    expected = {
        "r2": r2.mean(),
        "r2_std": r2.std(ddof=1),
        "worst_r2": r2.min(),
        "prediction_variance": predicted.var(axis=0, ddof=1).mean() / depth.var(),
        "alpha": 0.5,
    }
    assert {key: analysis["ridge"][key] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert analysis["per_concept.depth.ridge.r2"] == pytest.approx(r2.mean(), abs=1e-5)


def test_the_papers_recipe_projects_on_all_rows_of_the_first_readout():
    analysis = analyses.by_the_papers_recipe()
    weights = np.concatenate([*analysis.weights(0).weights.values()])
    expected = metrics.projected_r2(toy()[0], LABELS, weights, centre=False)
    assert analysis["factorization.r2_projected_paper"] == pytest.approx(expected, abs=1e-5)
    assert analysis["factorization.r2_projected_ceiling"] == pytest.approx(6 / 9)
    for key in ("factorization.r2_projected", "factorization.r2_projected_heldout"):
        assert analysis[key] == pytest.approx(analyses.plain()[key])
    assert "r2_projected_paper" not in analyses.plain()["factorization"]
    assert analysis["readouts.converged"] is None
    assert "Ceiling of the paper's projected R²" in analysis.summary(verbose=True)


def test_zero_shot_readouts_are_unit_texts_without_a_bias(tmp_path):
    path = analyses.zero_shot_file(tmp_path)
    analysis = compjax.analyze(path, only="readouts", **analyses.QUICK)
    with np.load(path) as file:
        rows, texts = (file[key] for key in ("embeddings", "text_color"))
    rows, texts = (part / np.linalg.norm(part, axis=1, keepdims=True) for part in (rows, texts))
    found = analysis["per_concept.color.zero_shot"]
    assert found["accuracy"] == np.mean((rows @ texts.T).argmax(axis=1) == LABELS[:, 0])
    expected = log_loss(LABELS[:, 0], softmax(20 * rows @ texts.T, axis=1))
    assert found["cross_entropy"] == pytest.approx(expected, rel=1e-5)
    assert analysis["baselines.zero_shot.accuracy"] == (1 / 4 + 1 / 2) / 2
    assert "zero_shot" not in analysis["per_concept.shape"]
    assert "text prompts reach" in analysis._repr_html_()


def test_each_interval_surrounds_its_figure():
    for analysis in (analyses.plain(), analyses.with_everything()):
        for section, figures in analysis["intervals"].items():
            for key, (low, high) in figures.items():
                assert low <= analysis[section, key] <= high, key
        for path, key in HEADLINES.items():
            section, name = path.split(".")
            if key.interval and analysis.to_dict().get(section, {}).get(name) is not None:
                assert name in analysis["intervals", section], path


def test_encodings_are_recorded_and_set_the_rank():
    analysis = diagnose(*toy(), only="linearity", encoding="ordinal,color=cyclic,size=omit")
    assert analysis["linearity.encoding"] == {"color": "cyclic", "shape": "ordinal", "size": "omit"}
    assert analysis["linearity.factor_rank"] == 3


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("omit", "nothing to probe for"),
        ("ordinal,cyclic", "several for all concepts"),
        ("colour=ordinal", "Did you mean 'color'"),
        ("onehot", "Did you mean 'one-hot'"),
    ],
)
def test_bad_encodings_are_refused(encoding, message):
    with pytest.raises(InputError, match=message):
        diagnose(*toy(), encoding=encoding)


def test_a_factor_that_is_kept_in_large_units_is_warned_of():
    embeddings, labels = analyses.with_depth()
    labels |= {"depth": 1000 * labels["depth"]}
    analysis = diagnose(embeddings, labels, only="linearity", label_scale="raw")
    assert "dominant_factor" in warning_codes(analysis)


def test_every_figure_with_an_interval_has_limits():
    unlimited = [
        path for path, key in FIGURES.items() if key.interval and key.limits is Limits.NONE
    ]
    assert unlimited == []


def test_no_bound_of_a_nearly_perfect_figure_exceeds_one():
    """One row that is a little off makes the intervals wider than the distance to 1."""
    embeddings, labels = toy(noise=0.001)
    embeddings[np.flatnonzero(analyses.plain().arrays["test_mask"])[0]] += 1
    analysis = diagnose(embeddings, labels | {"style": analyses.STYLE}, domain="style")
    for key in ("spectral_concentration", "domain_pearson"):
        assert analysis["linearity", key] < analysis["intervals", "linearity", key][1] == 1


def test_confounded_concepts_get_no_cosine():
    """All concepts are orthogonal, but the first two share their halves."""
    labels = full_grid((4, 4, 3, 2))
    labels = labels[labels[:, 0] // 2 == labels[:, 1] // 2]
    embeddings = one_hot(labels)
    shortest = metrics.fit_factors(embeddings, labels)
    assert metrics.orthogonality(shortest).matrix[0, 1] == pytest.approx(0.2)
    analysis = diagnose(embeddings, named(labels), only="geometry", concepts=list(named(labels)))
    assert "confounded" in warning_codes(analysis)
    assert analysis["orthogonality.matrix"][0] == [None] * 4
    assert analysis["orthogonality.across"] == pytest.approx(0, abs=1e-5)
    assert "Interference" in analysis._repr_html_()


def test_the_worst_of_many_pairs_has_more_room_above_than_below():
    labels = full_grid((3, 3, 3, 3))
    rng = np.random.default_rng(0)
    embeddings = one_hot(labels) @ rng.normal(size=(12, 40))
    for first, second in combinations(labels.T, 2):
        embeddings += rng.normal(size=(3, 3, 40))[first, second]
    analysis = diagnose(embeddings + rng.normal(size=(81, 40)), named(labels), only="geometry")
    low, high = analysis["intervals.factorization.r2_worst_pair"]
    worst = analysis["factorization.r2_worst_pair"]
    assert high - worst > 1.3 * (worst - low)
