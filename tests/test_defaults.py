"""With no options, awkward data get a meaningful answer or a plain warning."""

import numpy as np
import pytest

import compjax
from tests.references import additive, full_grid, named, warning_codes

pytestmark = pytest.mark.slow

# Fewer supports than the default only save time: support j is the same in any run.
QUICK = {"supports": 16, "controls": 2, "only": "readouts"}


def test_few_cells_with_many_wide_rows_and_huge_columns():
    labels = full_grid((2, 2, 2), repeats=500)
    embeddings = additive(labels, 4096, noise=8).astype(np.float32)
    embeddings[:, [5, 77, 900]] = np.random.default_rng(1).normal(size=(4000, 3)) * 30_000
    analysis = compjax.analyze(embeddings, named(labels), **QUICK)
    (advice,) = [w["message"] for w in analysis["warnings"] if w["code"] == "dominant_columns"]
    assert "5, 77, 900" in advice
    assert analysis["readouts.rule"] == "combinations"
    assert analysis["transfer.accuracy"] > 0.75  # Halfway from chance to 1.
    assert analysis["readouts.converged"] == analysis["readouts.fits"]


def test_standardize_gives_each_column_the_same_variance():
    labels = full_grid((2, 2, 2), repeats=20)
    embeddings = additive(labels, 64, noise=1)
    embeddings[:, :3] = np.random.default_rng(1).normal(size=(160, 3)) * 3000
    mended = compjax.analyze(embeddings, named(labels), standardize=True, **QUICK)
    by_hand = compjax.analyze(embeddings / embeddings.std(axis=0), named(labels), **QUICK)
    assert mended["transfer.accuracy"] == pytest.approx(by_hand["transfer.accuracy"], abs=1e-3)
    assert not {"at_chance", "dominant_columns"} & warning_codes(mended)


def test_unevenly_filled_cells():
    rng = np.random.default_rng(0)
    cells = rng.permutation(full_grid((16, 12)))[:116]
    labels = np.repeat(cells, rng.geometric(0.08, 116), axis=0)
    analysis = compjax.analyze(additive(labels, 64, noise=0.5), named(labels), **QUICK)
    assert analysis["readouts.rule"] == "combinations"
    assert analysis["transfer.determined_share"] == 1
    assert analysis["transfer.accuracy"] > 0.7 > 0.2 > analysis["baselines.transfer.accuracy"]
    assert analysis["readouts.converged"] == analysis["readouts.fits"]


def test_forty_skewed_binary_attributes():
    shares = np.linspace(0.03, 0.5, 40)
    labels = (np.random.default_rng(0).random((2000, 40)) < shares).astype(int)
    columns = {f"attribute {i}": codes for i, codes in enumerate(labels.T)}
    analysis = compjax.analyze(additive(labels, 96, noise=1), columns, **QUICK | {"supports": 42})
    assert "skewed_labels" in warning_codes(analysis)
    assert "balanced" in analysis.summary()
    assert analysis["transfer.accuracy"] > 0.8
    assert analysis["readouts.converged"] == analysis["readouts.fits"]
    # A support of two binary concepts holds out one combination, whose rows share their labels.
    assert analysis["transfer.auroc"] is None

    cells = compjax.analyze(additive(labels, 96, noise=1), columns, rule="auto:cells", **QUICK)
    assert cells["baselines.transfer.accuracy"] == pytest.approx(1 - shares.mean(), abs=0.01)
    assert cells["baselines.transfer.balanced_accuracy"] == 0.5
    assert cells["transfer.auroc"] > 0.9
