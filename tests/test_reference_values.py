"""Real embeddings, against values from scikit-learn 1.9 and NumPy in float64."""

from pathlib import Path

import pytest

import compjax

DATA = Path(__file__).with_name("data")


@pytest.fixture(scope="module")
def analysis():
    masks = DATA / "sprites_supports.npy"
    return compjax.analyze(compjax.demo_path(), supports_from=masks, controls=2)


@pytest.mark.parametrize(
    ("key", "value", "tolerance"),
    [
        ("readouts.converged", 96, 0),
        ("transfer.accuracy", 0.91565, 5e-4),
        ("stability.disagreement", 0.09048, 5e-4),
        ("stability.js_divergence", 0.03018, 1e-4),
        ("stability.max_gap", 0.96994, 2e-3),
    ],
)
def test_reference_value(analysis, key, value, tolerance):
    assert analysis[key] == pytest.approx(value, abs=tolerance)
