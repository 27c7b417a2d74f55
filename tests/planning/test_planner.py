import json
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax import InputError, plan
from compjax.concepts import draw_supports, full_grid
from compjax.planning.curve import enough_cells

pytestmark = pytest.mark.slow

VALUES = {"color": ["red", "green", "blue"], "shape": ["cube", "ball", "cone"], "size": ["1", "2"]}
SO_FAR = "file,color,shape\na.png,red,cube\nb.png,red,cube\nc.png,green,ball\nd.png,green,ball\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(table):
    return list(table.itertuples(index=False, name=None))


def rank(cells):
    rows = [[v == x for x, vs in zip(c, VALUES.values(), strict=True) for v in vs] for c in cells]
    return np.linalg.matrix_rank(np.array(rows, float))


def pairs(cells):
    named = (zip(VALUES, cell, strict=True) for cell in cells)
    return {(*one, *other) for cell in named for one, other in combinations(cell, 2)}


@pytest.mark.parametrize("add", [1, 2, 4, 9])
def test_what_a_plan_achieves_is_what_enumeration_finds(add):
    have = [("red", "ball", "1"), ("red", "cone", "1")]
    found = plan(
        pd.DataFrame(have * 2, columns=list(VALUES)),
        add=add,
        values=VALUES,
        exclude=[{"color": "RED", "shape": "cube"}, "color=green,blue,shape=cone,size=2.0"],
    )
    allowed = [
        cell
        for cell in product(*VALUES.values())
        if cell[:2] != ("red", "cube") and (cell[0] == "red" or cell[1:] != ("cone", "2"))
    ]
    added = rows(found.cells)
    assert list(found.cells) == list(VALUES)
    assert len(set(added) & set(allowed) - set(have)) == add
    for cells, coverage in ((have, found.before), (have + added, found.after)):
        determined = sum(rank([*cells, cell]) == rank(cells) for cell in allowed)
        unseen, lacking = pairs(allowed) - pairs(cells), rank(allowed) - rank(cells)
        assert coverage == (len(cells), determined / len(allowed), determined, lacking, len(unseen))
    assert set(rows(found.unseen_pairs)) == unseen


def test_a_pool_limits_the_choice_and_says_what_it_cannot_give():
    pool = {"Shape": ["cube", "BALL", "cube", "cube"], "color": ["red", "red", "red", "green"]}
    values = {"color": VALUES["color"], "shape": ["cube", "ball"]}
    found = plan(values=values, pool=pool, add=3)
    cells = {(color, shape.lower()) for color, shape in rows(found.cells)}
    assert cells == {("red", "cube"), ("red", "ball"), ("green", "cube")}
    assert "takes 1 more cell, 1 from outside the pool" in found.summary()
    assert plan(pool=pool, add=3).after.determined == 4
    with pytest.raises(InputError, match="the pool has 3, of which 1 are excluded and 0 are at"):
        plan(values=values, pool=pool, add=3, exclude="color=green")


@pytest.mark.parametrize("first", [1, 3, 6])
def test_a_plan_goes_on_from_the_table_of_an_earlier_one(first):
    earlier = plan(values="color=6,shape=3", add=first, out="first.csv")
    later = plan("first.csv", values="color=6,shape=3", add=8 - first)
    assert later.before == earlier.after
    assert later.after.determined == 18


def test_a_table_and_a_pool_are_read_with_the_options_of_an_analysis(tmp_path):
    (tmp_path / "labels.csv").write_text(
        "split;Color;size\ntrain;red;0,5\ntrain;Red;0,5\ntrain;red;1,5\ntrain;NA;1,5\ntest;blue;2\n"
    )
    pool = {"color": ["NA", "red", "green", "green"], "size": [2, 1.5, 0.5, 1.5]}
    options = {"where": "split=train", "missing": "NA", "drop_missing": True}
    found = plan("labels.csv", values="color=green", pool=pool, add=2, **options)
    assert sorted(rows(found.cells)) == [("green", "0.5"), ("green", "1.5")]
    assert (found.before.cells, found.after.determined) == (2, 4)


