"""Large supports, very wide embeddings, and data of a nearby size."""

import numpy as np
import pytest

import compjax
from compjax.numerics import features
from compjax.sweep import kernels, plan, progress
from compjax.sweep.runner import Runner
from tests.references import additive, full_grid, named, normalised, sklearn_posteriors
from tests.sweep.runs import EMBEDDINGS, analyze

pytestmark = pytest.mark.slow

OPTIONS = {"only": "readouts", "controls": 0}


@pytest.fixture
def masked(monkeypatch):
    monkeypatch.setattr(plan, "_is_cheaper_masked", lambda work, _: work.shares_rows)


@pytest.mark.usefixtures("masked")
def test_supports_that_share_one_matrix_reach_scikit_learns_optimum():
    labels = full_grid((2, 3), repeats=30)[10:]
    embeddings = additive(labels, 10, 2.0) + 50
    options = {"rule": "size:4", "supports": 15, "weight": "classes", "keep_weights": True}
    analysis = compjax.analyze(embeddings, named(labels), **options, **OPTIONS)
    assert analysis["readouts.converged"] == analysis["readouts.fits"]
    assert analysis["readouts.absent_values"]
    for j in range(15):
        train = analysis.support(j)
        weights = [1 / np.bincount(codes)[codes] for codes in labels[train].T]
        expected = sklearn_posteriors(normalised(embeddings), labels, train, 1e-4, weights)
        found = analysis.weights(j).posteriors(embeddings).values()
        assert np.abs(np.hstack([*found]) - np.hstack(expected)).max() < 1e-3


def test_shuffled_labels_give_one_null_whether_rows_are_gathered_or_masked(request):
    gathered = analyze(permutations=5).arrays["null_accuracies"]
    request.getfixturevalue("masked")
    np.testing.assert_allclose(
        analyze(permutations=5).arrays["null_accuracies"], gathered, atol=0.01
    )


def test_data_of_a_nearby_size_reuse_the_compiled_code():
    def compiled_after(rows):
        labels = full_grid((3, 2), repeats=10)[:rows]
        # With more columns than rows, the number of principal axes changes too.
        compjax.analyze(additive(labels, 100, 2.0), named(labels), rule="folds:2", **OPTIONS)
        return [k.__wrapped__._cache_size() for k in (kernels.fit_chunk, kernels.tally_chunk)]

    assert compiled_after(56) == compiled_after(53)


@pytest.mark.parametrize("rank", [3, 10])
def test_very_wide_embeddings_are_turned_exactly(rank, monkeypatch):
    monkeypatch.setattr(features, "_WIDEST_DECOMPOSED", 8)
    monkeypatch.setattr(features, "_LEADING_AXES", 4)
    rng = np.random.default_rng(0)
    embeddings = (EMBEDDINGS[:, :rank] / 3.0 ** np.arange(rank)) @ rng.normal(size=(rank, 40))
    prepared, scaled = (
        features.prepare_features(embeddings, dtype="float64"),
        normalised(embeddings),
    )
    assert prepared.values.shape[1] == (rank if rank < 4 else 40)
    np.testing.assert_allclose(prepared.values @ prepared.axes.T, scaled, atol=1e-12)
    np.testing.assert_allclose(scaled @ prepared.axes, prepared.values, atol=1e-12)
    lengths = np.linalg.norm(prepared.values[:, :2], axis=0)
    np.testing.assert_allclose(lengths, np.linalg.svdvals(scaled)[:2], rtol=0.01)


def test_very_wide_embeddings_give_the_weights_and_geometry_of_narrow_ones(monkeypatch):
    labels = full_grid((2, 3), repeats=10)
    embeddings = additive(labels, 40, 2.0) + 5
    options = {"rule": "folds:3", "keep_weights": True, "controls": 0}
    narrow = compjax.analyze(embeddings, named(labels), **options)
    monkeypatch.setattr(features, "_WIDEST_DECOMPOSED", 8)
    monkeypatch.setattr(features, "_LEADING_AXES", 4)
    assert not isinstance(features.prepare_features(embeddings).axes, np.ndarray)
    wide = compjax.analyze(embeddings, named(labels), **options)
    for j in range(3):
        expected = sklearn_posteriors(normalised(embeddings), labels, wide.support(j), 1e-4)
        found = wide.weights(j).posteriors(embeddings).values()
        assert np.abs(np.hstack([*found]) - np.hstack(expected)).max() < 1e-3
    for name in ("factors", "factor_mean"):
        np.testing.assert_allclose(wide.arrays[name], narrow.arrays[name], atol=1e-4)


@pytest.mark.usefixtures("masked")
@pytest.mark.parametrize(("supports", "pilots"), [(16, 0), (200, 1)])
def test_supports_that_all_step_together_need_no_pilot(supports, pilots, monkeypatch):
    calls, fit_each = [], Runner.fit_each
    monkeypatch.setattr(Runner, "fit_each", lambda *args: calls.append(1) or fit_each(*args))
    labels = full_grid((4, 4), repeats=50)
    options = {"rule": "fraction:0.5", "supports": supports}
    compjax.analyze(additive(labels, 100, 2.0), named(labels), **options, **OPTIONS)
    assert len(calls) == pilots


def test_a_slow_drawing_of_supports_says_how_far_it_is(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_SILENT_SECONDS", -1)
    with caplog.at_level("INFO", "compjax"):
        analyze()
    assert "Supports drawn: 36 of 37." in caplog.text
