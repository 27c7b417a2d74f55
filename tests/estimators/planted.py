"""Additive embeddings with labels of three types, which the tests of this folder share."""

import numpy as np
import pandas as pd

from compjax.concepts import full_grid

SIZES = (4, 3, 2)
CODES = np.random.default_rng(0).permutation(np.repeat(full_grid(SIZES), 8, axis=0))
ROWS = len(CODES)
LABELS = pd.DataFrame(
    {
        "color": np.array(["blue", "green", "red", "white"])[CODES[:, 0]],
        "size": np.array([10, 20, 30])[CODES[:, 1]],
        "shiny": CODES[:, 2] == 1,
    }
)
PEOPLE = np.random.default_rng(1).permutation(ROWS) % 24
QUICK = {"only": "readouts", "controls": 0}


def embeddings(noise=1.5, dim=10):
    """Off centre, and with columns of unequal sizes, so that any scaling shows."""
    rng = np.random.default_rng(2)
    factors = [rng.normal(size=(size, dim)) for size in SIZES]
    rows = sum(vectors[codes] for vectors, codes in zip(factors, CODES.T, strict=True))
    return (rows + noise * rng.normal(size=rows.shape)) * np.geomspace(0.5, 2, dim) + 2


def accuracies(analysis, concept):
    """Of one concept, on each support."""
    table = analysis.supports
    return table["accuracy"][table["concept"] == concept].to_numpy()


def supports_of(analysis):
    """The positions of each support's training rows."""
    count = analysis["readouts.supports"]
    return [np.flatnonzero(analysis.support(j)).tolist() for j in range(count)]
