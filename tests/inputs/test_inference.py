"""Columns that are no concepts, and labels that stand for none."""

import numpy as np
import pytest

from compjax import InputError
from tests.inputs.planted import CODES, LABELS, NUMBERS, assert_planted, read

ROWS = np.arange(24)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("part", np.array(["train", "Val", "test"])[ROWS % 3], "--where"),
        ("split", np.array(["train", "test", "extra"])[ROWS % 3], "--where"),
        ("is_training_image", ROWS % 2, "--where"),
        ("check", ["blurred", "dark", "dark"] + [""] * 21, "nearly empty"),
        ("length", ["NA", *np.linspace(1, 2, 23)], "--missing 'NA'"),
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


def test_a_measurement_with_a_word_in_it_is_no_concept():
    length = ["about 44", *np.random.default_rng(0).normal(44, 1.2, 119).round(1)]
    dataset = read(np.ones((120, 2)), {"side": np.arange(120) % 2, "length": length})
    assert dataset.left_out == {"length": "its numbers need --missing 'about 44'"}


@pytest.mark.parametrize("marker", ["NA", "N/A", "NaN", "?", "-1"])
def test_a_missing_marker_is_a_value_until_it_is_named(marker):
    labels = {"color": [marker, marker, *CODES[2:, 0]], "shape": LABELS["shape"]}
    dataset = read(NUMBERS, labels)
    assert marker in dataset.targets.concepts[0].values
    assert f"--missing={marker!r}" in dataset.notices[-1].message
    with pytest.raises(InputError, match=r"row 0 .*marked as missing.*--drop-missing"):
        read(NUMBERS, labels, missing=marker)
    dataset = read(NUMBERS, labels, missing="na,n/a,nan,?,-1.0", drop_missing=True)
    assert_planted(dataset, rows=slice(2, None))
    assert tuple(dataset.targets.concepts[0]) == ("color", ("0", "1", "2"), True)


def test_markers_in_an_embeddings_file(tmp_path):
    codes = np.where(ROWS[:, None] == 3, -1, CODES)
    np.savez(tmp_path / "x.npz", embeddings=NUMBERS, labels=codes)
    assert {notice.code for notice in read(tmp_path / "x.npz").notices} == {"missing_marker"}
    assert_planted(read(tmp_path / "x.npz", missing="-1", drop_missing=True), rows=ROWS != 3)


def test_minus_one_as_no_or_among_other_negatives_is_no_marker():
    assert_planted(read(NUMBERS, {"shift": CODES[:, 0] - 2, "smiles": 2 * CODES[:, 1] - 1}))
