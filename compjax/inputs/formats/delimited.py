"""The cells of a text table."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from statistics import median_low

import pandas as pd

from compjax.inputs.formats.compressed import SMALLER, SPARE_LINES
from compjax.limits import MAX_COLUMNS, MAX_ROWS, check_limit, check_memory

_DELIMITERS = "\t;,|"
_SAMPLE_LINES = 500
_DIALECT_LINES = 50
_DIALECT_CHARACTERS = 2000

# A comma before a space is prose. Where it is the delimiter, the library finds no other.
_TEXT_BETWEEN_MARKS = re.compile(r"(?:[^\t;,|]|, )+")
# A quote that begins a cell, unless it is the word of a word vector.
_OPENING_QUOTE = r'(?<![^\n\t;,| ])"(?! \S*\d )'
_UP_TO_CLOSING_QUOTE = r'(?:[^"]|"")*+"'
_PRINTED_LIST = r"\[[^][\n\t;|]*\]"
_ENCLOSED_CELL = re.compile(f"{_OPENING_QUOTE}{_UP_TO_CLOSING_QUOTE}|{_PRINTED_LIST}")

_QUOTED_CELL = f' *"{_UP_TO_CLOSING_QUOTE} *+'
_BARE_CELL = r'(?! *")[^\t\n]*+'
_TEXT_AFTER_CLOSING_QUOTE = re.compile(
    rf"(?:(?:{_QUOTED_CELL}|{_BARE_CELL})[\t\n])*+{_QUOTED_CELL}[^\t\n]"
)


def declared_delimiter(text: str) -> tuple[str | None, str]:
    """The delimiter that a first line such as `sep=;` names, as for Excel, and the other lines."""
    declaration = re.match(r'"?sep=(?P<delimiter>.)"?.*\n', text)
    if declaration is None:
        return None, text
    return declaration["delimiter"], text[declaration.end() :]


def sample_lines(text: str) -> list[str]:
    """The first lines that hold anything, with a letter in place of each quoted cell or list."""
    lines = _ENCLOSED_CELL.sub("x", text[: 2**24]).split("\n", _SAMPLE_LINES)
    return [line for line in lines[:_SAMPLE_LINES] if line.strip()]


def find_delimiter(lines: list[str]) -> str:
    """The mark between the cells: a space if no other separates them, a comma for one column."""
    from clevercsv import Detector  # slow to import

    rows = [line for line in lines if not line.startswith("# ")] or lines
    # A mark that some rows or the header lack belongs to the cells, as a comma does in a caption.
    rows_with = {mark: sum(mark in row for row in rows) for mark in _DELIMITERS}
    candidates = [mark for mark in _DELIMITERS if rows_with[mark] == max(rows_with.values())]
    dialect = Detector().detect(_outline(rows), delimiters=candidates)
    delimiter = str(dialect.delimiter) if dialect and dialect.delimiter else candidates[0]
    if 2 * rows_with[delimiter] > len(rows):
        return delimiter
    return " " if _have_equally_many_words(lines) else ","


def split_cells(text: str, sample: list[str], delimiter: str, path: Path) -> pd.DataFrame:
    """Every cell as text, indexed by its row as a spreadsheet shows it."""
    lines = text.count("\n")
    check_limit(lines - SPARE_LINES, MAX_ROWS, f"Rows in {path}", "Save a sample of them.")
    separator = None if delimiter == " " else delimiter
    widest = max((len(line.split(separator)) for line in sample), default=1)
    check_limit(widest, MAX_COLUMNS, f"Columns in {path}", "Check its delimiter.")
    # Room for a trailing delimiter, or for a stray cell that the caller will name.
    width = widest + 1
    check_memory(8 * width * lines, f"Reading {path}", SMALLER)
    chunks = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=delimiter,
        header=None,
        names=range(width),
        index_col=False,
        dtype="string[pyarrow]",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if _quotes_are_text(text, delimiter) else csv.QUOTE_MINIMAL,
        chunksize=max(1000, 2**22 // width),
    )
    cells = pd.concat(list(chunks))
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    return cells.fillna("")


def _outline(rows: list[str]) -> str:
    """The first rows that have marks, with one digit or letter for the text between two marks.

    The library rates a dialect by how many cells are of a type that it knows, as labels may not be.
    """

    def stand_in(text: re.Match[str]) -> str:
        return "1" if text[0].isdigit() else "x"

    outlines = (_TEXT_BETWEEN_MARKS.sub(stand_in, row[:_DIALECT_CHARACTERS]) for row in rows)
    with_marks = (outline for outline in outlines if outline not in ("1", "x"))
    return "\n".join(islice(with_marks, _DIALECT_LINES))


def _have_equally_many_words(lines: list[str]) -> bool:
    # The first lines may be titles, and the last may be cut short.
    body = lines[min(3, len(lines) // 2) : -1] or lines
    words = [len(line.split()) for line in body] or [1]
    usual = median_low(words)
    return usual > 1 and words.count(usual) >= 0.9 * len(words)


def _quotes_are_text(text: str, delimiter: str) -> bool:
    """Whether this is one of the two formats that quote nothing: word vectors, or a tabbed corpus.

    Taken for quotes, their stray quotation marks would silently merge rows.
    """
    if delimiter == " ":
        return '\n" ' in text
    return delimiter == "\t" and '"' in text and _TEXT_AFTER_CLOSING_QUOTE.match(text) is not None
