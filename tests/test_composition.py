"""Planted embeddings, whose verdicts are known."""

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax.concepts import splitting
from compjax.concepts.combinations import Combinations, evenly
from compjax.seeds import Stream, generator
from tests import analyses
from tests.references import (
    additive,
    full_grid,
    named,
    normalised,
    sklearn_posteriors,
    toy,
    warning_codes,
)

SQUARE, LARGER = full_grid((5, 5), repeats=20), full_grid((6, 4, 4, 3), repeats=2)
ACCURACIES = [f"{name}_accuracy" for name in ("seen", "unseen", "factor", "twin")]


def compose(embeddings, labels, **options):
    columns = labels if isinstance(labels, dict) else named(labels)
    return compjax.analyze(embeddings, columns, only="composition", **options)


def lookup_table(labels, dim=64, noise=0.5):
    """An unrelated vector for each combination of the first two concepts, and other factors."""
    joint = labels[:, 0] * (labels[:, 1].max() + 1) + labels[:, 1]
    return additive(np.column_stack([joint, labels[:, 2:]]), dim, noise)


def assert_pair(pair, accuracies, verdict):
    assert [pair[key] for key in ACCURACIES] == pytest.approx(accuracies, abs=0.06)
    assert pair["verdict"] == verdict


@pytest.mark.parametrize(
    ("embeddings", "accuracies", "verdict", "parallelism"),
    [
        (additive(SQUARE, 64, 0.5), (1, 1, 1, 1), "transfers", 1),
        (lookup_table(SQUARE), (1, 0.2, 0.17, 0.99), "interaction", 0),
        (np.random.default_rng(0).normal(size=(500, 64)), (0.22, 0.18, 0.18, 0.2), "unreadable", 0),
    ],
    ids=["additive", "a lookup table", "noise"],
)
def test_two_concepts(embeddings, accuracies, verdict, parallelism):
    analysis = compose(embeddings, SQUARE, shrinkage=0.02)
    (pair,) = analysis["composition.pairs"]
    assert_pair(pair, accuracies, verdict)
    assert pair["parallelism"] == pytest.approx(parallelism, abs=0.06)
    assert analysis["composition.chance"] == 0.2
    assert f"The verdict is “{verdict}”" in " ".join(analysis.summary().split())


def test_one_pairs_lookup_table_is_blamed_on_that_pair_alone():
    analysis = compose(lookup_table(LARGER), LARGER, shrinkage=0.02)
    first, second, *others = analysis["composition.pairs"]
    assert_pair(first, (1, 0.15, 0.16, 0.99), "interaction")
    # How far the logistic readout falls here depends on the planted vectors: 0.71 to 0.84.
    assert 0.6 < second["unseen_accuracy"] < 0.9
    assert_pair(second, (0.99, second["unseen_accuracy"], 0.99, 0.99), "readout")
    assert "interaction" not in [pair["verdict"] for pair in others]
    assert "most for “color” and “shape”" in " ".join(analysis.summary().split())

    screened = compose(lookup_table(LARGER), LARGER, shrinkage=0.02, pairs=1)
    assert [pair["concepts"] for pair in screened["composition.pairs"]] == [["color", "shape"]]
    assert len(screened["composition.left_out"]) == 5
    assert "pairs_left_out" in warning_codes(screened)


def test_the_headlines_are_means_over_pairs_and_the_losses_add_up():
    found = analyses.plain()["composition"]
    for key in (*ACCURACIES, "parallelism", "chance"):
        assert found[key] == pytest.approx(np.mean([pair[key] for pair in found["pairs"]]))
    losses = sum(found[f"{name}_loss"] for name in ("readout", "interaction", "noise"))
    assert losses == pytest.approx(found["seen_accuracy"] - found["unseen_accuracy"])


