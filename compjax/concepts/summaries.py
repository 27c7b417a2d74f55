"""What is kept of each support: a checksum of its sides, and its number of training rows."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np

from compjax.limits import host_cores
from compjax.threads import ahead

Pooled = Callable[[Callable[[int], bytes], Sequence[int]], Iterable[bytes]]
"""Like `map`, but each of several processes may take a run of items. Results have one length."""

SUMMARY = np.dtype([("checksum", "<u8"), ("trained_rows", "<u8")])

# Enough to spread NumPy's overhead, and so few that a rule that is slow to draw shows progress.
_BLOCK = 32
# Masks of this size stay in the cache.
_PART_BYTES = 2**19
# With fewer rows, NumPy holds Python's lock for most of the time, and threads would only wait.
_LEAST_ROWS_FOR_THREADS = 2**16


def summarise(trained: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """The `SUMMARY` of each of some supports, from their (supports, rows) masks."""
    # Stored fingerprints depend on how the checksum is made.
    packed = np.packbits(np.concatenate([trained, scored], axis=1), axis=1)
    checksums = b"".join([hashlib.blake2b(bits, digest_size=8).digest() for bits in packed])
    summaries = np.empty(len(packed), SUMMARY)
    summaries["checksum"] = np.frombuffer(checksums, "<u8")
    summaries["trained_rows"] = [np.count_nonzero(mask) for mask in trained]
    return summaries


def summaries_in_blocks(
    of_some: Callable[[range], np.ndarray],
    total: int,
    rows: int,
    pooled: Pooled,
    *,
    thread_safe: bool = True,
) -> np.ndarray:
    """The `SUMMARY` of each of `total` supports over so many rows.

    `of_some` gives those of a few neighbours, which is quicker than one at a time.
    """
    step = max(_PART_BYTES // rows, 1)
    threads = host_cores() if thread_safe and rows >= _LEAST_ROWS_FOR_THREADS else 1

    @lru_cache(1)
    def block(number: int) -> bytes:
        supports = range(total)[number * _BLOCK : (number + 1) * _BLOCK]
        parts = [supports[start : start + step] for start in range(0, len(supports), step)]
        found = ahead(of_some, parts, threads) if threads > 1 else map(of_some, parts)
        return b"".join(summaries.tobytes() for summaries in found)

    def summary(j: int) -> bytes:
        number, place = divmod(j, _BLOCK)
        start = place * SUMMARY.itemsize
        return block(number)[start : start + SUMMARY.itemsize]

    return np.fromiter(pooled(summary, range(total)), f"V{SUMMARY.itemsize}", total).view(SUMMARY)
