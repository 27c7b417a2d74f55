"""What an analysis fits with, where the user gives neither `l2` nor `weight`."""

import numpy as np
import pytest

import compjax
from compjax.readouts import Logistic
from compjax.readouts.penalty import default_l2
from tests.references import (
    additive,
    full_grid,
    named,
    normalised,
    rotation,
    sklearn_posteriors,
    warning_codes,
)

LABELS = full_grid((4, 3), repeats=40)
ROWS = np.arange(len(LABELS))
PLAIN = additive(LABELS, 32, noise=1)
LOUD = np.hstack([1000 * np.random.default_rng(1).normal(size=(len(ROWS), 3)), PLAIN[:, 3:]])
LONG = additive(LABELS, 32, noise=1.5) * np.where(ROWS % 100 == 7, 500, 1)[:, None]
HALVES = np.where(ROWS % 2, "train", "test")


def analyze(embeddings, labels=LABELS, **options):
    columns = named(labels) | {"part": HALVES}
    return compjax.analyze(embeddings, columns, **{"split": "part", "only": "readouts"} | options)


def test_the_demo_keeps_the_usual_penalty():
    with np.load(compjax.demo_path()) as demo:
        assert default_l2(demo["embeddings"]) == 1e-4


@pytest.mark.parametrize("noise", [0, 1e-4, 0.01, 1])
@pytest.mark.parametrize("repeats", [1, 50])
def test_so_do_clean_embeddings_whose_first_axes_are_the_signal(repeats, noise):
    assert default_l2(additive(full_grid((4, 4), repeats), 64, noise)) == 1e-4


def test_the_penalty_ignores_offset_units_and_rotation():
    assert default_l2(1e150 * (LOUD @ rotation(32) + 5)) == default_l2(LOUD) < 1e-6


def test_the_penalty_is_that_of_the_scaled_embeddings():
    assert default_l2(LOUD, standardize=True) == 1e-4
    assert default_l2(LONG, unit_norm=True) == 1e-4 > default_l2(LONG)


def test_only_training_rows_decide_the_penalty():
    mixed = np.where((HALVES == "train")[:, None], PLAIN, LOUD)
    assert analyze(mixed)["settings.used_l2"] == 1e-4 > default_l2(mixed)


@pytest.mark.parametrize("embeddings", [LOUD @ rotation(32), LONG], ids=["loud", "long"])
def test_loud_directions_and_long_rows_do_not_silence_the_concepts(embeddings):
    found, usual = analyze(embeddings), analyze(embeddings, l2=1e-4)
    assert found["transfer.accuracy"] > 0.97 > usual["transfer.accuracy"]
    assert found["readouts.converged"] == found["readouts.fits"]
    assert found["settings.l2"] is None
    assert found["settings.used_l2"] == found["settings.readout_options.l2"] < 1e-4
    assert usual["settings.l2"] == usual["settings.used_l2"] == 1e-4


def test_an_instance_keeps_its_own_penalty():
    found = analyze(LOUD, readout=Logistic())
    assert found["settings.used_l2"] == 1e-4
    assert found["transfer.accuracy"] < 0.7


@pytest.mark.slow
def test_geometrys_readouts_have_the_default_penalty():
    def projected(**options):
        analysis = compjax.analyze(LOUD, named(LABELS), only="geometry", **options)
        return analysis["factorization.r2_projected"]

    assert projected() == projected(l2=default_l2(LOUD)) != projected(l2=1e-4)


@pytest.mark.slow
def test_auto_chooses_around_the_default():
    louder = LOUD * np.where(np.arange(32) < 3, 10, 1)
    assert analyze(louder, l2="auto", max_steps=200)["transfer.accuracy"] > 0.97
    assert analyze(louder, l2="auto:fixed", max_steps=200)["transfer.accuracy"] < 0.7


RARE = np.column_stack([ROWS % 30 < 2, LABELS[:, 1]]).astype(int)
FAINT = additive(RARE, 4, noise=1.5)


def test_where_balanced_accuracy_leads_the_fit_is_balanced():
    found, by_rows = analyze(FAINT, RARE), analyze(FAINT, RARE, weight="rows")
    assert "skewed_labels" in warning_codes(found)
    assert (found["settings.weight"], found["settings.used_weight"]) == (None, "classes")
    key = "per_concept.color.transfer.balanced_accuracy"
    assert found[key] > by_rows[key] + 0.1

    trained = HALVES == "train"
    weights = [1 / np.bincount(codes)[codes] for codes in RARE[trained].T]
    centred = FAINT - FAINT[trained].mean(axis=0)
    features = centred * normalised(FAINT[trained])[0, 0] / centred[trained][0, 0]
    expected = sklearn_posteriors(features, RARE, trained, 1e-4, weights)[0]
    np.testing.assert_allclose(found.weights(0).posteriors(FAINT)["color"], expected, atol=1e-3)


def test_even_labels_closed_forms_and_scored_rows_leave_the_weights_alone():
    assert analyze(PLAIN)["settings.used_weight"] == "rows"
    assert analyze(FAINT, RARE, readout="factor")["settings.used_weight"] == "rows"
    # The training rows have 35% of one value, and the test rows next to none.
    skewed_in_test = np.where(HALVES == "train", ROWS % 40 < 14, ROWS % 60 == 0)
    labels = np.column_stack([skewed_in_test, LABELS[:, 1]]).astype(int)
    found = analyze(FAINT, labels)
    assert "skewed_labels" in warning_codes(found)
    assert found["settings.used_weight"] == "rows"
