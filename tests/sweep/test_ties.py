"""Tied values share a prediction, so that a fit's start decides none."""

import jax.numpy as jnp
import numpy as np
import pytest

import compjax
from compjax import sweep
from compjax.concepts import splitting
from compjax.metrics import readout_stability, transfer_accuracy
from compjax.numerics.features import FeatureViews
from compjax.readouts import FitInfo, Learner, Logistic, Readout
from compjax.sweep.tallies.outcomes import Accuracies, Outcomes
from tests.analyses import QUICK
from tests.references import full_grid, toy


def run(embeddings, labels, **options):
    analysis = compjax.analyze(embeddings, labels, only="readouts", **options)
    table = analysis.supports.groupby("concept")[["tied_rows", "held_out_rows"]].sum()
    warned = "tied_predictions" in {warning["code"] for warning in analysis["warnings"]}
    return warned, table["tied_rows"] / table["held_out_rows"]


def test_posteriors_that_a_strong_penalty_flattens_are_no_ties():
    warned, shares = run(*toy(), l2=1.0, **QUICK)
    assert not warned
    assert shares.max() < 0.01


def test_two_values_with_the_same_embeddings_tie():
    _, labels = toy()
    # Two colors share each direction, and all four are equally common in the training rows.
    codes = np.column_stack([labels["color"] // 2, labels["shape"], labels["size"]])
    embeddings = np.eye(10)[codes + np.array([0, 4, 7])].sum(axis=1)
    trained = labels["shape"] + labels["size"] > 0
    warned, shares = run(embeddings, labels, supports_from=trained, controls=0)
    assert warned
    assert shares.to_dict() == {"color": 1, "shape": 0, "size": 0}


# Each row has a direction of its own, and each support as many rows of each cell. So a held-out row
# is equally far from all training rows, and every value of every concept ties on it.
SIZES = (2, 3)
LABELS = full_grid(SIZES, repeats=20)
EMBEDDINGS = np.eye(len(LABELS))
SUPPORTS = 16


class Chosen(sweep.Tally):
    def update(self, block):
        return sweep.Counts({"codes": (block.chosen * block.scored[None]).sum(axis=2).T})


class Leaky(Learner):
    """Has seen all labels, and lets them through by less than the error that it admits."""

    axes = "raw"
    leak: float

    def fit(self, key, features, labels, *, sizes, row_weights):
        targets = np.vstack([np.eye(size)[LABELS[:, i]].T for i, size in enumerate(sizes)])
        zeros = jnp.zeros(len(sizes), jnp.int32)
        info = FitInfo(status=zeros, steps=zeros, error=jnp.full(len(sizes), 1e-4))
        return Readout(self.leak * jnp.asarray(targets), jnp.zeros(sum(sizes))), info


def on_symmetric_rows(learner, on_host=False, **options):
    rng = np.random.default_rng(0)
    cells = np.ravel_multi_index(LABELS.T, SIZES)
    roles = np.ones((SUPPORTS, len(LABELS)))
    for own in roles:
        for cell in np.unique(cells):
            own[rng.choice(np.flatnonzero(cells == cell), 3, replace=False)] = 2
    tallies = {
        "transfer": sweep.Transfer(),
        "agreement": sweep.Agreement(),
        "accuracies": Accuracies(),
        "outcomes": Outcomes(),
    }
    if not on_host:
        # A tally of the user's takes all of them to the device.
        tallies["chosen"] = Chosen()
    tasks = {"task": sweep.Task(learner, FeatureViews(EMBEDDINGS), LABELS, SIZES)}
    setup = sweep.Setup(tasks, splitting.of_roles(roles), {"task": tallies}, **options)
    return sweep.run(setup)["task"], roles == 2


def assert_all_tie(found, scored):
    table, chance = found["transfer"].supports, np.array([1 / 2, 1 / 3])
    each = np.tile(chance, (SUPPORTS, 1))
    for accuracy in ("accuracy", "balanced_accuracy"):
        np.testing.assert_allclose(table[accuracy], each, rtol=1e-6)
        np.testing.assert_allclose(found["accuracies"][accuracy], each, rtol=1e-6)
    np.testing.assert_allclose(table["joint_accuracy"], 1 / 6, rtol=1e-6)
    assert np.all(table["auroc"][:, 0] == 0.5)
    assert np.all(table["tied_rows"] == 18)
    assert "chosen" not in found or not found["chosen"]["codes"].any()
    right = found["outcomes"]["right"].swapaxes(1, 2)[scored]
    np.testing.assert_allclose(right - chance, 0, atol=1e-6)
    disagreement = found["agreement"].heldout_disagreement.T[scored.sum(axis=0) > 1]
    np.testing.assert_allclose(disagreement - (1 - chance), 0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("on_host", [True, False])
def test_on_symmetric_embeddings_a_warm_start_scores_as_a_cold_one(on_host):
    warm, scored = on_symmetric_rows(Logistic(), on_host)
    cold, _ = on_symmetric_rows(Logistic(), on_host, shares=False)
    # The start did leave its mark.
    assert not np.array_equal(warm["outcomes"]["log_odds"], cold["outcomes"]["log_odds"])
    assert_all_tie(warm, scored)
    assert_all_tie(cold, scored)


def test_a_lead_counts_only_beyond_the_fits_error():
    assert_all_tie(*on_symmetric_rows(Leaky(leak=1e-4)))
    clear = on_symmetric_rows(Leaky(leak=1e-2))[0]["transfer"].supports
    assert np.all(clear["accuracy"] == 1)
    assert np.all(clear["auroc"][:, 0] == 1)


def test_the_metrics_share_out_level_scores_too():
    level = [0.4, 0.4, 0.2]
    assert transfer_accuracy([level, level], [1, 2], sizes=(3,)).accuracy == [0.25]
    assert readout_stability([[level], [level]], sizes=(3,)).disagreement == [0.5]
    assert readout_stability([[level], [[0, 0, 1.0]]], sizes=(3,)).disagreement == [1]
