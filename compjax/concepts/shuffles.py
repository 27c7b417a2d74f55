"""Shuffles of labels that keep groups whole."""

import numpy as np


def shuffled_sources(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, the row whose labels it takes.

    Each unit takes another's labels, in a random order. Where it has more rows, it repeats them.
    """
    sizes = np.bincount(units)
    starts, donor = np.cumsum(sizes) - sizes, rng.permutation(len(sizes))[units]
    giving, taking = (np.lexsort((rng.random(len(units)), units)) for _ in range(2))
    ranks = np.empty(len(units), int)
    ranks[taking] = np.arange(len(units)) - starts[units[taking]]
    return giving[starts[donor] + ranks % sizes[donor]]
