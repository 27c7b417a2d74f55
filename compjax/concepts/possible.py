"""The cells of a grid that no exclusion rules out. A huge grid is sampled, never listed."""

import math
from typing import NamedTuple

import numpy as np

from compjax.concepts.arrays import full_grid

Exclusion = dict[int, np.ndarray]
"""For some concepts, a mask over values. It rules out the cells that every mask holds."""

_MOST_LISTED_LABELS = 2**21
_SAMPLED_LABELS, _FEWEST_SAMPLED = 2**20, 2**13
_REDRAWS = 200


class Possible(NamedTuple):
    sizes: tuple[int, ...]
    exclusions: list[Exclusion]

    @property
    def listed(self) -> bool:
        return math.prod(self.sizes) * len(self.sizes) <= _MOST_LISTED_LABELS

    def allows(self, cells: np.ndarray) -> np.ndarray:
        allowed = np.ones(len(cells), bool)
        for exclusion in self.exclusions:
            allowed &= ~_ruled_out(cells, exclusion)
        return allowed

    def cells(self, rng: np.random.Generator, fewest: int = 0) -> np.ndarray:
        """All of them if `listed`. Else those of at least `fewest` draws, which may repeat."""
        if self.listed:
            cells = full_grid(self.sizes)
            return cells[self.allows(cells)]
        count = max(_SAMPLED_LABELS // len(self.sizes), _FEWEST_SAMPLED, fewest)
        cells = rng.integers(self.sizes, size=(count, len(self.sizes)), dtype=np.int32)
        # Only the concepts at fault are drawn again, as by Moser and Tardos. Rejecting whole cells
        # would find none where many exclusions leave a small share of the grid.
        doubtful = np.arange(count)
        for _ in range(_REDRAWS if self.exclusions else 0):
            redrawn, touched = cells[doubtful], np.zeros(len(doubtful), bool)
            for exclusion in self.exclusions:
                touched |= (faulty := _ruled_out(redrawn, exclusion))
                for concept in exclusion:
                    redrawn[faulty, concept] = rng.integers(self.sizes[concept], size=faulty.sum())
            cells[doubtful] = redrawn
            if not len(doubtful := doubtful[touched]):
                break
        return cells[self.allows(cells)]

    def pairs(self) -> np.ndarray:
        """(values, values): those that no exclusion of one or two concepts rules out."""
        starts = np.cumsum((0, *self.sizes))
        allowed = np.ones((starts[-1], starts[-1]), bool)
        for exclusion in self.exclusions:
            values = [starts[concept] + np.flatnonzero(mask) for concept, mask in exclusion.items()]
            if len(values) <= 2:
                first, second = (*values, np.arange(starts[-1]))[:2]
                allowed[np.ix_(first, second)] = allowed[np.ix_(second, first)] = False
        return allowed


def _ruled_out(cells: np.ndarray, exclusion: Exclusion) -> np.ndarray:
    return np.all([mask[cells[:, concept]] for concept, mask in exclusion.items()], axis=0)
