"""Real embeddings, against values from scikit-learn 1.9 and NumPy in float64."""

from pathlib import Path

import numpy as np
import pytest

import compjax

MASKS = Path(__file__).with_name("data") / "sprites_supports.npy"


@pytest.fixture(scope="module")
def analysis():
    options = {"supports_from": MASKS, "controls": 2, "only": "readouts,geometry,linearity"}
    return compjax.analyze(compjax.demo_path(), **options)


@pytest.fixture(scope="module")
def composition():
    """With 16 supports for each of the 15 pairs."""
    return compjax.analyze(compjax.demo_path(), only="composition", supports=240, shrinkage=0.02)


@pytest.mark.parametrize(
    ("key", "value", "tolerance"),
    [
        ("readouts.converged", 96, 0),
        ("transfer.accuracy", 0.91565, 5e-4),
        ("stability.disagreement", 0.09048, 5e-4),
        ("stability.js_divergence", 0.03018, 1e-4),
        ("stability.max_gap", 0.96994, 2e-3),
        ("factorization.r2", 0.66972, 1e-4),
        ("factorization.r2_projected", 0.70662, 2e-3),
        ("orthogonality.within", 0.52461, 1e-4),
        ("orthogonality.across", 0.14450, 1e-4),
        # The references used another random half, and another shuffle.
        ("linearity.forward_r2", 0.81, 0.01),
        ("linearity.reverse_r2", 0.666, 0.01),
        ("linearity.ceiling", 0.893, 0.005),
        ("linearity.spectral_concentration", 0.466, 0.015),
        ("baselines.factorization.r2", 0.004, 0.001),
        ("baselines.factorization.r2_projected", 0.03, 0.005),
    ],
)
def test_reference_value(analysis, key, value, tolerance):
    assert analysis[key] == pytest.approx(value, abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "accuracy"), [("seen", 0.95), ("unseen", 0.56), ("factor", 0.83), ("twin", 0.93)]
)
def test_the_mean_over_directions(composition, name, accuracy):
    assert composition[f"composition.{name}_accuracy"] == pytest.approx(accuracy, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("concepts", "accuracies", "verdict"),
    [
        (["color", "shape"], (1, 0.65, 0.96, 1), "readout"),
        (["shape", "rotation"], (1, 0.49, 0.54, 0.99), "interaction"),
    ],
)
def test_pairs(composition, concepts, accuracies, verdict):
    (pair,) = [pair for pair in composition["composition.pairs"] if pair["concepts"] == concepts]
    found = [pair[f"{name}_accuracy"] for name in ("seen", "unseen", "factor", "twin")]
    assert found == pytest.approx(accuracies, abs=0.06)
    assert pair["verdict"] == verdict


def test_the_factor_readout():
    options = {"supports_from": MASKS, "controls": 0, "only": "readouts", "shrinkage": 0.02}
    analysis = compjax.analyze(compjax.demo_path(), readout="factor", **options)
    assert analysis["transfer.accuracy"] == pytest.approx(0.96587, abs=1e-4)


def test_ranks(analysis):
    assert list(analysis["rank"].values()) == [4, 2, 1, 2, 3, 4]


@pytest.mark.slow
def test_the_papers_recipe_matches_its_released_code():
    options = {"supports_from": np.load(MASKS)[:2], "controls": 0, "only": "readouts,geometry"}
    analysis = compjax.analyze(compjax.demo_path(), readout="paper", **options)
    assert analysis["transfer.accuracy"] == pytest.approx(0.921, abs=0.01)
    assert analysis["factorization.r2_projected_paper"] == pytest.approx(0.506, abs=0.02)
