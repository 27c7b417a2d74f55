"""A whole analysis against scikit-learn and brute force, and what it must not depend on."""

import subprocess
import sys
from itertools import combinations

import jax
import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import compjax
from tests.references import normalised, rotation, sklearn_posteriors, toy, warning_codes

EMBEDDINGS, COLUMNS = toy()
LABELS = np.stack([*COLUMNS.values()], axis=1)
SUPPORTS = 20


def analyze(embeddings=EMBEDDINGS, labels=COLUMNS, **options):
    defaults = {"supports": SUPPORTS, "controls": 4, "only": "readouts"}
    if "supports_from" not in options:
        # Each support then scores all concepts. tests/sweep/test_pairs.py has the default rule.
        defaults["rule"] = "auto:cells"
    return compjax.analyze(embeddings, labels, **(defaults | options))


def all_posteriors(analysis, embeddings=EMBEDDINGS):
    fitted = (analysis.weights(j) for j in range(analysis["readouts.supports"]))
    return np.array([np.hstack([*weights.posteriors(embeddings).values()]) for weights in fitted])


@pytest.fixture(scope="module")
def base():
    return analyze(keep_weights=True)


@pytest.mark.parametrize("concept", range(3))
def test_each_figure_equals_brute_force(base, concept):
    name, truth = list(COLUMNS)[concept], LABELS[:, concept]
    masks = [base.support(j) for j in range(SUPPORTS)]
    features = normalised(EMBEDDINGS)
    fitted = np.array([sklearn_posteriors(features, truth[:, None], m, 1e-4)[0] for m in masks])
    votes = fitted.argmax(axis=2)
    held_out = [(truth[~m], v[~m], p[~m]) for m, v, p in zip(masks, votes, fitted, strict=True)]
    accuracies = [np.mean(t == v) for t, v, _ in held_out]
    weights = [base.weights(j).weights[name] for j in range(SUPPORTS)]
    directions = [(w := m - m.mean(axis=0)) / np.linalg.norm(w) for m in weights]
    expected = {
        "transfer.accuracy": np.mean(accuracies),
        "transfer.accuracy_std": np.std(accuracies, ddof=1),
        "transfer.worst_accuracy": min(accuracies),
        "transfer.balanced_accuracy": np.mean(
            [balanced_accuracy_score(t, v) for t, v, _ in held_out]
        ),
        "transfer.train_accuracy": np.mean(
            [np.mean(v[m] == truth[m]) for m, v in zip(masks, votes, strict=True)]
        ),
        "baselines.transfer.accuracy": 1 / (truth.max() + 1),
        "stability.disagreement": np.mean([a != b for a, b in combinations(votes, 2)]),
        "stability.js_divergence": np.mean(
            entropy(fitted.mean(axis=0), axis=1) - entropy(fitted, axis=2).mean(axis=0)
        ),
        "stability.max_gap": np.ptp(fitted, axis=0).max(),
        "stability.direction_cosine": np.mean(
            [np.sum(a * b) for a, b in combinations(directions, 2)]
        ),
    }
    if name == "size":
        expected["transfer.auroc"] = np.mean([roc_auc_score(t, p[:, 1]) for t, _, p in held_out])
    for key, value in expected.items():
        assert base[f"per_concept.{name}.{key}"] == pytest.approx(value, abs=2e-4), key


def test_headlines_and_tables_follow_from_the_readouts(base):
    parts = np.split(all_posteriors(base), [4, 7], axis=2)
    right = np.stack([part.argmax(axis=2) for part in parts], axis=2) == LABELS
    held_out = ~np.array([base.support(j) for j in range(SUPPORTS)])
    assert base["transfer.accuracy"] == pytest.approx(right[held_out].mean())
    assert base["transfer.joint_accuracy"] == pytest.approx(right[held_out].all(axis=1).mean())
    assert base["transfer.gap"] == pytest.approx(
        base["transfer.iid_accuracy"] - base["transfer.accuracy"]
    )
    assert base.supports["accuracy"].mean() == pytest.approx(base["transfer.accuracy"])
    by_cell = [right[:, r : r + 4][held_out[:, r : r + 4]].mean() for r in range(0, 96, 4)]
    assert base.cells["accuracy"].tolist() == pytest.approx(by_cell)
    assert base["transfer.worst_cells"][0]["accuracy"] == pytest.approx(min(by_cell))


@pytest.mark.parametrize("options", [{"chunk_size": 3}, {"memory": "1MB"}, {"supports": 7}])
def test_posteriors_do_not_depend_on_chunks(base, options):
    other = all_posteriors(analyze(keep_weights=True, **options))
    assert np.abs(other - all_posteriors(base)[: len(other)]).max() < 2e-3


@pytest.mark.parametrize("seed", range(5))
def test_posteriors_do_not_depend_on_offset_scale_or_rotation(base, seed):
    rng = np.random.default_rng(seed)
    offset = rng.normal(size=10) * 10.0 ** rng.integers(0, 7)
    moved = (EMBEDDINGS @ rotation(10, seed) + offset) * 10.0 ** rng.integers(-12, 12)
    ours = all_posteriors(analyze(moved, keep_weights=True), moved)
    assert np.abs(ours - all_posteriors(base)).max() < 2e-3


