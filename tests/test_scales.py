"""No figure depends on the units of a label or of the embeddings, or on one far row."""

from functools import cache

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import compjax
from compjax import InputError, metrics
from compjax.metrics.outliers import far_numbers, far_rows
from tests import analyses
from tests.references import additive, full_grid, named, one_hot, toy, warning_codes

ROWS = analyses.ROWS
CLOSED_FORMS = {"only": "geometry,linearity"}
RIDGE = {"only": "readouts", "rule": "fraction:0.5", **analyses.QUICK}
# No embedding says anything of it.
NOISE = np.random.default_rng(1).random(ROWS)
LINEARITY = [
    "linearity.forward_r2",
    "linearity.reverse_r2",
    "linearity.ceiling",
    "linearity.spectral_concentration",
]
GEOMETRY = [
    "factorization.r2",
    "factorization.r2_unseen",
    "factorization.r2_projected_heldout",
    "factorization.r2_combinations",
    "orthogonality.across",
]


def figures(analysis, keys):
    return {key: analysis[key] for key in keys}


def with_units(unit, **options):
    embeddings, labels = analyses.with_depth()
    labels |= {"noise": unit * NOISE}
    return compjax.analyze(embeddings, labels, continuous="depth,noise", **options)


@pytest.mark.parametrize("unit", [1e-200, 1e-7, 1e3, 1e200])
def test_a_labels_units_move_no_figure_of_linearity(unit):
    usual, other = (with_units(own, only="linearity") for own in (1, unit))
    keys = [*LINEARITY, "linearity.factor_rank"]
    assert figures(other, keys) == pytest.approx(figures(usual, keys))
    assert other["linearity.ood"] == [pytest.approx(entry) for entry in usual["linearity.ood"]]
    # Four of the five factors can be read, and each counts about as much as another.
    assert other["linearity.forward_r2"] == pytest.approx(4 / 5, abs=0.1)
    assert "dominant_factor" not in warning_codes(other)


