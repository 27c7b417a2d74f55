"""Random streams. Draw j of a stream depends on the seed and j alone."""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike

_BLOCK = 1024
_WORD = 2**32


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
    TWIN = 16
    SCREEN = 17
    REFITS = 18
    PAIRS = 19
    COMBINATIONS = 20
    COMBINATION_ROWS = 21
    RANDOM_SPLITS = 22
    CONDITIONS = 23
    ROW_FOLDS = 30
    PERMUTATIONS = 31
    TUNING = 32
    DOMAIN_FOLDS = 33
    PLAN = 50


def generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    """The source of one draw of a stream."""
    # NumPy, because `jax.random` changes with JAX's settings.
    return np.random.default_rng(np.random.SeedSequence([seed, int(stream), index]))


def generators(seed: int, stream: Stream) -> Callable[[int], np.random.Generator]:
    """`generator` as a function of the index, for a loop over thousands of neighbouring indices.

    It gives the same numbers. NumPy takes about as long to seed a generator as to draw a support
    from it, so here the seeds are worked out for a block of indices at a time.
    """

    @lru_cache(16)
    def states(block: int) -> np.ndarray:
        return _hashed_states(seed, stream, np.arange(block * _BLOCK, (block + 1) * _BLOCK))

    def of_index(index: int) -> np.random.Generator:
        if seed >= _WORD or index >= _WORD:
            return generator(seed, stream, index)
        block, place = divmod(index, _BLOCK)
        # NumPy takes any `ISeedSequence`, though its type hints name only its own.
        hashed: Any = _Hashed(states(block)[place])
        return np.random.Generator(np.random.PCG64(hashed))

    return of_index


class _Hashed(ISeedSequence):
    """What PCG64 asks of a seed, already worked out."""

    def __init__(self, state: np.ndarray) -> None:
        self._state = state

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint64) -> np.ndarray:
        return self._state


def _hashed_states(seed: int, stream: Stream, indices: np.ndarray) -> np.ndarray:
    """`SeedSequence([seed, stream, index]).generate_state(4, np.uint64)` for each index.

    This is O'Neill's `seed_seq_fe` with a pool of four 32-bit words. NumPy promises to keep it.
    """
    entropy = np.zeros((4, len(indices)), np.uint32)
    entropy[0] = seed
    entropy[1] = stream
    entropy[2] = indices

    hash_in = _running_hash(start=0x43B0D7E5, factor=0x931E8875)
    pool = [hash_in(words) for words in entropy]
    for source in range(4):
        for target in range(4):
            if source != target:
                mixed = 0xCA01F9DD * pool[target] - 0x4973F715 * hash_in(pool[source])
                pool[target] = mixed ^ (mixed >> 16)

    hash_out = _running_hash(start=0x8B51F9DD, factor=0x58F38DED)
    halves = np.stack([hash_out(words) for words in 2 * pool], axis=1).astype(np.uint64)
    return halves[:, 0::2] | (halves[:, 1::2] << 32)


def _running_hash(start: int, factor: int) -> Callable[[np.ndarray], np.ndarray]:
    """A hash of 32-bit words whose key moves on with each call."""
    key = start

    def hashed(words: np.ndarray) -> np.ndarray:
        nonlocal key
        keyed = words ^ key
        key = key * factor % _WORD
        spread = keyed * key
        return spread ^ (spread >> 16)

    return hashed
