"""No analysis is the best for a low figure that comes from reading nothing."""

from functools import cache

import numpy as np
import pytest

import compjax
from compjax.campaign.unread import EVIDENCE
from compjax.report.measures import KEYS
from tests import analyses
from tests.campaign.test_papers import cells
from tests.references import toy
from tests.report.test_figures import assert_legible

pytestmark = pytest.mark.slow

DISAGREEMENT = "stability.heldout_disagreement"
LABELS = toy()[1]
NOISE = np.random.default_rng(0).normal(size=toy()[0].shape)


@cache
def with_noise():
    """Two encoders that read every concept, and one that reads none."""
    noise = compjax.analyze(NOISE, LABELS, **analyses.QUICK)
    return {"noise": noise, "good": analyses.plain(0.3), "fair": analyses.plain(0.5)}


@cache
def with_constant_readouts():
    """Under a huge penalty, readouts give the commonest value, and so all agree."""
    embeddings, labels = toy(1.5)
    rare = {"color": labels["color"] == 0}
    options = {"only": "readouts", "rule": "folds:4", "weight": "rows", **analyses.QUICK}
    penalties = {"constant": 1e3, "good": 1e-2, "fair": 1e-4}
    return {
        name: compjax.analyze(embeddings, rare, l2=l2, **options) for name, l2 in penalties.items()
    }


def test_every_figure_for_which_lower_is_better_has_its_evidence():
    # Reading nothing makes these two high.
    needing_none = {"composition.noise_loss", "null.p_value"}
    assert {key for key, row in KEYS.items() if row.better < 0} == EVIDENCE.keys() | needing_none


@pytest.mark.parametrize("key", EVIDENCE)
def test_noise_is_never_bold(key):
    # Without decimals nearly all print alike, so noise would share the lead.
    _, noise, *others = cells(compjax.compare(with_noise()).to_latex(key, digits=0, bold=True))
    assert noise[1] == "n/a" or noise[1].endswith(r"^\dagger$")
    assert any("mathbf" in cell for _, cell in others)


def test_a_constant_readout_is_not_the_most_stable(tmp_path):
    runs, key = with_constant_readouts(), "stability.disagreement"
    assert runs["constant"][key] == 0 < runs["good"][key] < runs["fair"][key]
    comparison = compjax.compare(runs)
    assert cells(comparison.to_latex(key, bold=True))[1:] == [
        ["constant", r"$0.000^\dagger$"],
        ["good", rf"$\mathbf{{{runs['good'][key]:.3f}}}$"],
        ["fair", f"${runs['fair'][key]:.3f}$"],
    ]
    page = (comparison.save(tmp_path) / "comparison.html").read_text("utf-8")
    assert "“good” has the lowest held-out disagreement of those that clearly beat chance" in page
    for text in (page, comparison.summary()):
        assert "0.000†" in text
        assert "†: some concept is not clearly above chance" in text
    assert "Some readouts only guess" in runs["constant"].report()


def test_one_absent_concept_marks_the_mean_and_its_own_figure_alone():
    labels = LABELS | {"size": np.random.default_rng(0).permutation(LABELS["size"])}
    options = {"only": "readouts", **analyses.QUICK}
    runs = [compjax.analyze(toy(noise)[0], labels, **options) for noise in (0.3, 0.5)]
    rows = compjax.compare(runs).long.query(f"kind == 'value' and key == '{DISAGREEMENT}'")
    marks = set(zip(rows["concept"].fillna("all"), rows["unread"], strict=True))
    assert marks == {("all", True), ("size", True), ("color", False), ("shape", False)}


@pytest.mark.parametrize("pattern", ["a/{layer}", "{model}/{layer}"])
def test_figures_draw_such_points_hollow(pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for layer, run in enumerate(with_noise().values()):
        run.save(f"a/{layer}", report=False)
        with_noise()["good"].save(f"b/{layer}", report=False)
    figures = compjax.compare(pattern).figures(DISAGREEMENT)
    value = with_noise()["noise"][DISAGREEMENT]
    for name, point in (("layer", [0, value]), ("overview", [value, 0])):
        assert_legible(figures[name], monkeypatch)
        (panel,) = figures[name].axes
        (hollow,) = [line for line in panel.lines if line.get_markerfacecolor() == "white"]
        assert hollow.get_xydata().tolist() == [point]
        legend = panel.get_legend() or figures[name].legends[0]
        assert "a concept may be at chance" in [text.get_text() for text in legend.texts]
