import numpy as np
import pytest

from compjax import metrics
from compjax.metrics.factors import fit_additive
from compjax.metrics.variance import concept_shares
from compjax.numerics import blocks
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
    monkeypatch.setattr(blocks, "BLOCK_NUMBERS", 60)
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


def planted_means(labels, dim, additive_share=0.88):
    """Each row's cell mean, with exactly this additive share over the rows."""
    table = combined(labels) @ np.random.default_rng(5).normal(
        size=(combined(labels).shape[1], dim)
    )
    fitted = one_hot(labels) @ np.linalg.lstsq(one_hot(labels), table)[0]
    parts = fitted - fitted.mean(axis=0), table - fitted
    shares = additive_share, 1 - additive_share
    return sum(
        part * np.sqrt(s / part.var(axis=0).sum()) for part, s in zip(parts, shares, strict=True)
    )


@pytest.mark.parametrize("declared", ["domains", "groups"])
@pytest.mark.parametrize("kept", [1.0, 0.7])
def test_templates_crossed_with_the_cells_are_no_noise(declared, kept):
    rng = np.random.default_rng(0)
    *labels, templates = full_grid((5, 5, 5))[rng.random(125) < kept].T
    labels = np.column_stack(labels)
    embeddings = planted_means(labels, 30) + rng.normal(size=(5, 30))[templates] / 4
    plain = metrics.variance_split(embeddings, labels)
    found = metrics.variance_split(embeddings, labels, **{declared: templates})
    assert found.r2_cells == pytest.approx(0.88, abs=1e-9)
    assert kept < 1 or plain.r2_cells == 1
    assert found._replace(r2_cells=0) == plain._replace(r2_cells=0)


@pytest.mark.parametrize(
    "layout", ["nested", "in one concept", "crossed", "many", "singles", "cells", "scenes"]
)
def test_noise_and_group_effects_leave_r2_cells_unbiased(layout):
    rng = np.random.default_rng(0)
    labels = full_grid((4, 4), repeats=40 if layout == "many" else 6)
    rows, domains = np.arange(len(labels)), None
    groups = {
        "nested": rows // 3,
        "in one concept": labels[:, 0] * 6 + rows % 6,
        "crossed": rng.integers(0, 30, len(rows)),
        "many": rng.permutation(rows) // 2,
        "singles": rows,
        "cells": rows // 6,
        "scenes": rows // 2,
    }[layout]
    dim = 1500
    effects = rng.normal(size=(len(rows), dim))[groups] * (layout != "cells")
    noise = (0.7 * rng.normal(size=effects.shape) + effects) * np.sqrt(len(rows) / 400 / dim)
    if layout == "scenes":
        domains = rows % 2
        noise += domains[:, None]
    found = metrics.variance_split(
        planted_means(labels, dim) + noise, labels, domains=domains, groups=groups
    )
    assert found.r2_cells == pytest.approx(0.88, abs=0.006)


def test_each_concepts_share_is_the_variance_of_its_factors(uneven):
    _, labels = uneven
    parts = [additive(labels[:, [i]], 5, seed=i) * scale for i, scale in enumerate((1, 3, 0.01))]
    expected = [part.var(axis=0).sum() / sum(parts).var(axis=0).sum() for part in parts]
    found = concept_shares(fit_additive(sum(parts), labels, (4, 3, 3)))
    np.testing.assert_allclose(found, expected, rtol=1e-8)
