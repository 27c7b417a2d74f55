import hashlib
from collections import Counter
from itertools import count

import numpy as np
import pytest
from scipy.stats import chisquare

from compjax import InputError
from compjax.concepts import splitting
from compjax.concepts.arrays import grid_and_design
from compjax.concepts.combinations import Combinations, PairSupports
from compjax.concepts.pairs import Pairing, sample_pairs
from compjax.concepts.splits import Kind
from tests.concepts.worlds import world_of
from tests.references import full_grid, one_hot

LABELS = full_grid((5, 4, 3), repeats=2)
_, GRID, DESIGN = world_of(LABELS)


def draw(rule, labels=LABELS, wanted=30, seed=0, **options):
    _, grid, design = world_of(labels)
    return splitting.of_rule(rule, grid, design, wanted=wanted, seed=seed, **options)


def of_masks(masks):
    return splitting.of_masks(masks, GRID, DESIGN, wanted=None, seed=0)


def codes(splits):
    return [notice.code for notice in splits.notices]


def cells_of(rule, labels=LABELS, **options):
    """Each support's cells, once it is known that no cell lies on both sides."""
    supports, found = draw(rule, labels, **options), []
    for mask in supports.sides_of(range(supports.total)).trained:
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
    assert (
        len({supports.sides(j).trained.tobytes() for j in range(total)}) == supports.total == total
    )
    assert "few_supports" in codes(supports)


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
        assert np.array_equal(supports.sides(j).trained, ~np.all(matches, axis=0))


def test_predicates_on_cells_and_on_supports():
    assert {*cells_of(lambda cell: cell["a"] != "3")[0][:, 0]} == {0, 1, 2, 4}
    accepted = cells_of("size:4", accept=lambda cells: all(cell["c"] != "0" for cell in cells))
    assert len(accepted) == 30
    assert all(cells[:, 2].all() for cells in accepted)


def test_auto():
    assert draw("auto").rule == "combinations"
    assert draw("auto:cells", full_grid((6, 6, 6, 6))).rule == "fraction:0.1"
    assert draw("auto:cells").rule == "identifying:30"
    assert draw("auto:cells", full_grid((2, 2, 2))).rule == "identifying:4"
    assert draw("auto", full_grid((2, 2))[:3]).notices[0].code == "nothing_determined"


def test_a_huge_sparse_grid_is_not_enumerated():
    labels = np.random.default_rng(0).integers(0, 2, (300, 40))
    assert world_of(labels).grid.possible_cells == 2**40
    for cells in cells_of("identifying:41", labels, wanted=3):
        assert np.linalg.matrix_rank(one_hot(cells)) == 41


def test_support_j_depends_on_the_seed_and_j_alone():
    order = np.random.default_rng(0).permutation(len(LABELS))
    for j in (0, 3):
        rng = np.random.default_rng(np.random.SeedSequence([7, 0, j]))
        expected = np.isin(GRID.row_cells, rng.choice(60, 6, replace=False))
        for wanted in (4, 400):
            assert np.array_equal(draw("size:6", wanted=wanted, seed=7).sides(j).trained, expected)
        reordered = draw("size:6", LABELS[order], seed=7)
        assert np.array_equal(reordered.sides(j).trained, expected[order])
    # Pinned, because published numbers depend on NumPy's stream too.
    first = draw("size:6").sides(0).trained
    assert np.unique(GRID.row_cells[first]).tolist() == [2, 15, 18, 29, 35, 46]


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
    splits = of_masks(masks)
    assert np.array_equal(splits.sides(1).trained, masks[1])
    assert (splits.kind, codes(splits)) == (Kind.MASKS, ["split_cells"])
    assert (of_masks(masks[:1]).kind, codes(of_masks(masks[:1]))) == (Kind.CELLS, [])


@pytest.mark.parametrize(("rows", "word"), [(0, "no"), (len(LABELS), "every")])
def test_a_mask_needs_rows_on_both_sides(rows, word):
    with pytest.raises(InputError, match=f"Mask 1 holds {word} row"):
        of_masks(np.arange(len(LABELS))[None, :] < np.array([[10], [rows]]))


def test_the_kind_does_not_depend_on_how_a_rule_is_spelt():
    folds = draw(" Folds: 4")
    assert (folds.kind, folds.folds) == (Kind.FOLDS, 4)
    assert (draw("cross").kind, draw("cross").folds) == (Kind.CELLS, None)
    for rule in ("size:8", "Size :8"):
        assert codes(draw(rule, full_grid((4, 4)))) == ["random_split"]


