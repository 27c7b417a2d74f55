"""Random halves and folds that depend on the seed and the rows' units alone.

A unit is what must stay on one side: a row, a scene in several domains, or a group.
"""

from typing import NamedTuple

import numpy as np

from compjax.seeds import Stream, generator

FOLDS = 5


class Halves(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    """Both hold positions of rows."""
    folds: np.ndarray
    """The fold of each row of `train`."""


def deal(units: np.ndarray, parts: int, seed: int, stream: Stream) -> np.ndarray:
    """Each row's part. The parts have equally many units, give or take one."""
    distinct, row_units = np.unique(units, return_inverse=True)
    return (generator(seed, stream).permutation(len(distinct)) % parts)[row_units]


def random_test_half(units: np.ndarray, seed: int) -> np.ndarray:
    """Which rows are in the half that is scored."""
    return deal(units, 2, seed, Stream.HALVES) == 1


def folds_of(units: np.ndarray, seed: int) -> np.ndarray:
    """Each row's fold."""
    if len(np.unique(units)) < 2:
        # Rows of a single unit are dealt out one by one: alpha has to be chosen somehow.
        units = np.arange(len(units))
    return deal(units, FOLDS, seed, Stream.FOLDS)


def halves_of(rows: np.ndarray, test: np.ndarray, units: np.ndarray, seed: int) -> Halves:
    """Split some rows by a mask over all."""
    train = rows[~test[rows]]
    return Halves(train, rows[test[rows]], folds_of(units[train], seed))
