"""Validity rules that follow the grid's structure, not chance alone."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from compjax.concepts.families import Listed, Sampled
from compjax.concepts.grid import Grid
from compjax.messages import InputError

CellPredicate = Callable[[dict[str, str]], bool]
"""Whether to train on a cell, given as a dict from concept to value."""


def cross(grid: Grid) -> Listed:
    """For each cell, that cell and those that differ from it in one concept."""

    def member(centre: int) -> np.ndarray:
        differences = (grid.cells != grid.cells[centre][None, :]).sum(axis=1)
        return np.flatnonzero(differences <= 1)

    return Listed(member, len(grid.cells))


def diagonal(grid: Grid, width: int, first: int, second: int) -> Sampled:
    """A cyclic band of `width` values of the second concept, under shuffled value orders."""
    rows, columns = grid.sizes[first], grid.sizes[second]
    if not 1 <= width < columns:
        raise InputError(
            f"diagonal:{width} is impossible: {grid.names[second]!r} has {columns} values, "
            f"so use 1 to {columns - 1}."
        )
    places = (grid.cells[:, first], grid.cells[:, second])
    observed = np.zeros((rows, columns), bool)
    observed[places] = True

    def draw(rng: np.random.Generator) -> np.ndarray:
        starts = rng.permutation(rows) * columns // rows
        distance = (rng.permutation(columns)[None, :] - starts[:, None]) % columns
        # The band steps over combinations that the data lack.
        distance = np.where(observed, distance, columns)
        reach = np.sort(distance, axis=1)[:, width - 1, None]
        return np.flatnonzero((distance <= reach)[places])

    return Sampled(draw)


def checkerboard(grid: Grid, first: int, second: int) -> Listed:
    """The cells whose codes of two concepts have an even sum, and those with an odd one."""
    parity = (grid.cells[:, first] + grid.cells[:, second]) % 2
    return Listed(lambda side: np.flatnonzero(parity == side), 2, exhaustive=True)


def ordered_band(grid: Grid, concepts: Sequence[int], *, hold_out_inner: bool) -> Listed:
    """Hold out each cell with an inner value, or an outer one: the first and last quarter."""
    kept = np.ones(len(grid.cells), bool)
    for position in concepts:
        concept = grid.concepts[position]
        size = len(concept.values)
        if not concept.ordered or size < 3:
            raise InputError(
                f"{concept.name!r} has no inner and outer values: that takes three or more values "
                "in an order. Give them as numbers, or as an ordered pandas Categorical."
            )
        edge = max(1, size // 4)
        codes = grid.cells[:, position]
        inner = (codes >= edge) & (codes < size - edge)
        kept &= ~inner if hold_out_inner else inner
    return _single(kept)


def holdout(grid: Grid, combination: dict[int, int]) -> Listed:
    """One support, of all cells but those with these codes of some concepts."""
    inside = _matches(grid, combination)
    named = _named(grid, combination)
    if not inside.any():
        raise InputError(f"No row has the combination {named}, so there is nothing to hold out.")
    return _single(~inside)._replace(held_out=lambda _: named)


def pairs(grid: Grid) -> Listed:
    """For each observed pair of values of two concepts, the support that lacks it."""
    held = [
        {first: int(left), second: int(right)}
        for first, second in combinations(range(len(grid.sizes)), 2)
        for left, right in np.unique(grid.cells[:, [first, second]], axis=0)
    ]
    return Listed(
        lambda j: np.flatnonzero(~_matches(grid, held[j])),
        len(held),
        exhaustive=True,
        held_out=lambda j: _named(grid, held[j]),
    )


def predicate(grid: Grid, trains_on: CellPredicate) -> Listed:
    """One support, of the cells that the user's function keeps."""
    kept = [bool(trains_on(grid.describe(cell))) for cell in range(len(grid.cells))]
    return _single(np.array(kept))


def _single(kept: np.ndarray) -> Listed:
    return Listed(lambda _: np.flatnonzero(kept), 1, exhaustive=True)


def _matches(grid: Grid, combination: dict[int, int]) -> np.ndarray:
    return np.all([grid.cells[:, i] == code for i, code in combination.items()], axis=0)


def _named(grid: Grid, combination: dict[int, int]) -> dict[str, str]:
    return {grid.names[i]: grid.concepts[i].values[code] for i, code in combination.items()}
