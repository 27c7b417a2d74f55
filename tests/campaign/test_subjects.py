"""Figures by concept, by direction and across domains, for each layer and model."""

import logging
import re
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import compjax
from compjax import InputError
from tests import analyses
from tests.campaign.test_papers import cells, compiled_text, has_tex
from tests.references import toy
from tests.report.test_figures import assert_legible

pytestmark = pytest.mark.slow

UNSEEN = "composition.unseen_accuracy"
ROWS = 240
TRUTH, NEGATED = np.arange(ROWS) % 2, np.arange(ROWS) // 2 % 2
LABELS = {"truth": TRUTH, "form": np.where(NEGATED, "negated", "plain")}
ACROSS = {"domain": "form", "only": "across"}


def layers_with(signal, strengths, seed=0):
    """(rows, layers, width): noise, and this much of the signal in each layer's first column."""
    stack = np.random.default_rng(seed).normal(size=(ROWS, len(strengths), 10))
    stack[:, :, 0] += np.outer(signal, strengths)
    return stack


def by_layer(stack, labels=LABELS, **options):
    return compjax.analyze_layers(stack, labels, layer_axis=1, **options)


@cache
def reversed_truth():
    """Negation is read perfectly, and reverses the direction of truth."""
    stack = layers_with(TRUTH ^ NEGATED, [8, 12])
    stack[:, :, 1] += 12 * NEGATED[:, None]
    return by_layer(stack, only="composition")


def lines_of(panel):
    """By their names in the legend. The usual chance is drawn last."""
    *names, chance = [text.get_text() for text in panel.get_legend().texts]
    lines = {name: line.get_ydata() for name, line in zip(names, panel.lines, strict=False)}
    return lines | {chance: panel.lines[-1].get_ydata()}


