"""The cells to add to those at hand, and what they achieve."""

import math
from typing import NamedTuple

import numpy as np

from compjax.concepts.choice import choose
from compjax.concepts.design import Design, Role
from compjax.messages import InputError
from compjax.planning.request import Request
from compjax.seeds import Stream, generator

# Draws from a huge grid for each cell that is asked for.
_DRAWS_A_CELL = 8


class Coverage(NamedTuple):
    """What a set of cells shows of those that are possible, as in a plan's `before` and `after`."""

    cells: int
    determined_share: float
    """The share of possible cells that are determined. It is sampled if the grid is very large."""
    determined: int | None
    """How many cells are determined, where that is known exactly."""
    lacking: int
    """The fewest further cells that would determine all."""
    unseen_pairs: int


class Choice(NamedTuple):
    added: np.ndarray
    """(cells, concepts) codes, best first."""
    possible: int | None
    """How many cells no exclusion rules out, where that is known."""
    before: Coverage
    after: Coverage
    unseen: np.ndarray
    """(pairs, 2) values, counted through all concepts, that no cell shows together afterwards."""
    beyond_pool: int
    """How many of the lacking cells the pool cannot supply."""


def choose_cells(request: Request, add: int, seed: int) -> Choice:
    possible, rng = request.possible, generator(seed, Stream.PLAN)
    # A sample that the choice never sees, or the chosen cells would flatter the share.
    judged = possible.cells(generator(seed, Stream.PLAN, 1))
    if not len(judged):
        found = "leaves no cell" if possible.listed else "left no cell in a large sample"
        raise InputError(f"--exclude {found}. Drop an exclusion, or list the cells with --pool.")
    if request.pool is None:
        offered = possible.cells(rng, _DRAWS_A_CELL * add)
    else:
        offered = request.pool[possible.allows(request.pool)]
    cells, first = _distinct(np.vstack([request.have, offered]))
    have = np.flatnonzero(first < len(request.have))
    free = np.flatnonzero(first >= len(request.have))
    if add > len(free):
        raise _too_few(request, add, offered, len(free))
    within_reach = Design(cells, possible.sizes)
    added = choose(within_reach, have, free, add, rng) if add else free[:0]

    design = Design(np.vstack([cells, judged]), possible.sizes)
    targets = design.everything[len(cells) :]
    concepts = np.repeat(np.arange(len(possible.sizes)), possible.sizes)
    pairs = design.gram(targets) > 0 if possible.listed else possible.pairs()
    pairs &= concepts[:, None] < concepts
    total = None if possible.exclusions else math.prod(possible.sizes)
    total = len(judged) if possible.listed else total

    def unseen(support: np.ndarray) -> np.ndarray:
        return pairs & (design.gram(support) == 0)

    def coverage(support: np.ndarray) -> Coverage:
        determined = design.held_out_roles(support)[targets] == Role.DETERMINED
        lacking = design.rank - design.rank_of(support)
        count = int(determined.sum()) if possible.listed else None if lacking else total
        share = float(determined.mean())
        return Coverage(len(support), share, count, lacking, int(unseen(support).sum()))

    both = np.append(have, added)
    return Choice(
        cells[added],
        total,
        coverage(have),
        coverage(both),
        np.argwhere(unseen(both)),
        0 if request.pool is None else design.rank - within_reach.rank,
    )


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted, with each one's first position. As strings of bytes, rows sort many times faster."""
    packed = np.ascontiguousarray(rows, ">u2").view(f"V{2 * rows.shape[1]}").ravel()
    first = np.unique(packed, return_index=True)[1]
    return rows[first], first


def _too_few(request: Request, add: int, offered: np.ndarray, free: int) -> InputError:
    allowed = len(_distinct(offered)[1])
    if request.pool is not None:
        source, whole = "the pool", len(_distinct(request.pool)[1])
    elif request.possible.listed:
        source, whole = "the grid", math.prod(request.possible.sizes)
    else:
        return InputError(
            f"Cannot add {add:,} cells: a sample of the grid had only {free:,} that are neither "
            "excluded nor at hand. Ask for fewer, or list the candidates with --pool."
        )
    return InputError(
        f"Cannot add {add:,} cells: {source} has {whole:,}, of which {whole - allowed:,} are "
        f"excluded and {allowed - free:,} are at hand. "
        + (f"Ask for {free:,} or fewer." if free else "None is left to collect.")
    )
