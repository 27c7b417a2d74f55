"""Supports as a sweep sees them. None is stored: each is drawn again when it is needed."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from compjax.concepts.splits import Splits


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
    total, most_rows = splits.supports.total, 0
    checksums = np.empty(total, "<u8")
    for j in range(total):
        trained, scored = splits.sides(j)
        digest = hashlib.blake2b(np.packbits([trained, scored]).tobytes(), digest_size=8)
        checksums[j] = int.from_bytes(digest.digest(), "little")
        most_rows = max(most_rows, int(np.count_nonzero(trained)))
    return Schedule(total, splits.roles, most_rows, checksums)
