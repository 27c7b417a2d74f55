import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from compjax import InputError, metrics
from tests.references import additive, full_grid, one_hot, rotation

SIZES = (4, 3, 3)
GRID = full_grid(SIZES)


def centred_factors(dim=12):
    parts = np.split(np.random.default_rng(0).normal(size=(10, dim)), [4, 7])
    return [part - part.mean(axis=0) for part in parts]


def test_an_additive_orthogonal_grid_scores_one_and_zero():
    embeddings = one_hot(GRID) @ rotation(10) + 5
    factors = metrics.fit_factors(embeddings, GRID)
    assert metrics.factorization_r2(embeddings, GRID) == pytest.approx(1, abs=1e-12)
    assert metrics.projected_r2(embeddings, GRID, rotation(10)) == pytest.approx(1, abs=1e-12)
    # Each concept is a regular simplex.
    simplices = np.diag([1 / 3, 1 / 2, 1 / 2])
    np.testing.assert_allclose(metrics.orthogonality(factors).matrix, simplices, atol=1e-12)
    assert metrics.factor_ranks(factors) == [3, 2, 2]
    for degrees in metrics.principal_angles(factors).values():
        np.testing.assert_allclose(degrees, 90)


@pytest.mark.parametrize("design", ["unbalanced", "cross"])
def test_factors_are_recovered_and_predict_unseen_cells(design):
    rng = np.random.default_rng(0)
    if design == "cross":
        labels = GRID[(GRID != 0).sum(axis=1) <= 1]
    else:
        labels = np.repeat(rng.permutation(GRID)[:20], rng.geometric(0.2, 20), axis=0)
    true = np.concatenate(centred_factors())
    factors = metrics.fit_factors(one_hot(labels) @ true + 7, labels)
    np.testing.assert_allclose(np.concatenate(factors.factors), true, atol=1e-10)
    np.testing.assert_allclose(factors.predict(GRID), one_hot(GRID) @ true + 7, atol=1e-10)
    assert factors.design_rank == 8


def test_confounded_concepts_predict_only_the_cells_that_they_determine():
    labels = np.array([[0, 0], [0, 1], [1, 0], [2, 2]])
    true = np.random.default_rng(0).normal(size=(6, 3))
    factors = metrics.fit_factors(one_hot(labels) @ true, labels)
    determined, undetermined = factors.predict([[1, 1], [0, 2]])
    np.testing.assert_allclose(determined, true[1] + true[4])
    assert np.isnan(undetermined).all()
    assert factors.design_rank == 4


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_r2_is_scikit_learns_at_any_scale(scale):
    labels = np.random.default_rng(0).integers(0, SIZES, (90, 3))
    embeddings, design = additive(labels, 20, noise=2), one_hot(labels)
    weights = np.random.default_rng(1).normal(size=(10, 20))

    def expected(values):
        fitted = LinearRegression().fit(design, values).predict(design)
        return pytest.approx(r2_score(values, fitted, multioutput="variance_weighted"), abs=1e-10)

    differences = np.vstack([part[1:] - part[0] for part in np.split(weights, [4, 7])])
    whitened = np.linalg.qr((embeddings - embeddings.mean(axis=0)) @ differences.T)[0]
    assert metrics.factorization_r2(scale * embeddings, labels) == expected(embeddings)
    assert metrics.projected_r2(scale * embeddings, labels, weights / scale) == expected(whitened)


def test_uncentred_readout_rows_cap_projected_r2_at_q_over_values():
    labels = full_grid((6, 6, 2, 3, 3))
    embeddings = additive(labels, 64, noise=1e-3)
    weights = np.linalg.lstsq(embeddings - embeddings.mean(axis=0), one_hot(labels), rcond=1e-2)[0]
    weights = weights.T + 1e-3 * np.random.default_rng(0).normal(size=(20, 64))
    assert metrics.projected_r2(embeddings, labels, weights) == pytest.approx(1, abs=1e-4)
    published = metrics.projected_r2(embeddings, labels, weights, centre=False)
    assert published == pytest.approx(15 / 20, abs=1e-4)


def test_ordered_values_on_two_lines_give_the_lines_angle():
    labels = full_grid((3, 5))
    factors = metrics.fit_factors(labels @ [[1, 0], [0.5, np.sqrt(0.75)]], labels)
    # The middle values' factors are 0, and take no part.
    np.testing.assert_allclose(metrics.orthogonality(factors).matrix, [[1, 0.5], [0.5, 1]])
    np.testing.assert_allclose(metrics.principal_angles(factors)[0, 1], [60])
    assert metrics.factor_ranks(factors) == [1, 1]


def test_a_concept_that_the_embeddings_ignore_has_no_direction():
    factors = metrics.fit_factors(one_hot(GRID[:, :2]), GRID)
    assert np.isnan(metrics.orthogonality(factors).matrix[2]).all()
    assert metrics.orthogonality(factors).across == pytest.approx(0, abs=1e-12)
    assert metrics.factor_ranks(factors) == [3, 2, 0]


def test_the_rank_counts_components_up_to_a_share_of_the_variance():
    signs = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    factors = metrics.fit_factors(signs * np.sqrt([0.8, 0.16, 0.04]), np.arange(4))
    np.testing.assert_allclose(metrics.factor_spectra(factors)[0].shares, [0.8, 0.16, 0.04])
    assert [metrics.factor_ranks(factors, variance=v) for v in (0.8, 0.95, 1.0)] == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("embeddings", "labels", "message"),
    [
        ([[0.0], [np.nan]], [0, 1], "NaN or infinity in embeddings"),
        ([[0.0], [1.0]], [0, 1, 1], r"needs shape \(2, columns\)"),
        ([[0.0], [1.0]], [0.5, 1], "whole numbers"),
        ([[0.0], [1.0]], [0, 2], "skips some codes"),
        ([["a"], ["b"]], [0, 1], "real numbers"),
    ],
)
def test_bad_arrays_are_refused(embeddings, labels, message):
    with pytest.raises(InputError, match=message):
        metrics.fit_factors(embeddings, labels)
