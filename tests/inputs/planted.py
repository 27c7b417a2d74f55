"""A small data set whose right reading is known, for tests that save it in many ways."""

import numpy as np
import pandas as pd

from compjax import Settings
from compjax.inputs.dataset import read_dataset

_rng = np.random.default_rng(0)
CODES = _rng.permutation(np.array(list(np.ndindex(3, 2)) * 4))
LABELS = pd.DataFrame(
    {
        "color": np.array(["blue", "green", "red"])[CODES[:, 0]],
        "shape": np.array(["ball", "cube"])[CODES[:, 1]],
    }
)
# Eighths are exact in every type, and in text.
NUMBERS = _rng.integers(-40, 40, (24, 4)) / 8
VECTORS = pd.DataFrame(NUMBERS).add_prefix("e")
FILES = np.array([f"img_{row}.png" for row in range(24)])
SHUFFLE = _rng.permutation(24)


def read(embeddings, labels=None, **options):
    return read_dataset(embeddings, labels, Settings(**options))


def assert_planted(dataset, *notices, rows=slice(None)):
    assert np.array_equal(dataset.embeddings, NUMBERS[rows])
    assert np.array_equal(dataset.targets.labels, CODES[rows])
    assert not dataset.continuous
    assert [notice.code for notice in dataset.notices] == list(notices)
