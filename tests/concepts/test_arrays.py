from itertools import product

import numpy as np
import pytest

from compjax.concepts import design_rank, determined, draw_supports, full_grid
from compjax.messages import InputError


def one_hot(labels):
    return np.hstack([column[:, None] == np.unique(column) for column in labels.T]).astype(float)


def test_full_grid_is_the_cartesian_product():
    assert full_grid((2, 3, 1)).tolist() == [list(c) for c in product(range(2), range(3), [0])]


@pytest.mark.parametrize(
    ("sizes", "rule", "count", "cells"),
    [((2, 2, 2), "majority", 56, 5), ((3, 4), "cross", 12, 6), ((3, 3), "identifying:5", 81, 5)],
)
def test_small_rules_give_each_support_once(sizes, rule, count, cells):
    masks = draw_supports(full_grid(sizes), rule)
    assert len(masks) == len(np.unique(masks, axis=0)) == count
    assert (masks.sum(axis=1) == cells).all()


def test_supports_follow_cells_whatever_the_rows_order_and_codes():
    cells = full_grid((3, 4))
    order = np.random.default_rng(0).permutation(24) % 12
    plain = draw_supports(cells, "size:6", supports=9, seed=3)
    assert np.array_equal(
        draw_supports(10 * cells[order] - 7, "size:6", supports=5, seed=3), plain[:5, order]
    )
    assert not np.array_equal(draw_supports(cells, "size:6", supports=9, seed=4), plain)


def test_rules_can_name_concepts_and_codes():
    cells = 5 * full_grid((2, 3))
    (mask,) = draw_supports(cells, "holdout:a=5,b=10", concepts=["a", "b"])
    assert cells[~mask].tolist() == [[5, 10]]


def test_accept_sees_the_users_codes():
    cells = 5 * full_grid((2, 3))
    masks = draw_supports(cells, "size:2", accept=lambda chosen: (chosen[:, 0] == 5).all())
    assert len(masks) == 3
    assert not masks[:, :3].any()


@pytest.mark.parametrize("seed", range(20))
def test_rank_and_determined_rows_match_numpy(seed):
    rng = np.random.default_rng(seed)
    labels, support = rng.integers(0, (3, 4, 2), (14, 3)), rng.random(14) < seed / 25
    design = one_hot(labels)
    rank = np.linalg.matrix_rank(design[support]) if support.any() else 0
    expected = [np.linalg.matrix_rank(np.vstack([design[support], row])) == rank for row in design]
    assert design_rank(labels) == np.linalg.matrix_rank(design)
    assert determined(labels, support).tolist() == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: full_grid(()), "size of 1 or more"),
        (lambda: full_grid((2,) * 80), "over the limit"),
        (lambda: design_rank([[0.5]]), "integer codes"),
        (lambda: design_rank([0, 1]), "integer codes"),
        (lambda: determined([[0], [1]], [0, 1]), "boolean mask"),
        (lambda: draw_supports(full_grid((2, 2)), "majorty"), "Did you mean 'majority'"),
        (lambda: draw_supports(full_grid((2, 2)), "cross", supports=0), "1 or more"),
        (lambda: draw_supports(full_grid((2, 2)), "cross", concepts=["a", "a"]), "distinct"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
