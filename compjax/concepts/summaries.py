"""What is kept of each support: a checksum of its sides, and its number of training rows."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np

Pooled = Callable[[Callable[[int], bytes], Sequence[int]], Iterable[bytes]]
"""Like `map`, but each of several processes may take a run of items. Results have one length."""

SUMMARY = np.dtype([("checksum", "<u8"), ("trained_rows", "<u8")])

# Enough to spread NumPy's overhead, and so few that a rule that is slow to draw shows progress.
BLOCK = 32


def summarise(trained: np.ndarray, scored: np.ndarray, rows: int) -> np.ndarray:
    """The `SUMMARY` of each of some supports, from their masks over the rows as packed bits."""
    # Stored fingerprints depend on how the checksum is made.
    joined = _joined_bits(trained, scored, rows)
    checksums = b"".join([hashlib.blake2b(bits, digest_size=8).digest() for bits in joined])
    summaries = np.empty(len(joined), SUMMARY)
    summaries["checksum"] = np.frombuffer(checksums, "<u8")
    summaries["trained_rows"] = np.bitwise_count(trained).sum(axis=1, dtype=np.uint32)
    return summaries


def _joined_bits(first: np.ndarray, second: np.ndarray, bits: int) -> np.ndarray:
    """Join two tables of so many packed bits, with no gap where the first ends within a byte."""
    joined = np.concatenate([first, second], axis=1)
    gap = -bits % 8
    if gap:
        width = first.shape[1]
        joined[:, width:] = second << gap
        joined[:, width - 1 : -1] |= second >> (8 - gap)
    return joined[:, : math.ceil(2 * bits / 8)]


def summaries_in_blocks(
    of_block: Callable[[range], np.ndarray], total: int, pooled: Pooled
) -> Iterable[bytes]:
    """The `SUMMARY` of each of `total` supports. A single process makes them as they are read.

    `of_block` gives those of a few neighbours, which is quicker than one at a time.
    """

    @lru_cache(1)
    def block(number: int) -> bytes:
        return of_block(range(total)[number * BLOCK : (number + 1) * BLOCK]).tobytes()

    def summary(j: int) -> bytes:
        number, place = divmod(j, BLOCK)
        start = place * SUMMARY.itemsize
        return block(number)[start : start + SUMMARY.itemsize]

    return pooled(summary, range(total))


def as_table(summaries: Iterable[bytes]) -> np.ndarray:
    """Collect summaries in an array whose type is `SUMMARY`."""
    return np.fromiter(summaries, f"V{SUMMARY.itemsize}").view(SUMMARY)
