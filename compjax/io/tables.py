"""Tables from CSV, Excel, Parquet and Python, as one kind of thing."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from compjax.io.arrays import as_array
from compjax.io.delimited import read_cells
from compjax.io.formats import Format, reading
from compjax.limits import MAX_COLUMNS, MAX_ROWS, check_limit, check_memory
from compjax.messages import InputError, Notice, listing


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame
    """With unique text for column names. The index numbers the rows for messages."""
    source: str
    counted_from: int = 0
    decimal: str | None = "."
    """The decimal mark that the file's dialect implies, if it implies one."""
    blank: np.ndarray | None = None
    """Which rows of a sheet have nothing in any cell."""
    notices: list[Notice] = field(default_factory=list)

    def place(self, position: int, column: str) -> str:
        start = "" if self.counted_from else " (counting from 0)"
        return f"{self.source}, row {self.frame.index[position]}{start}, column {column!r}"

    def without_blank_rows(self, expected: int | None = None) -> Self:
        """Blank rows are padding, unless the count shows that they stand for unlabelled rows."""
        if self.blank is None or (expected == len(self.frame) != np.sum(~self.blank)):
            return self
        return replace(self, frame=self.frame[~self.blank], blank=None)


def read_table(path: Path, kind: Format) -> Table:
    if kind == "parquet":
        return _parquet(path)
    if kind == "xlsx":
        return _workbook(path)
    cells, delimiter = read_cells(path)
    return _under_header(cells, str(path), {",": ".", ";": ","}.get(delimiter))


def table_of(columns: Any, source: str) -> Table:
    """From a DataFrame, a Series, a dict of columns or an Arrow-compatible frame."""
    if isinstance(columns, pd.Series):
        columns = columns.to_frame(columns.name if columns.name is not None else "concept_0")
    elif isinstance(columns, Mapping):
        try:
            columns = _frame_of_columns(columns, source)
        except UnicodeError as error:
            raise InputError(f"There is text in {source} that is no Unicode: {error}.") from None
    elif not isinstance(columns, pd.DataFrame):
        columns = _frame_of_arrow(pa.table(columns))
    names = _unique_names([str(name) for name in columns.columns], source)
    return Table(columns.set_axis(names, axis=1).reset_index(drop=True), source)


def is_table(candidate: Any) -> bool:
    return isinstance(candidate, pd.DataFrame | pd.Series | Mapping) or hasattr(
        candidate, "__arrow_c_stream__"
    )


def _frame_of_columns(columns: Mapping[Any, Any], source: str) -> pd.DataFrame:
    series = {}
    for name, column in columns.items():
        if isinstance(column, pd.Series | pd.Categorical | list | tuple):
            # By position: aligning on a Series' index would reorder rows behind the user's back.
            series[name] = pd.Series(column).reset_index(drop=True)
            continue
        array = as_array(column, f"{name!r} in {source}")
        raw_bytes = array.dtype.type is np.void
        if array.ndim == 0 or raw_bytes:
            raise InputError(f"{name!r} in {source} is no column: give one entry for each row.")
        if array.dtype.kind == "V" or array.dtype == np.float16:
            array = array.astype(np.float32)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        flat = array.size == len(array)
        series[name] = pd.Series(array.reshape(-1) if flat else list(array))
    if len({len(column) for column in series.values()}) > 1:
        lengths = listing(f"{name}: {len(column):,}" for name, column in series.items())
        raise InputError(f"The columns of {source} differ in length ({lengths}).")
    return pd.DataFrame(series)


def _frame_of_arrow(table: pa.Table) -> pd.DataFrame:
    def keep_in_arrow(kind: pa.DataType) -> pd.ArrowDtype | None:
        # Lists would become a Python object each, and integers with gaps would become floats.
        return (
            pd.ArrowDtype(kind) if pa.types.is_nested(kind) or pa.types.is_integer(kind) else None
        )

    frame: pd.DataFrame = table.to_pandas(ignore_metadata=True, types_mapper=keep_in_arrow)
    return frame


def _parquet(path: Path) -> Table:
    with reading(path, "Parquet"), pq.ParquetFile(path) as file:
        about = file.metadata
        check_limit(about.num_rows, MAX_ROWS, f"Rows in {path}", "Save a sample of them.")
        check_limit(about.num_columns, MAX_COLUMNS, f"Columns in {path}", "Save fewer.")
        groups = [about.row_group(i) for i in range(about.num_row_groups)]
        parts = [group.column(i) for group in groups for i in range(group.num_columns)]
        unpacked = sum(max(part.total_uncompressed_size, 4 * part.num_values) for part in parts)
        check_memory(2 * unpacked, f"Reading {path}", "Save a sample of its rows.")
        table = file.read()
        table.validate(full=True)
        return table_of(_frame_of_arrow(table), str(path))


