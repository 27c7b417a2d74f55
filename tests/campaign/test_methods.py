"""Figures that differ only by rounding, or that were measured in different ways."""

from pathlib import Path

import numpy as np
import pytest

import compjax
from compjax.results.folder import load_results
from tests import analyses
from tests.campaign.test_papers import cells
from tests.references import toy

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[1] / "data/released"
UNSEEN = "composition.unseen_accuracy"


@pytest.fixture(scope="module")
def then_and_now():
    now = compjax.analyze(RELEASED / "grid.npz", supports=12, controls=4)
    return {"then": compjax.load(RELEASED / "grid"), "now": now}


def test_the_two_methods_of_composition_stand_apart_everywhere(then_and_now, tmp_path):
    found = compjax.compare(then_and_now)
    then, now = (f"${run[UNSEEN]:.3f}$" for run in then_and_now.values())
    assert cells(found.to_latex("unseen", bold=True)) == [
        ["analysis", "unseen (method 1)", "unseen (method 2)"],
        ["then", then, "n/a"],
        ["now", "n/a", now],
    ]
    page = (found.save(tmp_path) / "comparison.html").read_text("utf-8")
    for shown in (found.summary(200), page):
        assert "unseen (method 1)" in shown
        assert "accuracy (rule combinations)" in shown
        assert "measured in different ways" in shown
    assert "has the highest unseen" not in page

    assert found.table[UNSEEN].tolist() == [run[UNSEEN] for run in then_and_now.values()]
    assert found.table["measured_by"][0].startswith("composition by method 1; transfer")
    long = found.long
    whole = long[(long["key"] == UNSEEN) & long["concept"].isna() & (long["kind"] == "value")]
    assert whole["measured_by"].tolist() == ["method 1", "method 2"]
    differing = set(long.query("kind == 'difference'")["key"].str.partition(".")[0])
    assert differing.isdisjoint({"composition", "transfer", "stability"})
    assert "orthogonality" in differing


def test_a_changed_default_parts_figures_only_where_it_came_to_another_value(then_and_now):
    def compared(**options):
        same = {"rule": "identifying:18", "supports": 12, "controls": 4, "only": "readouts"}
        now = compjax.analyze(RELEASED / "grid.npz", **same, **options)
        return compjax.compare({"then": then_and_now["then"], "now": now})

    assert "transfer.accuracy" in set(compared(l2=1e-4, weight="rows").differences["key"])
    other = compared(l2=0.1)
    assert "transfer.accuracy" not in set(other.differences["key"])
    head, *_ = cells(other.to_latex("accuracy"))
    assert head[1:] == ["accuracy (earlier defaults)", "accuracy (current defaults)"]


def test_the_earlier_shrinkage_parts_all_figures_of_the_factor_readout():
    def with_factor_readout(*, earlier_defaults):
        results = load_results(RELEASED / "grid")
        settings = results.summary["settings"]
        settings |= {"readout": "factor", "readout_options": {}}
        if not earlier_defaults:
            del settings["earlier_defaults"]
        return compjax.Analysis(results)

    then, now = (with_factor_readout(earlier_defaults=earlier) for earlier in (True, False))
    head, *_ = cells(compjax.compare({"then": then, "now": now}).to_latex("accuracy"))
    assert head[1:] == ["accuracy (earlier defaults)", "accuracy (current defaults)"]


def test_embeddings_of_pure_noise_do_not_lead_by_losing_least(tmp_path):
    rng = np.random.default_rng(0)
    top, bottom = np.repeat(compjax.concepts.full_grid((4, 4)), 40, axis=0).T
    words, noise = rng.normal(size=(4, 16)), 0.1 * rng.normal(size=(640, 16))
    table = rng.normal(size=(4, 4, 16))[top, bottom]
    signals = {"noise": 0, "table": table, "bag": words[top] + words[bottom] + 0.5 * table}
    options = {"only": "composition", "readout": "factor", "supports": 16}
    labels = {"top": top, "bottom": bottom}
    runs = {name: compjax.analyze(x + noise, labels, **options) for name, x in signals.items()}
    found = compjax.compare(runs)
    page = (found.save(tmp_path) / "comparison.html").read_text("utf-8")
    assert "“bag” has the lowest interaction loss" in page
    assert "“noise” has the lowest" not in page
    # Nor is any loss shown that its own report withholds.
    of_noise = found.long.query("name == 'noise' and kind == 'value'")
    assert "composition.noise_loss" not in set(of_noise["key"])
    assert not of_noise.dropna(subset="concept")["key"].str.endswith("_loss").any()


def test_old_results_get_unpaired_differences_by_concept_and_domain(then_and_now):
    then = then_and_now["then"]
    long = compjax.compare({"a": then, "b": then}).long.query("kind == 'difference'")
    assert (long["paired"] == long["concept"].isna()).all()
    row = long.query("key == 'transfer.accuracy' and concept == 'color'").iloc[0]
    low, high = then["per_concept.color.intervals.transfer.accuracy"]
    assert row["high"] == pytest.approx((high - low) / 2 * np.sqrt(2))


def test_rounding_makes_no_difference_no_leader_and_no_correlation(tmp_path):
    embeddings, labels = toy()
    options = {"only": "geometry,linearity,readouts", **analyses.QUICK}
    signal = toy(0.0)[0]
    runs = {
        str(step): compjax.analyze(embeddings + step * 1e-5 * signal, labels, **options)
        for step in range(3)
    }
    found = compjax.compare(runs)
    differences = found.long.query("kind == 'difference'")
    assert (differences["value"] != 0).any()
    assert not ((differences["low"] > 0) | (differences["high"] < 0)).any()
    assert "*" not in found.summary()
    assert found.correlations["correlation"].isna().all()
    assert "has the highest" not in (found.save(tmp_path) / "comparison.html").read_text("utf-8")
