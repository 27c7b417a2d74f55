"""Supports that lack whole combinations of two concepts."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from compjax.concepts.design import spanning_forest


class Sides(NamedTuple):
    """Masks over rows. A row in none of them belongs to a group that trains."""

    trained: np.ndarray
    seen: np.ndarray
    unseen: np.ndarray


class Combinations(NamedTuple):
    values: np.ndarray
    """(combinations, 2): the codes of those that are observed."""
    of_row: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray) -> Self:
        width = int(labels[:, 1].max()) + 1
        joint, of_row = np.unique(labels[:, 0] * width + labels[:, 1], return_inverse=True)
        return cls(np.column_stack(np.divmod(joint, width)), of_row)

    @property
    def trained(self) -> int:
        """Half of them, or as few more as keep the others determined."""
        return max(len(self.basis(np.arange(len(self.values)))), -(-len(self.values) // 2))

    def basis(self, order: np.ndarray) -> np.ndarray:
        """Those that determine all, when taken in this order: a spanning forest of the values."""
        return spanning_forest(self.values + np.array([0, self.values[:, 0].max() + 1]), order)

    def supports(
        self, units: np.ndarray, most_rows: int, rng: np.random.Generator
    ) -> Iterator[Sides]:
        """Each prefers the combinations that trained least so far, so all take turns."""
        times, wanted = np.zeros(len(self.values)), self.trained
        while True:
            order = np.lexsort((rng.random(len(times)), times))
            chosen = np.zeros(len(times), bool)
            chosen[self.basis(order)] = True
            chosen[order[~chosen[order]][: wanted - chosen.sum()]] = True
            times += chosen
            yield self._sides(chosen[self.of_row], units, most_rows, rng)

    def _sides(
        self, inside: np.ndarray, units: np.ndarray, most_rows: int, rng: np.random.Generator
    ) -> Sides:
        # Half of each combination's units may train, and half of those that span several.
        homes = np.full(units.max() + 1, -1)
        homes[units[inside]] = self.of_row[inside]
        homes[units[inside & (homes[units] != self.of_row)]] = len(self.values)
        sizes = np.bincount(homes + 1)[homes + 1]
        may_train = ranks_within(homes, rng) < np.maximum(sizes // 2, 1)
        rows = np.flatnonzero(inside & may_train[units])
        trained = np.zeros(len(units), bool)
        trained[rows[evenly(self.of_row[rows], most_rows, rng)]] = True
        free = ~np.isin(units, units[trained])
        shown = np.isin(self.of_row, self.of_row[trained])
        return Sides(trained, shown & free, ~inside & free)


def ranks_within(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random order from 0 among the entries of each code."""
    shuffled = rng.permutation(len(codes))
    order = shuffled[np.argsort(codes[shuffled], kind="stable")]
    ranks = np.empty(len(codes), int)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks


def evenly(codes: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """The sorted positions of up to `most` random entries, taken from each code in turn."""
    return np.sort(np.argsort(ranks_within(codes, rng) + rng.random(len(codes)))[:most])
