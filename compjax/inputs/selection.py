"""Picking rows: --where, --drop-missing, --max-rows and --min-cell-rows, in that order."""

import operator
import re
from collections.abc import Callable

import numpy as np

from compjax.arrays import row_codes
from compjax.concepts.grid import Concept
from compjax.inputs.columns import MISSING, Column
from compjax.messages import InputError
from compjax.seeds import Stream, generator
from compjax.settings import Settings

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Selection:
    """The rows still kept, and how many each option dropped."""

    def __init__(self, rows: int) -> None:
        self.rows = np.arange(rows)
        self.dropped: dict[str, int] = {}

    def only_labelled(self, labelled: np.ndarray) -> None:
        self._keep("drop_missing", labelled[self.rows])

    def where(self, condition: str, column_named: Callable[[str], Column]) -> None:
        match = re.fullmatch(r"([^<>=!]+|.[^<>=!]*)(==|!=|<=|>=|=|<|>)(.+)", condition, re.DOTALL)
        if not match:
            raise InputError(
                f"Cannot read --where {condition!r}. Write it like split=test, color=red,blue, "
                "shape!=cube or 'size>=3'."
            )
        column = column_named(match[1].strip())
        passes = _passing_values(column, match[2], match[3].strip())
        self._keep("where", np.append(passes, False)[column.codes[self.rows]])

    def complete(
        self, columns: list[Column], *, drop: bool, place: Callable[[int, str], str]
    ) -> None:
        missing = np.array([column.codes[self.rows] == MISSING for column in columns])
        incomplete = np.asarray(missing.any(axis=0))
        if incomplete.any() and not drop:
            first = int(np.argmax(incomplete))
            where = place(self.rows[first], columns[np.argmax(missing[:, first])].name)
            raise InputError(
                f"{where}: the label is empty or marked as missing. {incomplete.sum():,} rows lack "
                "a label. Fill them in, or drop those rows with --drop-missing."
            )
        if drop:
            self._keep("drop_missing", ~incomplete)

    def thin(self, concepts: list[Column], settings: Settings) -> None:
        """By --max-rows, and then by --min-cell-rows."""
        if settings.max_rows is not None:
            places = generator(settings.seed, Stream.ROW_SAMPLE).permutation(len(self.rows))
            self._keep("max_rows", places < settings.max_rows)
        if settings.min_cell_rows > 1 and concepts:
            cells = row_codes(np.column_stack([column.codes[self.rows] for column in concepts]))
            self._keep("min_cell_rows", np.bincount(cells)[cells] >= settings.min_cell_rows)

    def _keep(self, option: str, kept: np.ndarray) -> None:
        if kept.sum() < 2:
            flag = "--" + option.replace("_", "-")
            raise InputError(
                f"{flag} leaves {kept.sum()} of {len(kept):,} rows, too few to analyse."
            )
        self.dropped[option] = self.dropped.get(option, 0) + int(np.sum(~kept))
        self.rows = self.rows[kept]


def _passing_values(column: Column, comparison: str, text: str) -> np.ndarray:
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
