"""Plain cross-validation, which splits rows or groups and not cells."""

import hashlib
from functools import lru_cache

import numpy as np
from scipy import sparse

from compjax.concepts.splits import Kind, Sides, Splits, stacked
from compjax.seeds import Stream, generator

# After so many rounds, and 12 more for each distinct one, there is no other to be found.
_PATIENCE = 200
_PATIENCE_PER_ROUND = 12
_KEPT_BYTES = 2**26


def cross_validation(
    labels: np.ndarray, units: np.ndarray, *, folds: int, goal: int, seed: int
) -> Splits:
    """Up to `goal` supports, in rounds of cross-validation that all differ.

    Folds keep each of `units` whole, and are stratified by `labels`.
    """
    strata = strata_of(labels, units, folds)
    narrowest = np.min_scalar_type(folds)

    # A run asks for each round several times, so as many as fit are kept.
    @lru_cache(max(4, _KEPT_BYTES // (len(strata) * narrowest.itemsize + 256)))
    def unit_folds(attempt: int) -> np.ndarray:
        rng = generator(seed, Stream.ROW_FOLDS, attempt)
        return deal_strata(strata, folds, rng).astype(narrowest)

    first_attempts: dict[bytes, int] = {}
    attempt = 0
    while len(first_attempts) * folds < goal:
        if attempt > _PATIENCE + _PATIENCE_PER_ROUND * len(first_attempts):
            break
        first_attempts.setdefault(_partition_digest(unit_folds(attempt)), attempt)
        attempt += 1
    rounds = list(first_attempts.values())

    def roles(j: int) -> np.ndarray:
        round_number, left_out = divmod(j, folds)
        scored = (unit_folds(rounds[round_number]) == left_out)[units]
        return Sides(~scored, scored).to_roles()

    total = min(goal, len(rounds) * folds)
    return Splits(total=total, roles=stacked(roles), kind=Kind.FOLDS, folds=folds)


def _partition_digest(unit_folds: np.ndarray) -> bytes:
    """A hash of which units share a fold, however the folds are numbered."""
    _, first_units = np.unique(unit_folds, return_index=True)
    return hashlib.blake2b(first_units[unit_folds].tobytes(), digest_size=16).digest()


def strata_of(labels: np.ndarray, units: np.ndarray, folds: int) -> np.ndarray:
    """For each unit, its commonest combination of the first concepts.

    Concepts count for as long as the typical combination has a unit for every fold.
    """
    strata = np.zeros(units.max() + 1, int)
    for position, codes in enumerate(labels.T):
        combinations = strata * (codes.max() + 1) + commonest(codes, units)
        _, finer, sizes = np.unique(combinations, return_inverse=True, return_counts=True)
        if position > 0 and np.median(sizes[finer]) < folds:
            break
        strata = finer
    return strata


def commonest(codes: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each unit, the code that most of its rows have."""
    counts = sparse.coo_array((np.ones(len(units)), (units, codes))).tocsr()
    return counts.argmax(axis=1).ravel()


def deal_strata(strata: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each unit's fold. All folds get equally many of each stratum, give or take one."""
    place_in_stratum = rng.random(len(strata))
    place_of_stratum = rng.permutation(strata.max() + 1)
    order = np.lexsort((place_in_stratum, place_of_stratum[strata]))
    dealt = np.empty(len(strata), int)
    dealt[order] = np.arange(len(strata)) % folds
    return dealt
