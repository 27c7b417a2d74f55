"""What the test of composition measures, on which supports, and how it adds up."""

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax.concepts import draw_supports
from compjax.concepts.combinations import MOST_SUPPORT_ROWS
from tests import analyses
from tests.planted import Planting, compose, first_direction
from tests.references import (
    additive,
    full_grid,
    named,
    normalised,
    sklearn_posteriors,
    toy,
    warning_codes,
)

LOSSES = [f"{name}_loss" for name in ("readout", "interaction", "overlap", "noise")]
ACCURACIES = [f"{name}_accuracy" for name in ("seen", "unseen", "factor", "twin", "orthogonal")]


def lookup_table(labels, dim=64, noise=0.5):
    """An unrelated vector for each combination of the first two concepts, and other factors."""
    joint = labels[:, 0] * (labels[:, 1].max() + 1) + labels[:, 1]
    return additive(np.column_stack([joint, labels[:, 2:]]), dim, noise)


def test_parallelism_tells_a_sum_from_a_lookup_table():
    p = Planting()
    for signal, cosine in ((p.additive(), 1), (p.lookup_table(), 0)):
        analysis = compose(signal + 0.5 * p.outlying_noise(), p.labels)
        assert analysis["composition.parallelism"] == pytest.approx(cosine, abs=0.06)
        assert analysis["composition.chance"] == pytest.approx(1 / 6)


@pytest.mark.slow
def test_one_pairs_lookup_table_is_blamed_on_that_pair_alone():
    labels = full_grid((6, 4, 4, 3), repeats=2)
    analysis = compose(lookup_table(labels), named(labels), supports=48)
    first, *others = analysis["composition.pairs"]
    assert (first["concepts"], first["verdict"]) == (["color", "shape"], "interaction")
    assert first["twin_accuracy"] > 0.95 > 0.3 > first["factor_accuracy"]
    for direction in analysis["composition.directions"][2:]:
        assert "interaction" not in direction["causes"]
    assert len(others) == 5


def test_the_headlines_are_means_of_directions_and_the_losses_add_up():
    found = analyses.plain(0.3)["composition"]
    for key in (*ACCURACIES, "hint_accuracy", "cross_condition_accuracy", "chance"):
        assert found[key] == pytest.approx(np.mean([each[key] for each in found["directions"]]))
        assert found[key] == pytest.approx(np.mean([each[key] for each in found["pairs"]]))
    for entry in (found, *found["directions"], *found["pairs"]):
        assert sum(entry[loss] for loss in LOSSES) == pytest.approx(1 - entry["unseen_accuracy"])
        assert entry["fall"] == pytest.approx(entry["seen_accuracy"] - entry["unseen_accuracy"])


def test_an_absent_concept_has_no_losses_and_nor_have_the_means_that_it_would_bend():
    p = Planting()
    analysis = compose(p.factors(p.b) + p.noise(), p.labels)
    absent, present = analysis["composition.directions"]
    assert absent["factor_accuracy"] > absent["unseen_accuracy"] + 0.06  # But not above chance.
    for loss in LOSSES:
        assert absent[loss] is absent["intervals"][loss] is None
        assert present[loss] == pytest.approx(0, abs=0.02)
    (pair,) = analysis["composition.pairs"]
    for loss in ("readout_loss", "noise_loss"):
        assert pair[loss] is pair["intervals"][loss] is None
        assert analysis[f"composition.{loss}"] is None
        assert loss not in analysis["intervals.composition"]
        assert f"composition.{loss}" in {warning["key"] for warning in analysis["warnings"]}
    assert analysis["composition.interaction_loss"] == pytest.approx(0, abs=0.02)
    assert analysis.table("composition.directions")["noise_loss"].isna().tolist() == [True, False]


def test_pure_noise_has_no_mean_loss_however_small():
    p = Planting()
    analysis = compose(p.noise(), p.labels)
    assert [analysis[f"composition.{loss}"] for loss in LOSSES] == [None] * 4


