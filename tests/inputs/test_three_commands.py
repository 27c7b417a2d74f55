"""`analyze`, `embed` and `plan` read a label table alike."""

import logging

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax import InputError, datasets
from tests.inputs.planted import CODES, LABELS, NUMBERS, read

ROWS = np.arange(24)
COLOR = ("blue", "green", "red")
SHAPE = ("ball", "cube")
CONCEPTS = {"color": COLOR, "shape": SHAPE}
WEIGHT = np.linspace(1, 2, 24)
# Sixty scenes, each in two styles.
SCENES = pd.concat(
    pd.DataFrame({"scene": np.arange(60), "a": np.arange(60) % 2, "b": np.arange(60) % 3}).assign(
        style=style
    )
    for style in ("day", "night")
)
VECTORS = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 16))).add_prefix("e")


def by_analyze(table, rows, folder, **options):
    return described(read(np.eye(rows), table, **options))


def by_embed(table, rows, folder, **options):
    images = datasets.from_images(np.zeros((rows, 1, 1), np.uint8), table, **options)
    compjax.embed(images, "pixels", size=1, out=folder / "x.npz")
    return described(read(folder / "x.npz"))


def by_plan(table, rows, folder, **options):
    return compjax.plan(table, **options)


def described(dataset):
    concepts = {concept.name: concept.values for concept in dataset.targets.concepts}
    return concepts, list(dataset.continuous), dataset.targets.labels.tolist()


@pytest.mark.parametrize(
    ("table", "options", "concepts", "continuous", "kept"),
    [
        pytest.param(LABELS, {"concepts": "COLOR,Shape"}, CONCEPTS, [], 24, id="names in any case"),
        pytest.param(LABELS.join(VECTORS), {}, CONCEPTS, [], 24, id="other embeddings"),
        pytest.param(LABELS.assign(lab="north"), {}, CONCEPTS, [], 24, id="one value"),
        pytest.param(
            SCENES,
            {"domain": "style"},
            {"a": ("0", "1"), "b": ("0", "1", "2")},
            [],
            120,
            id="scenes that each domain repeats",
        ),
        pytest.param(
            LABELS.assign(weight=np.where(CODES[:, 0] == 1, np.nan, WEIGHT)),
            {"drop_missing": True},
            {"color": ("blue", "red"), "shape": SHAPE},
            ["weight"],
            16,
            id="gaps in a factor",
        ),
        pytest.param(
            LABELS.replace("green", "NA"),
            {"missing": "na", "drop_missing": True},
            {"color": ("blue", "red"), "shape": SHAPE},
            [],
            16,
            id="marked as missing",
        ),
        pytest.param(
            LABELS.replace("green", "NA"),
            {"missing": ""},
            {"color": ("blue", "NA", "red"), "shape": SHAPE},
            [],
            24,
            id="kept as a value",
        ),
        pytest.param(LABELS.assign(color_id=CODES[:, 0]), {}, CONCEPTS, [], 24, id="a code"),
    ],
)
def test_the_same_concepts_and_rows(table, options, concepts, continuous, kept, tmp_path):
    found = by_analyze(table, len(table), tmp_path, **options)
    assert found[:2] == (concepts, continuous)
    assert len(found[2]) == kept
    assert by_embed(table, len(table), tmp_path, **options) == found
    assert_plan_has_every_cell(table, concepts, **options)


def assert_plan_has_every_cell(table, concepts, /, **options):
    """With a new value of the first concept, just the cells with that value are left to choose."""
    (first, _), (second, values) = concepts.items()
    plan = compjax.plan(table, values={first: ["new"]}, add=len(values), **options)
    assert list(plan.cells) == list(concepts)
    assert plan.before.cells == len(concepts[first]) * len(values)
    assert set(plan.cells[second]) == set(values)


@pytest.mark.parametrize("way", ["no header", "joined files", "json lines", "feather"])
def test_the_same_table_from_a_file(way, tmp_path):
    path = tmp_path / "labels"
    {
        "no header": lambda: LABELS.to_csv(path, header=False, index=False),
        "joined files": lambda: path.write_text(
            LABELS[:9].to_csv(index=False) + LABELS[9:].to_csv(index=False)
        ),
        "json lines": lambda: LABELS.to_json(path, lines=True, orient="records"),
        "feather": lambda: LABELS.to_feather(path),
    }[way]()
    concepts = {"column_1": COLOR, "column_2": SHAPE} if way == "no header" else CONCEPTS
    expected = (concepts, [], CODES.tolist())
    assert by_analyze(path, 24, tmp_path) == by_embed(path, 24, tmp_path) == expected
    assert_plan_has_every_cell(path, concepts)


def test_a_file_that_embed_wrote_keeps_its_values(tmp_path):
    by_embed(LABELS.replace("green", "NA"), 24, tmp_path, missing="")
    assert [notice.code for notice in read(tmp_path / "x.npz").notices] == ["missing_marker"]
    assert len(read(tmp_path / "x.npz", missing="NA", drop_missing=True).rows) == 16


def test_a_header_may_be_one_of_its_columns_words(tmp_path):
    (tmp_path / "words.csv").write_text(
        "word,line\n" + "".join(f"{word},the {word}\n" for word in ("cat", "word", "dog"))
    )
    assert len(datasets.texts(tmp_path / "words.csv", text="LINE", concepts="word")) == 3


@pytest.mark.parametrize("command", [by_analyze, by_embed, by_plan])
@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (LABELS, {"concepts": "color,shape", "group": "shape"}, "'shape' can be only one of"),
        (LABELS.assign(person=["", *ROWS[1:] % 4]), {"group": "person"}, "row 0 .*'person'"),
        (LABELS.assign(age=["old", *ROWS[1:]]), {"continuous": "age"}, "it holds old"),
        (LABELS.assign(warm=CODES[:, 0] == 2), {}, "'color' is nested in 'warm'"),
        (LABELS.replace("green", "?"), {}, r"'color' has '\?' in 8 rows.*--missing"),
        (pd.get_dummies(LABELS), {}, "one-hot"),
        (LABELS.replace("green", "red|blue"), {}, "holds lists of labels"),
        (pd.DataFrame({"id": ROWS}), {}, r"No column .* \('id': it numbers the rows\)"),
    ],
)
def test_the_same_refusals(command, table, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        command(table, 24, tmp_path, **options)


@pytest.mark.parametrize("command", [by_embed, by_plan])
def test_the_same_warnings(command, tmp_path, caplog):
    table = LABELS.assign(color=["RED", *LABELS["color"][1:]], weight=WEIGHT)
    with caplog.at_level(logging.WARNING):
        command(table, 24, tmp_path)
    assert len(caplog.messages) == 2
    assert caplog.messages == [notice.message for notice in read(NUMBERS, table).notices]
