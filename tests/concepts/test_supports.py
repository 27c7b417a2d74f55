from collections import Counter

import numpy as np
import pytest

from compjax import InputError
from compjax.concepts.design import Design, Role
from compjax.concepts.grid import Concept, Grid
from compjax.concepts.splits import Splits
from compjax.concepts.supports import supports_of_masks, supports_of_rule
from tests.references import full_grid, one_hot

LABELS = full_grid((5, 4, 3), repeats=2)


def grid_of(labels):
    sizes = labels.max(axis=0) + 1
    names = [*"abc", *map(str, range(len(sizes)))]
    concepts = [
        Concept(name, tuple(map(str, range(size))), ordered=name != "c")
        for name, size in zip(names, sizes, strict=False)
    ]
    grid = Grid.from_labels(concepts, labels)
    return grid, Design(grid.cells, grid.sizes)


def draw(rule, labels=LABELS, wanted=30, seed=0, **options):
    return supports_of_rule(rule, *grid_of(labels), wanted=wanted, seed=seed, **options)


def cells_of(rule, labels=LABELS, **options):
    """Each support's cells, once it is known that no cell lies on both sides."""
    supports, found = draw(rule, labels, **options), []
    for mask in map(supports.rows, range(supports.total)):
        inside, outside = ({*map(tuple, labels[side])} for side in (mask, ~mask))
        assert not inside & outside
        found.append(np.array(sorted(inside)))
    return found


@pytest.mark.parametrize(
    ("rule", "size"),
    [
        ("fraction:0.25", 15),
        ("size:7", 7),
        ("leave-out:4", 56),
        ("majority", 31),
        ("covering:5", 5),
        ("identifying:10", 10),
        ("cross", 10),
    ],
)
def test_supports_are_distinct_and_of_the_stated_size(rule, size):
    supports = cells_of(rule)
    assert {len(cells) for cells in supports} == {size}
    assert len({cells.tobytes() for cells in supports}) == 30


@pytest.mark.parametrize("size", [5, 6, 12])
def test_covering_shows_every_value(size):
    for cells in cells_of(f"covering:{size}"):
        assert [len(set(codes)) for codes in cells.T] == [5, 4, 3]


@pytest.mark.parametrize(
    ("rule", "sizes"),
    [("identifying:10", (5, 4, 3)), ("identifying:19", (10, 10)), ("cross", (5, 4, 3))],
)
def test_identifying_supports_have_full_rank(rule, sizes):
    for cells in cells_of(rule, full_grid(sizes)):
        assert np.linalg.matrix_rank(one_hot(cells)) == 1 + sum(sizes) - len(sizes)


@pytest.mark.parametrize(
    ("rule", "sizes", "total"),
    [("majority", (2, 2, 2), 56), ("identifying:5", (3, 3), 81), ("cross", (3, 3), 9)],
)
def test_a_small_family_is_used_once_each_and_says_so(rule, sizes, total):
    supports = draw(rule, full_grid(sizes), wanted=1000)
    assert len({supports.rows(j).tobytes() for j in range(total)}) == supports.total == total
    assert "few_supports" in [notice.code for notice in supports.notices]


def test_random_cells_are_uniform():
    counts = Counter(tuple(cell) for cells in cells_of("size:15", wanted=2000) for cell in cells)
    assert len(counts) == 60
    assert np.abs(np.array([*counts.values()]) - 500).max() < 4.5 * np.sqrt(2000 * 0.25 * 0.75)


def test_diagonal_shows_each_value_with_m_partners():
    for cells in cells_of("diagonal:2,a,b"):
        assert Counter(np.unique(cells[:, :2], axis=0)[:, 0]) == dict.fromkeys(range(5), 2)
        assert len(cells) == 5 * 2 * 3


def test_structured_rules_keep_the_named_cells():
    boards = cells_of("checkerboard:a,b")
    assert sorted(sorted({*(cells[:, :2].sum(axis=1) % 2)}) for cells in boards) == [[0], [1]]
    assert {*cells_of("interpolation:a")[0][:, 0]} == {0, 4}
    assert {*cells_of("extrapolation:a")[0][:, 0]} == {1, 2, 3}
    (kept,) = cells_of("holdout:a=1,c=2")
    assert len(kept) == 56
    assert not np.any((kept[:, 0] == 1) & (kept[:, 2] == 2))


