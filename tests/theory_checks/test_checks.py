import json
from itertools import combinations

import jax
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from compjax.concepts import design_rank, draw_supports, full_grid
from theory_checks import dimension, identification, max_margin_sweep, rebuilt
from theory_checks.__main__ import CHECKS, main
from theory_checks.check import Check, Finding, Trial, judge


def run(*arguments):
    app = typer.Typer()
    app.command()(main)
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("theory")
    result = run("--quick", "--out", out)
    return result, json.loads((out / "theory.json").read_text()), out


@pytest.mark.slow
def test_the_command_reports_every_check(report):
    result, saved, out = report
    assert result.exit_code == 0
    assert saved["passed"]
    for word in ("PASS ", "  claim  ", "  cases  ", "  residual  ", "  tolerance  "):
        assert result.output.count(word) == len(CHECKS)
    assert {path.name for path in out.glob("*.png")} == {
        "theory-necessity.png",
        "theory-overlap.png",
        "theory-descent.png",
    }


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.slow
def test_each_check_holds_and_rejects_its_control(name, report):
    outcome = report[1]["checks"][name]
    assert CHECKS[name].accepts(outcome["residual"])
    assert np.isfinite(outcome["control"]["residual"])
    assert not CHECKS[name].accepts(outcome["control"]["residual"])


def test_a_failure_exits_with_1(tmp_path):
    result = run("design-rank", "--quick", "--broken", "--out", tmp_path)
    assert result.exit_code == 1
    assert "FAIL design-rank" in result.output
    assert not json.loads((tmp_path / "theory.json").read_text())["passed"]


def test_bad_arguments_exit_with_2(tmp_path):
    (tmp_path / "file").touch()
    assert run("no-such-check", "--out", tmp_path).exit_code == 2
    assert run("--out", tmp_path / "file").exit_code == 2


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize(
    ("case", "control", "passed"),
    [
        (-1, 1, True),
        (1, 1, False),
        (-1, -1, False),
        (np.nan, 1, False),
        (-1, np.nan, False),
        ([-1, -2], [1, 2], True),
        ([-1, 1], 1, False),
        (-1, [1, -1], False),
        ([-1, np.nan], 1, False),
        (-1, [1, np.inf], False),
    ],
)
def test_a_verdict_needs_every_case_held_and_every_control_rejected(above, case, control, passed):
    def measure(trial):
        return Finding(np.multiply(control if trial.broken else case, -1 if above else 1), "")

    check = Check(measure, "", "", "", tolerance=0.0, above=above)
    assert judge(check, Trial(False, True, 0))["passed"] is passed


@pytest.mark.parametrize("name", ["training-falls-short", "too-few-dimensions"])
def test_starved_training_fails_on_its_control(name, monkeypatch):
    monkeypatch.setattr(dimension, "EPOCHS", 30)
    outcome = judge(CHECKS[name], Trial(broken=False, quick=True, seed=0))
    assert outcome["holds"]
    assert not outcome["control"]["rejected"]
    assert not outcome["passed"]


def test_success_on_one_grid_does_not_excuse_another():
    def measure(trial):
        runs = {"easy": [0, 0], "hard": [2, 1]} if trial.broken else {"easy": [1], "hard": [1]}
        return dimension._best_on_each_grid(runs, "errors", "")

    check = CHECKS["training-falls-short"]._replace(measure=measure)
    assert not judge(check, Trial(False, True, 0))["passed"]


@pytest.mark.slow
def test_two_levels_miss_in_q_dimensions_and_the_excluded_ones_do_not(report):
    outcome = report[1]["checks"]["two-level-rank"]
    # With k = 2 and n = 3, the levels 1 and 0.2 have the singular values 0.8√3 and 1.4√6.
    assert outcome["details"]["miss_with_q_dimensions"][0] == pytest.approx(0.8 * 3**0.5)
    assert max(outcome["control"]["details"]["miss_with_q_dimensions"]) < 1e-9


@pytest.mark.slow
def test_three_values_are_unstable_on_both_shapes_and_mislabelled_only_on_a_line(report):
    found = report[1]["checks"]["many-values"]["details"]
    assert found["line"] == pytest.approx({"max_gap": 0.86, "error_rate": 0.27}, abs=0.005)
    assert found["simplex"]["max_gap"] == pytest.approx(0.16, abs=0.005)
    assert found["simplex"]["error_rate"] == 0


def test_rebuilding_cannot_help_an_additive_grid_that_is_inseparable():
    cells = full_grid((3, 3))
    one_line = np.pad(cells @ [[3.0], [1.0]], ((0, 0), (0, rebuilt._DIM - 1)))
    with jax.enable_x64(True):
        assert rebuilt._residual(one_line, (3, 3), draw_supports(cells, "cross")) > 0.5


@pytest.mark.slow
def test_gradient_descent_is_confidently_wrong_where_max_margin_is_upright(report):
    outcome = report[1]["checks"]["descent-uncentred"]
    assert outcome["residual"] > 0.999
    assert outcome["details"]["max_margin"] == pytest.approx([1, 0, -2.5])
    # Its limit is the separator with a penalised bias, (2, -2.5, -2.5).
    limit = np.array([2, -2.5, -2.5]) / np.hypot(2, 2.5)
    assert outcome["details"]["gradient_descent"] == pytest.approx(limit, abs=0.1)


def test_a_sweep_measures_a_tilted_square_in_closed_form():
    cells, supports = full_grid((2, 2)), draw_supports(full_grid((2, 2)), "cross")

    def sweep(degrees):
        edges = [[1, 0], [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]]
        with jax.enable_x64(True):
            return max_margin_sweep.sweep(cells @ edges, cells, supports)

    mild = sweep(80)
    logits = (cells @ [[1, 0], [np.cos(np.radians(80)), np.sin(np.radians(80))]]) @ mild.weights.mT
    scores = np.diff(logits + mild.bias[:, None, :])[..., ::2]
    assert mild.error_rate == 0
    assert np.ptp(scores, axis=0).max() == pytest.approx(2 * np.cos(np.radians(80)), abs=0.02)
    assert sweep(45).error_rate == 0.5
    assert np.isnan(sweep(0).max_gap)


@pytest.mark.parametrize(("sizes", "count"), identification._IDENTIFYING.items())
def test_all_identifying_supports_are_counted(sizes, count):
    cells = full_grid(sizes)
    design = np.hstack([np.eye(n)[cells[:, i]] for i, n in enumerate(sizes)])
    rank = design_rank(cells)
    subsets = np.array(list(combinations(range(len(cells)), rank)))
    assert np.sum(np.linalg.matrix_rank(design[subsets]) == rank) == count
