from itertools import combinations

import numpy as np
import pytest

from compjax import InputError
from compjax.concepts import choice, design_rank, draw_supports, full_grid
from compjax.concepts.design import Design
from compjax.concepts.possible import Possible


def chosen(cells, count, have=(), seed=0, **options):
    design, have = Design(cells, tuple(cells.max(axis=0) + 1)), np.array(have, int)
    free = np.setdiff1d(design.everything, have)
    return choice.choose(design, have, free, count, np.random.default_rng(seed), **options)


def rank(cells):
    return np.linalg.matrix_rank(np.hstack([np.eye(c.max() + 1)[c] for c in cells.T]))


def imbalance(cells, sizes, order):
    """The sum of squared counts over all tables of so many concepts. Even tables have the least."""
    subsets = map(list, combinations(range(len(sizes)), order))
    return sum((np.unique(cells[:, s], axis=0, return_counts=True)[1] ** 2).sum() for s in subsets)


@pytest.mark.parametrize("seed", range(12))
def test_each_cell_raises_the_rank_while_any_can(seed):
    rng = np.random.default_rng(seed)
    grid = full_grid(rng.integers(2, 7, size=rng.integers(2, 5)))
    cells = grid[rng.permutation(len(grid))[: max(4, len(grid) // 3)]]
    have = np.arange(seed % 3)
    added = chosen(cells, len(cells) - len(have), have, seed)
    assert sorted([*have, *added]) == list(range(len(cells)))
    start, full = rank(cells[have]) if len(have) else 0, rank(cells)
    for count in range(1, full - start + 1):
        assert rank(cells[[*have, *added[:count]]]) == start + count


def test_a_rare_cell_that_raises_the_rank_is_found_outside_the_shortlist():
    # A shortlist holds an eighth of so many cells.
    cells = np.vstack([full_grid((4,) * 8), 4 * np.eye(8, dtype=int)[:2]])
    for seed in range(3):
        added = chosen(cells, 50, seed=seed)
        assert len(set(added)) == 50
        assert rank(cells[added[:27]]) == 1 + 8 * 3 + 2


def test_an_unseen_pair_comes_before_balance():
    grid = full_grid((3, 3, 6))
    # Value 0 of both concepts is common, but the two never meet. The other values are rare.
    common = (grid[:, 0] == 0) != (grid[:, 1] == 0)
    rare = (grid[:, :2] > 0).all(axis=1) & (grid[:, 2] == 0)
    (first,) = chosen(grid, 1, np.flatnonzero(common | rare))
    assert grid[first, :2].tolist() == [0, 0]


def test_chosen_cells_balance_values_pairs_and_triples_better_than_any_random_draw():
    sizes = (6, 3, 4, 3, 5)
    grid = full_grid(sizes)
    designed, random = (draw_supports(grid, r, supports=8) for r in ("designed:60", "size:60"))
    for order in (1, 2, 3):
        worst = max(imbalance(grid[mask], sizes, order) for mask in designed)
        assert worst < min(imbalance(grid[mask], sizes, order) for mask in random)


def test_the_exchange_makes_cells_less_crowded():
    grid = full_grid((6, 3, 4, 3, 5))

    def crowding(**options):
        lists = [grid[chosen(grid, 120, seed=seed, **options)] for seed in range(3)]
        return np.array([(3.0 ** (c[:, None] == c).sum(axis=2)).sum() for c in lists])

    assert np.all(crowding() < crowding(passes=0))


def test_the_rule_gives_whole_observed_cells_and_follows_the_seed():
    labels = np.repeat(full_grid((5, 4, 3))[::2], 2, axis=0)
    masks = draw_supports(labels, "designed:12", supports=6)
    assert len(np.unique(masks, axis=0)) == 6
    assert np.all(masks.sum(axis=1) == 24)
    assert np.array_equal(masks[:, ::2], masks[:, 1::2])
    assert {design_rank(labels[mask]) for mask in masks} == {design_rank(labels)}
    assert np.array_equal(draw_supports(labels, "designed:12", supports=2), masks[:2])
    assert not np.array_equal(draw_supports(labels, "designed:12", supports=6, seed=1), masks)
    with pytest.raises(InputError, match="needs 1 to 29"):
        draw_supports(labels, "designed:30")


def test_sparse_and_dense_products_agree():
    cells = np.random.default_rng(0).integers((70, 50), size=(300, 2))
    design = Design(cells, (70, 50))
    rows = design.one_hot(design.everything[::2])
    assert np.array_equal(design.gram(design.everything[::2]), rows.T @ rows)


def test_a_huge_grid_is_sampled_even_where_almost_all_of_it_is_excluded():
    # No two neighbours are both 1, which one cell in 4,000 obeys.
    one = np.array([False, True])
    possible = Possible((2,) * 40, [{i: one, i + 1: one} for i in range(39)])
    cells = possible.cells(np.random.default_rng(0))
    assert len(cells) > 10_000
    assert not np.any(cells[:, 1:] & cells[:, :-1])
    design = Design(cells, possible.sizes)
    across = np.arange(80)[:, None] // 2 != np.arange(80) // 2
    assert np.array_equal(possible.pairs()[across], design.gram(design.everything)[across] > 0)
