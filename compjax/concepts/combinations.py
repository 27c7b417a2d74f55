"""Supports that lack whole combinations of two concepts."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from compjax.concepts.design import spanning_forest
from compjax.concepts.splits import Sides
from compjax.seeds import Stream, generator

MOST_SUPPORT_ROWS = 4096
"""The most rows that a support trains on, unless its combinations need more."""
# Within a round of so many supports, the combinations take turns.
_ROUND = 16
_NO_HOME = -1
# Each pair's draws take their own stretch of a stream.
_DRAWS_OF_A_PAIR = 2**32


@dataclass(frozen=True, eq=False)
class Combinations:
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

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def rank(self) -> int:
        """How many it takes to determine all."""
        return len(spanning_forest(self._edges, np.arange(len(self))))

    @property
    def trained(self) -> int:
        """How many a support trains on: half, or as few more as keep the others determined."""
        return max(self.rank, math.ceil(len(self) / 2))

    def in_turns(self, supports: int, rng: np.random.Generator) -> np.ndarray:
        """(supports, combinations): which each trains on. It prefers those that trained least."""
        chosen = np.zeros((supports, len(self)), bool)
        for own in chosen:
            order = np.argsort(chosen.sum(axis=0) + rng.random(len(self)))
            own[spanning_forest(self._edges, order, self.rank)] = True
            others = order[~own[order]]
            own[others[: self.trained - self.rank]] = True
        return chosen

    def sides(
        self, chosen: np.ndarray, units: np.ndarray, most_rows: int, rng: np.random.Generator
    ) -> Sides:
        """Train on half of the chosen combinations' units, and score the other combinations."""
        inside = chosen.take(self.of_row)
        rows = self._half_of_units(np.flatnonzero(inside), units, rng)
        if len(rows) > most_rows:
            rows = rows[evenly(self.of_row[rows], most_rows, rng)]
        trained = np.zeros(len(units), bool)
        trained[rows] = True
        return Sides(trained, scored=~inside & ~_sharing(units, rows))

    def seen_rows(self, trained: np.ndarray, units: np.ndarray) -> np.ndarray:
        """The mask of the rows that have a trained row's combination, but lie in other units."""
        rows = np.flatnonzero(trained)
        return _sharing(self.of_row, rows) & ~_sharing(units, rows)

    def determined_by(self, shown: np.ndarray) -> np.ndarray:
        """Which combinations link two values that a chain of the `shown` ones links too."""
        parts = DisjointSet(range(self._edges.max() + 1))
        for edge in self._edges[shown].tolist():
            parts.merge(*edge)
        return np.array([parts.connected(*edge) for edge in self._edges.tolist()])

    @cached_property
    def _edges(self) -> np.ndarray:
        """Each links its two values. Those of a spanning forest determine all others."""
        first_size = self.values[:, 0].max() + 1
        return self.values + np.array([0, first_size])

    def _half_of_units(
        self, rows: np.ndarray, units: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Keep half of each combination's units, and half of those that span several."""
        row_units, row_combinations = units.take(rows), self.of_row.take(rows)
        homes = np.full(units.max() + 1, _NO_HOME)
        homes[row_units] = row_combinations
        homes[row_units[homes.take(row_units) != row_combinations]] = len(self)

        present = np.flatnonzero(homes != _NO_HOME)
        homes_of_present = homes.take(present)
        halves = np.maximum(np.bincount(homes_of_present) // 2, 1)
        is_kept = np.zeros(len(homes), bool)
        is_kept[present] = _ranks_within(homes_of_present, rng) < halves.take(homes_of_present)
        return rows[is_kept.take(row_units)]


class PairSupports:
    """The supports of one pair of concepts. Each depends on the seed and its number alone.

    Args:
        units: Each row's code. No unit has rows on both sides of a support.
        pair: The two concepts' positions, which keep their draws apart from other pairs'.
        most_rows: The most that a support trains on. By default `MOST_SUPPORT_ROWS`, or two for
            each of its combinations if that is more.
    """

    def __init__(
        self,
        combinations: Combinations,
        units: np.ndarray,
        *,
        seed: int,
        pair: tuple[int, int] = (0, 1),
        most_rows: int | None = None,
    ) -> None:
        self.combinations = combinations
        self.units = units
        self.pair = pair
        self.most_rows = most_rows or max(MOST_SUPPORT_ROWS, 2 * combinations.trained)
        self._seed = seed
        self._round = lru_cache(4)(self._draw_round)

    def sides(self, number: int) -> Sides:
        """A support's training rows, and its scored rows: those of the combinations it lacks."""
        round_number, place = divmod(number, _ROUND)
        chosen = self._round(round_number)[place]
        rng = self.generator(Stream.COMBINATION_ROWS, number)
        observed = self.combinations
        trained, scored = observed.sides(chosen, self.units, self.most_rows, rng)
        shown = np.bincount(observed.of_row[trained], minlength=len(observed)) > 0
        if np.any(chosen & ~shown):
            # Its groups all fell to the other side. Even ideal embeddings may fail without it.
            scored &= observed.determined_by(shown)[observed.of_row]
        return Sides(trained, scored)

    def on_rows(self, rows: np.ndarray) -> "PairSupports":
        """Supports of the same combinations, drawn from some rows that have them all."""
        return PairSupports(
            Combinations(self.combinations.values, self.combinations.of_row[rows]),
            np.unique_inverse(self.units[rows]).inverse_indices,
            seed=self._seed,
            pair=self.pair,
            most_rows=self.most_rows,
        )

    def generator(self, stream: Stream, draw: int = 0) -> np.random.Generator:
        """The source of one of this pair's draws from a stream."""
        first, second = sorted(self.pair)
        place = math.comb(second, 2) + first
        return generator(self._seed, stream, place * _DRAWS_OF_A_PAIR + draw)

    def _draw_round(self, number: int) -> np.ndarray:
        return self.combinations.in_turns(_ROUND, self.generator(Stream.COMBINATIONS, number))


def evenly(codes: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """The sorted positions of up to `most` random entries, taken from each code in turn."""
    if len(codes) <= most:
        return np.arange(len(codes))
    turns = _ranks_within(codes, rng) + rng.random(len(codes))
    return np.sort(np.argpartition(turns, most)[:most])


def _ranks_within(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random order from 0 among the entries of each code."""
    order = np.argsort(codes + rng.random(len(codes)) / 2)
    counts = np.bincount(codes)
    ranks = np.empty(len(codes), int)
    ranks[order] = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def _sharing(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The mask of the entries that have the code of one of these rows."""
    occurs = np.zeros(codes.max() + 1, bool)
    occurs[codes.take(rows)] = True
    return occurs.take(codes)
