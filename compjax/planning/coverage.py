"""The cells to add to those at hand, and what they achieve."""

import math
from typing import NamedTuple

import numpy as np

from compjax.concepts.choice import choose
from compjax.concepts.design import Design, Role
from compjax.concepts.possible import Possible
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
    """The cells to collect, and what is shown without and with them."""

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
    """Choose `add` cells to go with those at hand, and judge the result."""
    possible = request.possible
    # A sample that the choice never sees, or the chosen cells would flatter the share.
    judged = possible.cells(generator(seed, Stream.PLAN, 1))
    if len(judged) == 0:
        found = "leaves no cell" if possible.listed else "left no cell in a large sample"
        raise InputError(f"--exclude {found}. Drop an exclusion, or list the cells with --pool.")

    rng = generator(seed, Stream.PLAN)
    if request.pool is None:
        offered = possible.cells(rng, _DRAWS_A_CELL * add)
    else:
        offered = request.pool[possible.allows(request.pool)]
    listed = np.vstack([request.have, offered])
    first_places = _first_places(listed)
    cells = listed[first_places]
    have = np.flatnonzero(first_places < len(request.have))
    free = np.flatnonzero(first_places >= len(request.have))
    if add > len(free):
        raise _too_few(request, add, offered, len(free))

    within_reach = Design(cells, possible.sizes)
    added = choose(within_reach, have, free, add, rng) if add else free[:0]
    with_added = np.append(have, added)
    judge = _Judge(cells, judged, possible)
    return Choice(
        added=cells[added],
        possible=judge.possible_cells,
        before=judge.coverage(have),
        after=judge.coverage(with_added),
        unseen=np.argwhere(judge.unseen_pairs(with_added)),
        beyond_pool=0 if request.pool is None else judge.rank - within_reach.rank,
    )


class _Judge:
    """Says what some of `cells`, given by their positions, show of the `judged` ones."""

    def __init__(self, cells: np.ndarray, judged: np.ndarray, possible: Possible) -> None:
        self._design = Design(np.vstack([cells, judged]), possible.sizes)
        self._judged = self._design.everything[len(cells) :]
        self._judges_all = possible.listed
        self.rank = self._design.rank

        self.possible_cells: int | None
        if possible.listed:
            self.possible_cells = len(judged)
            pairs = self._design.gram(self._judged) > 0
        else:
            self.possible_cells = None if possible.exclusions else math.prod(possible.sizes)
            pairs = possible.pairs()
        concept_of_value = np.repeat(np.arange(len(possible.sizes)), possible.sizes)
        self._possible_pairs = pairs & (concept_of_value[:, None] < concept_of_value)

    def unseen_pairs(self, support: np.ndarray) -> np.ndarray:
        """(values, values): the possible pairs that no cell of the support has, each once."""
        return self._possible_pairs & (self._design.gram(support) == 0)

    def coverage(self, support: np.ndarray) -> Coverage:
        determined = self._design.held_out_roles(support)[self._judged] == Role.DETERMINED
        lacking = self.rank - self._design.rank_of(support)
        count: int | None = None
        if self._judges_all:
            count = int(determined.sum())
        elif lacking == 0:
            count = self.possible_cells
        return Coverage(
            cells=len(support),
            determined_share=float(determined.mean()),
            determined=count,
            lacking=lacking,
            unseen_pairs=int(self.unseen_pairs(support).sum()),
        )


def _first_places(cells: np.ndarray) -> np.ndarray:
    """Where each distinct cell first comes up, in the order of the sorted cells."""
    # As strings of bytes, rows sort many times faster.
    packed = np.ascontiguousarray(cells, ">u2").view(f"V{2 * cells.shape[1]}").ravel()
    _, first_places = np.unique(packed, return_index=True)
    return first_places


def _too_few(request: Request, add: int, offered: np.ndarray, free: int) -> InputError:
    """The error that says where the cells went that could have been added."""
    if request.pool is not None:
        source = "the pool"
        whole = len(_first_places(request.pool))
    elif request.possible.listed:
        source = "the grid"
        whole = math.prod(request.possible.sizes)
    else:
        return InputError(
            f"Cannot add {add:,} cells: a sample of the grid had only {free:,} that are neither "
            "excluded nor at hand. Ask for fewer, or list the candidates with --pool."
        )
    allowed = len(_first_places(offered))
    advice = f"Ask for {free:,} or fewer." if free else "None is left to collect."
    return InputError(
        f"Cannot add {add:,} cells: {source} has {whole:,}, of which {whole - allowed:,} are "
        f"excluded and {allowed - free:,} are at hand. {advice}"
    )
