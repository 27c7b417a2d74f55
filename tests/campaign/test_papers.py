"""Tables and figures for a paper, from a folder of results for each model, data set and layer."""

import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax import InputError
from compjax.report.comparison_tables import Tables
from compjax.report.figures.curves import all_curves
from compjax.report.measures import Measure, Reading
from tests import analyses
from tests.references import toy
from tests.report.test_figures import assert_legible

pytestmark = pytest.mark.slow

UNSEEN = "composition.unseen_accuracy"
NOISE = {
    ("clip", "faces", 2): 6.0,
    ("clip", "faces", 10): 1.5,
    ("clip", "shapes", 10): 6.0,
    ("dino_v2", "faces", 2): 6.0,
    ("dino_v2", "faces", 10): 3.0,
    ("dino_v2", "shapes", 10): 1.5,
}


def of(noises, *axes):
    """The comparison of a pattern that captures these axes."""
    with TemporaryDirectory() as folder, chdir(folder):
        for values, noise in noises.items():
            analyses.plain(noise).save(Path(*map(str, values)), report=False)
        return compjax.compare("/".join(f"{{{axis}}}" for axis in axes))


@pytest.fixture(scope="module")
def comparison():
    return of(NOISE, "model", "dataset", "layer")


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for (model, dataset, layer), noise in NOISE.items():
        if dataset == "faces":
            analyses.plain(noise).save(folder / f"{model}/layer{layer}", report=False)
    (folder / "clip/layer-notes.txt").write_text("no results")
    return folder / "{model}/layer{layer}"


def cells(latex):
    return [line[:-3].split(" & ") for line in latex.splitlines() if line.endswith(r" \\")]


def number(noise, key=UNSEEN, digits=3, *, bold=False):
    text = f"{analyses.plain(noise)[key]:.{digits}f}"
    return rf"$\mathbf{{{text}}}$" if bold else f"${text}$"


def test_a_pivot_sets_models_against_data_sets_with_the_best_in_bold(comparison):
    assert cells(comparison.to_latex(pivot="dataset", where="layer=10", bold=True)) == [
        ["model", "faces", "shapes"],
        ["clip", number(1.5, bold=True), number(6.0)],
        [r"dino\_v2", number(3.0), number(1.5, bold=True)],
    ]


def test_the_lowest_of_a_loss_is_bold_and_so_are_ties():
    key = "stability.disagreement"
    assert analyses.plain(0.3)[key] < analyses.plain(0.5)[key] - 0.01
    noises = {("clip", 2): 0.5, ("clip", 10): 0.3, ("dino_v2", 2): 0.5, ("dino_v2", 10): 0.5}
    comparison = of(noises, "model", "layer")
    assert cells(comparison.to_latex(key, digits=2, bold=True, rows="model", pivot="layer")) == [
        ["model", "layer 2", "layer 10"],
        ["clip", number(0.5, key, 2, bold=True), number(0.3, key, 2, bold=True)],
        [r"dino\_v2", number(0.5, key, 2, bold=True), number(0.5, key, 2)],
    ]


def test_rows_of_two_levels_stand_together_and_gaps_stay_empty(comparison):
    where = ["model=dino_v2", "model=clip"]
    latex = comparison.to_latex("unseen,D1", rows="layer,model", pivot="dataset", where=where)
    d1 = "linearity.reverse_r2"
    assert cells(latex) == [
        ["", "", r"\multicolumn{2}{c}{faces}", r"\multicolumn{2}{c}{shapes}"],
        ["layer", "model", "unseen", "D1", "unseen", "D1"],
        ["2", r"dino\_v2", number(6.0), number(6.0, d1), "n/a", "n/a"],
        ["", "clip", number(6.0), number(6.0, d1), "n/a", "n/a"],
        ["10", r"dino\_v2", number(3.0), number(3.0, d1), number(1.5), number(1.5, d1)],
        ["", "clip", number(1.5), number(1.5, d1), number(6.0), number(6.0, d1)],
    ]
    assert r"\cmidrule(lr){3-4} \cmidrule(lr){5-6}" in latex


def test_rows_may_name_analyses():
    comparison = compjax.compare({f"n{noise}": analyses.plain(noise) for noise in (1.5, 3.0, 6.0)})
    table = cells(comparison.to_latex([UNSEEN], rows=["n6.0", "n1.5"]))
    assert table == [["analysis", "unseen"], ["n6.0", number(6.0)], ["n1.5", number(1.5)]]


