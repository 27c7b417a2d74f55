"""Picking rows: --where, --drop-missing, --max-rows and --min-cell-rows."""

import operator
import re
from collections.abc import Callable

import numpy as np

from compjax.arrays import row_codes
from compjax.concepts.grid import Concept
from compjax.inputs.columns import MISSING, Column
from compjax.messages import InputError
from compjax.options import flag_of
from compjax.seeds import Stream, generator

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# A column's name may begin with a comparison's sign, as in "<5=yes".
_CONDITION = re.compile(
    r"(?P<column>[^<>=!]+|.[^<>=!]*)(?P<comparison>==|!=|<=|>=|=|<|>)(?P<values>.+)", re.DOTALL
)


class Selection:
    """The rows still kept, and how many each option dropped. Columns are given with all rows."""

    def __init__(self, rows: int) -> None:
        self.rows = np.arange(rows)
        self.dropped: dict[str, int] = {}
        self.compared: list[Column] = []
        """The columns that conditions have named."""

    def only_labelled(self, labelled: np.ndarray) -> None:
        """Keep the rows of a mask, which a join on ids has found labels for."""
        self._keep("drop_missing", labelled[self.rows])

    def where(self, condition: str, column_named: Callable[[str], Column]) -> None:
        """Keep the rows that meet a condition."""
        match = _CONDITION.fullmatch(condition)
        if not match:
            raise InputError(
                f"Cannot read --where {condition!r}. Write it like split=test, color=red,blue, "
                "shape!=cube or 'size>=3'."
            )
        column = column_named(match["column"].strip())
        self.compared.append(column)
        passes = _passing_values(column, match["comparison"], match["values"].strip())
        self._keep("where", np.isin(column.codes[self.rows], np.flatnonzero(passes)))

    def complete(
        self, columns: list[Column], *, drop: bool, place: Callable[[int, str], str]
    ) -> None:
        """Drop or refuse the rows that lack a label. `place` names a row and column to the user."""
        missing = np.array([column.codes[self.rows] == MISSING for column in columns])
        incomplete = np.asarray(missing.any(axis=0))
        if drop:
            self._keep("drop_missing", ~incomplete)
        elif incomplete.any():
            first = int(np.argmax(incomplete))
            column = columns[np.argmax(missing[:, first])]
            raise InputError(
                f"{place(self.rows[first], column.name)}: the label is empty or marked as missing. "
                f"{incomplete.sum():,} rows lack a label. Fill them in, or drop those rows with "
                "--drop-missing."
            )

    def sample(self, max_rows: int, seed: int) -> None:
        """Keep a seeded sample, in the rows' order."""
        places = generator(seed, Stream.ROW_SAMPLE).permutation(len(self.rows))
        self._keep("max_rows", places < max_rows)

    def large_cells(self, concepts: list[Column], min_cell_rows: int) -> None:
        """Keep the cells that have at least so many rows."""
        cells = row_codes(np.column_stack([column.codes[self.rows] for column in concepts]))
        self._keep("min_cell_rows", np.bincount(cells)[cells] >= min_cell_rows)

    def _keep(self, option: str, kept: np.ndarray) -> None:
        if kept.sum() < 2:
            raise InputError(
                f"{flag_of(option)} leaves {kept.sum()} of {len(kept):,} rows, too few to analyse."
            )
        self.dropped[option] = self.dropped.get(option, 0) + int(np.sum(~kept))
        self.rows = self.rows[kept]


def _passing_values(column: Column, comparison: str, text: str) -> np.ndarray:
    """A mask of the column's values that stand in this relation to the text."""
    concept = Concept(column.name, tuple(column.values))
    codes = np.arange(len(column.values))
    if comparison not in _ORDERINGS:
        names = [text] if text in concept.values else [part.strip() for part in text.split(",")]
        return np.isin(codes, [concept.code(name) for name in names], invert=comparison == "!=")
    if column.numeric:
        try:
            return np.asarray(_ORDERINGS[comparison](column.numbers, float(text)))
        except ValueError:
            raise InputError(
                f"--where compares {column.name!r} with {text!r}, which is no number."
            ) from None
    if not column.ordered:
        raise InputError(f"{column.name!r} has no order, so --where can only use = and != on it.")
    return np.asarray(_ORDERINGS[comparison](codes, concept.code(text)))
