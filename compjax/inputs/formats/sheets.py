"""Tables that people may have typed: delimited text, and Excel's workbooks."""

import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd

from compjax.files.spreadsheet import unescaped
from compjax.inputs.formats import delimited, first_row
from compjax.inputs.formats.compressed import table_bytes
from compjax.inputs.formats.header import Expected, find_layout
from compjax.inputs.formats.reading import reading
from compjax.inputs.formats.table import Table, unique_names
from compjax.inputs.formats.text import decoded
from compjax.limits import MAX_ROWS
from compjax.messages import InputError, Notice, listing

# Tabs and bars go with either decimal mark.
_DECIMAL_MARKS = {",": ".", " ": ".", ";": ","}


def read_delimited(path: Path, expected: Expected) -> Table:
    """Read CSV, TSV and their like."""
    with reading(path, "a table"):
        declared, text = delimited.declared_delimiter(decoded(table_bytes(path, copies=6), path))
        sample = delimited.sample_lines(text)
        delimiter = declared or delimited.find_delimiter(sample)
        cells = delimited.split_cells(text, sample, delimiter, path)
    if delimiter == " ":
        if declared or not _holds_phrases(cells, path, expected):
            return _spaced_table(cells, path, expected)
        delimiter = ","
        with reading(path, "a table"):
            cells = delimited.split_cells(text, sample, delimiter, path)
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
        hidden = [sheet.title for sheet in book.book if sheet.title not in visible]
        sheets = pd.read_excel(book, visible, header=None, dtype=object, keep_default_na=False)
    filled = {name: sheet for name, sheet in sheets.items() if sheet.size}
    if not filled:
        raise InputError(f"{path} has no sheet with anything in it.")
    longest = max(filled, key=lambda name: len(filled[name]))
    # A sheet that is nearly as long may as well be the table.
    least_rows = min(expected.rows or MAX_ROWS, len(filled[longest]) // 2 + 1)
    rivals = [name for name, sheet in filled.items() if len(sheet) >= least_rows]
    if len(rivals) > 1:
        raise InputError(
            f"{path} has several sheets that could be the table: {listing(map(repr, rivals))}. "
            "Hide all but one, or save that one as CSV."
        )
    cells = filled[longest].fillna("").astype(str).astype("string[pyarrow]")
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    left_out = {
        f"sheet {name}": "it is too short to be the table" for name in filled if name != longest
    }
    left_out |= {f"sheet {name}": "it is hidden" for name in hidden}
    return replace(_table_of_cells(cells, path, None, expected), left_out=left_out)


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


def _spaced_table(cells: pd.DataFrame, path: Path, expected: Expected) -> Table:
    """A table between spaces."""
    lengths = _words_in_rows(cells)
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


def _words_in_rows(cells: pd.DataFrame) -> pd.Series:
    """How many cells each row has, but for comments and blank rows."""
    is_comment = cells[0].str.startswith("#")
    lengths = (cells != "").sum(axis=1)[~is_comment]
    return lengths[lengths > 0]


def _holds_phrases(cells: pd.DataFrame, path: Path, expected: Expected) -> bool:
    """Whether cells that were split at spaces are one column, of names such as 'dark red'."""
    lengths = _words_in_rows(cells)
    has_one_title = (
        len(lengths) > 0
        and lengths.iloc[0] == 1
        and not cells[0][lengths.index[0]].isdigit()
        and expected.rows in (None, len(lengths) - 1)
    )
    body = cells[cells[0] != ""].iloc[:, : first_row.COLUMNS_LOOKED_AT]
    below_titles = body.iloc[min(3, len(body) // 4) :]
    if below_titles[0].is_unique:
        return False
    words = pd.Series(below_titles.iloc[0].to_numpy())
    if first_row.mostly_numbers(words[words != ""]):
        # As in '1 000'.
        return has_one_title and expected.labels
    if has_one_title:
        return True
    # Two concepts would be crossed. In a phrase, one word fixes the others.
    are_phrases = bool(len(below_titles.drop_duplicates()) == below_titles.nunique().max())
    has_other_delimiter = not {".csv", ".tsv"}.isdisjoint(map(str.lower, path.suffixes))
    if are_phrases != has_other_delimiter:
        example = listing([" ".join(map(str, words)).strip()])
        raise InputError(
            f"A row of {path}, such as {example!r}, may be one label or "
            "several. Add a first line that says which: 'sep=,' for one column, or 'sep= ' for "
            "columns between spaces."
        )
    return are_phrases
