"""Which pairs of concepts are tested on unseen combinations, within a budget."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from compjax.concepts.combinations import MOST_SUPPORT_ROWS, Combinations
from compjax.concepts.grid import Grid
from compjax.seeds import Stream, generator

DEFAULT_PAIRS = 21
UNDETERMINED = "no combination can be held out and stay determined"
OVER_BUDGET = "over the budget of --pairs"

Pair = tuple[int, int]
"""The positions of two concepts."""


class Pairing(NamedTuple):
    """What decides the pairs that are tested, besides the labels."""

    targets: Sequence[int] | None = None
    """The positions of the concepts that are scored. By default all are."""
    budget: int = DEFAULT_PAIRS
    readout_rows: int | None = None
    """The largest support that the readout can fit, if it has a limit."""

    def support_rows(self, observed: Combinations) -> int | None:
        """The most rows of a support, if the readout's limit decides that."""
        if self.readout_rows is None:
            return None
        # A readout is at its slowest near its limit, and there are many supports to fit.
        return max(min(self.readout_rows // 2, MOST_SUPPORT_ROWS), observed.trained)


class Sample(NamedTuple):
    """The pairs that are tested, and the others."""

    tested: list[Pair]
    """In the order of their turns, in which every target comes up early."""
    left_out: dict[Pair, str]
    """With the reason."""

    @property
    def over_budget(self) -> list[Pair]:
        """The pairs that the sample missed by chance alone."""
        return [pair for pair, reason in self.left_out.items() if reason == OVER_BUDGET]


def sample_pairs(grid: Grid, pairing: Pairing, seed: int) -> Sample:
    """All the pairs that can be tested; or, of too many, a random sample.

    The concepts come up about equally often. The sample exceeds the budget only as far as it must
    to cover every target.
    """
    concepts = len(grid.sizes)
    is_target = np.isin(np.arange(concepts), pairing.targets or range(concepts))
    pairs = [pair for pair in combinations(range(concepts), 2) if is_target[list(pair)].any()]
    waiting = generator(seed, Stream.PAIRS).permutation(np.array(pairs, int).reshape(-1, 2))

    tested: list[Pair] = []
    left_out = dict.fromkeys(pairs, OVER_BUDGET)
    times_tested = np.zeros(concepts, int)
    while len(waiting):
        newly_covered = (is_target & (times_tested == 0))[waiting].sum(axis=1)
        if len(tested) >= pairing.budget and not newly_covered.any():
            break
        place = np.lexsort((times_tested[waiting].sum(axis=1), -newly_covered))[0]
        first, second = waiting[place].tolist()
        waiting = np.delete(waiting, place, axis=0)
        reason = obstacle(grid, (first, second), pairing)
        if reason is None:
            tested.append((first, second))
            times_tested[[first, second]] += 1
            del left_out[first, second]
        else:
            left_out[first, second] = reason
    return Sample(tested, left_out)


def obstacle(grid: Grid, pair: Pair, pairing: Pairing) -> str | None:
    """Why a pair cannot be tested, if it cannot."""
    observed = Combinations.of(grid.cells[:, pair])
    if observed.trained == len(observed):
        return UNDETERMINED
    if pairing.readout_rows is not None and observed.trained > pairing.readout_rows:
        return f"it needs more than the {pairing.readout_rows} rows that the readout takes"
    return None