def test_seeds_are_averaged_with_the_ends_of_their_intervals():
    comparison = of({(1, 0): 1.5, (1, 1): 3.0, (2, 0): 6.0}, "layer", "seed")
    runs = [analyses.plain(1.5), analyses.plain(3.0)]
    expected = np.mean([[run[UNSEEN], *run[f"intervals.{UNSEEN}"]] for run in runs], axis=0)
    cell = cells(comparison.to_latex("unseen", rows="layer", digits=6, intervals=True))[1][1]
    assert list(map(float, re.findall(r"\d\.\d+", cell))) == pytest.approx(expected, abs=1e-6)
    (panel,) = comparison.figures("unseen")["layer"].axes
    x, y = panel.collections[0].get_paths()[0].vertices.T
    drawn = [panel.lines[0].get_ydata()[0], y[x == 1].min(), y[x == 1].max()]
    assert drawn == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": "model", "pivot": "dataset"}, "They differ in layer.*--where layer=2"),
        ({"columns": "composition.unseen"}, "Did you mean 'composition.unseen_accuracy'"),
        ({"columns": "AUC"}, "No analysis here has split.auc"),
        ({"columns": []}, "Unknown measure"),
        ({"pivot": "data set"}, "Did you mean 'dataset'"),
        ({"rows": "model", "pivot": "model"}, "both the pivot and one of the rows"),
        ({"where": "layer"}, "Write it like layer=12"),
        ({"where": "layer=3"}, "Choose from: 2, 10"),
        ({"where": ["layer=2", "dataset=shapes"]}, "No analysis meets all"),
        ({"digits": -1}, "whole number from 0"),
    ],
)
def test_a_table_that_cannot_be_made_is_refused(comparison, options, message):
    with pytest.raises(InputError, match=message):
        comparison.to_latex(**options)


def has_tex():
    lookup = ["kpsewhich", "booktabs.sty"]
    tools = all(map(shutil.which, ("pdflatex", "kpsewhich", "pdftotext")))
    return tools and subprocess.run(lookup, capture_output=True).returncode == 0


