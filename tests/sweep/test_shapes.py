"""Supports as weights or as gathered rows, blocks of rows, and the code that sweeps share."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import compjax
from compjax import compiling, progress, sweep
from compjax.concepts import splitting
from compjax.numerics.features import FeatureViews, prepare_features
from compjax.readouts import Logistic, Means
from compjax.sweep.tallies.outcomes import Outcomes
from tests.references import additive, full_grid, named, normalised, sklearn_posteriors
from tests.sweep.runs import COLUMNS, EMBEDDINGS, analyze, programs

pytestmark = pytest.mark.slow

OPTIONS = {"only": "readouts", "controls": 0}


class Gathering(Logistic):
    shares_rows = False


def fittings(launches):
    return [launch.static["fitting"] for launch in launches.values() if "fitting" in launch.static]


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_supports_that_share_one_matrix_reach_scikit_learns_optimum(platform):
    labels = full_grid((2, 3), repeats=30)[10:]
    embeddings = additive(labels, 10, 2.0) + 50
    options = {"rule": "size:4", "supports": 15, "weight": "classes", "keep_weights": True}
    with compiling.as_if_on(platform), programs() as launches:
        analysis = compjax.analyze(embeddings, named(labels), chunk_size=8, **options, **OPTIONS)
    assert [fitting.gathered_rows for fitting in fittings(launches)] == [None]
    assert analysis["readouts.converged"] == analysis["readouts.fits"]
    assert analysis["readouts.absent_values"]
    for j in range(15):
        train = analysis.support(j)
        weights = [1 / np.bincount(codes)[codes] for codes in labels[train].T]
        expected = sklearn_posteriors(normalised(embeddings), labels, train, 1e-4, weights)
        found = analysis.weights(j).posteriors(embeddings).values()
        assert np.abs(np.hstack([*found]) - np.hstack(expected)).max() < 1e-3


def test_shuffled_labels_give_one_null_whether_rows_are_gathered_or_masked():
    with programs() as launches:
        masked = analyze(permutations=5, weight="classes")
        gathered = analyze(permutations=5, weight="classes", readout=Gathering())
    assert {fitting.gathered_rows is None for fitting in fittings(launches)} == {True, False}
    np.testing.assert_allclose(
        masked.arrays["null_accuracies"], gathered.arrays["null_accuracies"], atol=0.01
    )


def test_all_sections_of_a_small_analysis_share_one_logistic_fit():
    with programs() as launches:
        analysis = compjax.analyze(EMBEDDINGS, COLUMNS, permutations=2, report=False)
    assert analysis["composition.pairs"]
    learners = [launch.arguments[0].name for launch in launches.values()]
    # The factor readout is fitted by NumPy, and needs no program.
    assert learners == ["Logistic"]


def test_data_of_a_nearby_size_reuse_the_compiled_code():
    def programs_for(rows):
        labels = full_grid((3, 2), repeats=10)[:rows]
        # With more columns than rows, the number of principal axes changes too.
        with programs() as launches:
            compjax.analyze(additive(labels, 100, 2.0), named(labels), rule="folds:2", **OPTIONS)
        return set(launches)

    assert programs_for(56) == programs_for(53)


class Rows(sweep.Tally):
    def update(self, block):
        return sweep.Counts({"any": block.scored.any(axis=1)}, {"times": block.scored.sum(axis=0)})


def test_unpadded_rows_that_fill_no_whole_blocks_count_once_each():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, (33_001, 1))
    embeddings = rng.standard_normal((len(labels), 256), np.float32) + labels.astype("f") / 10
    roles = rng.choice([0, 1, 2], (3, len(labels)), p=[0.5, 0.01, 0.49])
    tasks = {"task": sweep.Task(Means(), FeatureViews(embeddings), labels, (2,))}
    tallies = {"transfer": sweep.Transfer(), "outcomes": Outcomes(), "readouts": sweep.Readouts()}
    setup = sweep.Setup(tasks, splitting.of_roles(roles), {"task": tallies | {"rows": Rows()}})
    assert setup.plan.rows == len(labels)
    assert setup.plan.rows % setup.plan.block_rows
    found = sweep.run(setup)["task"]

    weights, bias = found["readouts"]
    odds = (weights[:, 1] - weights[:, 0]) @ embeddings.T + (bias[:, 1] - bias[:, 0])[:, None]
    hits = ((odds > 0) == labels.T) & (roles == 2)
    np.testing.assert_allclose(found["outcomes"]["log_odds"][:, 0], odds, atol=1e-4)
    np.testing.assert_array_equal(found["rows"]["times"], np.sum(roles == 2, axis=0))
    assert found["rows"]["any"].tolist() == [-(-len(labels) // setup.plan.block_rows)] * 3
    table = found["transfer"].supports
    np.testing.assert_array_equal(table["held_out_rows"][:, 0], np.sum(roles == 2, axis=1))
    np.testing.assert_allclose(table["accuracy"][:, 0], hits.sum(1) / (roles == 2).sum(1), 1e-4)


def wide_embeddings(narrow):
    """The same rows, turned into more columns than are ever decomposed whole."""
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(2100, narrow.shape[1])))[0].T
    return narrow @ turn, turn


@pytest.mark.parametrize(("rank", "columns"), [(3, 3), (300, 2100)])
def test_very_wide_embeddings_are_turned_exactly(rank, columns):
    narrow = np.random.default_rng(0).normal(size=(1080, rank)) / np.arange(1, rank + 1)
    embeddings, _ = wide_embeddings(narrow)
    prepared = prepare_features(embeddings, dtype="float64")
    scaled = normalised(embeddings)
    assert prepared.values.shape[1] == columns
    np.testing.assert_allclose(prepared.values @ prepared.axes.T, scaled, atol=1e-12)
    np.testing.assert_allclose(scaled @ prepared.axes, prepared.values, atol=1e-12)
    lengths = np.linalg.norm(prepared.values[:, :2], axis=0)
    np.testing.assert_allclose(lengths, np.linalg.svdvals(normalised(narrow))[:2], rtol=0.01)


def test_very_wide_embeddings_give_the_weights_and_factors_of_narrow_ones():
    labels = full_grid((2, 3), repeats=180)
    narrow = additive(labels, 300, 2.0) + 5
    embeddings, turn = wide_embeddings(narrow)
    options = {"rule": "folds:2", "supports": 2, "keep_weights": True, "controls": 0}
    wide = compjax.analyze(embeddings, named(labels), only="readouts,geometry", **options)
    for j in range(2):
        expected = sklearn_posteriors(normalised(narrow), labels, wide.support(j), 1e-4)
        found = wide.weights(j).posteriors(embeddings).values()
        assert np.abs(np.hstack([*found]) - np.hstack(expected)).max() < 1e-3
    # On a balanced grid, a value's factor is its mean less the mean of all rows.
    means = [narrow[codes == value].mean(axis=0) for codes in labels.T for value in set(codes)]
    mean = narrow.mean(axis=0)
    np.testing.assert_allclose(wide.arrays["factors"], (means - mean) @ turn, atol=1e-4)
    np.testing.assert_allclose(wide.arrays["factor_mean"], mean @ turn, atol=1e-4)


@pytest.mark.parametrize(("supports", "shared_by"), [(16, 1), (200, 200)])
def test_supports_that_all_step_together_need_no_pilot(supports, shared_by):
    told = []

    class Listening(Means):
        shares_rows = True

        def prepare(self, pilot):
            told.append(pilot.supports)
            return self

    labels = np.column_stack([*COLUMNS.values()])
    masks = np.random.default_rng(0).random((supports, len(labels))) < 0.5
    with compiling.as_if_on("gpu"):
        sweep.run(Listening(), EMBEDDINGS, labels, masks, {"r": sweep.Readouts()}, chunk_size=16)
    assert told == [shared_by]


def test_a_slow_drawing_of_supports_says_how_far_it_is(monkeypatch, caplog):
    minutes = count(step=60)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    with caplog.at_level("INFO", "compjax"):
        analyze(rule="auto:cells")
    assert "Supports drawn: 35 of 37." in caplog.text
