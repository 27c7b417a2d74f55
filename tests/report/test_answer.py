"""What the terminal, the page and the figure say of each kind of result."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest

import compjax
from compjax.report.composition import VERDICTS
from compjax.results import Results
from tests import analyses
from tests.references import toy

RELEASED = Path(__file__).parents[1] / "data" / "released"
RUNGS = ("unseen", "factor", "twin", "orthogonal")
LOSSES = ("readout", "interaction", "overlap", "noise")


def figures_of(ladder):
    """The accuracies of a ladder, and the losses between its rungs."""
    figures = {f"{rung}_accuracy": value for rung, value in zip(RUNGS, ladder, strict=True)}
    for cause, low, high in zip(LOSSES, ladder, [*ladder[1:], 1], strict=True):
        figures[f"{cause}_loss"] = high - low
    return figures | {"seen_accuracy": 0.97, "random_split_accuracy": 0.96}


def direction(name, verdict, ladder, causes=(), has_own_effect=True):
    concept, other = name.split(" across ")
    figures = figures_of(ladder)
    return {
        **{"concept": concept, "other": other, "verdict": verdict, "causes": list(causes)},
        **{"has_own_effect": has_own_effect, "chance": 0.5, **figures},
        "intervals": {key: [value - 0.01, value + 0.01] for key, value in figures.items()},
    }


def analysis_with(*directions, screened=(), sampled_from=1):
    """An analysis of composition alone that found these directions."""
    summary = compjax.load(RELEASED / "continuous").to_dict()
    summary = {key: summary[key] for key in ("data", "settings")} | {"warnings": []}
    ladder = [
        sum(one[f"{rung}_accuracy"] for one in directions) / len(directions) for rung in RUNGS
    ]
    pair = {"concepts": [directions[0]["concept"], directions[0]["other"]], "parallelism": 0.3}
    summary["composition"] = figures_of(ladder) | {
        "method": 2,
        "chance": 0.5,
        "directions": list(directions),
        "screened": list(screened),
        "pairs": [pair],
        "sampled_from": sampled_from,
    }
    return compjax.Analysis(Results(summary))


def views(analysis):
    """The plain text of the terminal, of the notebook's overview and of the page."""
    pages = [analysis._repr_html_(), analysis.report()]
    texts = [unescape(re.sub(r"<[^>]*>", " ", page)) for page in pages]
    return [" ".join(text.split()) for text in (analysis.summary(), *texts)]


FINE = direction("b across a", "transfers", (1, 1, 1, 1))


def test_a_mean_of_none_and_all_does_not_read_as_chance():
    reversed_ = direction("a across b", "interaction", (0, 0, 0.9, 0.9), ["interaction"])
    for text in views(analysis_with(FINE, reversed_)):
        assert "from 0.0% to 100.0%" in text
        assert text.index("a across b interaction 0.0%") < text.index("b across a transfers 100.0%")
        assert "mean of all 50.0%" in text
        assert "mean of all 50.0% 50.0%" not in text


@pytest.mark.parametrize("verdict", ["unreadable", "inconclusive"])
def test_nothing_is_recovered_below_chance(verdict):
    absent = direction("a across b", verdict, (0, 0.314, 0.314, 0.314), has_own_effect=False)
    analysis = analysis_with(FINE, absent)
    for text in views(analysis):
        for loss in ("31.4", "15.7", "68.6", "34.3"):  # Of the readout and of noise, with means.
            assert loss not in text
    assert "recovers" not in analysis.summary()
    axes = analysis.figure("composition").axes[0]
    assert all(bar.get_width() == 0 for bar in axes.patches if bar.get_fill())


def test_a_withheld_loss_keeps_its_place_in_the_figure():
    below_chance = direction("a across b", "interaction", (0.1, 0.3, 1, 1), ["interaction"])
    below_chance["readout_loss"] = None
    bars = analysis_with(below_chance).figure("composition").axes[0].patches
    hatched, coloured = (bar for bar in bars if bar.get_width())
    assert not hatched.get_fill()
    assert (hatched.get_x(), hatched.get_width()) == pytest.approx((0.1, 0.2))
    assert (coloured.get_x(), coloured.get_width()) == pytest.approx((0.3, 0.7))


def test_a_mixed_verdict_names_its_causes_and_gives_each_cure():
    mixed = direction("a across b", "mixed", (0.4, 0.62, 0.62, 0.9), ["overlap", "readout"])
    for text in views(analysis_with(FINE, mixed)):
        assert "mixed: overlap, readout 40.0%" in text
        assert "recovers at least 22.0 points. Use --readout factor." in text
        assert (
            "That costs 28.0 points. No linear readout and no more data will undo overlap." in text
        )


