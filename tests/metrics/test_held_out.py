from itertools import permutations

import numpy as np
import pytest

from compjax import InputError, metrics
from compjax.metrics.factors import factors_of, fit_additive
from compjax.metrics.influence import across_influence, unseen_influence
from compjax.numerics import blocks
from tests.references import additive, full_grid, one_hot


def codes_of(labels):
    return np.unique(labels, axis=0, return_inverse=True)[1].reshape(-1)


def lookup(labels, dim, rng):
    return rng.normal(size=(len(labels), dim))[codes_of(labels)]


def uneven(sizes, kept=0.7):
    rng, grid = np.random.default_rng(0), full_grid(sizes)
    grid = grid[rng.random(len(grid)) < kept]
    return np.repeat(grid, rng.geometric(0.4, len(grid)), axis=0)


DESIGNS = {
    "two": full_grid((5, 5), repeats=4),
    "three": full_grid((6, 6, 5)),
    "four": full_grid((6, 4, 4, 3), repeats=2),
    "binary": full_grid((2,) * 4, repeats=4),
    "uneven two": uneven((7, 6)),
    "uneven three": uneven((6, 5, 4)),
    "sparse four": uneven((6, 5, 4, 4), 0.2),
}
EACH_DESIGN = pytest.mark.parametrize("labels", DESIGNS.values(), ids=DESIGNS)


def test_r2_is_that_of_refitting_without_each_combination():
    labels = DESIGNS["uneven two"]
    embeddings = additive(labels, 4) + lookup(labels, 4, np.random.default_rng(1))
    design, means, missed = one_hot(labels), [], 0
    for out in one_hot(codes_of(labels)[:, None]).T.astype(bool):
        weights = np.linalg.lstsq(design[~out], embeddings[~out])[0]
        means.append(embeddings[out].mean(axis=0))
        missed += np.square(design[out][0] @ weights - means[-1]).sum()
    [pair] = metrics.held_out_additivity(embeddings, labels).pairs
    assert pair.combinations == len(means)
    assert pair.r2 == pytest.approx(1 - missed / np.square(means - np.mean(means, axis=0)).sum())


def test_the_null_is_the_mean_over_all_relabellings():
    labels = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [1, 2, 5, 3], axis=0)
    table = np.random.default_rng(0).normal(size=(4, 3))
    found = [
        metrics.held_out_additivity(table[list(order)][codes_of(labels)], labels)
        for order in permutations(range(4))
    ]
    assert np.mean([result.r2 for result in found]) == pytest.approx(found[0].null_r2)
    assert found[0].null_r2 == pytest.approx(1 - 16 / 3)


@EACH_DESIGN
def test_additive_embeddings_score_one_with_noise_too(labels):
    exact = metrics.held_out_additivity(additive(labels, 8), labels)
    assert [pair.r2 for pair in exact.pairs] == pytest.approx([1] * len(exact.pairs), abs=1e-9)
    noisy = metrics.held_out_additivity(additive(labels, 300, noise=1.2), labels)
    assert noisy.corrected
    assert noisy.worst.score > 0.98


@EACH_DESIGN
def test_a_faint_lookup_table_scores_the_null_beside_strong_concepts(labels):
    # Two binary concepts have one free combination: a score there varies by 1.2 / sqrt(dim).
    rng, dim = np.random.default_rng(1), 2500
    embeddings = lookup(labels[:, :2], dim, rng) + 0.5 * rng.normal(size=(len(labels), dim))
    if labels.shape[1] > 2:
        embeddings += 30 * additive(labels[:, 2:], dim)
    found = metrics.held_out_additivity(embeddings, labels)
    assert found.worst.concepts == (0, 1)
    assert found.worst.score == pytest.approx(0, abs=0.08)
    assert all(pair.score > 0.99 for pair in found.pairs[1:])


