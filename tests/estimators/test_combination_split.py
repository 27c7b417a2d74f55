import numpy as np
import pytest
import sklearn
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import compjax
from compjax.estimators import CombinationSplit
from tests.estimators.planted import CODES, LABELS, PEOPLE, QUICK, ROWS, embeddings, supports_of

X = embeddings()
COLOR, SIZE = LABELS["color"], LABELS["size"]


def combinations(rows, pair):
    return set(map(tuple, CODES[rows][:, pair]))


def as_lists(splits):
    return [(train.tolist(), test.tolist()) for train, test in splits]


def test_test_rows_have_new_combinations_of_known_values():
    splits = as_lists(CombinationSplit(20).split(X, LABELS[["color", "size"]]))
    assert len(splits) == len(set(map(str, splits))) == 20
    for train, test in splits:
        assert len(combinations(train, [0, 1])) == len(combinations(test, [0, 1])) == 6
        assert not combinations(train, [0, 1]) & combinations(test, [0, 1])
        assert (COLOR[train].nunique(), SIZE[train].nunique()) == (4, 3)


@pytest.mark.parametrize("groups", [None, PEOPLE], ids=["rows", "groups"])
def test_it_draws_the_supports_of_the_rule(groups):
    labels = LABELS if groups is None else LABELS.assign(person=groups)
    options = {"group": "none" if groups is None else "person", "readout": "factor", **QUICK}
    analysis = compjax.analyze(X, labels, rule="combinations", supports=9, seed=4, **options)
    splits = as_lists(CombinationSplit(9, random_state=4).split(X, LABELS, groups))
    assert [train for train, _ in splits] == supports_of(analysis)


def test_each_pair_has_the_concept_that_is_predicted():
    held_out = set()
    for train, test in CombinationSplit(8, across=LABELS).split(X, SIZE):
        pairs = [(0, 1), (0, 2), (1, 2)]
        new = [p for p in pairs if not combinations(train, p) & combinations(test, p)]
        held_out.update(new)
        assert new
    assert held_out == {(0, 1), (1, 2)}


def test_no_group_is_on_both_sides():
    names = np.char.add("person ", PEOPLE.astype(str))
    for train, test in CombinationSplit(across=SIZE).split(X, COLOR, names):
        assert len(test)
        assert not set(PEOPLE[train]) & set(PEOPLE[test])


def test_it_exposes_a_model_that_only_knows_combinations():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4, 3, 16))[CODES[:, 0], CODES[:, 1]] + 0.1 * rng.normal(size=(ROWS, 16))
    model, splits = KNeighborsClassifier(1), CombinationSplit(across=SIZE, random_state=0)
    assert cross_val_score(model, rows, COLOR, cv=4).mean() == 1
    assert cross_val_score(model, rows, COLOR, cv=splits).mean() < 0.4


def test_a_nested_search_gets_the_other_concept_as_metadata():
    def nested(inner, **given):
        search = GridSearchCV(RidgeClassifier(), {"alpha": [1, 10]}, cv=inner)
        return cross_val_score(search, X, COLOR, cv=2, error_score="raise", **given)

    with pytest.raises(compjax.InputError, match="enable_metadata_routing"):
        nested(CombinationSplit(2, across=SIZE))
    with sklearn.config_context(enable_metadata_routing=True):
        scores = nested(CombinationSplit(2, random_state=0), params={"across": SIZE})
    assert scores.min() > 0.4


def test_only_a_seed_repeats_the_splits():
    seeded, unseeded = CombinationSplit(3, random_state=1), CombinationSplit(3)
    assert as_lists(seeded.split(X, LABELS)) == as_lists(seeded.split(X, LABELS))
    assert as_lists(unseeded.split(X, LABELS)) != as_lists(unseeded.split(X, LABELS))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, None), "needs the labels"),
        ((X, COLOR), r"CombinationSplit\(across="),
        ((X, LABELS[:9]), "y has 9 rows"),
        ((X, LABELS, LABELS), "groups must be one column"),
        ((X, np.column_stack([COLOR, COLOR])), "No combination can be held out"),
        ((X, LABELS, np.zeros(ROWS)), "No combination can be held out"),
        ((X[:4], [[0, 0], [0, 1], [1, 0], [1, 1]]), "4 distinct splits"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(compjax.InputError, match=message):
        list(CombinationSplit().split(*arguments))
