import numpy as np
import pytest
from sklearn import model_selection as selection
from sklearn.linear_model import RidgeClassifier

import compjax
from compjax.estimators import CombinationSplit
from compjax.study import Study
from tests.estimators.planted import (
    CODES,
    LABELS,
    PEOPLE,
    QUICK,
    ROWS,
    accuracies,
    embeddings,
)

X = embeddings()
COLOR = LABELS["color"]
WITH_PEOPLE = LABELS.assign(person=PEOPLE)
FOLDS = np.arange(ROWS) % 4 - 1


class Listed:
    """A user's own splitter, which owes nothing to scikit-learn."""

    def __init__(self, splits):
        self.splits = splits

    def split(self, rows, labels, groups):
        return iter(self.splits)

    def get_n_splits(self, rows, labels, groups):
        return len(self.splits)


def study(rule, rows=X, labels=LABELS, **options):
    return Study(rows, labels, compjax.Settings(rule=rule, **QUICK, **options))


def splits_of(*arguments, **options):
    return study(*arguments, **options).readouts.splits


def all_sides(splits):
    return [splits.sides(j) for j in range(splits.total)]


@pytest.mark.parametrize(
    "splitter",
    [
        selection.KFold(4),
        selection.StratifiedKFold(4, shuffle=True, random_state=1),
        selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1),
        selection.ShuffleSplit(4, train_size=0.5, test_size=0.2, random_state=1),
        selection.GroupKFold(4),
        selection.PredefinedSplit(FOLDS),
        selection.TimeSeriesSplit(4),
        CombinationSplit(4, across=LABELS["size"], random_state=1),
        Listed([(np.arange(100), np.arange(120, ROWS))]),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_the_accuracies_are_those_of_cross_val_score(splitter):
    groups = PEOPLE if isinstance(splitter, selection.GroupKFold) else None
    options = {"concepts": list(LABELS), "group": "none" if groups is None else "person", **QUICK}
    model = RidgeClassifier()
    analysis = compjax.analyze(
        X, WITH_PEOPLE, target="color", rule=splitter, readout=model, **options
    )
    expected = selection.cross_val_score(model, X, COLOR, groups=groups, cv=splitter)
    np.testing.assert_allclose(accuracies(analysis, "color"), expected, atol=1e-6)
    assert analysis["readouts.rule"] == analysis["settings.rule"]
    assert analysis["readouts.rule"].startswith(type(splitter).__name__)


def test_a_combination_split_gets_the_other_concepts_from_the_analysis():
    splits = splits_of(CombinationSplit(4), target="color", seed=3)
    expected = CombinationSplit(4, across=LABELS[["size", "shiny"]], random_state=3)
    for sides, (train, test) in zip(all_sides(splits), expected.split(X, COLOR), strict=True):
        assert np.flatnonzero(sides.trained).tolist() == train.tolist()
        assert np.flatnonzero(sides.scored).tolist() == test.tolist()
    assert splits.kind.name == "CELLS"
    assert splits.notices == ()


def test_folds_are_stratified_by_combination_or_else_by_the_first_concept():
    splits = splits_of(selection.StratifiedKFold(4))
    assert (splits.kind.name, splits.folds) == ("FOLDS", 4)
    for sides in all_sides(splits):
        assert set(np.unique(CODES[sides.scored], axis=0, return_counts=True)[1]) == {2}

    _, one_a_cell = np.unique(CODES, axis=0, return_index=True)
    splits = splits_of(selection.StratifiedKFold(3), X[one_a_cell], LABELS.iloc[one_a_cell])
    for sides in all_sides(splits):
        assert np.bincount(CODES[one_a_cell][sides.scored, 0]).tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize(
    "splitter",
    [selection.KFold(4, shuffle=True), selection.StratifiedShuffleSplit(4, test_size=0.25)],
    ids=["KFold", "StratifiedShuffleSplit"],
)
def test_a_splitter_that_ignores_groups_splits_whole_groups(splitter):
    splits = splits_of(splitter, labels=WITH_PEOPLE, group="person")
    for trained, scored in all_sides(splits):
        assert not set(PEOPLE[trained]) & set(PEOPLE[scored])
        assert (trained.sum(), scored.sum()) == (144, 48)
    assert "whole_groups" in [notice.code for notice in splits.notices]


def test_copies_do_not_leak():
    noise = np.random.default_rng(0).normal(size=(40, 100))
    rows, labels = np.tile(noise, (3, 1)), {"label": np.tile(np.arange(40) % 2, 3)}
    options = {"rule": selection.KFold(4, shuffle=True), "readout": RidgeClassifier(), **QUICK}
    assert compjax.analyze(rows, labels, copies="ignore", **options)["transfer.accuracy"] > 0.9
    assert compjax.analyze(rows, labels, **options)["transfer.accuracy"] < 0.7


def test_given_test_rows_of_a_trained_group_are_not_scored():
    test_fold = np.where(PEOPLE < 6, 0, -1)
    test_fold[np.flatnonzero(PEOPLE == 0)[0]] = -1
    splits = splits_of(selection.PredefinedSplit(test_fold), labels=WITH_PEOPLE, group="person")
    assert set(PEOPLE[splits.sides(0).scored]) == {1, 2, 3, 4, 5}
    assert "unscored_test_rows" in [notice.code for notice in splits.notices]


def test_predefined_folds_follow_the_rows_that_are_kept():
    splits = splits_of(selection.PredefinedSplit(FOLDS), where="color!=red")
    np.testing.assert_array_equal(splits.sides(1).scored, FOLDS[COLOR != "red"] == 1)


@pytest.mark.parametrize("state", [None, np.random.RandomState(0)], ids=["unseeded", "generator"])
def test_a_random_splitter_repeats_and_stays_as_it_is(state):
    splitter = selection.ShuffleSplit(3, random_state=state)
    assert study(splitter).identity == study(splitter).identity
    assert splitter.random_state is state
    if state is None:
        assert splits_of(splitter).fingerprint() != splits_of(splitter, seed=1).fingerprint()


def test_two_splitters_are_two_runs():
    long = np.arange(2000) % 3
    changed = np.where(np.arange(2000) == 1000, 0, long)
    splitters = [
        selection.KFold(4),
        selection.KFold(5),
        selection.RepeatedKFold(n_splits=4),
        selection.RepeatedKFold(n_splits=3),
        selection.PredefinedSplit(long),
        selection.PredefinedSplit(changed),
        selection.ShuffleSplit(random_state=np.random.RandomState(0)),
        selection.ShuffleSplit(random_state=np.random.RandomState(1)),
    ]
    names = [compjax.Settings(rule=splitter).to_dict()["rule"] for splitter in splitters]
    assert names[:3] == ["KFold(n_splits=4)", "KFold()", "RepeatedKFold(n_splits=4)"]
    assert len(set(names)) == len(splitters)
    first, second = (study(splitter).identity for splitter in splitters[:2])
    assert first.differences(second) == ["supports", "rule"]


def test_supports_takes_the_first_of_many_splits():
    assert splits_of(selection.LeavePOut(20), supports=5).total == 5


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (selection.KFold, {}, "an instance of a splitter"),
        (selection.KFold(500), {}, "cannot split these rows"),
        (selection.GroupKFold(), {}, "Name their column with `group`"),
        (selection.LeavePOut(20), {}, "Take some with --supports"),
        (selection.PredefinedSplit([0, 1]), {}, "has 2 rows"),
        (selection.PredefinedSplit(np.full(ROWS, -1)), {}, "gives no split"),
        (Listed([([0, 1], [1, 2])]), {}, "tests on some of its training rows"),
        (Listed([([0, 0], [1, 2])]), {}, "names a row twice"),
        (Listed([([0, 1], [])]), {}, "no test rows"),
        (Listed([([0, 1], [ROWS])]), {}, "out of bounds"),
        (selection.PredefinedSplit(FOLDS), {"group": "person"}, "every test row shares its group"),
        (selection.KFold(), {"group": "person", "deals": 2}, "--deals would not reach"),
    ],
)
def test_what_cannot_be_split_is_refused(rule, options, message):
    with pytest.raises(compjax.InputError, match=message):
        study(rule, labels=WITH_PEOPLE if options else LABELS, **options)
