import numpy as np
import pytest

from compjax.concepts.design import Design, Role
from tests.references import full_grid, one_hot


@pytest.mark.parametrize("seed", range(20))
def test_determined_cells_are_those_that_leave_the_rank_alone(seed):
    rng = np.random.default_rng(seed)
    sizes = tuple(rng.integers(2, 5, rng.integers(2, 5)).tolist())
    cells = full_grid(sizes)
    rows = one_hot(cells)
    support = np.sort(rng.permutation(len(cells))[: rng.integers(1, sum(sizes))])
    rank = np.linalg.matrix_rank(rows[support])
    design = Design(cells, sizes)
    assert design.rank == 1 + sum(sizes) - len(sizes)
    assert design.rank_of(support) == rank
    for row, role in zip(rows, design.held_out_roles(support), strict=True):
        spanned = np.linalg.matrix_rank(np.vstack([rows[support], row])) == rank
        unseen = np.any(row > rows[support].max(axis=0))
        other = Role.UNSEEN_VALUE if unseen else Role.UNDETERMINED
        assert role == (Role.DETERMINED if spanned else other)


def test_seeing_every_value_is_weaker_than_determining():
    design, diagonal = Design(full_grid((2, 2)), (2, 2)), np.array([0, 3])
    assert design.covers(diagonal)
    assert design.held_out_roles(diagonal)[[1, 2]].tolist() == [Role.UNDETERMINED] * 2


def test_concepts_that_always_go_together_are_named():
    cells = full_grid((3, 2))
    assert Design(cells[:, [0, 1, 0]], (3, 2, 3)).confounded() == [0, 2]
    assert Design(cells, (3, 2)).confounded() == []


@pytest.mark.parametrize("sizes", [(7, 30), (2, 3), (3, 4, 2), (20, 25, 3)])
def test_a_basis_takes_each_cell_that_raises_the_rank(sizes):
    rng, cells = np.random.default_rng(0), full_grid(sizes)
    design, rows = Design(cells, sizes), one_hot(cells)
    order, chosen = rng.permutation(len(cells)), []
    for cell in order:
        if len(chosen) < design.rank and np.linalg.matrix_rank(rows[[*chosen, cell]]) > len(chosen):
            chosen.append(cell)
    assert design.basis(order).tolist() == chosen
    assert design.identifies(np.array(chosen))
    assert not design.identifies(np.array(chosen[:-1] * 9))
