"""Columns that are no concepts, and labels that stand for none."""

import re

import numpy as np
import pandas as pd
import pytest

from compjax import InputError
from compjax.inputs.parts import Part
from tests.inputs.planted import CODES, LABELS, NUMBERS, assert_planted, read

ROWS = np.arange(24)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("part", np.array(["train", "Val", "test"])[ROWS % 3], "--where"),
        ("split", np.array(["train", "test", "extra"])[ROWS % 3], "--where"),
        ("is_training_image", ROWS % 2, "--where"),
        ("check", ["blurred", "dark", "dark"] + [""] * 21, "nearly empty"),
        ("Usage", np.array(["Training", "PublicTest", "PrivateTest"])[ROWS % 3], "--split"),
        ("isTrain", ROWS % 2 == 0, "--split"),
        ("color_id", CODES[:, 0] * 7, "the same as 'color'"),
        ("target", 2 - CODES[:, 0], "the same as 'color'"),
        ("ColorCode", np.array(["b", "g", "r"])[CODES[:, 0]], "the same as 'color'"),
    ],
)
def test_columns_that_are_left_out(name, cells, reason):
    dataset = read(NUMBERS, LABELS.assign(**{name: cells}))
    assert_planted(dataset)
    assert reason in dataset.left_out[name]


def test_a_train_may_be_a_vehicle_and_few_rows_may_be_labelled():
    vehicles = np.array(["train", "car"])[ROWS % 2]
    assert read(NUMBERS, {"vehicle": vehicles}).targets.names == ("vehicle",)
    few = {"color": ["red", "blue"] * 2 + [""] * 20}
    assert read(NUMBERS, few, drop_missing=True).rows.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("rows", "spread"), [(120, 1.2), (5000, 3)])
def test_a_rounded_measurement_is_continuous_and_a_grid_is_not(rows, spread):
    length = np.random.default_rng(0).normal(44, spread, rows).round(1)
    dataset = read(np.ones((rows, 2)), {"angle": np.arange(rows) % 40 * 0.157, "length": length})
    assert dataset.targets.names == ("angle",)
    assert np.array_equal(dataset.continuous["length"], length)


@pytest.mark.parametrize("word", ["about 44", "NA"])
def test_a_measurement_with_a_word_in_it_is_refused(word):
    lengths = np.random.default_rng(0).normal(44, 3, 119).round(1)
    data = np.ones((120, 2)), {"side": np.arange(120) % 2, "length": [word, *lengths]}
    with pytest.raises(InputError, match=f"'length' has '{word}' in 1 rows.*--missing='{word}'"):
        read(*data)
    dataset = read(*data, missing=word, drop_missing=True)
    assert np.array_equal(dataset.continuous["length"], lengths)
    assert read(*data, missing="").left_out == {"length": f"its numbers need --missing {word!r}"}


@pytest.mark.parametrize("marker", ["NA", "N/A", "NaN", "?", "-1", "many"])
def test_a_missing_marker_is_refused_until_it_is_named(marker):
    labels = {"color": [marker, marker, *CODES[2:, 0]], "shape": LABELS["shape"]}
    advice = f"in 2 rows.*--missing={re.escape(repr(marker))}.*--missing ''"
    with pytest.raises(InputError, match=advice):
        read(NUMBERS, labels)
    for nothing in ("", []):
        dataset = read(NUMBERS, labels, missing=nothing)
        assert marker in dataset.targets.concepts[0].values
        assert not dataset.notices
    assert len(read(NUMBERS, labels, where=f"color!={marker}").rows) == 22
    with pytest.raises(InputError, match=r"row 0 .*marked as missing.*--drop-missing"):
        read(NUMBERS, labels, missing=marker)
    dataset = read(NUMBERS, labels, missing="na,n/a,nan,?,-1.0,many", drop_missing=True)
    assert_planted(dataset, rows=slice(2, None))
    assert tuple(dataset.targets.concepts[0]) == ("color", ("0", "1", "2"), True)


def test_markers_in_an_embeddings_file(tmp_path):
    codes = np.where(ROWS[:, None] == 3, -1, CODES)
    np.savez(tmp_path / "x.npz", embeddings=NUMBERS, labels=codes)
    with pytest.raises(InputError, match="'concept_0' has '-1' in 1 rows; 'concept_1' has '-1'"):
        read(tmp_path / "x.npz")
    assert_planted(read(tmp_path / "x.npz", missing="-1", drop_missing=True), rows=ROWS != 3)


