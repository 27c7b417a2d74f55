"""No split of any kind trains on a row or a group that it scores."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from compjax import InputError
from compjax.concepts import splitting
from compjax.concepts.combinations import Combinations, PairSupports
from compjax.concepts.design import Role
from compjax.concepts.folds import deal_strata, strata_of
from compjax.concepts.rules import EXAMPLES
from compjax.sections.composition.controls import draw_controls
from compjax.sweep.task import Tuning
from compjax.sweep.tuning import inner_splits
from tests.concepts.worlds import World, world_of
from tests.references import full_grid, one_hot

RULES = [
    "auto",
    "auto:cells",
    "combinations",
    "fraction:0.4",
    "size:3",
    "leave-out:2",
    "covering:7",
    "identifying:10",
    "designed:6",
    "majority",
    "cross",
    "diagonal:2,a,b",
    "checkerboard:a,b",
    "interpolation:a",
    "extrapolation:b",
    "holdout:a=0,b=0",
    "pairs",
    "folds:2",
]


class Data(NamedTuple):
    world: World
    groups: np.ndarray | None
    seed: int

    @property
    def units(self):
        return np.arange(len(self.world.labels)) if self.groups is None else self.groups

    def mask(self, share):
        """Some rows, never none or all."""
        mask = np.random.default_rng(self.seed).random(len(self.units)) < share
        mask[:2] = True, False
        return mask


def codes_from_0(values):
    return np.unique(values, return_inverse=True)[1]


@st.composite
def data_sets(draw):
    """Grids with gaps and uneven cells. Groups lie within cells, across them, or are absent."""
    sizes = draw(st.sampled_from([(4, 4), (3, 4, 2), (4, 3, 3)]))
    seed = draw(st.integers(0, 2**33))
    rng = np.random.default_rng(seed)
    cells = full_grid(sizes)
    cells = np.delete(cells, 1 + rng.permutation(len(cells) - 1)[: draw(st.integers(0, 2))], axis=0)
    repeats = rng.integers(1, draw(st.integers(1, 4)), len(cells), endpoint=True)
    world = world_of(rng.permutation(np.repeat(cells, repeats, axis=0)))

    row_cells = world.grid.row_cells
    groups = {
        "none": None,
        "across cells": rng.permutation(len(row_cells)) % draw(st.integers(2, 12)),
        "within cells": codes_from_0(2 * row_cells + rng.integers(2, size=len(row_cells))),
        "of whole cells": row_cells // 3,
    }
    return Data(world, groups[draw(st.sampled_from(list(groups)))], seed)


def of_rule(rule, data, deals=1):
    _, grid, design = data.world
    options = {"seed": data.seed, "groups": data.groups, "units": data.units}
    deals = 1 if data.groups is None else deals
    try:
        return splitting.of_rule(rule, grid, design, wanted=4, deals=deals, **options)
    except InputError:
        reject()


def each_side(splits):
    """Each support's sides, once it is known that they are those of the roles that a sweep gets."""
    assert splits.total > 0
    for j, roles in enumerate(splits.roles(range(splits.total))):
        trained, scored = splits.sides(j)
        assert np.array_equal(trained, roles == Role.TRAINED)
        assert np.array_equal(scored, roles >= Role.DETERMINED)
        assert trained.sum() <= splits.most_rows
        yield trained, scored


def assert_apart(splits, codes):
    for trained, scored in each_side(splits):
        assert not set(codes[trained]) & set(codes[scored])


def test_every_rule_is_tried():
    assert {rule.partition(":")[0] for rule in RULES} == set(EXAMPLES)


@pytest.mark.parametrize("rule", RULES)
@given(data=data_sets(), deals=st.integers(1, 2))
def test_rules(rule, data, deals):
    splits = of_rule(rule, data, deals)
    assert_apart(splits, data.units)
    if not rule.startswith("folds"):
        assert_apart(splits, data.world.grid.row_cells)
    assert all(trained.any() and scored.any() for trained, scored in each_side(splits))


@given(data=data_sets(), folds=st.integers(2, 4))
def test_a_round_of_folds_scores_each_row_once(data, folds):
    splits = of_rule(f"folds:{folds}", data)
    assert np.all(splits.sides_of(range(splits.folds)).scored.sum(axis=0) == 1)


@given(data=data_sets(), share=st.floats(0, 1), deals=st.integers(1, 3))
def test_masks(data, share, deals):
    _, grid, design = data.world
    masks = np.stack([data.mask(share), ~data.mask(share / 2)])
    deals = 1 if data.groups is None else deals
    options = {"wanted": None, "seed": data.seed, "groups": data.groups, "deals": deals}
    splits = splitting.of_masks(masks, grid, design, **options)
    assert_apart(splits, data.units)
    for j, (trained, scored) in enumerate(each_side(splits)):
        assert np.all(masks[j % 2][trained])
        assert not np.any(masks[j % 2][scored])


