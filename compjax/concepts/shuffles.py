"""Shuffles of labels that keep groups whole."""

import numpy as np


def shuffled_sources(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, the row whose labels it takes.

    Each unit takes another's labels, in a random order. Where it has more rows, it repeats them.
    """
    sizes = np.bincount(units)
    starts = np.cumsum(sizes) - sizes
    donor = rng.permutation(len(sizes))[units]
    giving = _by_unit_at_random(units, rng)
    taking = _by_unit_at_random(units, rng)
    place_in_unit = np.empty(len(units), int)
    place_in_unit[taking] = np.arange(len(units)) - starts[units[taking]]
    return giving[starts[donor] + place_in_unit % sizes[donor]]


def _by_unit_at_random(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows sorted by unit, and in a random order within each."""
    return np.lexsort((rng.random(len(units)), units))
