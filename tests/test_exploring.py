"""An analysis as a mapping and as tables, and its readouts in use."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax import InputError
from tests import analyses
from tests.references import toy

RELEASED = Path(__file__).parent / "data" / "released"


@pytest.fixture(scope="module")
def demo():
    return compjax.load(RELEASED / "demo")


def test_an_analysis_is_a_mapping_that_stays_hashable(demo):
    assert isinstance(demo, Mapping)
    assert dict(demo) == demo.to_dict()
    assert list(demo.keys()) == list(demo.to_dict())
    for key in ("composition", "composition.fall", ("per_concept", "color")):
        assert key in demo
    for key in ("split", "composition.fall.low", "", 0, None):
        assert key not in demo
        assert demo.get(key, "absent") == "absent"
    assert len({demo, demo, compjax.load(RELEASED / "demo")}) == 2


def test_each_completion_is_a_key_even_beside_names_with_dots():
    embeddings, labels = toy()
    dotted = {"a.b": labels["color"], "shape": labels["shape"]}
    analysis = compjax.analyze(embeddings, dotted, only="linearity")
    completions = analysis._ipython_key_completions_()
    assert "per_concept.shape.linearity.forward_r2" in completions
    assert all(key in analysis for key in completions)


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("composition.unseen_acuracy", "Did you mean 'composition.unseen_accuracy'?"),
        ("compositon.fall", "Did you mean 'composition.fall'?"),
        ("per_concept.colour.transfer.accuracy", "mean 'per_concept.color.transfer.accuracy'?"),
        ("unseen_accuracy", "Did you mean 'composition.unseen_accuracy'"),
        ("split.unseen_accuracy", "They have: "),
        ("composition.pairs.verdict", "`table('composition.pairs')`"),
        ("transfer.accuracy.low", "'transfer.accuracy' has no keys below it"),
    ],
)
def test_a_mistyped_key_is_a_key_error_with_a_hint(demo, key, hint):
    with pytest.raises(KeyError) as caught:
        demo[key]
    assert caught.value.args == (key,)
    assert hint in str(pickle.loads(pickle.dumps(caught.value)))


def test_every_list_of_entries_is_a_table_with_its_intervals(tmp_path):
    analysis = analyses.with_everything()
    loaded = compjax.load(analysis.save(tmp_path, report=False))
    values = {key: analysis[key] for key in analysis._ipython_key_completions_()}
    lists = {
        key: value
        for key, value in values.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    assert {"composition.pairs", "across", "linearity.ood", "transfer.worst_cells"} <= set(lists)
    for key, entries in lists.items():
        table = loaded.table(key)
        pd.testing.assert_frame_equal(table, analysis.table(key))
        assert not table.map(lambda cell: isinstance(cell, list | dict)).any(axis=None)
        for entry, row in zip(entries, table.to_dict("records"), strict=True):
            for name, interval in entry.get("intervals", {}).items():
                expected = np.array([entry[name], *(interval or [None, None])], float)
                np.testing.assert_equal(
                    [row[name + end] for end in ("", ".low", ".high")], expected
                )


def test_pairs_cells_and_concepts_get_columns(demo):
    pairs = demo.table("composition.pairs")
    assert list(pairs.loc[0, ["concept", "other"]]) == demo["composition.pairs"][0]["concepts"]
    worst = demo["transfer.worst_cells"][0]["cell"]
    assert demo.table("transfer.worst_cells").loc[0, "cell.color"] == worst["color"]
    color = demo.table("per_concept").set_index("concept").loc["color"]
    ends = [color["transfer.accuracy.low"], color["transfer.accuracy.high"]]
    assert ends == demo["per_concept.color.intervals.transfer.accuracy"]
    assert demo.table("composition.left_out").empty
    with pytest.raises(InputError, match=r"no list of entries.*composition\.pairs"):
        demo.table("composition")


@pytest.mark.parametrize("unit_norm", [False, True])
def test_weights_predict_and_give_only_arrays_that_are_right(unit_norm):
    embeddings, labels = toy()
    embeddings = 100 * (embeddings + 5)
    colors = np.array(["red", "green", "blue", "white"])[labels["color"]]
    options = {"only": "readouts", "rule": "fraction:0.75", "unit_norm": unit_norm}
    analysis = compjax.analyze(embeddings, labels | {"color": colors}, **options, **analyses.QUICK)
    readouts = analysis.weights(0)
    predicted = readouts.predict(embeddings)["color"]
    scored = analysis.supports.set_index(["support", "concept"]).loc[(0, "color")]
    is_right = predicted == colors
    assert is_right[analysis.support(0)].mean() == pytest.approx(scored["train_accuracy"])
    assert repr(readouts).startswith("<Weights of color (4), shape (3), size (2), for rows of")
    with pytest.raises(InputError, match="rows of width 10"):
        readouts.predict(embeddings[:, 1:])
    with pytest.raises(InputError, match="rows of numbers"):
        readouts.predict(colors)
    with pytest.raises(InputError, match="not finite"):
        readouts.predict(np.full(10, np.nan))

    if unit_norm:
        for name in ("weights", "bias"):
            with pytest.raises(InputError, match="for_unit_rows"):
                getattr(readouts, name)
        readouts = readouts.for_unit_rows()
        embeddings = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    logits = embeddings @ readouts.weights["color"].T + readouts.bias["color"]
    assert np.array_equal(np.array(readouts.values["color"])[logits.argmax(axis=1)], predicted)