def test_raw_labels_give_the_second_papers_pooled_r2():
    analysis = with_units(3, only="linearity", encoding="omit", label_scale="raw", alpha=1)
    embeddings, test = analyses.with_depth()[0], analysis.arrays["test_mask"]
    factors = np.column_stack([analyses.DEPTH, 3 * NOISE])
    predicted = Ridge(1).fit(embeddings[~test], factors[~test]).predict(embeddings[test])
    expected = r2_score(factors[test], predicted, multioutput="variance_weighted")
    assert analysis["linearity.forward_r2"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_labels_units_move_no_figure_of_ridge():
    usual, other = (with_units(unit, **RIDGE) for unit in (1, 1e3))
    assert other["ridge"] == pytest.approx(usual["ridge"], rel=1e-4)
    assert other["intervals.ridge.r2"] == pytest.approx(usual["intervals.ridge.r2"], rel=1e-4)


@cache
def clean():
    return compjax.analyze(*analyses.with_depth(), **CLOSED_FORMS)


def with_a_far_row(row, where, **options):
    embeddings, labels = analyses.with_depth()
    if where == "embedding":
        embeddings[row] += 1e3 * np.random.default_rng(0).normal(size=10)
    else:
        labels |= {"depth": np.where(np.arange(ROWS) == row, 9999, labels["depth"])}
    return compjax.analyze(embeddings, labels, **options)


@pytest.mark.parametrize("where", ["embedding", "label"])
@pytest.mark.parametrize("is_scored", [False, True])
def test_one_far_row_moves_no_figure_of_least_squares(where, is_scored):
    row = np.flatnonzero(clean().arrays["test_mask"] == is_scored)[0]
    analysis, keys = with_a_far_row(row, where, **CLOSED_FORMS), LINEARITY + GEOMETRY
    assert figures(analysis, keys) == pytest.approx(figures(clean(), keys), abs=0.03)
    assert np.flatnonzero(analysis.arrays["far_mask"]).tolist() == [row]
    assert "far_rows" in warning_codes(analysis) - warning_codes(clean())

    kept = with_a_far_row(row, where, only="linearity", far_rows="keep")
    assert min(figures(kept, LINEARITY).values()) < min(figures(clean(), LINEARITY).values()) - 0.1


def test_analyses_with_and_without_a_far_row_are_paired():
    both = {"clean": clean(), "far": with_a_far_row(7, "embedding", **CLOSED_FORMS)}
    differences = compjax.compare(both).differences.groupby("key").first()
    for key in ("factorization.r2", "linearity.reverse_r2"):
        low, high = differences.low[key], differences.high[key]
        assert low < 0 < high
        assert high - low < np.ptp(clean()[f"intervals.{key}"])


@pytest.mark.slow
@pytest.mark.parametrize("where", ["embedding", "label"])
def test_one_far_row_does_not_move_ridge(where):
    usual = compjax.analyze(*analyses.with_depth(), **RIDGE)["ridge.r2"]
    assert with_a_far_row(7, where, **RIDGE)["ridge.r2"] == pytest.approx(usual, abs=0.02)
    assert with_a_far_row(7, where, far_rows="keep", **RIDGE)["ridge.r2"] < usual - 0.3


def test_a_rare_loud_value_is_an_effect_and_no_far_row():
    labels = np.vstack([full_grid((3, 4), repeats=10), [[3, 0], [3, 1], [3, 2], [3, 3]]])
    embeddings = additive(labels, 10, noise=0.3)
    embeddings[labels[:, 0] == 3] += 100
    assert far_rows(embeddings, np.arange(124)).tolist() == [120, 121, 122, 123]
    analysis = compjax.analyze(embeddings, named(labels), only="linearity")
    assert "far_rows" not in warning_codes(analysis)


def test_the_farthest_row_hides_no_other():
    rows = np.random.default_rng(0).normal(size=(100, 5))
    rows[3] += 1e6
    rows[4] += 30
    assert far_rows(rows, np.arange(100)).tolist() == [3, 4]


def test_ordinary_data_have_no_far_rows():
    rng = np.random.default_rng(0)
    for dim in (1, 2, 50):
        for _ in range(50):
            assert not len(far_rows(rng.normal(size=(200, dim)), np.arange(200)))
    mostly_zero = rng.random(1000) * (np.arange(1000) < 60)
    doses = np.repeat(2.0 ** np.r_[:20, 30], 5 + 20 * (np.arange(21) == 20))
    assert not len(far_numbers(mostly_zero))
    assert not len(far_numbers(doses))


def of_any_size(size):
    embeddings, labels = analyses.with_depth()
    options = {"domain": "style", "keep_weights": True, **analyses.QUICK}
    return compjax.analyze(size * embeddings, labels | {"style": analyses.STYLE}, **options)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_an_analysis_of_huge_or_tiny_embeddings_is_the_usual_one(size, tmp_path):
    usual, other = of_any_size(1), of_any_size(size)
    keys = [*LINEARITY, *GEOMETRY, "ridge.r2", "transfer.accuracy", "composition.twin_accuracy"]
    assert figures(other, keys) == pytest.approx(figures(usual, keys), abs=1e-3)
    assert other["across"][1]["cosine"] == pytest.approx(usual["across"][1]["cosine"], abs=1e-3)
    # In the embeddings' units, it is too large or too small for float64.
    assert other["ridge.alpha"] is None
    weights = [analysis.weights(0).weights["color"] for analysis in (usual, other)]
    np.testing.assert_allclose(size * weights[1], weights[0], atol=0.01)
    other.save(tmp_path / "out")
    assert compjax.load(tmp_path / "out")["transfer.accuracy"] == other["transfer.accuracy"]


CODES = np.column_stack([*toy()[1].values()])
FACTORS = one_hot(CODES)
METRICS = {
    "r2": lambda rows: metrics.factorization_r2(rows, CODES),
    "projected": lambda rows: metrics.projected_r2(rows, CODES, rows[:9]),
    "cosine": lambda rows: metrics.orthogonality(metrics.fit_factors(rows, CODES)).across,
    "ranks": lambda rows: metrics.factor_ranks(metrics.fit_factors(rows, CODES)),
    "angles": lambda rows: metrics.principal_angles(metrics.fit_factors(rows, CODES))[0, 1],
    "predicted": lambda rows: metrics.fit_factors(rows, CODES).predict(CODES[0]) / rows[0],
    "pairs": lambda rows: metrics.held_out_additivity(rows, CODES).r2,
    "variance": lambda rows: metrics.variance_split(rows, CODES),
    "interaction": lambda rows: metrics.interactions(rows, CODES)[0].share,
    "linearity": lambda rows: metrics.linearity(rows, FACTORS)[:5],
    "transfer": lambda rows: metrics.probe_transfer(rows[::2], FACTORS[::2], rows, FACTORS),
    "factors": lambda rows: metrics.probe_transfer(FACTORS[::2], rows[::2], FACTORS, rows),
    "directions": lambda rows: metrics.direction_cosine(rows.reshape(24, 4, 10), sizes=(4,)),
    "divisible": lambda rows: metrics.divisible(rows[:9], np.zeros(9), CODES, sizes=(4, 3, 2)),
}


@pytest.mark.parametrize("size", [1e-200, 1e200])
@pytest.mark.parametrize("name", METRICS)
def test_a_metric_of_huge_or_tiny_embeddings_is_the_usual_one(name, size):
    embeddings, metric = toy()[0], METRICS[name]
    np.testing.assert_allclose(metric(size * embeddings), metric(embeddings), rtol=1e-6)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_what_must_stay_in_its_own_units_is_refused_at_such_a_size(size):
    embeddings, labels = toy()
    with pytest.raises(InputError, match="cannot be squared"):
        metrics.linearity(embeddings, size * FACTORS)
    with pytest.raises(InputError, match="as in 'noise', cannot be squared"):
        with_units(size, only="linearity", label_scale="raw")
    with pytest.raises(InputError, match="float32 cannot hold"):
        compjax.analyze(size * embeddings, labels, readout="paper", **RIDGE)
