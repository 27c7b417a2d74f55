"""Tables from text, Excel, Parquet, Arrow, JSON Lines and Python, as one kind of thing."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from compjax.inputs.formats.arrays import as_array
from compjax.inputs.formats.delimited import decode, read_cells
from compjax.inputs.formats.header import find_layout, holds_phrases
from compjax.inputs.formats.reading import Format, reading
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
    row_names: pd.Index | None = None
    """The index of a DataFrame."""

    def place(self, position: int, column: str) -> str:
        start = "" if self.counted_from else " (counting from 0)"
        row = self.frame.index[position]
        row = f"{row[1]} of {row[0]}" if isinstance(row, tuple) else row
        return f"{self.source}, row {row}{start}, column {column!r}"

    def without_blank_rows(self, expected: int | None = None) -> Self:
        """Blank rows are padding, unless the count shows that they stand for unlabelled rows."""
        if self.blank is None or (expected == len(self.frame) != np.sum(~self.blank)):
            return self
        return replace(self, frame=self.frame[~self.blank], blank=None)


def read_table(path: Path, kind: Format, rows: int | None = None) -> Table:
    """`rows` is how many a table of labels should have, which tells whether it has a header."""
    if kind == "xlsx":
        return _workbook(path, rows)
    if kind == "text":
        return _text_table(path, rows)
    if kind == "jsonl":
        return _json_lines(path)
    with reading(path, kind.title()):
        table = _parquet(path) if kind == "parquet" else _arrow(path)
        _check_size(table.num_rows, table.num_columns, path)
        table.validate(full=True)
        return replace(table_of(_frame_of_arrow(table), str(path)), row_names=None)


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
    frame = columns.set_axis(names, axis=1).reset_index(drop=True)
    return Table(frame, source, row_names=columns.index if columns.index.nlevels == 1 else None)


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


def _check_size(rows: int, columns: int, path: Path) -> None:
    check_limit(rows, MAX_ROWS, f"Rows in {path}", "Save a sample of them.")
    check_limit(columns, MAX_COLUMNS, f"Columns in {path}", "Save fewer.")


def _parquet(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        about = file.metadata
        _check_size(about.num_rows, about.num_columns, path)
        groups = [about.row_group(i) for i in range(about.num_row_groups)]
        parts = [group.column(i) for group in groups for i in range(group.num_columns)]
        unpacked = sum(max(part.total_uncompressed_size, 4 * part.num_values) for part in parts)
        check_memory(2 * unpacked, f"Reading {path}", "Save a sample of its rows.")
        return file.read()


def _arrow(path: Path) -> pa.Table:
    """Feather is Arrow's file format, and Hugging Face's datasets save its stream format."""
    check_memory(2 * path.stat().st_size, f"Reading {path}", "Save a sample of its rows.")
    contents = path.read_bytes()
    reader = pa.ipc.open_file if contents.startswith(b"ARROW1") else pa.ipc.open_stream
    return reader(contents).read_all()


def _json_lines(path: Path) -> Table:
    """Through Python's parser, which takes the NaN that Python writes, and text among numbers."""

    def record(line: str, number: int) -> dict[str, Any]:
        try:
            return {key: _packed(entry) for key, entry in json.loads(line).items()}
        except (ValueError, AttributeError) as error:
            raise InputError(
                f"{path}, line {number}: it is not one JSON object ({getattr(error, 'msg', error)})"
                ". JSON Lines has one on each line. Mend it, or copy it again if it is cut off."
            ) from None

    with reading(path, "JSON Lines"):
        check_memory(5 * path.stat().st_size, f"Reading {path}", "Save it as Parquet or .npy.")
        lines = re.split(r"\r\n?|\n", decode(path.read_bytes(), path).rstrip("\x1a"))
        _check_size(len(lines) - 1, 0, path)
        records = {i: record(line, i) for i, line in enumerate(lines, 1) if line.strip()}
        if len(records) < 2:
            raise InputError(f"{path} holds one JSON object. Save one for each row, on its line.")
        table = table_of(pd.json_normalize(list(records.values())), str(path))
    return Table(table.frame.set_axis(list(records)), str(path), counted_from=1)


def _packed(entry: Any) -> Any:
    """An array takes a quarter of a list's memory, and the garbage collector passes it over."""
    numbers = isinstance(entry, list) and set(map(type, entry)) in ({float}, {float, int})
    return np.array(entry, float) if numbers else entry


def _text_table(path: Path, rows: int | None) -> Table:
    cells, delimiter = read_cells(path)
    if delimiter != " ":
        return _of_cells(cells, str(path), {",": ".", ";": ","}.get(delimiter), rows)
    lengths = (cells != "").sum(axis=1)[~cells[0].str.startswith("#")]
    lengths = lengths[lengths > 0]
    # 'dark red' may be one label or two. A header of one word tells, or else the file's name.
    one_title = len(lengths) > 0 and lengths.iloc[0] == 1 and rows in (None, len(lengths) - 1)
    one_title = one_title and not cells[0][lengths.index[0]].isdigit()
    as_csv = one_title or path.suffix.lower() in (".csv", ".tsv")
    if holds_phrases(cells, unless_crossed=not as_csv, even_numbers=one_title and bool(rows)):
        table = _of_cells(read_cells(path, ",")[0], str(path), ".", rows)
        if not one_title:
            message = f"{path} was read as one column. If it has more, put commas between them."
            table.notices.append(Notice("one_column", None, message))
        return table
    table = _of_cells(cells, str(path), ".", rows)
    lengths = lengths[lengths.index.isin(table.frame.index)]
    # Between spaces, an empty cell leaves no trace, and the later cells would move up.
    if len(odd := lengths[lengths != (usual := lengths.mode().max())]):
        raise InputError(
            f"{path}, row {odd.index[0]}: it has {odd.iloc[0]} cells between spaces, and others "
            f"have {usual}. Mend it, or separate the cells with commas."
        )
    return table


def _workbook(path: Path, rows: int | None) -> Table:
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
    table = _of_cells(cells, str(path), None, rows)
    if len(filled) > 1:
        message = f"{path} has {len(filled)} sheets. The longest, {name!r}, was read."
        table.notices.append(Notice("several_sheets", None, message))
    return table


def _of_cells(cells: pd.DataFrame, source: str, decimal: str | None, rows: int | None) -> Table:
    body, names, blank, has_header = find_layout(cells, source, rows)
    table = Table(body.set_axis(_unique_names(names, source), axis=1), source, 1, decimal, blank)
    # A table that is all embeddings leaves no doubt.
    if not has_header and (named := [name for name in names if name.startswith("column_")]):
        first = listing(f"{name} = {table.frame[name].iloc[0]}" for name in named)
        message = f"{source} has no header, so its first row was read as data: {first}."
        table.notices.append(Notice("no_header", None, message))
    return table


def _unique_names(names: list[str], source: str) -> list[str]:
    names = [" ".join(name.split()) for name in names]
    repeated = [name for name, times in Counter(names).items() if times > 1]
    if repeated:
        raise InputError(
            f"{source} has more than one column named {listing(map(repr, repeated))}. Rename "
            "them; or, if that row is data, add a header above it."
        )
    return names