@pytest.mark.filterwarnings("ignore:.*(line search|Line Search|Rounding)")
def test_seen_and_unseen_accuracy_are_scikit_learns_with_combinations_weighted_equally():
    embeddings, columns = toy()
    pair = analyses.plain()["composition.pairs"][0]
    labels, scores = np.column_stack([columns["color"], columns["shape"]]), []
    # The draws of this pair: a sample of the rows, which here is all of them, and its supports.
    observed, rng = Combinations.of(labels), generator(0, Stream.COMPOSITION, 1)
    rows = evenly(observed.of_row, 96, rng)
    splits = splitting.of_pair(observed, rows, count=16, most_rows=48, rng=rng)
    for trained, scored in map(splits.sides, range(16)):
        fitted = sklearn_posteriors(normalised(embeddings), labels, trained, 1e-4)
        right = pd.Series((np.column_stack([p.argmax(axis=1) for p in fitted]) == labels).mean(1))
        seen = np.isin(observed.of_row, observed.of_row[trained])
        sides = scored & seen, scored & ~seen
        scores.append([right[side].groupby(labels[side] @ [3, 1]).mean().mean() for side in sides])
    found = pair["seen_accuracy"], pair["unseen_accuracy"]
    assert found == pytest.approx(np.mean(scores, axis=0), abs=2e-3)


def test_groups_within_combinations_do_not_pass_for_interactions():
    groups = np.arange(500) // 5
    embeddings = (
        additive(SQUARE, 64, 0.5) + 3 * np.random.default_rng(1).normal(size=(100, 64))[groups]
    )
    grouped = compose(embeddings, named(SQUARE) | {"person": groups}, group="person")
    low, high = grouped["intervals.composition.interaction_loss"]
    assert low < 0 < high
    assert compose(embeddings, SQUARE)["composition.pairs"][0]["verdict"] == "interaction"


def test_one_row_a_cell_has_no_seen_rows_and_says_so():
    cells = full_grid((5, 5))
    analysis = compose(additive(cells, 8, 0.1), cells, readout="factor")
    assert analysis["composition.seen_accuracy"] is None
    assert analysis["composition.unseen_accuracy"] > 0.5
    assert analysis["composition.pairs"][0]["verdict"] == "inconclusive"
    assert "no_repeats" in warning_codes(analysis)


def test_a_readout_with_a_limit_leaves_out_what_it_cannot_take():
    cells = full_grid((30, 30))
    analysis = compose(additive(cells, 32), cells, readout="max-margin")
    assert (
        "the 13 rows that --readout max-margin takes"
        in analysis["composition.left_out"][0]["reason"]
    )
    assert analysis["composition.unseen_accuracy"] is None


def test_a_faint_concept_and_supports_that_show_every_pair_are_warned_of():
    labels = np.column_stack([*toy()[1].values()])
    embeddings = additive(labels[:, :2], 10, 0.01) + 0.02 * labels[:, 2:]
    analysis = compjax.analyze(embeddings, named(labels), only="geometry")
    assert (
        "'size'"
        in next(w for w in analysis["warnings"] if w["code"] == "faint_concepts")["message"]
    )
    assert "random_split" in warning_codes(
        compjax.analyze(*toy(), rule="fraction:0.8", only="readouts", **analyses.QUICK)
    )
    assert "random_split" not in warning_codes(
        compjax.analyze(*toy(), rule="cross", only="readouts", **analyses.QUICK)
    )


@pytest.mark.slow
def test_a_mean_over_very_unlike_pairs_is_no_less_sure_than_they_are():
    with np.load(compjax.demo_path()) as demo:
        codes = dict(zip(demo["concepts"], demo["labels"].T, strict=True))
        labels = {
            name: demo[f"values_{name}"][codes[name]] for name in ("color", "shape", "rotation")
        }
        analysis = compjax.analyze(demo["embeddings"], labels, only="composition")
    own = [pair["intervals"]["interaction_loss"] for pair in analysis["composition.pairs"]]
    low, high = analysis["intervals.composition.interaction_loss"]
    assert low < analysis["composition.interaction_loss"] < high
    assert high - low <= np.ptp(own, axis=1).mean() + 1e-12