def test_a_concept_that_the_pair_determines_is_no_interaction():
    labels = full_grid((5, 5), repeats=2)
    labels = np.column_stack([labels, labels.sum(axis=1) % 5])
    assert metrics.held_out_additivity(additive(labels, 6), labels).worst.r2 == pytest.approx(1)


@pytest.mark.parametrize("declared", ["domains", "groups"])
def test_a_declared_nuisance_is_neither_noise_nor_an_interaction(declared):
    rng, labels = np.random.default_rng(1), full_grid((5, 5), repeats=6)
    means = additive(labels, 400) + 0.5 * lookup(labels, 400, rng)
    codes = np.arange(150) % 6 if declared == "domains" else np.arange(150) // 3
    embeddings = means + lookup(codes[:, None], 400, rng)
    expected = metrics.held_out_additivity(means, labels).score
    found = metrics.held_out_additivity(embeddings, labels, **{declared: codes})
    assert found.score == pytest.approx(expected, abs=0.015)
    assert abs(metrics.held_out_additivity(embeddings, labels).score - expected) > 0.05


def test_what_cannot_be_scored_is_nan():
    grid = full_grid((4, 4), repeats=5)
    cross = grid[(grid == 0).any(axis=1)]
    noise = np.random.default_rng(0).normal(size=(80, 20))
    for embeddings, labels in (
        (noise, grid),
        (0 * noise, grid),
        (additive(cross, 3), cross),
        (noise, grid[:, 0]),
    ):
        found = metrics.held_out_additivity(embeddings, labels)
        assert np.isnan(found[:3]).all()
        assert found.worst is None
    assert not metrics.held_out_additivity(noise[::5], grid[::5]).corrected
    with pytest.raises(InputError, match="two different positions below 2"):
        metrics.held_out_additivity(noise, grid, pairs=[(1, 1)])


def test_batches_and_the_choice_of_pairs_change_nothing(monkeypatch):
    # The worst pair has so many combinations that it takes another path alone than in a batch.
    labels = uneven((2, 9, 9))
    embeddings = additive(labels, 5, noise=1) + lookup(labels[:, 1:], 5, np.random.default_rng(1))
    whole = metrics.held_out_additivity(embeddings, labels)
    monkeypatch.setattr(blocks, "BLOCK_NUMBERS", 100)
    apart = metrics.held_out_additivity(embeddings, labels)
    alone = metrics.held_out_additivity(embeddings, labels, pairs=[(2, 1)])
    assert alone.r2 == pytest.approx(whole.worst.r2)
    np.testing.assert_allclose(apart.influence["r2"], whole.influence["r2"], atol=1e-12)
    np.testing.assert_allclose(alone.influence["r2"], whole.influence["worst_r2"], atol=1e-12)


@pytest.mark.parametrize("design", ["two", "uneven three"])
@pytest.mark.slow
def test_influence_terms_give_the_spread_over_fresh_noise_and_cell_effects(design):
    rng, labels = np.random.default_rng(1), DESIGNS[design]
    row_cells, sizes = codes_of(labels), tuple((labels.max(axis=0) + 1).tolist())
    factors, figures, variances = additive(labels, 16), [], []
    for _ in range(100):
        embeddings = factors + rng.normal(size=factors.shape) + 0.8 * lookup(labels, 16, rng)
        fit = fit_additive(embeddings, labels, sizes)
        held = metrics.held_out_additivity(embeddings, labels)
        unseen = metrics.variance_split(embeddings, labels).r2_unseen
        figures.append(
            [held.r2, unseen, metrics.orthogonality(metrics.fit_factors(embeddings, labels)).across]
        )
        terms = [
            held.influence["r2"],
            unseen_influence(embeddings, row_cells, fit),
            across_influence(embeddings, row_cells, fit, factors_of(fit)),
        ]
        variances.append([np.square(np.bincount(row_cells, own)).sum() for own in terms])
    widths = np.sqrt(np.mean(variances, axis=0)) / np.std(figures, axis=0)
    assert np.all((widths > 0.8) & (widths < 1.6)), widths