def test_pairs_holds_out_each_combination_once():
    supports = draw("pairs", wanted=None)
    held = [supports.held_out(j) for j in range(supports.total)]
    assert len({str(names) for names in held}) == supports.total == 20 + 15 + 12
    for j, names in enumerate(held):
        matches = [LABELS[:, "abc".index(name)] == int(value) for name, value in names.items()]
        assert np.array_equal(supports.rows(j), ~np.all(matches, axis=0))


def test_predicates_on_cells_and_on_supports():
    assert {*cells_of(lambda cell: cell["a"] != "3")[0][:, 0]} == {0, 1, 2, 4}
    accepted = cells_of("size:4", accept=lambda cells: all(cell["c"] != "0" for cell in cells))
    assert len(accepted) == 30
    assert all(cells[:, 2].all() for cells in accepted)


def test_auto():
    assert draw("auto", full_grid((6, 6, 6, 6))).rule == "fraction:0.1"
    assert draw("auto").rule == "identifying:30"
    assert draw("auto", full_grid((2, 2, 2))).rule == "identifying:4"
    assert draw("auto", full_grid((2, 2))[:3]).notices[0].code == "nothing_determined"


def test_a_huge_sparse_grid_is_not_enumerated():
    labels = np.random.default_rng(0).integers(0, 2, (300, 40))
    assert grid_of(labels)[0].possible_cells == 2**40
    for cells in cells_of("identifying:41", labels, wanted=3):
        assert np.linalg.matrix_rank(one_hot(cells)) == 41


def test_support_j_depends_on_the_seed_and_j_alone():
    grid, _ = grid_of(LABELS)
    order = np.random.default_rng(0).permutation(len(LABELS))
    for j in (0, 3):
        rng = np.random.default_rng(np.random.SeedSequence([7, 0, j]))
        expected = np.isin(grid.row_cells, rng.choice(60, 6, replace=False))
        for wanted in (4, 400):
            assert np.array_equal(draw("size:6", wanted=wanted, seed=7).rows(j), expected)
        assert np.array_equal(draw("size:6", LABELS[order], seed=7).rows(j), expected[order])
    # Pinned, because published numbers depend on NumPy's stream too.
    assert np.unique(grid.row_cells[draw("size:6").rows(0)]).tolist() == [2, 15, 18, 29, 35, 46]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("fractoin:0.1", "Did you mean 'fraction'"),
        ("fraction", "Write it like fraction:0.1"),
        ("fraction:10", "above 0 and below 1"),
        ("fraction:0.001", "supports of 0 cells"),
        ("size:60", "needs 1 to 59"),
        ("identifying:9", "rank 10"),
        ("covering:4", "5 values"),
        ("diagonal:4,a,b", "use 1 to 3"),
        ("checkerboard:a,z", "Unknown concept 'z'"),
        ("interpolation:c", "no inner and outer"),
        ("holdout:a=9", "Unknown value"),
    ],
)
def test_impossible_rules_name_the_cause(rule, message):
    with pytest.raises(InputError, match=message):
        draw(rule)


def test_masks_that_split_a_cell_are_used_with_a_warning():
    masks = np.arange(len(LABELS))[None, :] < np.array([[10], [11]])
    supports = supports_of_masks(masks, grid_of(LABELS)[0], wanted=None)
    assert np.array_equal(supports.rows(1), masks[1])
    assert [notice.code for notice in supports.notices] == ["split_cells"]


@pytest.mark.parametrize("count", [2, 3, 17])
def test_no_group_is_both_trained_on_and_scored(count):
    groups = np.random.default_rng(0).permutation(len(LABELS)) % count
    supports = draw("fraction:0.5")
    splits = Splits(*grid_of(LABELS), supports, groups, 0)
    for j in range(supports.total):
        assert np.all(supports.rows(j)[splits.roles(j) == Role.TRAINED])
        for roles in (splits.roles(j), splits.control_roles(j)):
            trained, scored = {*groups[roles == Role.TRAINED]}, {*groups[roles >= Role.DETERMINED]}
            assert trained
            assert scored
            assert not trained & scored


def test_the_control_has_as_many_rows_and_ignores_cells():
    grid, design = grid_of(LABELS)
    trained = Splits(grid, design, draw("size:20"), None, 0).control_roles(0) == Role.TRAINED
    assert trained.sum() == 40
    assert {*grid.row_cells[trained]} & {*grid.row_cells[~trained]}
