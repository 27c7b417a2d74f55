"""Whole analyses of noise with copies or with subjects, and of data that is all copies."""

import numpy as np
import pytest

import compjax
from tests.references import additive, full_grid, named, warning_codes

pytestmark = pytest.mark.slow

QUICK = {"supports": 16, "controls": 4}
CODES = full_grid((3, 3), repeats=24)
ROWS = np.arange(len(CODES))
WIDTH = 128


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, WIDTH))


def with_copies(signal):
    return signal * additive(CODES, WIDTH) + noise(108)[ROWS // 2], named(CODES)


def with_subjects(signal):
    embeddings = signal * additive(CODES, WIDTH) + noise(72)[ROWS // 3] + 0.3 * noise(216, seed=1)
    return embeddings, named(CODES) | {"patient_id": ROWS // 3}


def with_one_large_subject_a_cell(signal):
    patient = ROWS // 24 * 24 + np.minimum(ROWS % 24, 11)
    embeddings = signal * additive(CODES, WIDTH) + noise(216)[patient] + 0.3 * noise(216, seed=1)
    return embeddings, named(CODES) | {"patient_id": patient}


def verdicts(analysis):
    return {pair["verdict"] for pair in analysis["composition.pairs"]}


@pytest.mark.parametrize(
    ("make", "turned_off"),
    [(with_copies, {"copies": "ignore"}), (with_subjects, {"group": "none"})],
)
def test_noise_is_at_chance(make, turned_off):
    analysis = compjax.analyze(*make(0), **QUICK)
    # Seen combinations favour some values, so guessing among them beats a third.
    independent = compjax.analyze(noise(216), named(CODES), only="composition")
    assert analysis["composition.seen_accuracy"] < independent["composition.seen_accuracy"] + 0.1
    assert analysis["transfer.iid_accuracy"] < 0.45
    assert analysis["linearity.forward_r2"] < 0.05
    assert analysis["factorization.r2"] < 1.5 * analysis["baselines.factorization.r2"]
    assert "interaction" not in verdicts(analysis)
    assert warning_codes(analysis) & {"copies", "found_group"}

    leaky = compjax.analyze(*make(0), only="composition", **turned_off)
    assert leaky["composition.seen_accuracy"] > 0.6


@pytest.mark.parametrize("make", [with_copies, with_subjects, with_one_large_subject_a_cell])
def test_additive_data_is_not_blamed_on_an_interaction(make):
    analysis = compjax.analyze(*make(0.25), only="composition")
    assert analysis["composition.seen_accuracy"] > 0.6
    assert "interaction" not in verdicts(analysis)
    low, high = analysis["intervals.composition.interaction_loss"]
    assert low <= 0 <= high


def test_coin_flips_with_copies_are_at_chance_in_folds_and_across_domains():
    flips = np.random.default_rng(0).integers(2, size=108)[ROWS // 2]
    labels = {"flip": flips, "site": ROWS % 2}
    options = {"domain": "site", "only": "readouts,across", "permutations": 19, "supports": 5}
    analysis = compjax.analyze(with_copies(0)[0], labels, controls=0, **options)
    assert analysis["transfer.accuracy"] < 0.62
    assert analysis["null.p_value"] > 0.05
    assert all(entry["accuracy"] < 0.62 for entry in analysis["across"])


def test_the_learning_curve_scores_no_subject_that_it_trained_on():
    # Each patient has one color and is seen with every shape, so held-out cells show them again.
    patient = 24 * CODES[:, 0] + ROWS % 24
    embeddings = noise(72)[patient] + 0.3 * noise(216, seed=1)
    labels = named(CODES) | {"patient_id": patient}
    found, leaky = (
        compjax.plan(embeddings, labels, sizes=[6], **options).curve["accuracy"]
        for options in ({}, {"group": "none"})
    )
    assert found.max() < 0.4 < leaky.min()


def test_noise_free_and_order_blind_embeddings_have_seen_rows():
    planted = compjax.analyze(additive(CODES, WIDTH), named(CODES), only="composition")
    assert planted["composition.seen_accuracy"] == pytest.approx(1)
    assert "Equal rows with equal labels: 207" in planted.report()

    order_blind = noise(3)[CODES].sum(axis=1)
    analysis = compjax.analyze(order_blind, named(CODES), only="composition")
    assert 0.5 < analysis["composition.seen_accuracy"] < 1
    assert not analysis["data.copies_merged"]
