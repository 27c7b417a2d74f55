"""The first distinct supports of a family, in an order that the seed fixes."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from compjax.concepts.design import Role
from compjax.concepts.families import Family, Listed
from compjax.concepts.grid import Grid
from compjax.concepts.splits import Kind, Splits
from compjax.concepts.summaries import (
    BLOCK,
    SUMMARY,
    Pooled,
    as_table,
    summaries_in_blocks,
    summarise,
)
from compjax.seeds import Stream, generator, generators

SupportPredicate = Callable[[list[dict[str, str]]], bool]
"""Whether to keep a support, given its cells, each as a dict from concept to value."""

# A support is needed twice: to find repeats, and to be fitted. Those that fit here are drawn once.
_REMEMBERED_BYTES = 2**28
_BYTES_BESIDE_BITS = 256
_UNUSABLE = bytes(SUMMARY.itemsize)
# After so many draws in vain, and 12 more for each support found, there is no other: a last one
# would have come up but for a chance of about exp(-12).
_PATIENCE = 200
_PATIENCE_WITH_FILTER = 20_000
_PATIENCE_PER_SUPPORT = 12


class _Candidates:
    """A family's supports by number, before repeats are dropped."""

    def __init__(self, family: Family, grid: Grid, seed: int) -> None:
        self._family = family
        self._grid = grid
        self._generator = generators(seed, Stream.SUPPORTS)
        self._remembered: dict[int, np.ndarray] = {}
        self._room = _REMEMBERED_BYTES // (len(grid.row_cells) // 8 + _BYTES_BESIDE_BITS)
        self.order: Sequence[int] = range(sys.maxsize)
        if isinstance(family, Listed):
            # Shuffled, so that the first few are a fair sample of all.
            self.order = generator(seed, Stream.SUPPORT_ORDER).permutation(family.total).tolist()

    def draw(self, candidates: Sequence[int]) -> np.ndarray:
        """Their masks over the rows as packed bits, which are remembered if there is room."""
        if isinstance(self._family, Listed):
            cells = [self._family.member(candidate) for candidate in candidates]
        else:
            cells = [self._family.draw(self._generator(candidate)) for candidate in candidates]
        inside = self._grid.rows_in(cells)
        if len(self._remembered) < self._room:
            self._remembered.update(zip(candidates, inside, strict=True))
        return inside

    def roles(self, candidates: Sequence[int]) -> np.ndarray:
        """(candidates, rows): the rows inside train, and all others count as determined."""
        rows = len(self._grid.row_cells)
        inside = np.empty((len(candidates), math.ceil(rows / 8)), np.uint8)
        forgotten = []
        for place, candidate in enumerate(candidates):
            if candidate in self._remembered:
                inside[place] = self._remembered[candidate]
            else:
                forgotten.append(place)
        for start in range(0, len(forgotten), BLOCK):
            places = forgotten[start : start + BLOCK]
            inside[places] = self.draw([candidates[place] for place in places])

        roles = np.unpackbits(~inside, axis=1, count=rows).view(np.int8)
        roles += np.int8(Role.TRAINED)  # DETERMINED is one more.
        return roles


class _Chosen(NamedTuple):
    candidates: list[int]
    summaries: list[bytes]


def distinct_supports(
    family: Family,
    grid: Grid,
    *,
    goal: int,
    seed: int,
    accept: SupportPredicate | None,
    pooled: Pooled,
) -> Splits:
    """Up to `goal` supports that differ, are accepted, and have cells on both sides."""
    candidates = _Candidates(family, grid, seed)
    described = [grid.describe(cell) for cell in range(len(grid.cells))] if accept else []
    rows = len(grid.row_cells)
    all_rows = np.packbits(np.ones(rows, bool))

    def summaries_at(places: range) -> np.ndarray:
        inside = candidates.draw(candidates.order[places.start : places.stop])
        summaries = summarise(trained=inside, scored=inside ^ all_rows, rows=rows)
        usable = (summaries["trained_rows"] > 0) & (summaries["trained_rows"] < rows)
        if accept is not None:
            for place in np.flatnonzero(usable):
                mask = np.unpackbits(inside[place], count=rows).view(bool)
                cells = np.unique(grid.row_cells[mask])
                usable[place] = bool(accept([described[cell] for cell in cells]))
        summaries[~usable] = 0
        return summaries

    def in_order() -> Iterator[bytes]:
        """Processes share out the draws that are surely needed. Each makes any others itself."""
        needed = min(goal, len(candidates.order))
        yield from summaries_in_blocks(summaries_at, needed, pooled)
        for place in range(needed, len(candidates.order)):
            yield summaries_at(range(place, place + 1)).tobytes()

    summarised = zip(candidates.order, in_order(), strict=True)
    chosen = _first_distinct(summarised, goal, family, filtered=accept is not None)
    numbers = chosen.candidates
    names = family.held_out if isinstance(family, Listed) else None
    return Splits(
        total=len(numbers),
        roles=lambda supports: candidates.roles([numbers[j] for j in supports]),
        kind=Kind.CELLS,
        held_out=None if names is None else lambda j: names(numbers[j]),
        summaries=as_table(chosen.summaries),
    )


def _first_distinct(
    summarised: Iterable[tuple[int, bytes]], goal: int, family: Family, *, filtered: bool
) -> _Chosen:
    """The first `goal` candidates that are new and usable, or all that there are."""
    chosen = _Chosen([], [])
    seen: set[bytes] = set()
    # Two named combinations can cover the same cells; both belong in the ranking.
    keeps_repeats = isinstance(family, Listed) and family.held_out is not None
    patience = _PATIENCE_WITH_FILTER if filtered else _PATIENCE
    in_vain = 0
    for candidate, summary in summarised:
        if summary != _UNUSABLE and (keeps_repeats or summary not in seen):
            chosen.candidates.append(candidate)
            chosen.summaries.append(summary)
            seen.add(summary)
            in_vain = 0
            if len(chosen.candidates) in (goal, family.total):
                break
        elif not isinstance(family, Listed):
            in_vain += 1
            found = len(chosen.candidates)
            surely_more = family.total is not None and found > 0 and not filtered
            if not surely_more and in_vain > patience + _PATIENCE_PER_SUPPORT * found:
                break
    return chosen
