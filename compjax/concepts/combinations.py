"""Supports that lack whole combinations of two concepts."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from compjax.concepts.design import spanning_forest
from compjax.concepts.splits import Sides

_NO_HOME = -1


class Combinations(NamedTuple):
    """The observed pairs of values of two concepts."""

    values: np.ndarray
    """(combinations, 2) codes."""
    of_row: np.ndarray
    """Each row's position in `values`."""

    @classmethod
    def of(cls, labels: np.ndarray) -> Self:
        """Find the combinations in (rows, 2) codes."""
        width = int(labels[:, 1].max()) + 1
        joint, of_row = np.unique(labels[:, 0] * width + labels[:, 1], return_inverse=True)
        return cls(np.column_stack(np.divmod(joint, width)), of_row)

    @property
    def trained(self) -> int:
        """How many a support trains on: half, or as few more as keep the others determined."""
        count = len(self.values)
        return max(len(self.basis(np.arange(count))), math.ceil(count / 2))

    def basis(self, order: np.ndarray) -> np.ndarray:
        """Those that determine all, when taken in this order: a spanning forest of the values."""
        first_size = self.values[:, 0].max() + 1
        return spanning_forest(self.values + np.array([0, first_size]), order)

    def supports(
        self, units: np.ndarray, most_rows: int, rng: np.random.Generator
    ) -> Iterator[Sides]:
        """Draw supports without end. Each prefers the combinations that trained least so far."""
        count = len(self.values)
        wanted = self.trained
        times_chosen = np.zeros(count)
        while True:
            order = np.lexsort((rng.random(count), times_chosen))
            chosen = np.zeros(count, bool)
            chosen[self.basis(order)] = True
            others = order[~chosen[order]]
            chosen[others[: wanted - chosen.sum()]] = True
            times_chosen += chosen
            yield self._sides(chosen[self.of_row], units, most_rows, rng)

    def _sides(
        self, inside: np.ndarray, units: np.ndarray, most_rows: int, rng: np.random.Generator
    ) -> Sides:
        """Train on some rows `inside`. Score other units, on seen and on held-out combinations."""
        may_train = self._half_of_units(inside, units, rng)
        rows = np.flatnonzero(inside & may_train[units])
        trained = np.zeros(len(units), bool)
        trained[rows[evenly(self.of_row[rows], most_rows, rng)]] = True

        in_other_unit = ~np.isin(units, units[trained])
        seen = np.isin(self.of_row, self.of_row[trained])
        return Sides(trained, scored=in_other_unit & (seen | ~inside))

    def _half_of_units(
        self, inside: np.ndarray, units: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A mask over units: half of each combination's, and half of those that span several."""
        homes = np.full(units.max() + 1, _NO_HOME)
        homes[units[inside]] = self.of_row[inside]
        away_from_home = inside & (homes[units] != self.of_row)
        homes[units[away_from_home]] = len(self.values)
        _, home_of_unit, home_sizes = np.unique(homes, return_inverse=True, return_counts=True)
        return _ranks_within(homes, rng) < np.maximum(home_sizes[home_of_unit] // 2, 1)


def evenly(codes: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """The sorted positions of up to `most` random entries, taken from each code in turn."""
    turns = _ranks_within(codes, rng) + rng.random(len(codes))
    return np.sort(np.argsort(turns)[:most])


def _ranks_within(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random order from 0 among the entries of each code."""
    shuffled = rng.permutation(len(codes))
    order = shuffled[np.argsort(codes[shuffled], kind="stable")]
    first_of_code = np.searchsorted(codes[order], codes[order])
    ranks = np.empty(len(codes), int)
    ranks[order] = np.arange(len(codes)) - first_of_code
    return ranks
