import numpy as np
import pytest

from compjax import metrics
from compjax.metrics import variance
from tests.references import additive, full_grid, one_hot


def unexplained(design, embeddings):
    residuals = embeddings - design @ np.linalg.lstsq(design, embeddings, rcond=None)[0]
    return np.square(residuals).sum() / (embeddings.var(axis=0).sum() * len(embeddings))


def combined(labels):
    return one_hot(np.unique(labels, axis=0, return_inverse=True)[1].reshape(-1, 1))


@pytest.fixture(params=range(3))
def uneven(request):
    rng = np.random.default_rng(request.param)
    labels = np.repeat(rng.permutation(full_grid((4, 3, 3)))[:28], rng.integers(1, 5, 28), axis=0)
    return additive(labels, 5, noise=1) + combined(labels) @ rng.normal(size=(28, 5)), labels


def test_the_split_is_that_of_nested_least_squares(uneven):
    embeddings, labels = uneven
    left, within = (unexplained(make(labels), embeddings) for make in (one_hot, combined))
    expected = (1 - left, left - within, within)
    assert metrics.variance_split(embeddings, labels)[:3] == pytest.approx(expected, abs=1e-10)


def test_a_pairs_share_is_what_its_own_terms_add(uneven, monkeypatch):
    monkeypatch.setattr(variance, "_PASS_NUMBERS", 250)
    embeddings, labels = uneven
    found = metrics.interactions(embeddings, labels)
    assert len(found) == 3
    for concepts, share, _ in found:
        wider = np.hstack([one_hot(labels), combined(labels[:, list(concepts)])])
        gain = unexplained(one_hot(labels), embeddings) - unexplained(wider, embeddings)
        assert share == pytest.approx(gain, abs=1e-10)


def test_unseen_r2_is_that_of_refitting_without_each_cell(uneven):
    embeddings, labels = uneven
    design, missed = one_hot(labels), 0
    for out in combined(labels).T.astype(bool):
        weights = np.linalg.lstsq(design[~out], embeddings[~out], rcond=None)[0]
        missed += np.square(design[out] @ weights - embeddings[out]).sum()
    expected = 1 - missed / (embeddings.var(axis=0).sum() * len(embeddings))
    assert metrics.variance_split(embeddings, labels).r2_unseen == pytest.approx(expected)


@pytest.mark.parametrize("pair", [(0, 1), (1, 3), (2, 3)])
def test_a_planted_interaction_is_found_in_its_pair(pair):
    labels = full_grid((8, 6, 3, 2))
    joint = combined(labels[:, list(pair)])
    planted = joint @ np.random.default_rng(1).normal(size=(joint.shape[1], 30))
    first, *others = metrics.interactions(additive(labels, 30, noise=1) + 0.6 * planted, labels)
    assert first.concepts == pair
    assert first.share > 2 * first.chance
    assert all(other.share < 1.5 * other.chance for other in others)


def test_cell_means_can_be_additive_under_much_noise():
    labels = full_grid((4, 3), repeats=200)
    split = metrics.variance_split(additive(labels, 40, noise=6), labels)
    assert split.additive < 0.06
    assert split.r2_cells == pytest.approx(1, abs=0.02)
    noise = np.random.default_rng(0).normal(size=(len(labels), 40))
    assert np.isnan(metrics.variance_split(noise, labels).r2_cells)
