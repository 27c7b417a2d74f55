"""Each planted fault gets its verdict, and each verdict's advice helps."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from scipy.optimize import brentq

from compjax.report.composition import VERDICTS
from tests.planted import Planting, compose, first_direction

ENCODERS_FAULTS = {"interaction", "overlap"}


def lines_ten_degrees_apart(p):
    angle = np.radians(10)
    return p.in_first_columns(p.a + p.b * np.cos(angle), p.b * np.sin(angle)) + 0.15 * p.noise()


def xor(p):
    return 5 * p.in_first_columns(p.a ^ p.b, p.b) + p.noise()


def one_hot_codes(p):
    return np.hstack([np.eye(6)[p.a], np.eye(6)[p.b]]) + 0.6 * p.noise(12)


def second_concept_alone(p):
    return p.factors(p.b) + p.noise()


# The accuracies (seen, hint, unseen, factor, twin, orthogonal) are from independent trials with
# NumPy and scikit-learn, on other draws. None is given where those had more rows.
REFERENCES = {
    "a bag of words": (
        {},
        lambda p: p.bag_of_words() + 0.1 * p.noise(),
        (0.80, 0.33, 0.36, 0.54, 0.53, 1.00),
        "overlap",
    ),
    "lines 10 degrees apart": (
        {},
        lines_ten_degrees_apart,
        (0.47, 0.33, 0.31, 0.36, 0.39, 0.99),
        "overlap",
    ),
    "an absent concept": (
        {},
        second_concept_alone,
        (0.32, 0.33, 0.01, 0.12, 0.15, 0.14),
        "unreadable",
    ),
    "an absent concept on 2 x 2": (
        {"values": 2},
        second_concept_alone,
        (0.68, 0.67, 0.00, None, None, None),
        "unreadable",
    ),
    "xor": ({"values": 2}, xor, (0.95, 0.67, 0.00, 0.00, None, None), "interaction"),
    "a lookup table": (
        {"values": 5},
        lambda p: p.lookup_table() + 0.5 * p.noise(),
        (1.00, 0.38, 0.12, 0.12, 1.00, 1.00),
        "interaction",
    ),
    "additive and noisy": (
        {},
        lambda p: p.additive() + 3 * p.noise(),
        (0.80, 0.33, 0.58, 0.73, 0.73, 0.73),
        "readout",
    ),
    "one-hot codes": ({"rows": 60}, one_hot_codes, (0.69, 0.33, 0.46, 0.63, 0.63, 0.62), "readout"),
}


@pytest.mark.parametrize(
    ("grid", "make", "accuracies", "verdict"), REFERENCES.values(), ids=REFERENCES
)
def test_reference_cases(grid, make, accuracies, verdict):
    planting = Planting(**grid)
    found = first_direction(make(planting), planting.labels)
    assert found["verdict"] == verdict
    names = ("seen", "hint", "unseen", "factor", "twin", "orthogonal")
    for name, accuracy in zip(names, accuracies, strict=True):
        if accuracy is not None:
            assert found[f"{name}_accuracy"] == pytest.approx(accuracy, abs=0.1), name


@pytest.mark.slow
def test_factors_within_three_shared_directions():
    """How much the readout loses besides depends on the planted vectors, so several are drawn."""
    found = []
    for seed in range(7):
        p = Planting(seed=seed)
        found.append(
            first_direction(p.in_first_columns(p.additive(3)) + 0.05 * p.noise(), p.labels)
        )
    assert all(ENCODERS_FAULTS & set(direction["causes"]) == {"overlap"} for direction in found)
    assert Counter(direction["verdict"] for direction in found).most_common(1)[0][0] == "overlap"


def test_an_interaction_among_outlying_rows():
    p = Planting()
    embeddings = p.additive() + p.lookup_table() + 1.5 * p.outlying_noise()
    plain = first_direction(embeddings, p.labels, shrinkage=0.02)
    assert plain["verdict"] == "interaction"
    # By default the factor readout distrusts far rows. It recovers more, and as much as is left.
    default = first_direction(embeddings, p.labels)
    assert default["factor_accuracy"] > plain["factor_accuracy"] + 0.03
    assert default["verdict"] in ("interaction", "mixed")
    assert set(default["causes"]) == {"interaction", "readout"}


def test_without_noise():
    p = Planting()
    assert first_direction(p.additive(), p.labels)["verdict"] in ("transfers", "readout")
    words = first_direction(p.bag_of_words(), p.labels, readout="factor")
    assert words["verdict"] == "overlap"
    # Both words are known but not their order, unless they are the same: (6 + 30 / 2) / 36.
    assert words["unseen_accuracy"] == pytest.approx(7 / 12, abs=0.03)


def test_four_rows_prove_nothing():
    p = Planting(values=2, rows=1)
    found = first_direction(p.additive(), p.labels, readout="factor")
    assert (found["unseen_accuracy"], found["verdict"]) == (1, "inconclusive")


@pytest.mark.slow
def test_outlying_rows_neither_make_nor_hide_an_interaction():
    p = Planting()
    additive, interaction = p.additive(), 1.5 * p.lookup_table()
    clean, outlying = 1.5 * p.noise(), 1.5 * p.outlying_noise()
    found = first_direction(additive + outlying, p.labels)
    assert not ENCODERS_FAULTS & set(found["causes"])
    assert found["interaction_loss"] == pytest.approx(0, abs=0.02)
    truth = first_direction(additive + interaction + clean, p.labels)["interaction_loss"]
    found = first_direction(additive + interaction + outlying, p.labels)
    assert truth > 0.25
    assert found["interaction_loss"] == pytest.approx(truth, abs=0.05)


def test_an_interaction_in_columns_that_no_readout_needs_costs_nothing():
    p = Planting()
    embeddings = p.additive() + 0.5 * p.noise()
    embeddings[:, :3] = 50 * p.lookup_table(3)
    found = first_direction(embeddings, p.labels)
    assert found["factor_accuracy"] > 0.98
    assert "interaction" not in found["causes"]


def test_loud_columns_of_noise_cost_nothing():
    p = Planting()
    embeddings = p.additive() + 0.5 * p.noise()
    embeddings[:, :3] = 300 * p.noise(3)
    found = first_direction(embeddings, p.labels)
    assert found["unseen_accuracy"] > 0.95
    assert found["factor_accuracy"] > 0.99


def test_a_reversed_concept_is_not_averaged_with_a_sound_one():
    p = Planting(values=2)
    analysis = compose(p.in_first_columns(10 * (p.a ^ p.b), 20 * p.b) + p.noise(), p.labels)
    reversed_one, sound = analysis["composition.directions"]
    assert reversed_one["unseen_accuracy"] < 0.05 < 0.9 < sound["unseen_accuracy"]
    assert reversed_one["cross_condition_accuracy"] < 0.1
    assert not reversed_one["has_own_effect"]
    assert analysis["composition.pairs"][0]["verdict"] == "interaction"
    assert "recovers" not in analysis.summary().partition("b across a")[0]

    absent = first_direction(second_concept_alone(p), p.labels)
    assert absent["cross_condition_accuracy"] == pytest.approx(0.5, abs=0.12)
    additive = first_direction(p.additive() + p.noise(), p.labels)
    assert additive["verdict"] == "transfers"


@pytest.mark.slow
@pytest.mark.parametrize("grid", [{}, {"values": 2}], ids=["6 x 6", "2 x 2"])
def test_pure_noise_is_never_readable(grid):
    for seed in range(5):
        p = Planting(**grid, seed=seed)
        for direction in compose(p.noise(), p.labels)["composition.directions"]:
            assert direction["verdict"] in ("unreadable", "inconclusive")
            assert not direction["has_own_effect"]
            assert not direction["causes"]


@pytest.mark.slow
def test_two_causes_of_one_size_are_mixed():
    p = Planting(values=4, rows=60)
    words, interaction, noise = 3 * np.eye(4), p.lookup_table(4), p.noise(4)

    @cache
    def found_at(strength):
        # Shorter vectors for `b` hide `a` only in part, so an interaction has something to spoil.
        embeddings = words[p.a] + 0.7 * words[p.b] + strength * interaction + 0.5 * noise
        return first_direction(embeddings, p.labels, readout="factor")

    def lead(strength):
        return found_at(strength)["interaction_loss"] - found_at(strength)["overlap_loss"]

    found = found_at(brentq(lead, 0, 3, xtol=0.05))
    assert found["verdict"] == "mixed"
    assert set(found["causes"]) == ENCODERS_FAULTS


@pytest.mark.slow
class TestAdvice:
    def test_readout(self):
        p = Planting()
        embeddings = p.additive() + 3 * p.noise()
        before = first_direction(embeddings, p.labels)
        assert "--readout factor" in VERDICTS[before["verdict"]].advice
        after = first_direction(embeddings, p.labels, readout="factor")
        gain = after["unseen_accuracy"] - before["unseen_accuracy"]
        assert gain >= before["intervals"]["readout_loss"][0] > 0.1

    @pytest.mark.parametrize("fault", ["interaction", "overlap"])
    def test_the_encoders_faults_need_another_encoder_and_not_more_rows(self, fault):
        def found(rows, *, mended=False):
            p = Planting(rows=rows)
            if fault == "interaction":
                signal = p.additive() + (0 if mended else 2) * p.lookup_table()
            else:
                signal = p.additive() if mended else p.bag_of_words()
            return first_direction(signal + 0.5 * p.noise(), p.labels, readout="factor")

        before = found(20)
        assert before["verdict"] == fault
        assert "another layer or encoder" in VERDICTS[fault].advice
        assert found(60)["unseen_accuracy"] < before["unseen_accuracy"] + 0.05
        assert found(20, mended=True)["verdict"] == "transfers"

    def test_noise(self):
        def found(rows):
            p = Planting(values=4, rows=rows)
            return first_direction(p.additive() + 4.5 * p.noise(), p.labels, readout="factor")

        before, after = found(40), found(640)
        assert before["verdict"] == "noise"
        assert "more rows" in VERDICTS["noise"].advice
        assert after["train_rows"] == 16 * before["train_rows"]
        assert after["unseen_accuracy"] > before["unseen_accuracy"] + 0.1
        assert after["verdict"] == "transfers"

    def test_unreadable(self):
        p = Planting()
        embeddings = p.additive() + p.noise()
        misaligned = {"a": p.rng.permutation(p.a), "b": p.b}
        assert first_direction(embeddings, misaligned)["verdict"] == "unreadable"
        assert "Check its labels" in VERDICTS["unreadable"].advice
        assert first_direction(embeddings, p.labels)["unseen_accuracy"] > 0.9
