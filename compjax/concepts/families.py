"""The supports that a validity rule allows, each an array of indices of observed cells."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from compjax.concepts.choice import MAX_CHOSEN_CELLS, choose
from compjax.concepts.design import Design
from compjax.limits import check_limit
from compjax.messages import InputError
from compjax.seeds import Stream, generator

Draw = Callable[[np.random.Generator], np.ndarray]

# Up to this many candidates, testing each is quick and gives the exact number of supports.
_MOST_LISTED = 20_000
_MOST_CELLS_LISTED = 200
# Where so many of these uniform draws are valid, invalid ones are drawn again and not repaired.
_PROBES = 40
_FEWEST_ACCEPTED = 4


class Sampled(NamedTuple):
    """Supports drawn at random. `total` is their number, where it is known."""

    draw: Draw
    total: int | None = None


class Listed(NamedTuple):
    """Supports that can be counted off. A run takes all of an `exhaustive` list by default."""

    member: Callable[[int], np.ndarray]
    total: int
    exhaustive: bool = False
    held_out: Callable[[int], dict[str, str]] | None = None


Family = Sampled | Listed


def of_size(cells: int, size: int) -> Sampled:
    """All sets of `size` cells, each equally likely. A generator serves for one draw."""
    # The order is of no use. But of more cells, NumPy may pick others if it need not shuffle them.
    shuffle = cells > 10_000

    def draw(rng: np.random.Generator) -> np.ndarray:
        return rng.choice(cells, size, replace=False, shuffle=shuffle)

    # Past 64 the count exceeds any run, and has thousands of digits.
    countable = min(size, cells - size) <= 64
    return Sampled(draw, math.comb(cells, size) if countable else None)


def identifying(design: Design, size: int) -> Family:
    """The sets of `size` cells that determine all others."""
    if size < design.rank:
        raise InputError(
            f"identifying:{size} is impossible: the design has rank {design.rank}, "
            f"so use at least {design.rank} cells."
        )
    return _restricted(design, size, design.identifies, design.basis)


def covering(design: Design, size: int) -> Family:
    """The sets of `size` cells that show every value."""

    def cover(order: np.ndarray) -> np.ndarray:
        # In order of appearance keeps the draw closest to uniform, but takes the most cells.
        _, firsts = np.unique(design.columns[order].ravel(), return_index=True)
        core = order[np.unique(firsts // len(design.sizes))]
        if len(core) > size:
            core = _greedy_cover(design, order)
        return core if len(core) <= size else _exact_cover(design, order, size)

    if size < max(design.sizes):
        raise InputError(
            f"covering:{size} is impossible: a concept has {max(design.sizes)} values, "
            "so use at least as many cells."
        )
    cover(design.everything)  # It raises if there is no cover.
    return _restricted(design, size, design.covers, cover)


def designed(design: Design, size: int) -> Sampled:
    """The sets of `size` cells that a plan would choose, with its ties broken at random."""
    check_limit(size, MAX_CHOSEN_CELLS, "Cells in a designed support", "Use size:N for so many.")
    none = design.everything[:0]
    return Sampled(lambda rng: np.sort(choose(design, none, design.everything, size, rng)))


def _restricted(
    design: Design,
    size: int,
    valid: Callable[[np.ndarray], bool],
    core: Callable[[np.ndarray], np.ndarray],
) -> Family:
    """Valid supports of one size. `core` picks, from cells in some order, a few that suffice."""
    cells = len(design.everything)
    uniform = of_size(cells, size)
    if uniform.total is not None and uniform.total <= _MOST_LISTED and cells <= _MOST_CELLS_LISTED:
        candidates = map(np.array, combinations(range(cells), size))
        members = [support for support in candidates if valid(support)]
        return Listed(members.__getitem__, len(members))

    def reject(rng: np.random.Generator) -> np.ndarray:
        while True:
            # Not `uniform.draw`: published supports depend on the numbers that a shuffle uses up.
            support = rng.choice(cells, size, replace=False)
            if valid(support):
                return support

    def repair(rng: np.random.Generator) -> np.ndarray:
        order = rng.permutation(cells)
        needed = core(order)
        others = order[~np.isin(order, needed)]
        return np.sort(np.concatenate([needed, others[: size - len(needed)]]))

    probes = (uniform.draw(generator(0, Stream.RULE_PROBE, j)) for j in range(_PROBES))
    often_valid = sum(map(valid, probes)) >= _FEWEST_ACCEPTED
    return Sampled(reject if often_valid else repair)


def _greedy_cover(design: Design, order: np.ndarray) -> np.ndarray:
    """Cells that show every value: always the first that shows the most missing ones."""
    columns = design.columns[order]
    missing = np.ones(design.width, bool)
    chosen = []
    while missing.any():
        best = int(np.argmax(missing[columns].sum(axis=1)))
        missing[columns[best]] = False
        chosen.append(best)
    return order[chosen]


def _exact_cover(design: Design, order: np.ndarray, size: int) -> np.ndarray:
    """At most `size` cells that show every value, by integer programming."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import, seldom needed

    cells, concepts = design.columns.shape
    places = (design.columns[order].ravel(), np.repeat(np.arange(cells), concepts))
    incidence = sparse.csr_array((np.ones(cells * concepts), places))
    solution = milp(
        np.arange(cells) / cells,
        constraints=[LinearConstraint(incidence, lb=1), LinearConstraint(np.ones(cells), ub=size)],
        integrality=np.ones(cells, int),
        bounds=Bounds(0, 1),
        # Any cover will do. A limit on nodes, unlike one on time, gives the same answer anywhere.
        options={"mip_rel_gap": 1.0, "node_limit": 10_000},
    )
    if solution.x is None:
        raise InputError(
            f"covering:{size} is impossible: no {size} observed cells were found that show every "
            f"value. {len(_greedy_cover(design, design.everything))} cells do."
        )
    return order[solution.x > 0.5]
