from itertools import combinations

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from compjax import InputError, metrics
from compjax.metrics.transfer import aurocs

SIZES = (4, 2)
RNG = np.random.default_rng(0)
PARTS = [softmax(2 * RNG.normal(size=(5, 50, size)), axis=2) for size in SIZES]
POSTERIORS = np.concatenate(PARTS, axis=2)
LABELS = RNG.integers(0, SIZES, (50, 2))


def test_accuracy_is_scikit_learns():
    found = metrics.transfer_accuracy(POSTERIORS[0], LABELS, sizes=SIZES)
    chosen = np.array([part[0].argmax(axis=1) for part in PARTS])
    assert found.accuracy == pytest.approx([*map(accuracy_score, LABELS.T, chosen)])
    assert found.balanced_accuracy == pytest.approx(
        [*map(balanced_accuracy_score, LABELS.T, chosen)]
    )
    assert found.joint_accuracy == np.all(chosen == LABELS.T, axis=0).mean()


def test_stability_is_that_of_all_pairs_of_supports():
    found = metrics.readout_stability(POSTERIORS, sizes=SIZES)
    for i, part in enumerate(PARTS):
        pairs = list(combinations(part, 2))
        expected = (
            np.mean([a.argmax(axis=1) != b.argmax(axis=1) for a, b in pairs]),
            entropy(part.mean(axis=0), axis=1).mean() - entropy(part, axis=2).mean(),
            max(np.abs(a - b).max() for a, b in pairs),
        )
        assert [figure[i] for figure in found] == pytest.approx(expected)


def test_direction_cosine_ignores_length_and_what_values_share():
    weights = np.array([[[1, 0], [-1, 0]], [[12, 7], [6, -1]]])
    assert metrics.direction_cosine(weights, sizes=(2,)) == pytest.approx([0.6])


def test_logits_are_not_taken_for_posteriors():
    with pytest.raises(InputError, match="sum to 1"):
        metrics.readout_stability(np.log(POSTERIORS), sizes=SIZES)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_aurocs_of_many_rows_are_scikit_learns(dtype):
    rng = np.random.default_rng(1)
    positive = rng.random((4, 60)) < 0.3
    scores = (rng.normal(size=(4, 60)) + positive).astype(dtype)
    scores[1], scores[2], positive[3] = scores[1].round(), np.sign(scores[2]) * 0, True
    areas = aurocs(scores, positive)
    assert areas[:3] == pytest.approx([*map(roc_auc_score, positive[:3], scores)])
    assert np.isnan(areas[3])
