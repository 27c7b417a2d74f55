"""A table, whatever it was read from, and the tables that Python objects give."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from compjax.inputs.formats import hugging_face
from compjax.inputs.formats.arrays import as_array
from compjax.messages import InputError, Notice, listing


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame
    """With unique text for column names. The index numbers the rows for messages."""
    source: str
    is_text: bool = False
    """Whether it was read from lines of text or from a sheet, whose rows count from 1."""
    decimal: str | None = "."
    """The decimal mark that the file's dialect implies, if it implies one."""
    blank: np.ndarray | None = None
    """Which rows of a sheet have nothing in any cell."""
    notices: list[Notice] = field(default_factory=list)
    row_names: pd.Index | None = None
    """The index of a DataFrame."""
    nominal: bool = False
    """Whether its unordered categories have no order even if they are named by numbers."""
    left_out: dict[str, str] = field(default_factory=dict)
    """What else its file holds, each with the reason why that is no column."""
    unreadable: tuple[str, ...] = ()
    """Those of them that may hold labels or ids."""

    def place(self, position: int, column: str) -> str:
        """Name a cell as the user would look it up."""
        row = self.frame.index[position]
        if isinstance(row, tuple):
            shard, row_in_shard = row
            row = f"{row_in_shard} of {shard}"
        counting = "" if self.is_text else " (counting from 0)"
        return f"{self.source}, row {row}{counting}, column {column!r}"

    def without_blank_rows(self, expected: int | None = None) -> Self:
        """Drop blank rows, unless the expected count shows that they stand for unlabelled ones."""
        if self.blank is None or (self.blank.any() and expected == len(self.frame)):
            return self
        return replace(self, frame=self.frame[~self.blank], blank=None)


def is_table(candidate: object) -> bool:
    """Whether `table_of` takes this."""
    is_arrow_compatible = hasattr(candidate, "__arrow_c_stream__")
    is_columns = isinstance(candidate, pd.DataFrame | pd.Series | Mapping)
    return is_arrow_compatible or is_columns or hugging_face.is_dataset(candidate)


def table_of(given: object, source: str) -> Table:
    """Make a table of a DataFrame, a Series, a dict of columns, an Arrow frame or a data set."""
    if hugging_face.is_dataset(given):
        table = table_of(hugging_face.arrow_table(given, source), source)
        return replace(table, row_names=None, nominal=True)
    if isinstance(given, pd.DataFrame):
        frame = given
    elif isinstance(given, pd.Series):
        frame = given.to_frame("concept_0" if given.name is None else given.name)
    elif isinstance(given, Mapping):
        frame = _frame_of_columns(given, source)
    else:
        frame = _frame_of_arrow(pa.table(given))
    row_names = frame.index if frame.index.nlevels == 1 else None
    names = unique_names([str(name) for name in frame.columns], source)
    return Table(frame.set_axis(names, axis=1).reset_index(drop=True), source, row_names=row_names)


def unique_names(names: list[str], source: str) -> list[str]:
    """Column names with single spaces. Two that are then equal are refused."""
    names = [" ".join(name.split()) for name in names]
    repeated = [name for name, times in Counter(names).items() if times > 1]
    if repeated:
        raise InputError(
            f"{source} has more than one column named {listing(map(repr, repeated))}. Rename "
            "them; or, if that row is data, add a header above it."
        )
    return names


def _frame_of_columns(columns: Mapping[object, object], source: str) -> pd.DataFrame:
    try:
        series = {name: _series(cells, f"{name!r} in {source}") for name, cells in columns.items()}
        if len({len(column) for column in series.values()}) > 1:
            lengths = listing(f"{name}: {len(column):,}" for name, column in series.items())
            raise InputError(f"The columns of {source} differ in length ({lengths}).")
        return pd.DataFrame(series)
    except UnicodeError as error:
        raise InputError(f"There is text in {source} that is no Unicode: {error}.") from None


def _series(column: object, place: str) -> pd.Series:
    if isinstance(column, pd.Series | pd.Categorical | list | tuple):
        # By position: aligning on a Series' index would reorder rows behind the user's back.
        return pd.Series(column).reset_index(drop=True)
    array = as_array(column, place)
    is_raw_bytes = array.dtype.type is np.void
    if array.ndim == 0 or is_raw_bytes:
        raise InputError(f"{place} is no column: give one entry for each row.")
    # pandas takes neither the short floats, of which bfloat16 has the kind V, nor swapped bytes.
    if array.dtype.kind == "V" or array.dtype == np.float16:
        array = array.astype(np.float32)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    has_one_entry_a_row = array.size == len(array)
    return pd.Series(array.reshape(-1) if has_one_entry_a_row else list(array))


def _frame_of_arrow(table: pa.Table) -> pd.DataFrame:
    def keep_in_arrow(kind: pa.DataType) -> pd.ArrowDtype | None:
        # Lists would become a Python object each, and integers with gaps would become floats.
        if pa.types.is_nested(kind) or pa.types.is_integer(kind):
            return pd.ArrowDtype(kind)
        return None

    frame: pd.DataFrame = table.to_pandas(ignore_metadata=True, types_mapper=keep_in_arrow)
    return frame