def test_one_command_gives_train_on_plain_test_on_negated_by_layer(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stack = layers_with(TRUTH ^ NEGATED, [0, 2, 6])
    np.savez("x.npz", embeddings=stack, **LABELS)
    flags = ["--layer-axis=1", "--domain=form", "--only=across", "--figures=svg", "--out=out"]
    code, output, errors = command("layers", "x.npz", *flags)
    assert code == 0, errors

    entries = [
        entry
        for layer in stack.swapaxes(0, 1)
        for entry in compjax.analyze(layer, LABELS, **ACROSS)["across"]
        if (entry["source"], entry["target"]) == ("plain", "negated")
    ]
    expected = [entry["accuracy"] for entry in entries]
    assert expected[2] < 0.05
    table = pd.read_csv("out/comparison.csv")
    assert table["across.accuracy[truth from plain to negated]"].tolist() == pytest.approx(expected)
    long = pd.read_csv("out/comparison-long.csv").query(
        "kind == 'value' and key == 'across.auroc' and source_domain == 'plain' "
        "and target_domain == 'negated'"
    )
    intervals = [entry["intervals"]["auroc"] for entry in entries]
    np.testing.assert_allclose(long[["low", "high"]], intervals)
    latex = (tmp_path / "out/comparison.tex").read_text("utf-8")
    assert f"truth from plain to negated & ${expected[1]:.3f}$" in latex
    assert f"{expected[1]:.3f}" in output
    assert "(truth from plain to negated) is not clearly above chance in any" in " ".join(
        output.split()
    )
    drawn = set(ElementTree.parse("out/figures/layer.svg").getroot().itertext())
    assert {"truth, trained on plain", "tested on negated", "chance"} <= drawn

    figure = compjax.compare("out").figures()["layer"]
    assert_legible(figure, monkeypatch)
    panel = next(panel for panel in figure.axes if panel.get_title() == "truth, trained on plain")
    assert lines_of(panel)["tested on negated"].tolist() == expected
    assert list(lines_of(panel)["chance"]) == [0.5, 0.5]


@pytest.mark.parametrize("section", ["composition", "readouts", "geometry", "linearity"])
def test_each_section_alone_gives_a_table_and_a_figure(section, monkeypatch):
    runs = [toy(noise) for noise in (1.5, 3.0)]
    options = analyses.QUICK if section == "readouts" else {}
    found = by_layer(np.stack([run[0] for run in runs], 1), runs[0][1], only=section, **options)
    assert len(cells(found.to_latex())[1]) > 2
    assert_legible(found.figures()["layer"], monkeypatch)


def test_a_warning_names_its_layer(caplog):
    with caplog.at_level(logging.WARNING, "compjax"):
        found = by_layer(layers_with(TRUTH ^ NEGATED, [0, 6]), **ACROSS)
        compjax.analyze(*analyses.negated(), **ACROSS)
    of_layer, of_analysis = caplog.messages
    assert of_layer.startswith("layer 1: Some readouts come out inverted")
    assert of_analysis.startswith("Some readouts come out inverted")
    (warning,) = found.warnings
    assert warning.endswith("in layer 1: see the warnings there.")


def test_a_paired_difference_across_domains_finds_what_an_unpaired_one_cannot(tmp_path):
    # The second layer is the first with a little more signal, so their errors go together.
    first = layers_with(TRUTH, [1.2])[:, 0]
    second = first + np.outer(0.7 * TRUTH, np.eye(10)[0])
    runs = {"a": compjax.analyze(first, LABELS, **ACROSS)}
    runs["b"] = compjax.analyze(second, LABELS, **ACROSS)

    def difference(given):
        found = compjax.compare(given).differences.query("key == 'across.auroc'")
        return found.query("source_domain == 'plain' and target_domain == 'negated'").iloc[0]

    saved = {name: run.save(tmp_path / name, report=False) for name, run in runs.items()}
    paired = difference(saved)
    runs["a"]._results.arrays.clear()
    unpaired = difference(runs)
    assert (paired["paired"], unpaired["paired"]) == (True, False)
    assert paired["difference"] == pytest.approx(unpaired["difference"])
    assert unpaired["low"] < paired["low"] - 0.02
    assert paired["low"] > 0
    assert "unpaired" in compjax.compare(runs).summary()


def test_differences_by_concept_and_direction_are_paired_and_average_to_the_whole():
    clean, noisy = analyses.plain(1.5), analyses.plain(3.0)
    long = compjax.compare({"clean": clean, "noisy": noisy}).long.query("kind == 'difference'")
    for key, count in (("transfer.accuracy", 3), (UNSEEN, 6)):
        rows = long[long["key"] == key]
        parts = rows.dropna(subset="concept")
        assert len(parts) == count
        assert rows["paired"].all()
        assert parts["value"].mean() == pytest.approx(noisy[key] - clean[key])
    own = long.query("key == 'transfer.accuracy' and concept == 'shape'").iloc[0]
    key = "per_concept.shape.transfer.accuracy"
    assert own["low"] < own["value"] == pytest.approx(noisy[key] - clean[key])


def test_the_terms_of_subjects_stay_within_their_budget(monkeypatch):
    monkeypatch.setattr("compjax.results.estimates._MOST_BYTES_OF_SUBJECTS", 1)
    run = compjax.analyze(*analyses.negated(), **ACROSS)
    assert compjax.compare([run, run]).differences["paired"].sum() == 1


def test_a_mean_of_opposite_directions_does_not_pass_for_chance(monkeypatch):
    found = reversed_truth()
    assert found.table[UNSEEN].tolist() == pytest.approx([0.5, 0.5], abs=0.05)
    (warning,) = [warning for warning in found.warnings if "unlike parts" in warning]
    assert re.search(r"0\.0\d for truth across form and (1\.00|0\.9\d) for form across", warning)

    head, first, _ = cells(found.to_latex("unseen", digits=1))
    assert (head[1:], first[1:]) == (["unseen", "worst direction"], ["$0.5$", "$0.0$"])
    (panel,) = found.figures("unseen")["layer"].axes
    assert max(lines_of(panel)["worst direction"]) < 0.05
    figure = found.figures()["layer directions"]
    assert_legible(figure, monkeypatch)
    assert [panel.get_title() for panel in figure.axes] == [
        "truth across form",
        "form across truth",
    ]


def test_verdicts_and_the_overlap_loss_are_shown():
    found = reversed_truth()
    rows = found.long.query(f"kind == 'value' and key == '{UNSEEN}' and name == 'layer 1'")
    verdicts = rows.dropna(subset="concept").set_index("concept")["verdict"].to_dict()
    assert verdicts == {"truth": "interaction", "form": "transfers"}
    for shown in (found.summary(200), found._repr_html_()):
        assert "transfers" in shown
        assert "overlap loss" in shown
    assert "overlap loss" in found.to_latex()


def test_accuracies_by_layer_share_an_axis_with_a_line_for_chance(monkeypatch):
    noises = (6.0, 1.5, 3.0)
    stack = np.stack([toy(noise)[0] for noise in noises], axis=1)
    figure = by_layer(stack, toy()[1], **analyses.QUICK).figures()["layer"]
    assert_legible(figure, monkeypatch)
    (panel,) = [panel for panel in figure.axes if panel.get_ylabel() == "Accuracy"]
    lines = lines_of(panel)
    for name in ("seen", "unseen", "factor"):
        key = f"composition.{name}_accuracy"
        assert lines[name].tolist() == [analyses.plain(noise)[key] for noise in noises]
    assert lines["chance"][0] == pytest.approx(analyses.plain()["composition.chance"], abs=0.03)


@pytest.mark.parametrize(
    ("strengths", "beats_chance", "sentence"),
    [
        ([0] * 6, False, "is not clearly above chance in any layer"),
        ([2] * 6, True, "does not clearly differ between the layers"),
    ],
)
def test_no_best_layer_is_picked_from_noise(strengths, beats_chance, sentence):
    found = [by_layer(layers_with(TRUTH, strengths, seed), **ACROSS) for seed in range(5)]
    best = pd.concat(comparison.best for comparison in found)
    assert len(best) == 10
    assert best["name"].isna().all()
    assert (best["beats_chance"] == beats_chance).all()
    assert sentence in " ".join(found[0].summary().split())
    assert "optimism" not in set(found[0].long["kind"])


def test_the_best_layer_comes_with_those_that_are_level_with_it():
    best = by_layer(layers_with(TRUTH, [0, 3, 3, 0.5]), **ACROSS).best
    for row in best.itertuples():
        assert {row.name, *row.level_with} == {"layer 1", "layer 2"}
    assert len(best) == 2


def test_brackets_pick_subjects_and_about_places_them():
    runs = {"clean": analyses.plain(1.5), "noisy": analyses.plain(3.0)}
    found = compjax.compare(runs)

    def number(name, concept):
        return f"${runs[name][f'per_concept.{concept}.transfer.accuracy']:.3f}$"

    assert cells(found.to_latex("accuracy[shape],accuracy[color]")) == [
        ["", r"\multicolumn{2}{c}{accuracy}"],
        ["analysis", "shape", "color"],
        *([name, number(name, "shape"), number(name, "color")] for name in runs),
    ]
    assert cells(found.to_latex("accuracy[s*]", rows="about", pivot="name")) == [
        ["about", "clean", "noisy"],
        *([one, number("clean", one), number("noisy", one)] for one in ("shape", "size")),
    ]
    _, *lines = cells(found.to_latex("accuracy[s*]", rows="about,name", bold=True))
    assert ["mathbf" in line[-1] for line in lines] == [True, False, True, False]
    _, head, *_ = cells(found.to_latex("unseen[color]"))
    assert head[1:] == ["color across shape", "color across size"]
    with pytest.raises(InputError, match="Did you mean 'color across shape'"):
        found.to_latex("unseen[colour across shape]")
    with pytest.raises(InputError, match="by concept, direction or domain"):
        found.to_latex("D1[color]")


def test_names_of_concepts_and_domains_stay_text(tmp_path, monkeypatch):
    concept, plain, negated = "$a_b$<i>&#", "[bold]*,5%", r"=\x{1}"
    labels = {concept: TRUTH, "form": np.where(NEGATED, negated, plain)}
    layers = dict(zip(["_$1$", "<b>"], layers_with(TRUTH, [0, 3]).swapaxes(0, 1), strict=True))
    found = compjax.analyze_layers(layers, labels, **ACROSS)
    about = f"{concept} from {plain} to {negated}"
    assert about in found.summary(400)
    page = (found.save(tmp_path) / "comparison.html").read_text("utf-8")
    assert "<i>" not in page
    drawn = ElementTree.fromstring(re.search("<svg.*?</svg>", page, re.S)[0])
    assert {f"{concept}, trained on {plain}", f"tested on {negated}"} <= set(drawn.itertext())
    assert f"'{negated}" in set(pd.read_csv(tmp_path / "comparison-long.csv")["source_domain"])
    for figure in found.figures().values():
        assert_legible(figure, monkeypatch)
    latex = found.to_latex([f"across.auroc[{about}]"], intervals=True)
    if has_tex():
        text = compiled_text([found.to_latex(), latex], tmp_path)
        # A row for each layer in the first table, and a head in the second.
        assert text.count(f"<i>&#from{plain}to{negated}") == 3