def test_huge_grids_are_planned_without_being_listed():
    found = plan(values={f"a{i}": 2 for i in range(40)}, add=64)
    assert found.after == (64, 1, 2**40, 0, 0)
    signs = 2 * found.cells.to_numpy(int) - 1
    # Random cells have 1/64 on average.
    assert np.mean((signs.T @ signs / 64)[np.triu_indices(40, 1)] ** 2) < 0.6 / 64
    few = plan(values={f"a{i}": 2 for i in range(40)}, add=30)
    assert (few.after.determined, few.after.lacking) == (None, 11)

    found = plan(values="attribute=115,object=245", add=490)
    assert found.after == (490, 1, 115 * 245, 0, 115 * 245 - 490)
    assert set(found.cells["object"].value_counts()) == {2}
    assert set(found.cells["attribute"].value_counts()) == {4, 5}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--values a=3,b=3 --add 10", "the grid has 9.*Ask for 9 or fewer"),
        ("--values a=3,b=3 --add 0", "--add must be a whole number from 1 to 20,000"),
        ("--values a=3,b=3", "Say how many cells"),
        ("--add 3", "Give a label table"),
        ("--values a=3 --add 2", "two concepts.*only 'a'"),
        ("--values 3,b=3 --add 2", "Cannot read --values"),
        ("--values a=3,A=3 --add 2", "each concept once"),
        ("--values a=,b=3 --add 2", "empty value for 'a'"),
        ("--values a=-3,b=3 --add 2", "--values a must be a whole number from 2"),
        ("--values a=99999999999,b=3 --add 2", "from 2 to 4,096"),
        ("--values a=4000,b=4000,c=4000 --add 2", "over the limit of 8,192"),
        ("--values a=2,b=2 --add 1 --exclude a=0,1", "--exclude leaves no cell"),
        ("--values a=2,b=2 --add 1 --exclude a=2", "Unknown value of 'a'"),
        ("--values a=2,b=2 --add 1 --exclude c=0", "Unknown column in the plan"),
        ("--values a=2,b=2 --add 1 --accuracy 0.9", "need embeddings"),
        ("--values a=2,b=2 --add 1 --accuracy 90", "at most 1"),
        ("--values a=2,b=2 --add 1 --out plan.xlsx", "saved as CSV"),
        ("--values a=2,b=2 --add 1 --l2 0.1", "--l2 needs embeddings"),
        ("labels.csv --add 1 --supports 4", "--supports needs embeddings"),
        ("labels.csv --add 3", "2 are at hand. Ask for 2 or fewer"),
        ("labels.csv --add 1 --values color=6", "the labels show 2: green, red"),
        ("labels.csv --add 1 --values size=1,2", "Unknown column in labels.csv"),
        ("labels.csv --add 1 --pool labels.csv", "None is left to collect"),
        ("labels.csv --add 1 --out labels.csv", "is an input of this plan"),
    ],
)
def test_an_impossible_request_says_why(arguments, message, command, tmp_path):
    (tmp_path / "labels.csv").write_text(SO_FAR)
    code, _, error = command("plan", *arguments.split())
    assert code == 2
    assert pd.Series(error).str.contains(message).item(), error
    assert [path.name for path in tmp_path.iterdir()] == ["labels.csv"]
    assert (tmp_path / "labels.csv").read_text() == SO_FAR


def test_the_command_writes_names_as_text_and_keeps_what_is_not_its_own(command, tmp_path):
    values = ("--values", '@sum=+1+1,"dark, red"', "--values", "[bold]size=-1,\x1b[0m")
    code, output, _ = command("plan", *values, "--add", 4)
    assert code == 0
    assert "[bold]size" in output
    assert "\x1b" not in output
    table = pd.read_csv(saved := tmp_path / "compjax-plan/plan.csv", dtype=str)
    assert list(table) == ["'@sum", "[bold]size"]
    assert set(rows(table)) == set(product(["'+1+1", "dark, red"], ["-1", "\x1b[0m"]))

    assert command("plan", *values, "--add", 3)[0] == 0
    assert len(pd.read_csv("compjax-plan-2/plan.csv")) == 3
    assert command("plan", *values, "--add", 2, "--out", saved)[0] == 0
    assert len(pd.read_csv(saved)) == len(pd.read_csv("compjax-plan/plan-unseen.csv")) == 2
    saved.write_text(edited := saved.read_text() + "collected,yesterday\n")
    code, _, error = command("plan", *values, "--add", 1, "--out", saved)
    assert (code, saved.read_text()) == (2, edited)
    assert "would be overwritten: plan.csv" in error

    (tmp_path / "new-curve.png").write_bytes(b"my own")
    with pytest.raises(InputError, match=r"overwritten: new-curve\.png"):
        plan(values="a=2,b=2", add=1).save("new.csv")