def test_the_control_has_as_many_rows_and_ignores_cells():
    trained = splitting.controls(draw("size:20"), 1, groups=None, seed=0).sides(0).trained
    assert trained.sum() == 40
    assert {*GRID.row_cells[trained]} & {*GRID.row_cells[~trained]}


@pytest.mark.parametrize("groups", [None, np.arange(len(LABELS)) % 7])
def test_work_is_shared_out_only_while_the_splits_are_made(groups):
    """Later, each host and thread asks for other supports, and would wait for the rest in vain."""
    shares, shared_out = [], []

    def by_another_host(summary, items):
        shares.append([summary(item) for item in items])
        return shares[-1]

    def pooled(summary, items):
        shared_out.append(len(items))
        return shares.pop(0)

    alone = draw("size:20", groups=groups, pooled=by_another_host)
    splits = draw("size:20", groups=groups, pooled=pooled)
    assert shared_out == [30] * (1 if groups is None else 2)

    shared_out.clear()
    assert np.array_equal(splits.roles(range(30)), alone.roles(range(30)))
    assert (splits.fingerprint(), splits.most_rows) == (alone.fingerprint(), alone.most_rows)
    assert splits.first(3).fingerprint() == alone.fingerprint(3)
    assert splits.without(LABELS[:, 0] == 0).fingerprint() != alone.fingerprint()
    assert not shared_out


@pytest.mark.parametrize("seed", range(5))
def test_the_supports_of_a_pair_hold_out_half_the_combinations_and_determine_them(seed):
    rng = np.random.default_rng(seed)
    cells = rng.permutation(full_grid((6, 5)))[:22]
    labels = np.repeat(cells, rng.geometric(0.1, 22) + 5, axis=0)
    observed, design = Combinations.of(labels), one_hot(labels)
    supports = PairSupports(observed, np.arange(len(labels)), seed=seed, most_rows=60)
    for trained, scored in map(supports.sides, range(4)):
        assert 0 < trained.sum() <= 60
        assert len(set(observed.of_row[trained])) == 11
        assert np.linalg.matrix_rank(design[trained]) == np.linalg.matrix_rank(design)
        assert np.array_equal(scored, ~np.isin(observed.of_row, observed.of_row[trained]))


def test_pairs_and_combinations_take_turns_and_no_support_repeats():
    labels = np.repeat(full_grid((2, 2, 2)), 5, axis=0)
    splits = draw("combinations", labels, wanted=48)
    assert splits.fingerprint(20) == draw("combinations", labels, wanted=20).fingerprint()
    assert list(splits.scored_concepts(range(48)).sum(axis=0)) == [32, 32, 32]
    times_scored = splits.sides_of(range(48)).scored.sum(axis=0)
    assert set(times_scored) == {12}
    assert draw("combinations", full_grid((2, 2)), wanted=48).total == 4


def test_a_sample_of_pairs_covers_every_target_and_favours_no_pair():
    grid, _ = grid_and_design(full_grid((2,) * 6), None)
    samples = [sample_pairs(grid, Pairing(budget=2), seed).tested for seed in range(300)]
    assert all(sorted(np.ravel(tested)) == list(range(6)) for tested in samples)
    counts = Counter(pair for tested in samples for pair in tested)
    assert chisquare(list(counts.values())).pvalue > 0.001
    assert len(counts) == 15


@pytest.mark.parametrize("sizes", [(100, 100), (73, 137), *((3, n) for n in range(101, 109))])
def test_supports_are_numpys_choice_and_have_the_stored_checksums(sizes):
    """NumPy changes its method above 10,000 cells, and the rows may end anywhere in a byte."""
    labels, checksums = np.indices(sizes).reshape(2, -1).T[::-1], b""
    splits = draw("size:250", labels, wanted=35)
    for j, trained in enumerate(splits.sides_of(range(35)).trained):
        cells = np.random.default_rng([0, 0, j]).choice(len(labels), 250, replace=False)
        assert np.array_equal(np.flatnonzero(trained[::-1]), np.sort(cells))
        checksums += hashlib.blake2b(np.packbits([trained, ~trained]), digest_size=8).digest()
    assert splits.fingerprint() == hashlib.sha256(checksums).hexdigest()


@pytest.mark.parametrize(("rule", "total"), [("size:2", 36), ("diagonal:1,a,b", 6)])
def test_drawing_stops_when_a_family_has_run_out(rule, total):
    drawn = count(1)

    def watched(summary, items):
        for item in items:
            assert next(drawn) < 1000
            yield summary(item)

    assert draw(rule, full_grid((3, 3)), wanted=10**8, pooled=watched).total == total