def compiled_text(tables, folder):
    """What pdfLaTeX prints of these tables, without spaces."""
    opening = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=60cm\begin{document}"
    (folder / "t.tex").write_text("\n".join([opening, *tables, r"\end{document}"]), "utf-8")

    def run(*arguments):
        done = subprocess.run(arguments, cwd=folder, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stdout
        return done.stdout

    run("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "t.tex")
    return "".join(run("pdftotext", "-layout", "t.pdf", "-").split())


@pytest.mark.skipif(not has_tex(), reason="needs pdflatex, booktabs and pdftotext")
def test_tables_compile_and_names_come_out_as_written(comparison, tmp_path):
    names = ["β-VAE", "org--model", "[5%] $a$ & #1 {x} <b>", "*é"]
    hostile = of(dict.fromkeys(zip(names, names[::-1], strict=True), 1.5), "model", "data")
    tables = [
        comparison.to_latex(),
        comparison.to_latex("unseen,forward R²", pivot="dataset", intervals=True, bold=True),
        hostile.to_latex(pivot="data"),
    ]
    text = compiled_text(tables, tmp_path)
    for name in ("β-VAE", "org--model", "[5%]$a$&#1{x}<b>"):
        assert text.count(name) == 2
    low, high = analyses.plain(3.0)[f"intervals.{UNSEEN}"]
    assert f"{analyses.plain(3.0)[UNSEEN]:.3f}[{low:.3f},{high:.3f}]" in text


def test_curves_are_legible_and_geometry_has_its_own(comparison, monkeypatch):
    figures = comparison.figures()
    for name in ("model", "layer", "layer geometry"):
        assert_legible(figures[name], monkeypatch)
    panels = {(p.get_title(), p.get_ylabel()): p for p in figures["layer geometry"].axes}
    panel, key = panels["faces", "Reverse R² (D1)"], "linearity.reverse_r2"
    assert panel.lines[1].get_xydata().tolist() == [
        [2, analyses.plain(6.0)[key]],
        [10, analyses.plain(3.0)[key]],
    ]
    x, y = panel.collections[1].get_paths()[0].vertices.T
    assert [y[x == 10].min(), y[x == 10].max()] == analyses.plain(3.0)[f"intervals.{key}"]
    # Nothing lies between two models.
    *models, chance = figures["model"].axes[0].lines
    assert {line.get_linestyle() for line in models} == {"None"}
    assert chance.get_linestyle() == "--"


def test_only_rules_of_one_family_are_joined_against_support_size():
    rules = ["size:20", "holdout:a=1", "size:5", "holdout:a=2"]
    accuracies = [0.9, 0.2, 0.5, 0.4]
    table = pd.DataFrame({"name": rules, "rule": rules, "train_rows": [80, 72, 20, 72]})
    accuracy = Measure("transfer.accuracy")
    readings = {
        rule: {accuracy: Reading(value)} for rule, value in zip(rules, accuracies, strict=True)
    }
    tables = Tables(table, readings, [accuracy], [], [], pd.DataFrame(), [], ["rule"], ["rule"])
    (panel,) = all_curves(tables, None, None)["support size"].axes
    drawn = [line.get_xydata().tolist() for line in panel.lines]
    assert drawn == [[[20, 0.5], [80, 0.9]], [[72, 0.2]], [[72, 0.4]]]


def test_a_capture_keeps_its_values_in_the_long_table_whatever_its_name():
    long = of({("a", 1): 1.5, ("b", 2): 3.0}, "key", "value").long
    row = long.query(f"kind == 'value' and key == '{UNSEEN}' and key_captured == 'b'").iloc[0]
    assert (row["value"], row["value_captured"]) == (analyses.plain(3.0)[UNSEEN], 2)


def test_one_command_gives_the_table_and_the_figure(pattern, command, tmp_path):
    flags = ["--columns=unseen", "--rows=model", "--pivot=layer", "--digits=2", "--figures=svg"]
    code, output, errors = command(
        "compare", pattern, *flags, "--reference=model=dino_v2", "--out", tmp_path
    )
    assert code == 0, errors
    assert "clip, layer 10 minus dino_v2, layer 10" in " ".join(output.split())
    assert cells((tmp_path / "comparison.tex").read_text("utf-8"))[1:] == [
        ["clip", number(6.0, digits=2), number(1.5, digits=2)],
        [r"dino\_v2", number(6.0, digits=2), number(3.0, digits=2)],
    ]
    texts = set(ElementTree.parse(tmp_path / "figures/layer.svg").getroot().itertext())
    assert {"layer", "clip", "dino_v2", "Accuracy on unseen"} <= texts
    long = pd.read_csv(tmp_path / "comparison-long.csv")
    assert set(long["kind"]) == {
        *("value", "baseline", "difference", "optimism", "corrected", "correlation")
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rows=model"], "share a cell"),
        (["--figures=pdf", "--lines=colour"], "Unknown axis for the lines"),
        (["--lines=model"], "--lines needs --figures"),
    ],
)
def test_a_mistake_leaves_no_folder(pattern, command, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    code, _, errors = command("compare", pattern, *flags)
    assert code == 2
    assert message in errors
    assert not list(Path().iterdir())


def test_the_default_rule_gives_one_accuracy_on_held_out_rows(comparison):
    assert set(comparison.table["rule"]) == {"combinations"}
    head, *_ = cells(comparison.to_latex())
    assert "unseen" in head
    assert {"accuracy", "balanced"}.isdisjoint(head)
    assert "Accuracy on held-out rows" not in comparison.summary(400)


def test_a_best_layer_says_of_which_data_set_it_is(tmp_path):
    embeddings, labels = toy(1.5)
    unrelated = {"color": np.random.default_rng(0).permutation(labels["color"])}
    for dataset, columns in (("faces", {"color": labels["color"]}), ("coins", unrelated)):
        run = compjax.analyze(embeddings, columns, only="readouts", **analyses.QUICK)
        for layer in (1, 2):
            run.save(tmp_path / f"{dataset}/{layer}", report=False)
    summary = compjax.compare(tmp_path / "{dataset}/{layer}").summary(400)
    assert "rows (faces) does not clearly differ between the layers" in summary
    assert re.search(r"rows \(coins\) is.* not clearly above chance in any layer", summary)
