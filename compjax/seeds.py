"""Random streams. Draw j of a stream depends on the seed and j alone."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Published numbers depend on these values: never renumber them."""

    SUPPORTS = 0
    SUPPORT_ORDER = 1
    RULE_PROBE = 2
    GROUP_SIDES = 3
    CONTROLS = 4
    DIVISIBILITY = 5
    ROW_SAMPLE = 6
    HALVES = 7
    FOLDS = 8
    SHUFFLE = 9
    BOOTSTRAP = 10
    CALIBRATION = 11
    SUPPORT_CONTROL = 12
    DESCENT = 13
    VOTE_SAMPLE = 14
    COMPOSITION = 15
    TWIN = 16
    SCREEN = 17
    REFITS = 18
    ROW_FOLDS = 30
    PERMUTATIONS = 31
    TUNING = 32
    DOMAIN_FOLDS = 33
    PLAN = 50


def generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    # NumPy, because `jax.random` changes with JAX's settings.
    return np.random.default_rng(np.random.SeedSequence([seed, int(stream), index]))
