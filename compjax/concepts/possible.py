"""The cells of a grid that no exclusion rules out. A huge grid is sampled, never listed."""

import math
from typing import NamedTuple

import numpy as np

from compjax.concepts.arrays import full_grid

Exclusion = dict[int, np.ndarray]
"""For some concepts, a mask over values. It rules out the cells that every mask holds."""

_MOST_LISTED_LABELS = 2**21
_SAMPLED_LABELS = 2**20
_FEWEST_SAMPLED = 2**13
_REDRAWS = 200


class Possible(NamedTuple):
    """A grid of these sizes, less the cells that are ruled out."""

    sizes: tuple[int, ...]
    exclusions: list[Exclusion]

    @property
    def listed(self) -> bool:
        """Whether the grid is small enough to go through all its cells."""
        return math.prod(self.sizes) * len(self.sizes) <= _MOST_LISTED_LABELS

    def allows(self, cells: np.ndarray) -> np.ndarray:
        """Which of these (cells, concepts) codes no exclusion rules out."""
        allowed = np.ones(len(cells), bool)
        for exclusion in self.exclusions:
            allowed &= ~_ruled_out(cells, exclusion)
        return allowed

    def cells(self, rng: np.random.Generator, fewest: int = 0) -> np.ndarray:
        """All possible cells if `listed`, or else those of `fewest` draws or more, with repeats."""
        if self.listed:
            cells = full_grid(self.sizes)
            return cells[self.allows(cells)]
        count = max(_SAMPLED_LABELS // len(self.sizes), _FEWEST_SAMPLED, fewest)
        cells = rng.integers(self.sizes, size=(count, len(self.sizes)), dtype=np.int32)
        # Only the concepts at fault are drawn again, as by Moser and Tardos. Rejecting whole cells
        # would find none where many exclusions leave a small share of the grid.
        doubtful = np.arange(count)
        for _ in range(_REDRAWS):
            redrawn = cells[doubtful]
            changed = self._redraw_faults(redrawn, rng)
            cells[doubtful] = redrawn
            doubtful = doubtful[changed]
            if len(doubtful) == 0:
                break
        return cells[self.allows(cells)]

    def _redraw_faults(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw anew, in place, the values that an exclusion rules out. Say which cells had any."""
        changed = np.zeros(len(cells), bool)
        for exclusion in self.exclusions:
            faulty = _ruled_out(cells, exclusion)
            changed |= faulty
            for concept in exclusion:
                cells[faulty, concept] = rng.integers(self.sizes[concept], size=faulty.sum())
        return changed

    def pairs(self) -> np.ndarray:
        """(values, values): those that no exclusion of one or two concepts rules out."""
        starts = np.cumsum((0, *self.sizes))
        allowed = np.ones((starts[-1], starts[-1]), bool)
        for exclusion in self.exclusions:
            values = [starts[concept] + np.flatnonzero(mask) for concept, mask in exclusion.items()]
            if len(values) == 1:
                allowed[values[0], :] = False
            elif len(values) == 2:
                allowed[np.ix_(*values)] = False
        return allowed & allowed.T


def _ruled_out(cells: np.ndarray, exclusion: Exclusion) -> np.ndarray:
    return np.all([mask[cells[:, concept]] for concept, mask in exclusion.items()], axis=0)
