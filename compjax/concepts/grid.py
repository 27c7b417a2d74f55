"""Concepts and the cells that the data fill. The full grid is never enumerated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from compjax.messages import unknown


class Concept(NamedTuple):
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
    if left.casefold() == right.casefold():
        return True
    try:
        return float(left) == float(right)
    except ValueError:
        return False


@dataclass(frozen=True, eq=False)
class Grid:
    concepts: tuple[Concept, ...]
    cells: np.ndarray
    """The observed cells' codes, (cells, concepts), sorted so that row order changes nothing."""
    row_cells: np.ndarray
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

    def position(self, name: str) -> int:
        if name not in self.names:
            raise unknown("concept", name, self.names)
        return self.names.index(name)

    def describe(self, cell: int) -> dict[str, str]:
        codes = self.cells[cell]
        return {c.name: c.values[code] for c, code in zip(self.concepts, codes, strict=True)}
