"""Which scored rows a support's training cells determine, for many supports at a time."""

from dataclasses import replace

import numpy as np

from compjax.concepts.design import Design, Role
from compjax.concepts.grid import Grid
from compjax.concepts.splits import Splits

_WORD_BITS = 64
# So many training rows for each unit of the design's rank nearly always have that rank.
_SAMPLED_PER_RANK = 4


def graded(splits: Splits, grid: Grid, design: Design) -> Splits:
    """The same splits, with the roles UNDETERMINED and UNSEEN_VALUE for the rows that have them."""
    rng = np.random.default_rng(0)  # It sways only how many supports take the slow test.
    order = rng.permutation(len(grid.row_cells))
    value_words = rng.integers(2**_WORD_BITS, size=design.width, dtype=np.uint64)
    cell_words = np.bitwise_xor.reduce(value_words[design.columns], axis=1)
    row_words = cell_words[grid.row_cells[order]]

    def roles(supports: range) -> np.ndarray:
        table = splits.roles(supports)
        sure = _surely_identify(table, order, row_words, design.rank)
        for place in np.flatnonzero(~sure):
            _grade(table[place], grid, design)
        return table

    return replace(splits, roles=roles, ungraded_roles=splits.roles)


def _grade(roles: np.ndarray, grid: Grid, design: Design) -> None:
    """Correct one support's roles in place, by the exact test."""
    cells = grid.row_cells.take(np.flatnonzero(roles == Role.TRAINED.value))
    if not design.identifies(cells):
        of_cell = design.roles_beyond(np.unique(cells))
        np.copyto(roles, of_cell.take(grid.row_cells), where=roles == Role.DETERMINED.value)


def _surely_identify(
    roles: np.ndarray, order: np.ndarray, words: np.ndarray, rank: int
) -> np.ndarray:
    """For (supports, rows) roles, which supports have the design's `rank` by a quick test.

    `words` holds the one-hot row of each of the rows in `order`, mapped linearly to 64 bits.
    Leaving out rows, that map, and counting modulo 2 can each only lower a rank. So a support that
    passes does identify, and one that fails may still.
    """
    if rank > _WORD_BITS:
        return np.zeros(len(roles), bool)
    sampled = _SAMPLED_PER_RANK * rank
    usual_trained = max(int(np.count_nonzero(roles[0] == Role.TRAINED.value)), 1)
    looked_at = order[: sampled * len(order) // usual_trained]
    trained = roles.take(looked_at, axis=1) == Role.TRAINED.value
    supports, places = np.divmod(np.flatnonzero(trained), len(looked_at))

    # A support's training rows take the slots in turn. Any that are too many overwrite others.
    sample = np.zeros((sampled, len(roles)), np.uint64)
    sample[np.arange(len(places)) % sampled, supports] = words[places]

    # Gaussian elimination: the largest word clears its leading bit from all that have it.
    reduced = np.empty_like(sample)
    for _ in range(rank - 1):
        np.bitwise_xor(sample, sample.max(axis=0), out=reduced)
        np.minimum(sample, reduced, out=sample)
    return sample.max(axis=0) > 0
