"""Concepts and the cells that the data fill. The full grid is never enumerated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from compjax.messages import unknown


class Concept(NamedTuple):
    """A label column: its name, and its values in the order of their codes."""

    name: str
    values: tuple[str, ...]
    ordered: bool = False

    def code(self, text: str) -> int:
        """The code of a value as a user types it: case and a number's spelling are free."""
        if text in self.values:
            return self.values.index(text)
        for code, value in enumerate(self.values):
            if same_value(value, text):
                return code
        raise unknown(f"value of {self.name!r}:", text, self.values)


def same_value(left: str, right: str) -> bool:
    """Whether two texts differ only in case, or spell the same number."""
    if left.casefold() == right.casefold():
        return True
    try:
        return float(left) == float(right)
    except ValueError:
        return False


@dataclass(frozen=True, eq=False)
class Grid:
    """Some concepts, the cells that are observed, and the cell of each row."""

    concepts: tuple[Concept, ...]
    cells: np.ndarray
    """The observed cells' codes, (cells, concepts), sorted so that row order changes nothing."""
    row_cells: np.ndarray
    """Each row's position in `cells`."""
    cell_rows: np.ndarray
    """How many rows each cell holds."""

    @classmethod
    def from_labels(cls, concepts: Sequence[Concept], labels: np.ndarray) -> Self:
        cells, row_cells, counts = np.unique(
            labels.astype(np.int32), axis=0, return_inverse=True, return_counts=True
        )
        return cls(tuple(concepts), cells, row_cells.reshape(-1), counts)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(concept.name for concept in self.concepts)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(concept.values) for concept in self.concepts)

    @property
    def possible_cells(self) -> int:
        return math.prod(self.sizes)

    @property
    def labels(self) -> np.ndarray:
        return self.cells[self.row_cells]

    def rows_in(self, supports: Sequence[np.ndarray]) -> np.ndarray:
        """For each support's cells, the mask of the rows in them, as (supports, bytes) of bits."""
        packed = []
        # Looking up each row's cell is slow, so eight supports share a look-up, with a bit each.
        for start in range(0, len(supports), 8):
            eight = supports[start : start + 8]
            own_bits = np.uint8(1) << np.arange(len(eight), dtype=np.uint8)
            by_cell = np.zeros(len(self.cells), np.uint8)
            for own_bit, cells in zip(own_bits, eight, strict=True):
                marks = np.zeros(len(self.cells), np.uint8)
                marks[cells] = own_bit
                by_cell |= marks
            by_row = by_cell.take(self.row_cells)
            packed += [np.packbits(by_row & own_bit) for own_bit in own_bits]
        return np.array(packed)

    def cuts_a_cell(self, mask: np.ndarray) -> bool:
        """Whether some cell has rows both inside and outside this mask over rows."""
        inside = np.bincount(self.row_cells[mask], minlength=len(self.cells))
        return bool(np.any((inside > 0) & (inside < self.cell_rows)))

    def position(self, name: str) -> int:
        """Where the concept of this name stands among the concepts."""
        if name not in self.names:
            raise unknown("concept", name, self.names)
        return self.names.index(name)

    def describe(self, cell: int) -> dict[str, str]:
        """A cell's value of each concept, by name."""
        codes = self.cells[cell]
        return {c.name: c.values[code] for c, code in zip(self.concepts, codes, strict=True)}
