"""Tables that people may have typed: delimited text, and Excel's workbooks."""

import warnings
from pathlib import Path

import pandas as pd

from compjax.files.spreadsheet import unescaped
from compjax.inputs.formats import delimited, first_row
from compjax.inputs.formats.header import Expected, find_layout
from compjax.inputs.formats.reading import reading
from compjax.inputs.formats.table import Table, unique_names
from compjax.inputs.formats.text import read_text
from compjax.limits import check_memory
from compjax.messages import InputError, Notice, listing

# Tabs and bars go with either decimal mark.
_DECIMAL_MARKS = {",": ".", " ": ".", ";": ","}


def read_delimited(path: Path, expected: Expected) -> Table:
    """Read CSV, TSV and their like."""
    with reading(path, "a table"):
        check_memory(6 * path.stat().st_size, f"Reading {path}", delimited.SMALLER)
        delimiter, text = delimited.declared_delimiter(read_text(path))
        sample = delimited.sample_lines(text)
        delimiter = delimiter or delimited.find_delimiter(sample)
        cells = delimited.split_cells(text, sample, delimiter, path)
    if delimiter == " ":
        return _spaced_table(cells, text, path, expected)
    del text  # It is as large as the file.
    return _table_of_cells(cells, path, _DECIMAL_MARKS.get(delimiter), expected)


def read_workbook(path: Path, expected: Expected) -> Table:
    """Read the longest visible sheet, since a cover sheet or a legend is shorter than the table."""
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
    longest = max(filled, key=lambda name: len(filled[name]))
    cells = filled[longest].fillna("").astype(str).astype("string[pyarrow]")
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    table = _table_of_cells(cells, path, None, expected)
    if len(filled) > 1:
        message = f"{path} has {len(filled)} sheets. The longest, {longest!r}, was read."
        table.notices.append(Notice("several_sheets", None, message))
    return table


def _table_of_cells(
    cells: pd.DataFrame, path: Path, decimal: str | None, expected: Expected
) -> Table:
    source = str(path)
    layout = find_layout(cells, source, expected)
    names = unique_names([unescaped(name) for name in layout.names], source)
    frame = layout.body.set_axis(names, axis=1)
    table = Table(frame, source, is_text=True, decimal=decimal, blank=layout.blank)
    # A table that is all embeddings leaves no doubt.
    numbered = [name for name in names if name.startswith("column_")]
    if numbered and not layout.has_header:
        first = listing(f"{name} = {frame[name].iloc[0]}" for name in numbered)
        message = f"{source} has no header, so its first row was read as data: {first}."
        table.notices.append(Notice("no_header", None, message))
    return table


def _spaced_table(cells: pd.DataFrame, text: str, path: Path, expected: Expected) -> Table:
    """A table between spaces, in which 'dark red' may be two labels or one."""
    is_comment = cells[0].str.startswith("#")
    lengths = (cells != "").sum(axis=1)[~is_comment]
    lengths = lengths[lengths > 0]
    has_one_title = (
        len(lengths) > 0
        and lengths.iloc[0] == 1
        and not cells[0][lengths.index[0]].isdigit()
        and expected.rows in (None, len(lengths) - 1)
    )
    if _holds_phrases(cells, path, expected, has_one_title=has_one_title):
        with reading(path, "a table"):
            cells = delimited.split_cells(text, delimited.sample_lines(text), ",", path)
        table = _table_of_cells(cells, path, ".", expected)
        if not has_one_title:
            message = f"{path} was read as one column. If it has more, put commas between them."
            table.notices.append(Notice("one_column", None, message))
        return table

    table = _table_of_cells(cells, path, ".", expected)
    # Between spaces, an empty cell leaves no trace, and the later cells would move up.
    lengths = lengths[lengths.index.isin(table.frame.index)]
    usual = lengths.mode().max()
    odd = lengths[lengths != usual]
    if len(odd):
        raise InputError(
            f"{path}, row {odd.index[0]}: it has {odd.iloc[0]} cells between spaces, and others "
            f"have {usual}. Mend it, or separate the cells with commas."
        )
    return table


def _holds_phrases(
    cells: pd.DataFrame, path: Path, expected: Expected, *, has_one_title: bool
) -> bool:
    """Whether cells that were split at spaces are one column, of names such as 'dark red'."""
    body = cells[cells[0] != ""].iloc[:, : first_row.COLUMNS_LOOKED_AT]
    below_titles = body.iloc[min(3, len(body) // 4) :]
    if below_titles[0].is_unique:
        return False
    words = pd.Series(below_titles.iloc[0].to_numpy())
    if first_row.mostly_numbers(words[words != ""]):
        # As in '1 000'.
        return has_one_title and expected.labels
    if has_one_title or path.suffix.lower() in (".csv", ".tsv"):
        return True
    # Two concepts would be crossed. Here one word fixes the others.
    return bool(len(below_titles.drop_duplicates()) == below_titles.nunique().max())
