"""The warning about ties, with and without any."""

import numpy as np

import compjax
from tests.analyses import QUICK
from tests.references import toy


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