@pytest.mark.parametrize("j", [0, 1, 11])
def test_posteriors_do_not_depend_on_held_out_labels(base, j):
    masks = np.array([base.support(i) for i in range(SUPPORTS)])
    shuffled = LABELS.copy()
    shuffled[~masks[j]] = np.random.default_rng(j).permuted(LABELS[~masks[j]], axis=0)
    other = analyze(labels=dict(zip(COLUMNS, shuffled.T, strict=True)), supports_from=masks)
    assert np.abs(all_posteriors(other)[j] - all_posteriors(base)[j]).max() < 2e-3


@pytest.mark.parametrize("weight", ["cells", "classes"])
def test_weighted_losses_equal_scikit_learn(weight):
    repeated = np.r_[np.arange(0, 96, 2), np.arange(1, 48, 2).repeat(2)]
    embeddings, labels = EMBEDDINGS[repeated], LABELS[repeated]
    analysis = analyze(embeddings, dict(zip(COLUMNS, labels.T, strict=True)), weight=weight)
    mask = analysis.support(2)
    classes = [labels[mask] @ [6, 2, 1]] * 3 if weight == "cells" else labels[mask].T
    row_weights = [1 / np.bincount(codes)[codes] for codes in classes]
    expected = sklearn_posteriors(normalised(embeddings), labels, mask, 1e-4, row_weights)
    assert np.abs(all_posteriors(analysis, embeddings)[2] - np.hstack(expected)).max() < 1e-3


@pytest.mark.parametrize("option", ["unit_norm", "standardize"])
def test_scaling_options_equal_scikit_learn(option):
    raw = EMBEDDINGS * np.logspace(-2, 2, 10) + 3
    scale = np.linalg.norm(raw, axis=1, keepdims=True) if option == "unit_norm" else raw.std(axis=0)
    analysis = analyze(raw, l2=1e-4, **{option: True})
    expected = sklearn_posteriors(normalised(raw / scale), LABELS, analysis.support(0), 1e-4)
    assert np.abs(all_posteriors(analysis, raw)[0] - np.hstack(expected)).max() < 1e-3


def test_wide_embeddings_with_constant_and_repeated_columns_and_an_offset():
    noise = np.random.default_rng(0).normal(size=(96, 150))
    raw = np.hstack([EMBEDDINGS, EMBEDDINGS[:, :3], noise, np.full((96, 2), 7.0)]) + 1e5
    analysis = analyze(raw, supports=3)
    expected = sklearn_posteriors(normalised(raw), LABELS, analysis.support(1), 1e-4)
    assert np.abs(all_posteriors(analysis, raw)[1] - np.hstack(expected)).max() < 1e-3


def test_other_numbers_and_supports_reuse_the_compiled_code(base, caplog):
    base.weights(5)
    with jax.log_compiles():
        for options in ({"l2": 0.01}, {"seed": 3, "supports": 53}, {"tolerance": 1e-4}):
            analyze(toy(seed=4)[0], controls=9, **options).weights(5)
    assert not [message for message in caplog.messages if "Compiling" in message]


def test_fits_that_stop_early_are_counted_and_warned_of():
    analysis = analyze(max_steps=2)
    assert (analysis["readouts.fits"], analysis["readouts.converged"]) == (60, 0)
    assert "not_converged" in warning_codes(analysis)


def test_what_is_undefined_is_null_with_a_reason():
    analysis = analyze(supports=1, controls=0)
    reasons = {warning["key"]: warning["message"] for warning in analysis["warnings"]}
    for key, reason in [("stability.disagreement", "one support"), ("transfer.gap", "--controls")]:
        assert analysis[key] is None
        assert reason in reasons[key]


def test_pairs_ranks_a_planted_failure_first():
    embeddings, _ = toy(noise=0.1)
    planted = (LABELS[:, 0] == 2) & (LABELS[:, 1] == 1)
    # It looks like another cell, but for a column that a readout must have seen to use.
    embeddings[planted] = embeddings[(LABELS[:, 0] == 0) & (LABELS[:, 1] == 0)]
    embeddings[:, 0] = 20 * planted
    worst = analyze(embeddings, rule="pairs", supports=None)["transfer.worst_combinations"][0]
    assert (worst["combination"], worst["accuracy"]) == ({"color": "2", "shape": "1"}, 0)


def test_an_unseen_value_is_scored_apart():
    analysis = analyze(rule="holdout:color=3")
    assert analysis["per_concept.color.transfer.unseen_value_accuracy"] == 0
    assert analysis["transfer.unseen_value_share"] == 1
    assert analysis["readouts.absent_values"] == 1
    assert analysis["divisibility.fraction"] == 0.75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suports": 3}, "Did you mean 'supports'"),
        ({"supports": 0}, "whole number from 1"),
        ({"l2": float("nan")}, "--l2 must be a number"),
        ({"weight": "row"}, "Did you mean 'rows'"),
        ({"memory": "lots"}, "Write it like 4GB"),
        ({"only": "readout"}, "Unknown section"),
        ({"supports_from": np.ones((2, 95), bool)}, r"need shape \(supports, 96\)"),
        ({"supports_from": np.arange(96)}, "True or False"),
        ({"supports_from": np.ones(96, bool)}, "holds every row"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(compjax.InputError, match=message):
        analyze(**options)


def test_importing_touches_no_device_no_setting_and_no_heavy_library():
    program = """
import sys, jax
from jax._src import xla_bridge
before = dict(jax.config.values)
import compjax
assert not xla_bridge.backends_are_initialized()
assert all(jax.config.values[name] == value for name, value in before.items())
heavy = {"PIL", "flax", "matplotlib", "optax", "orbax", "sklearn", "torch", "transformers"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
