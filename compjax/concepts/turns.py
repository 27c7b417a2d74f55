"""The rule `combinations`: pairs of concepts take turns to hold out combinations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from compjax.concepts.combinations import Combinations, PairSupports
from compjax.concepts.grid import Grid
from compjax.concepts.pairs import Pair, Pairing, Sample
from compjax.concepts.splits import Kind, Sides, Splits, stacked
from compjax.concepts.summaries import (
    BLOCK,
    SUMMARY,
    Pooled,
    as_table,
    summaries_in_blocks,
    summarise,
)

RULE = "combinations"
# Up to so many bytes of supports are kept as bits. Any others are drawn again when needed.
_KEPT_BYTES = 2**28
# Repeats are drawn again, until there have been so many draws for each support that is wanted.
_MOST_DRAWS = 4


@dataclass(frozen=True, eq=False)
class PairTurns:
    """Which pair of concepts each support of the rule belongs to."""

    grid: Grid
    sample: Sample
    supports: Sequence[PairSupports]
    """Of each tested pair."""
    of_support: np.ndarray
    """Each support's place in `tested`."""
    numbers: np.ndarray
    """Each support's number among its pair's `supports`."""

    @property
    def tested(self) -> list[Pair]:
        """The pairs, as positions in the grid."""
        return self.sample.tested

    def names(self, j: int) -> tuple[str, str]:
        """The two concepts of which support j lacks combinations."""
        first, second = self.tested[self.of_support[j]]
        return self.grid.names[first], self.grid.names[second]

    def first(self, count: int) -> Self:
        """The turns of the first `count` supports."""
        return replace(self, of_support=self.of_support[:count], numbers=self.numbers[:count])


def in_turns(
    grid: Grid,
    sample: Sample,
    pairing: Pairing,
    *,
    goal: int,
    units: np.ndarray,
    seed: int,
    pooled: Pooled = map,
) -> Splits:
    """Up to `goal` distinct supports, or none. All processes in the pool call this together."""
    if not sample.tested:
        no_roles = np.zeros((0, len(units)), np.int8)
        return Splits(total=0, roles=lambda supports: no_roles)
    of_pairs = []
    for pair in sample.tested:
        observed = Combinations.of(grid.cells[:, pair])
        observed = replace(observed, of_row=observed.of_row[grid.row_cells])
        most_rows = pairing.support_rows(observed)
        of_pairs.append(PairSupports(observed, units, seed=seed, pair=pair, most_rows=most_rows))
    draws = _Draws(of_pairs, len(units))
    kept, summaries = draws.distinct(goal, pooled)
    numbers, of_support = np.divmod(kept, len(of_pairs))

    targets = pairing.targets or range(len(grid.sizes))
    scored_by_pair = np.array([np.isin(targets, pair) for pair in sample.tested])
    return Splits(
        total=len(kept),
        roles=stacked(lambda j: draws.sides(int(kept[j])).to_roles()),
        scored_concepts=lambda supports: scored_by_pair[of_support[supports]],
        rule=RULE,
        kind=Kind.COMBINATIONS,
        pairs=PairTurns(grid, sample, of_pairs, of_support, numbers),
        summaries=summaries,
    )


class _Draws:
    """The endless series of supports in which draw d belongs to pair d modulo their number."""

    def __init__(self, of_pairs: Sequence[PairSupports], rows: int) -> None:
        self._of_pairs = of_pairs
        self._rows = rows
        self._bits = lru_cache(_KEPT_BYTES // (256 + rows // 4))(self._draw_bits)

    def sides(self, draw: int) -> Sides:
        trained, scored = np.unpackbits(self._bits(draw), axis=1, count=self._rows).view(bool)
        return Sides(trained, scored)

    def distinct(self, goal: int, pooled: Pooled) -> tuple[np.ndarray, np.ndarray]:
        """The first draws that score some row and repeat no other, and their summaries."""
        summaries = np.zeros(0, SUMMARY)
        kept = np.zeros(0, int)
        while len(kept) < goal and len(summaries) < _MOST_DRAWS * goal:
            missing = goal - len(kept)
            count = max(missing, BLOCK) if len(summaries) else goal
            more = self._summaries(len(summaries), count, pooled)
            summaries = np.concatenate([summaries, as_table(more)])
            before, kept = len(kept), self._first_of_each(summaries)
            if len(kept) == before:
                break
        return kept[:goal], summaries[kept[:goal]]

    def _first_of_each(self, summaries: np.ndarray) -> np.ndarray:
        # Two pairs that train on the same rows score other concepts, so they do not repeat.
        pairs = np.arange(len(summaries), dtype=np.uint64) % len(self._of_pairs)
        firsts = np.sort(np.unique(summaries["checksum"] + pairs, return_index=True)[1])
        return firsts[summaries["trained_rows"][firsts] > 0]

    def _summaries(self, start: int, count: int, pooled: Pooled) -> Iterable[bytes]:
        """A draw that leaves no row to score is marked as training on none."""

        def of_block(places: range) -> np.ndarray:
            trained, scored = np.stack([self._bits(start + place) for place in places], axis=1)
            summaries = summarise(trained, scored, self._rows)
            summaries["trained_rows"][~scored.any(axis=1)] = 0
            return summaries

        return summaries_in_blocks(of_block, count, pooled)

    def _draw_bits(self, draw: int) -> np.ndarray:
        number, pair = divmod(draw, len(self._of_pairs))
        return np.packbits(self._of_pairs[pair].sides(number), axis=1)