def test_a_second_cause_is_named_with_its_loss():
    both = direction("a across b", "readout", (0.2, 0.7, 0.7, 1), ["readout", "overlap"])
    for text in views(analysis_with(FINE, both)):
        assert "The encoder also loses 30.0 points to overlap. Use --readout factor." in text
        assert "The readout is to blame" not in text

    alone = direction("c across d", "readout", (0.5, 1, 1, 1), ["readout"])
    for text in views(analysis_with(both, alone)):
        assert "The readout is to blame." in text
        assert "In 1 of them, the encoder also loses 30.0 points to overlap." in text


def test_the_readout_does_not_take_all_the_blame_where_noise_costs_more():
    noisy = direction("a across b", "readout", (0.55, 0.65, 0.65, 0.65), ["readout"])
    for text in views(analysis_with(FINE, noisy)):
        assert "The readout is to blame" not in text
        assert "Noise costs even more: 35.0 points." in text


def test_a_clear_loss_is_named_though_the_verdict_is_inconclusive():
    unsure = direction("a across b", "inconclusive", (0.5, 0.75, 1, 1), ["interaction"])
    for text in views(analysis_with(FINE, unsure)):
        assert "The encoder clearly loses 25.0 points to interaction" in text


def test_the_terminal_explains_a_dash_only_where_it_has_one():
    below_chance = direction("a across b", "interaction", (0, 0.2, 1, 1), ["interaction"])
    assert "A dash" in analysis_with(FINE, below_chance).summary()
    assert "A dash" not in analysis_with(FINE).summary()


def test_without_an_effect_of_its_own_the_remainder_is_not_noise():
    xor = direction("a across b", "interaction", (0, 0, 0.34, 0.34), has_own_effect=False)
    for text in views(analysis_with(FINE, xor)):
        assert "For “a” across “b”, the concept has no clear effect of its own" in text
        assert "66.0" not in text


def test_only_noise_advises_more_data():
    advising = [name for name, verdict in VERDICTS.items() if "ollect" in verdict.advice]
    assert advising == ["noise"]


def test_a_sample_of_pairs_is_named_and_the_screened_stand_apart():
    worse = direction("c across d", "interaction", (0.2, 0.2, 1, 1))
    analysis = analysis_with(FINE, screened=[worse], sampled_from=66)
    for text in views(analysis):
        assert "a random sample of all 66" in text
        assert "The worst is “c” across “d”, at 20.0% (interaction)" in text
        assert "In 1 of 1 direction " in text
    assert "c across d interaction" in views(analysis)[2].partition("outside the sample")[2]
    assert "sample" not in analysis_with(FINE).summary()


def test_results_of_the_first_method_say_so_and_give_no_advice():
    analysis = compjax.load(RELEASED / "demo")
    text = " ".join(analysis.summary().split())
    worst = min(analysis["composition.pairs"], key=lambda pair: pair["unseen_accuracy"])
    name = " with ".join(worst["concepts"])
    assert f"{name} {worst['verdict']} {worst['unseen_accuracy']:.1%}" in text
    for shown in (text, analysis._repr_html_()):
        assert "Method 1 of the test made these results" in shown
        assert not any(verdict.advice in shown for verdict in VERDICTS.values())


@pytest.mark.parametrize(
    ("analysis", "opening"),
    [
        (analyses.plain, r"In \d of 6 directions"),
        (analyses.with_a_split, "With the given split"),
        (analyses.with_negation, "Readouts reach a mean accuracy"),
        (lambda: compjax.load(RELEASED / "continuous"), "A linear probe reads"),
        (lambda: compjax.load(RELEASED / "folds"), "Trained on 67%"),
        (lambda: compjax.analyze(*toy(), only="geometry"), "A sum of one factor"),
    ],
    ids=["composition", "split", "domains", "continuous", "a rule", "geometry"],
)
def test_each_kind_of_analysis_has_a_short_answer_of_its_own(analysis, opening):
    found = analysis()
    assert re.match(opening, found.summary())
    assert len(found.summary().splitlines()) <= 22
    assert re.match(opening, found.summary(verbose=True))


def test_the_diagnostics_stand_below_the_answer_and_off_the_first_screen():
    analysis = analyses.plain()
    assert "R²" not in analysis.summary()
    assert "held-out" not in analysis.summary()
    assert "Additive R²" in analysis.summary(verbose=True)
    page = analysis.report()
    landmarks = [
        *("readouts clearly transfer", "<h2>Transfer and stability", "disagree on"),
        *("<h2>Geometry", "factorization.r2", "<h2>Linearity", "linearity.reverse_r2"),
    ]
    assert sorted(landmarks, key=page.index) == landmarks


def test_the_boxes_are_of_the_supports_that_score_each_concept():
    analysis = analyses.plain()
    scores = analysis.supports.dropna(subset="accuracy").query("concept == 'color'")["accuracy"]
    assert 0 < len(scores) < analysis["readouts.supports"]
    box = analysis.figure("accuracy", concepts=["color"]).axes[0].patches[0]
    ends = [box.get_x(), box.get_x() + box.get_width()]
    assert ends == pytest.approx(np.percentile(scores, [25, 75]))