def test_the_learning_curve_is_the_accuracy_of_both_rules(tmp_path):
    labels, rng = full_grid((5, 4, 3))[1:], np.random.default_rng(0)
    embeddings = np.hstack([np.eye(n)[c] for n, c in zip((5, 4, 3), labels.T, strict=True)])
    embeddings += 0.3 * rng.normal(size=embeddings.shape)
    options = {"readout": "means", "supports": 6, "seed": 3, "accuracy": 0.8, "out": "plan.csv"}
    found = plan(embeddings, labels, add=1, sizes="24,12", **options)
    assert rows(found.cells) == [("0", "0", "0")]

    def nearest_mean(mask):
        for codes in labels.T:
            values = np.unique(codes[mask])
            means = np.array([embeddings[mask & (codes == v)].mean(axis=0) for v in values])
            distances = np.linalg.norm(embeddings[~mask, None] - means, axis=2)
            yield np.mean(values[distances.argmin(axis=1)] == codes[~mask])

    curve = pd.read_csv("plan-curve.csv")
    assert rows(curve[["cells", "choice"]]) == list(product((12, 24), ("random", "chosen")))
    for size, kind, _, accuracy, low, high in rows(curve):
        rule = f"{'size' if kind == 'random' else 'designed'}:{size}"
        masks = draw_supports(labels, rule, supports=6, seed=3)
        each = np.mean([[*nearest_mean(mask)] for mask in masks], axis=1)
        half = 2.570582 * each.std(ddof=1) / 6**0.5
        assert (low, accuracy, high) == pytest.approx(each.mean() + np.array([-half, 0, half]))
    assert f"about {found.enough(0.8)['random']} random cells" in found.summary(200)
    assert found.enough(1) == {"random": None, "chosen": None}

    scaling = {"unit_norm": False, "standardize": False, "precision": "float32"}
    fitting = {"readout": "means", "weight": "rows", "supports": 6, "memory": None}
    assert found.options == {"seed": 3, "score": "accuracy"} | fitting | scaling
    assert json.loads((tmp_path / "plan-options.json").read_text()) == found.options
    with pytest.raises(InputError, match="--l2 needs --readout logistic"):
        plan(embeddings, labels, l2=0.1, **options)

    assert (tmp_path / "plan-curve.png").exists()
    assert plan(values="a=2,b=2", add=1, out="plan.csv").options == {"seed": 0}
    assert not list(tmp_path.glob("plan-curve*"))


def test_guessing_skewed_labels_reaches_no_accuracy():
    cells = full_grid((4, 4, 4))
    labels = np.repeat(cells, 4 ** np.sum(cells == 0, axis=1), axis=0)
    noise = np.random.default_rng(0).normal(size=(len(labels), 4))
    found = plan(noise, labels, sizes=[32], supports=4)
    assert found.curve["accuracy"].between(0.15, 0.35).all()
    assert "Balanced accuracy" in found.summary()
    assert (found.options["l2"], found.options["weight"]) == (1e-4, "classes")


@pytest.mark.parametrize(
    ("wanted", "cells"), [(0.1, 10), (0.7, 80), (0.65, 57), (0.8, 160), (0.81, None)]
)
def test_enough_cells_are_counted_from_the_last_crossing(wanted, cells):
    curve = {"cells": [10, 20, 40, 160], "choice": "chosen", "accuracy": [0.5, 0.7, 0.6, 0.8]}
    assert enough_cells(pd.DataFrame(curve), "chosen", wanted) == cells


def test_chosen_cells_beat_random_ones_on_the_demo():
    random, chosen = plan(compjax.demo_path(), sizes=[120]).curve["accuracy"]
    assert random < 0.81
    assert chosen > 0.845


def test_a_value_that_is_merged_with_one_of_the_table_is_named(caplog):
    table = pd.DataFrame({"color": ["Red", "blue"] * 2, "shape": ["cube"] * 2 + ["ball"] * 2})
    found = plan(table, values={"color": ["red"]})
    assert found.before.determined == 4
    assert caplog.text.count("spellings that differ in case are one value") == 1


def test_guessing_the_commonest_value_does_not_lift_the_curve_of_skewed_labels():
    rng = np.random.default_rng(0)
    shape, size = rng.integers(4, size=(2, 1200))
    labels = {"rare": rng.random(1200) < 0.15, "shape": shape, "size": size}
    embeddings = np.hstack([np.eye(4)[shape], np.eye(4)[size]]) + 0.1 * rng.normal(size=(1200, 8))
    found = plan(embeddings, labels, sizes=[20], accuracy=0.9, weight="rows", l2=1e-2, supports=4)
    # Two concepts are read perfectly, and `rare` not at all. The plain accuracy would be 0.95.
    assert found.curve["accuracy"].tolist() == pytest.approx([(1 + 1 + 0.5) / 3] * 2, abs=0.01)
    assert "below a balanced accuracy of 0.9" in found.summary(200)