@given(data=data_sets())
def test_a_given_column_is_used_as_it_is(data):
    train, test = data.mask(0.3), ~data.mask(0.6)
    ((trained, scored),) = each_side(
        splitting.of_column(train, test, data.world.grid, data.world.design)
    )
    assert np.array_equal(trained, train)
    assert np.array_equal(scored, test)


@given(data=data_sets(), rule=st.sampled_from(RULES))
def test_controls(data, rule):
    splits = of_rule(rule, data)
    assert_apart(splitting.controls(splits, 6, groups=data.groups, seed=data.seed), data.units)


@given(data=data_sets(), rule=st.sampled_from(RULES))
def test_shuffles_keep_apart_both_the_rows_and_those_whose_labels_they_take(data, rule):
    splits = of_rule(rule, data)
    shuffles = splitting.shuffled(splits, data.units, permutations=3, seed=data.seed)
    assert_apart(shuffles, data.units)
    sources = shuffles.sources(range(shuffles.total))
    for j, (trained, scored) in enumerate(each_side(shuffles)):
        unshuffled = splits.sides(j % splits.total)
        assert np.all(unshuffled.trained[sources[j, trained]])
        assert np.all(unshuffled.scored[sources[j, scored]])


@given(data=data_sets(), rule=st.sampled_from(RULES), share=st.floats(0, 1))
def test_refits_only_lose_training_rows(data, rule, share):
    splits, left_out = of_rule(rule, data), data.mask(share)
    for j, (trained, scored) in enumerate(each_side(splits.without(left_out))):
        whole = splits.sides(j)
        rest = whole.trained & ~left_out
        assert np.array_equal(trained, rest if rest.any() else whole.trained)
        assert np.array_equal(scored, whole.scored)


@given(data=data_sets(), most_rows=st.integers(1, 40))
def test_pairs(data, most_rows):
    combinations = Combinations.of(data.world.labels[:, :2])
    supports = PairSupports(combinations, data.units, seed=data.seed, most_rows=most_rows)
    for number in range(4):
        trained, unseen = supports.sides(number)
        seen = combinations.seen_rows(trained, data.units)
        assert not set(data.units[trained]) & set(data.units[seen | unseen])
        assert not set(combinations.of_row[trained]) & set(combinations.of_row[unseen])
        assert set(combinations.of_row[seen]) <= set(combinations.of_row[trained])
    for sides in draw_controls(supports, range(4)):
        for trained, scored in zip(*sides, strict=True):
            assert not set(data.units[trained]) & set(data.units[scored])


@given(data=data_sets(), count=st.integers(2, 3))
def test_domains_on_the_fold_that_each_support_leaves_out(data, count):
    """A support scores more than this. Where domains share units, only this may be counted."""
    units, folds = data.units, 5
    domains = np.random.default_rng(data.seed).permutation(len(units)) % count
    strata = strata_of(np.column_stack([domains, data.world.labels]), units, folds)
    row_folds = deal_strata(strata, folds, np.random.default_rng(data.seed))[units]
    splits = splitting.of_domains(domains, row_folds, folds, range(1, count))
    for j, (trained, scored) in enumerate(each_side(splits)):
        source, fold = 1 + j // (folds + 1), j % (folds + 1)
        counted = row_folds == fold
        assert np.all(domains[trained] == source)
        assert np.all(scored[counted | (domains != source)])
        assert not set(units[trained]) & set(units[counted])


@given(data=data_sets(), rule=st.sampled_from(RULES))
def test_the_inner_folds_of_tuning_stay_within_the_training_rows(data, rule):
    tuning = Tuning(option="l2", values=(1.0,), units=data.units, validation=None, score="accuracy")
    splits = of_rule(rule, data)
    for roles in splits.roles(range(splits.total)):
        for inner in inner_splits(tuning, roles, data.seed):
            assert np.all(roles[inner != Role.UNUSED] == Role.TRAINED)
            fitted, scored = inner == Role.TRAINED, inner >= Role.DETERMINED
            assert not set(data.units[fitted]) & set(data.units[scored])


@given(data=data_sets(), rule=st.sampled_from(RULES))
def test_a_scored_row_is_determined_if_it_lies_in_the_span_of_the_training_rows(data, rule):
    labels, splits = data.world.labels, of_rule(rule, data)
    for j, roles in enumerate(splits.roles(range(splits.total))):
        # A support of a pair answers for that pair alone.
        pair = splits.pairs and splits.pairs.tested[splits.pairs.of_support[j]]
        design = one_hot(labels[:, pair] if pair else labels)
        trained, scored = design[roles == Role.TRAINED], roles >= Role.DETERMINED
        residuals = design - design @ np.linalg.pinv(trained, rcond=1e-9) @ trained
        expected = np.where(
            np.abs(residuals).max(axis=1) < 1e-6, Role.DETERMINED, Role.UNDETERMINED
        )
        expected[design[:, ~trained.any(axis=0)].any(axis=1)] = Role.UNSEEN_VALUE
        assert np.array_equal(roles[scored], expected[scored])
