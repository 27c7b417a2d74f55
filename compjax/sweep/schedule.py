"""Supports as a sweep sees them. None is stored: each is drawn again when it is needed."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from compjax.concepts.splits import Splits
from compjax.sweep import cluster


class Drawn(NamedTuple):
    """Some supports. Both arrays are (supports, rows)."""

    roles: np.ndarray
    sources: Any = None
    options: Mapping[str, np.ndarray] = {}


class Schedule(NamedTuple):
    total: int
    roles: Callable[[int], np.ndarray]
    """The `Role` of each row in support j."""
    most_rows: int
    """In any one support."""
    checksums: np.ndarray = np.empty(0)
    sources: Callable[[int], np.ndarray] | None = None
    """For support j, the row whose labels each row takes."""

    def draw(self, supports: range) -> "Drawn":
        roles = np.stack([self.roles(j) for j in supports])
        return Drawn(roles, self.sources and np.stack([self.sources(j) for j in supports]))

    def fingerprint(self, count: int | None = None) -> str:
        """Of the first supports, or of all."""
        return hashlib.sha256(self.checksums[:count].tobytes()).hexdigest()


def schedule_of(splits: Splits) -> Schedule:
    def describe(j: int) -> bytes:
        trained, scored = splits.sides(j)
        digest = hashlib.blake2b(np.packbits([trained, scored]).tobytes(), digest_size=8).digest()
        return digest + int(np.count_nonzero(trained)).to_bytes(8, "little")

    total = splits.supports.total
    described = cluster.pooled(describe, range(total), "Supports checked")
    checksums, rows = np.fromiter(described, "V16", total).view("<u8").reshape(-1, 2).T
    return Schedule(total, splits.roles, int(rows.max()), checksums.copy())