@pytest.mark.filterwarnings("ignore:.*(line search|Line Search|Rounding)")
def test_each_direction_is_scikit_learns_with_combinations_weighted_equally():
    embeddings, columns = toy()
    kept = np.random.default_rng(0).random(96) < 0.8
    embeddings, labels = embeddings[kept], np.column_stack([*columns.values()])[kept, :2]
    combination, scores = labels @ [3, 1], []
    for trained in draw_supports(labels, "auto", supports=16):
        fitted = sklearn_posteriors(normalised(embeddings), labels, trained, 1e-4)
        right = pd.DataFrame(np.column_stack([p.argmax(axis=1) for p in fitted]) == labels)
        is_seen = np.isin(combination, combination[trained])
        sides = is_seen & ~trained, ~is_seen
        # Any guess among the colours that a shape has been seen with is right once.
        hint = len(set(labels[sides[0], 1])) / len(set(combination[sides[0]]))
        means = [right[side].groupby(combination[side]).mean().mean() for side in sides]
        scores.append([*means, [hint, np.nan]])
    found = compose(embeddings, named(labels), supports=16)["composition.directions"]
    seen, unseen, hint = np.mean(scores, axis=0)
    assert [each["seen_accuracy"] for each in found] == pytest.approx(seen, abs=2e-3)
    assert [each["unseen_accuracy"] for each in found] == pytest.approx(unseen, abs=2e-3)
    assert found[0]["hint_accuracy"] == pytest.approx(hint[0])


def test_transfer_and_the_headline_come_from_the_same_readouts():
    options = {"supports": 30, "controls": 2}
    both = compjax.analyze(*toy(), only="readouts,composition", **options)
    assert both["readouts.rule"] == "combinations"
    assert both["composition.supports"] == both["readouts.supports"] == 30
    # The toy's cells are equally full, so rows and combinations weigh the same.
    unseen = both["composition.unseen_accuracy"]
    assert both["transfer.accuracy"] == pytest.approx(unseen, abs=1e-6)
    assert compose(*toy(), supports=30)["composition.unseen_accuracy"] == pytest.approx(unseen)

    other_rule = compjax.analyze(*toy(), only="readouts,composition", rule="cross", **options)
    assert other_rule["composition.supports"] == 3 * 32
    assert "random_split" not in warning_codes(both) | warning_codes(other_rule)


def test_a_support_takes_half_the_rows_of_its_combinations_up_to_the_cap():
    def trained_rows(rows):
        return draw_supports(full_grid((4, 4), repeats=rows), "auto", supports=2).sum(axis=1)

    assert list(trained_rows(500)) == [2000, 2000]
    assert list(trained_rows(2000)) == [MOST_SUPPORT_ROWS] * 2


@pytest.mark.slow
def test_over_the_budget_the_headline_estimates_the_mean_of_all_pairs():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=(450, 6))
    embeddings = lookup_table(labels, dim=48)
    columns = {f"c{i}": codes for i, codes in enumerate(labels.T)}
    options = {"readout": "factor", "supports": 8}
    truth = compose(embeddings, columns, pairs=15, **options)
    assert truth["composition.screened"] == []

    for seed in range(2):
        sampled = compose(embeddings, columns, pairs=8, seed=seed, **options)
        tested = [pair["concepts"] for pair in sampled["composition.pairs"]]
        assert (len(tested), sampled["composition.sampled_from"]) == (8, 15)
        assert set(np.ravel(tested)) == set(columns)
        assert sampled["composition.unseen_accuracy"] == pytest.approx(
            truth["composition.unseen_accuracy"], abs=0.08
        )
        everything = sampled["composition.directions"] + sampled["composition.screened"]
        blamed = {(e["concept"], e["other"]) for e in everything if e["verdict"] == "interaction"}
        assert blamed == {("c0", "c1"), ("c1", "c0")}
        assert "pairs_left_out" in warning_codes(sampled)


@pytest.mark.slow
def test_a_sample_of_unlike_pairs_has_a_wider_interval_than_its_pairs_alone():
    labels = full_grid((3, 3, 3, 3), repeats=3)
    embeddings = additive(labels[:, 1:], 32, 0.5)  # The first concept is absent.
    options = {"readout": "factor", "supports": 8}
    whole = compose(embeddings, named(labels), **options)
    sampled = compose(embeddings, named(labels), pairs=4, **options)
    low, high = sampled["intervals.composition.unseen_accuracy"]
    assert low < whole["composition.unseen_accuracy"] < high
    assert high - low > 3 * np.ptp(whole["intervals.composition.unseen_accuracy"])