def test_one_marker_may_be_missing_and_another_a_value():
    labels = LABELS.replace("green", "NA").assign(shape=["?", *LABELS["shape"][1:]])
    with pytest.raises(InputError, match=r"'color' has 'NA'.*--missing '\?,'"):
        read(NUMBERS, labels, missing="?", drop_missing=True)
    dataset = read(NUMBERS, labels, missing="?,", drop_missing=True)
    assert dataset.rows.tolist() == [*range(1, 24)]
    assert dataset.targets.concepts[0].values == ("blue", "NA", "red")


def test_a_marker_is_no_group_but_a_word_among_numbers_is():
    with pytest.raises(InputError, match="'person' has '-1'"):
        read(NUMBERS, LABELS.assign(person=ROWS % 6 - 1), group="person")
    assert (
        read(NUMBERS, LABELS.assign(person=["7b", *ROWS[1:] % 6]), group="person").group_count == 7
    )


def test_a_code_and_its_name_are_one_concept_whichever_comes_first():
    labels = pd.concat([pd.DataFrame({"class": CODES[:, 0]}), LABELS], axis=1)
    assert read(NUMBERS, labels).fingerprint() == read(NUMBERS, LABELS).fingerprint()
    assert read(NUMBERS, labels, target="class").grid.names == ("class", "shape")
    assert read(NUMBERS, labels, domain="color").grid.names == ("shape",)
    assert read(NUMBERS, labels, concepts="class,color").grid.names == ("class", "color")


def test_unrelated_names_that_never_vary_apart_stay_two_concepts():
    labels = LABELS.assign(place=np.array(["sea", "wood", "fire"])[CODES[:, 0]])
    assert read(NUMBERS, labels).grid.names == ("color", "shape", "place")


@pytest.mark.parametrize(
    "way", [{}, {"dtype": float}, {"prefix": "", "prefix_sep": ""}, {"drop_first": True}]
)
def test_one_hot_columns_are_refused(way):
    labels = pd.get_dummies(LABELS, **way)
    with pytest.raises(InputError, match=r"green', '.*red' look like the one-hot.*--concepts"):
        read(NUMBERS, labels)
    assert read(NUMBERS, labels, concepts=list(labels)).grid.names == tuple(labels)


def test_flags_that_merely_never_meet_are_concepts():
    flags = {"has_hat": CODES[:, 0] == 0, "has_cap": CODES[:, 0] == 1, "smiles": CODES[:, 1]}
    assert read(NUMBERS, flags).grid.names == tuple(flags)


@pytest.mark.parametrize(
    "values",
    [
        ("cyst", "cyst|scar", "none"),
        ("a; b", "b; c", "d"),
        ("cyst", "scar", "cyst, scar"),
        ("['a']", "['a', 'b']", "[]"),
    ],
)
def test_lists_in_a_cell_are_refused(values):
    labels = LABELS.assign(color=np.array(values)[CODES[:, 0]])
    with pytest.raises(InputError, match=r"'color' holds lists of labels.*--concepts"):
        read(NUMBERS, labels)
    assert len(read(NUMBERS, labels, concepts="color").grid.cells) == 3


@pytest.mark.parametrize("values", [("Lyon, FR", "Nice, FR", "FR"), ("[0, 5]", "[5, 9]", "|")])
def test_a_comma_makes_no_list(values):
    labels = LABELS.assign(color=np.array(values)[CODES[:, 0]])
    assert read(NUMBERS, labels).grid.names == ("color", "shape")


@pytest.mark.parametrize(
    ("name", "values", "parts"),
    [
        ("Usage", ["Training", "PublicTest", "PrivateTest"], list(Part)),
        ("Usage", ["Training", "PublicTest"], [Part.TRAIN, Part.TEST]),
        ("part", ["held-out", "train", "eval"], [Part.TEST, Part.TRAIN, Part.VALIDATION]),
        ("is_training", [1, 0], [Part.TRAIN, Part.TEST]),
        ("is_training_image", [0, 1], [Part.TEST, Part.TRAIN]),
        ("is_test", [True, False], [Part.TEST, Part.TRAIN]),
        ("is_valid", ["no", "yes"], [Part.TRAIN, Part.TEST]),
    ],
)
def test_a_benchmarks_split_is_no_concept_and_split_takes_it(name, values, parts):
    labels = LABELS.assign(**{name: np.resize(values, 24)})
    assert list(read(NUMBERS, labels).left_out) == [name]
    assert np.array_equal(read(NUMBERS, labels, split=name).parts, np.resize(parts, 24))


def test_minus_one_as_no_or_among_other_negatives_is_no_marker():
    assert_planted(read(NUMBERS, {"shift": CODES[:, 0] - 2, "smiles": 2 * CODES[:, 1] - 1}))
