"""Plain cross-validation, which splits rows or groups and not cells."""

import numpy as np
from scipy import sparse


def strata_of(labels: np.ndarray, units: np.ndarray, folds: int) -> np.ndarray:
    """For each unit, its commonest combination of the first concepts.

    Concepts count for as long as the typical combination has a unit for every fold.
    """
    strata = np.zeros(units.max() + 1, int)
    for position, codes in enumerate(labels.T):
        counts = sparse.coo_array((np.ones(len(units)), (units, codes))).tocsr()
        keys = strata * (codes.max() + 1) + counts.argmax(axis=1).ravel()
        _, finer, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        if position and np.median(sizes[finer]) < folds:
            break
        strata = finer
    return strata


def deal_strata(strata: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each unit's fold. All folds get equally many of each stratum, give or take one."""
    dealt = np.empty(len(strata), int)
    order = np.lexsort((rng.random(len(strata)), rng.permutation(strata.max() + 1)[strata]))
    dealt[order] = np.arange(len(strata)) % folds
    return dealt