def test_groups_within_combinations_do_not_pass_for_interactions():
    p = Planting(values=5)
    groups = np.arange(500) // 5
    embeddings = p.additive() + 0.5 * p.noise() + 3 * p.noise()[groups]
    grouped = compose(embeddings, p.labels | {"person": groups}, group="person")
    low, high = grouped["intervals.composition.interaction_loss"]
    assert low < 0 < high
    assert "interaction" in first_direction(embeddings, p.labels)["causes"]


@pytest.mark.slow
def test_few_wide_rows_do_not_pass_for_an_interaction():
    """A readout would cancel noise that a twin had merely copied from the residuals."""
    losses = []
    for seed in range(12):
        p = Planting(values=3, rows=8, seed=seed)
        embeddings = 0.3 * p.additive(128) + p.noise(128)
        losses.append(
            compose(embeddings, p.labels, readout="factor")["composition.interaction_loss"]
        )
    assert np.mean(losses) == pytest.approx(0, abs=0.03)


def test_a_continuous_label_that_follows_the_combinations_is_no_interaction():
    p = Planting()
    depth = p.lookup_table(1)[:, 0] + 0.3 * p.noise(1)[:, 0]
    embeddings = p.additive(10) + 4 * np.outer(depth, p.noise(10)[0]) + p.noise(10)
    known = first_direction(embeddings, p.labels | {"depth": depth}, continuous="depth")
    assert known["interaction_loss"] == pytest.approx(0, abs=0.02)


def test_one_row_a_cell_has_no_seen_rows_and_says_so():
    p = Planting(rows=1)
    analysis = compose(p.bag_of_words(), p.labels)
    assert analysis["composition.seen_accuracy"] is None
    assert analysis["composition.interaction_loss"] is None
    assert analysis["composition.pairs"][0]["verdict"] == "overlap"
    assert "no_repeats" in warning_codes(analysis)
    assert first_direction(p.additive(), p.labels, readout="factor")["verdict"] == "transfers"


@pytest.mark.slow
def test_only_targets_are_read():
    found = compose(*toy(), target="shape")["composition.directions"]
    assert [(e["concept"], e["other"]) for e in found] == [("shape", "color"), ("shape", "size")]
    everything = compose(*toy(), supports=48)["composition.directions"]
    assert found[0]["unseen_accuracy"] == pytest.approx(everything[1]["unseen_accuracy"], abs=1e-3)
    reordered = compose(*toy(), target="size,shape,color", supports=48)["composition.directions"]
    for ours, theirs in zip(reordered, everything, strict=True):
        for key in ("unseen_accuracy", "hint_accuracy", "factor_accuracy"):
            assert ours[key] == pytest.approx(theirs[key], abs=1e-3)


def test_a_readout_with_a_limit_leaves_out_what_it_cannot_take():
    cells = full_grid((30, 30))
    options = {"readout": "max-margin", "only": "composition"}
    analysis = compjax.analyze(additive(cells, 32), named(cells), **options)
    assert "the 13 rows that the readout takes" in analysis["composition.left_out"][0]["reason"]
    assert analysis["composition.unseen_accuracy"] is None


def test_a_faint_concept_and_supports_that_show_every_pair_are_warned_of():
    labels = np.column_stack([*toy()[1].values()])
    embeddings = additive(labels[:, :2], 10, 0.01) + 0.02 * labels[:, 2:]
    analysis = compjax.analyze(embeddings, named(labels), only="geometry")
    (faint,) = [w["message"] for w in analysis["warnings"] if w["code"] == "faint_concepts"]
    assert "'size'" in faint
    random_cells = compjax.analyze(*toy(), rule="fraction:0.8", only="readouts", **analyses.QUICK)
    assert "random_split" in warning_codes(random_cells)


@pytest.mark.slow
def test_the_demos_verdicts():
    analysis = compjax.analyze(
        compjax.demo_path(), only="composition", target="color,shape,rotation", supports=96
    )
    found = {(e["concept"], e["other"]): e["verdict"] for e in analysis["composition.directions"]}
    assert found["color", "shape"] == "readout"
    assert found["shape", "color"] == "transfers"
    assert found["rotation", "shape"] == "interaction"
    assert not analysis["warnings"]
