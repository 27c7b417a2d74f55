"""The columns of a table that may name its rows."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from compjax.inputs.columns import holds_lists
from compjax.inputs.formats.table import Table
from compjax.inputs.inference import FILE_VALUE, ID_NAME, INDEX_NAME

_NAME_OF_NO_MEANING = re.compile(r"row_ids|column_\d+")
_SUFFIX = r"\.[A-Za-z][A-Za-z0-9]{0,4}(\.gz)?$"
_FRACTION_OR_LIST = r"^\s*([+-]?\d*[.,]\d*[1-9]\d*([eE][+-]?\d+)?\s*$|\[)"


@dataclass(frozen=True, eq=False)
class Ids:
    """A column that may name rows."""

    name: str
    column: pd.Series

    @cached_property
    def keys(self) -> pa.Array:
        """The ids as text, the same however they were stored; null where there is none."""
        keys = pc.replace_substring(pc.utf8_trim_whitespace(_texts(self.column)), "\\", "/")
        # A spreadsheet makes 7 of 007, and a column with a gap makes 7.0 of it.
        keys = pc.replace_substring_regex(keys, r"^0*(\d+)(\.0*)?$", r"\1")
        keys = pc.utf8_normalize(keys, "NFKD")
        return pc.if_else(pc.equal(keys, ""), None, keys)

    @cached_property
    def distinct(self) -> int:
        return int(pc.count_distinct(self.keys).as_py())

    @property
    def all_differ(self) -> bool:
        return self.distinct == len(self.keys)

    @property
    def mostly_differ(self) -> bool:
        return 2 * self.distinct > len(self.keys)

    @cached_property
    def are_whole_numbers(self) -> bool:
        return bool(pc.all(pc.match_substring_regex(self.keys, r"^-?\d+$")).as_py())

    @cached_property
    def count_up(self) -> bool:
        """Whether they run 0, 1, 2 or 1, 2, 3."""
        first = self.keys[0].as_py()
        if first not in ("0", "1"):
            return False
        counting = pa.array(np.arange(len(self.keys)) + int(first))
        return bool(self.keys.equals(counting.cast(self.keys.type)))

    @cached_property
    def is_index(self) -> bool:
        """Whether a writer added these numbers unasked. They may say only where a row once was."""
        name = self.name.casefold()
        is_unnamed = INDEX_NAME.fullmatch(name) or _NAME_OF_NO_MEANING.fullmatch(name)
        return bool(is_unnamed) and self.are_whole_numbers

    @property
    def is_row_number(self) -> bool:
        return self.is_index and self.count_up

    @cached_property
    def is_evident(self) -> bool:
        """Whether it names rows by the look of it, whatever the other side holds."""
        if self.are_files or ID_NAME.search(self.name.casefold()):
            return True
        return self.mostly_differ and not self.are_whole_numbers

    @property
    def names_rows(self) -> bool:
        """Whether these are ids of the user's own, for single rows or files."""
        if self.is_index:
            return False
        return self.all_differ or self.are_files or (self.is_evident and self.mostly_differ)

    @property
    def are_files(self) -> bool:
        return FILE_VALUE.search(self.keys[0].as_py() or "") is not None

    @cached_property
    def are_shuffled_rows(self) -> bool:
        """Whether they are 0, 1, 2 or 1, 2, 3 in another order."""
        if self.count_up or not self.all_differ:
            return False
        return self.as_positions(len(self.keys)) is not None

    def as_positions(self, rows: int) -> np.ndarray | None:
        """These numbers as positions among so many rows, if they fit.

        They count from 0, unless the largest shows that they count from 1.
        """
        if not self.are_whole_numbers or self.keys.null_count:
            return None
        numbers = np.asarray(self.keys.cast(pa.float64()))
        if numbers.max() == rows:
            numbers = numbers - 1
        if numbers.min() < 0 or numbers.max() >= rows:
            return None
        return numbers.astype(int)

    def is_named_like(self, other: "Ids") -> bool:
        return self.name.casefold() == other.name.casefold()

    @cached_property
    def depth(self) -> int:
        """The most parts that one of them has as a path."""
        return int(pc.max(pc.count_substring(self.keys, "/")).as_py() or 0) + 1

    def last_parts(self, count: int) -> "Ids":
        """The same ids as paths of at most so many parts."""
        if count >= self.depth:
            return self
        return self._replaced(rf"^.*/((?:[^/]*/){{{count - 1}}}[^/]*)$", r"\1")

    def with_and_without_suffix(self) -> list["Ids"]:
        if not pc.any(pc.match_substring_regex(self.keys, _SUFFIX)).as_py():
            return [self]
        return [self, self._replaced(_SUFFIX, "")]

    def _replaced(self, pattern: str, replacement: str) -> "Ids":
        keys = pc.replace_substring_regex(self.keys, pattern, replacement)
        return Ids(self.name, pd.Series(pd.array(keys, "string[pyarrow]")))

    def examples(self, rows: np.ndarray) -> list[str]:
        """The ids of the first few of these rows as they were written, for a message."""
        return [repr(text) for text in _texts(self.column.iloc[rows[:6]]).to_pylist()]


def columns_and_index(table: Table) -> dict[str, pd.Series]:
    """The table's columns by name, with a DataFrame's index as one more."""
    columns = {str(name): column for name, column in table.frame.items()}
    if table.row_names is not None:
        columns.setdefault(str(table.row_names.name or "index"), table.row_names.to_series())
    return columns


def id_candidates(table: Table, named: str | None = None) -> list[Ids]:
    """The column that the user named, or else all that hold neither lists nor measurements."""
    candidates = []
    for name, column in columns_and_index(table).items():
        if named not in (None, name) or column.empty or holds_lists(column):
            continue
        if named or not _is_measured(column):
            candidates.append(Ids(name, column))
    return candidates


def _is_measured(column: pd.Series) -> bool:
    measured = pc.match_substring_regex(_texts(column.head(50)), _FRACTION_OR_LIST)
    return 2 * (pc.sum(measured).as_py() or 0) > len(measured)


def _texts(column: pd.Series) -> pa.Array:
    if not isinstance(column.dtype, pd.StringDtype) and column.dtype.kind not in "iu":
        column = column.astype(object).map(_text, na_action="ignore")
    texts = pa.array(column.astype("string[pyarrow]")).cast(pa.large_string())
    return pa.chunked_array(texts).combine_chunks()


def _text(entry: object) -> str:
    raw = entry if isinstance(entry, bytes) else str(entry).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")