def _workbook(path: Path) -> Table:
    with (
        reading(path, "an Excel workbook"),
        warnings.catch_warnings(action="ignore"),  # openpyxl's, about styles that it skips
        path.open("rb") as file,
        pd.ExcelFile(file, engine="openpyxl") as book,
    ):
        visible = [sheet.title for sheet in book.book if sheet.sheet_state == "visible"]
        sheets = pd.read_excel(book, visible, header=None, dtype=object, keep_default_na=False)
    filled = {name: sheet for name, sheet in sheets.items() if sheet.size}
    if not filled:
        raise InputError(f"{path} has no sheet with anything in it.")
    # A cover sheet or a legend is shorter than the table that has a row for each embedding.
    name = max(filled, key=lambda title: len(filled[title]))
    cells = filled[name].fillna("").astype(str).astype("string[pyarrow]")
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    table = _under_header(cells, str(path), None)
    if len(filled) > 1:
        message = f"{path} has {len(filled)} sheets. The longest, {name!r}, was read."
        table.notices.append(Notice("several_sheets", None, message))
    return table


def _under_header(cells: pd.DataFrame, source: str, decimal: str | None) -> Table:
    """Find the header below any titles, and drop the margins."""
    filled = np.zeros(cells.shape, bool)
    for position, (_, column) in enumerate(cells.items()):
        lengths = pc.utf8_length(pc.utf8_trim_whitespace(pa.array(column)))
        filled[:, position] = np.asarray(lengths) > 0
    counts = filled.sum(axis=1)
    if np.count_nonzero(counts) < 2:
        raise InputError(f"{source} has no table: it needs a header and a row for each embedding.")
    usual = np.bincount(counts[counts > 0][:1000])
    width = len(usual) - 1 - int(np.argmax(usual[::-1]))
    used = np.flatnonzero(2 * filled.sum(axis=0) >= np.count_nonzero(counts))
    # A header names every column, but for the index that pandas writes first.
    named = counts + (~filled[:, used[0]] if len(used) > 1 else 0) * (counts > 0)
    comment = cells.iloc[:, 0].str.match(r"#[ #]|#$").to_numpy(bool) & (counts != width)
    candidates = np.flatnonzero((named >= width) & ~comment)
    header = int(candidates[0])
    above = np.flatnonzero(2 * counts[:header] > width + 1)
    if len(above) and not comment[above[0]]:
        header = int(above[0])
    last = int(np.flatnonzero(counts)[-1])
    if last == header:
        raise InputError(f"{source} has a header and no rows below it.")

    body = slice(header + 1, last + 1)
    body_filled = filled[body].sum(axis=0)
    stray = ~filled[header] & (body_filled > 0)
    stray[: np.argmax(filled[header])] = False
    if stray.any():
        position = int(np.argmax(stray))
        row = cells.index[body][int(np.argmax(filled[body, position]))]
        raise InputError(
            f"{source}, row {row}: cell {position + 1} has no header above it. Name that column, "
            "or put quotes round values that contain the delimiter."
        )
    kept = np.flatnonzero(filled[header] | (body_filled > 0))
    titles = cells.iloc[header, kept]
    names = [title.strip() or f"Unnamed: {i}" for i, title in enumerate(titles)]
    frame = cells.iloc[body, kept].set_axis(_unique_names(names, source), axis=1)
    # Files that were joined end to end repeat their header.
    repeated = np.logical_and.reduce(
        [(frame[name] == title).to_numpy(bool) for name, title in zip(frame, titles, strict=True)]
    ) & (len(kept) > 1)
    return Table(frame[~repeated], source, 1, decimal, (counts[body] == 0)[~repeated])


def _unique_names(names: list[str], source: str) -> list[str]:
    names = [" ".join(name.split()) for name in names]
    repeated = [name for name, times in Counter(names).items() if times > 1]
    if repeated:
        raise InputError(
            f"{source} has more than one column named {listing(map(repr, repeated))}. Rename "
            "them; or, if that row is data, add a header above it."
        )
    return names
