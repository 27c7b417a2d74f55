import numpy as np
import pytest

import compjax
from compjax.concepts.shuffles import shuffled_sources
from compjax.seeds import Stream, generator
from tests.references import normalised, sklearn_posteriors, toy

pytestmark = pytest.mark.slow

EMBEDDINGS, COLUMNS = toy()
LABELS = np.column_stack([*COLUMNS.values()])


def analyze(embeddings=EMBEDDINGS, labels=COLUMNS, **options):
    return compjax.analyze(embeddings, labels, only="readouts", controls=0, **options)


def test_each_shuffle_is_scikit_learns_refit_with_the_same_cells_held_out():
    analysis = analyze(rule="auto:cells", permutations=3, supports=4)
    masks, expected = np.array([analysis.support(j) for j in range(4)]), []
    for shuffle in range(1, 4):
        sources = shuffled_sources(np.arange(96), generator(0, Stream.PERMUTATIONS, shuffle))
        labels, scores = LABELS[sources], []
        for mask in masks[:, sources]:
            assert not set(map(tuple, labels[mask])) & set(map(tuple, labels[~mask]))
            fitted = sklearn_posteriors(normalised(EMBEDDINGS), labels, mask, 1e-4)
            right = np.column_stack([part.argmax(axis=1) for part in fitted]) == labels
            scores.append(right[~mask].mean(axis=0))
        expected.append(np.mean(scores, axis=0))
    np.testing.assert_allclose(analysis.arrays["null_accuracies"], expected, atol=0.005)
    assert analysis["null.observed_accuracy"] == pytest.approx(analysis["transfer.accuracy"])
    assert analysis["null.p_value"] == analysis["per_concept.color.null.p_value"] == 1 / 4


def test_pairs_are_shuffled_in_whole_rounds_and_score_their_own_concepts():
    analysis = analyze(permutations=1, supports=9)
    sources = shuffled_sources(np.arange(96), generator(0, Stream.PERMUTATIONS, 1))
    labels, scores = LABELS[sources], {name: [] for name in COLUMNS}
    for j, names in analysis.supports.groupby("support")["concept"]:
        mask, pair = analysis.support(j)[sources], [[*COLUMNS].index(name) for name in names]
        combination = labels[:, pair] @ [10, 1]
        unseen = ~np.isin(combination, combination[mask])
        fitted = sklearn_posteriors(normalised(EMBEDDINGS), labels[:, pair], mask, 1e-4)
        for name, concept, posteriors in zip(names, pair, fitted, strict=True):
            right = posteriors.argmax(axis=1) == labels[:, concept]
            scores[name].append(right[unseen].mean())
    assert analysis["null.supports"] == 9
    expected = [[np.mean(own) for own in scores.values()]]
    np.testing.assert_allclose(analysis.arrays["null_accuracies"], expected, atol=0.005)
    assert analysis["null.observed_accuracy"] == pytest.approx(analysis["transfer.accuracy"])


@pytest.mark.parametrize("seed", range(4))
def test_a_group_takes_the_labels_of_one_whole_other_group(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(9), rng.integers(1, 6, 9)))
    donors = groups[shuffled_sources(groups, rng)]
    pairs = set(zip(groups, donors, strict=True))
    assert len(pairs) == len(set(donors)) == 9
    even = np.arange(36) % 9
    assert sorted(shuffled_sources(even, rng)) == list(range(36))


def test_a_label_of_recognisable_groups_is_no_signal():
    groups = np.arange(96) // 8
    embeddings = np.random.default_rng(0).normal(size=(12, 10))[groups] + 0.1 * EMBEDDINGS
    labels, options = {"ill": groups % 2, "person": groups}, {"permutations": 39, "supports": 5}
    by_rows = analyze(embeddings, labels, group="none", **options)
    by_groups = analyze(embeddings, labels, **options)
    assert by_rows["null.p_value"] == 1 / 40
    assert by_groups["null.p_value"] > 0.05
