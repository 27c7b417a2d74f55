"""The cells of a text table, in whatever encoding and dialect it was saved."""

import csv
import io
import json
import re
from pathlib import Path
from statistics import median_low

import pandas as pd

from compjax.inputs.formats.reading import reading
from compjax.limits import MAX_COLUMNS, MAX_ROWS, check_limit, check_memory
from compjax.messages import InputError

# A quoted cell, or a list of numbers: the marks in these separate no cells.
_ENCLOSED = re.compile(r'(?<![^\n\t;,| ])"(?! \S*\d )(?:[^"]|"")*+"|\[[^][\n\t;|]*\]')
_QUOTED = r' *"(?:[^"]|"")*+" *+'
# Sound cells between tabs, and then one that goes on after its closing quote.
_RUNS_ON = re.compile(rf'(?:(?:{_QUOTED}|(?! *")[^\t\n]*+)[\t\n])*+{_QUOTED}[^\t\n]')
_SMALLER = "Save it as Parquet or .npy."


def decode(raw: bytes, path: Path) -> str:
    from bs4 import UnicodeDammit  # slow to import

    # Detectors that weigh letters misread tables of short words, or take "BMI," for a bitmap.
    read = UnicodeDammit(raw or b"\n", user_encodings=[json.detect_encoding(raw), "cp1252"])
    text, used = read.unicode_markup or "", read.original_encoding or "utf-8"
    guessed = read.contains_replacement_characters or not used.startswith(("utf", "cp1252"))
    if text and (guessed or re.search("[\x00-\x08]", text)):
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252, nor another format that "
            "compjax reads. Save all of it as UTF-8."
        )
    return text.lstrip("\ufeff")


def read_cells(path: Path, delimiter: str = "") -> tuple[pd.DataFrame, str]:
    """Every cell as text, indexed by its row as a spreadsheet shows it; and the delimiter."""
    with reading(path, "a table"):
        check_memory(6 * path.stat().st_size, f"Reading {path}", _SMALLER)
        text = decode(path.read_bytes(), path)
        text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
        lines = text.count("\n")
        check_limit(lines - 100, MAX_ROWS, f"Rows in {path}", "Save a sample of them.")
        # Excel's way to name the delimiter.
        hint = re.match(r'"?sep=(.)"?.*\n', text)
        text = text[hint.end() :] if hint else text
        sample = list(filter(str.strip, _ENCLOSED.sub("x", text[: 2**24]).split("\n", 500)[:500]))
        delimiter = delimiter or (hint[1] if hint else _delimiter(sample))
        # Room for a trailing delimiter, or for a stray cell that the caller will name.
        width = max(_widths(sample, delimiter)) + 1
        check_limit(width - 1, MAX_COLUMNS, f"Columns in {path}", "Check its delimiter.")
        check_memory(8 * width * lines, f"Reading {path}", _SMALLER)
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
    return cells.fillna(""), delimiter


def _quotes_are_text(text: str, delimiter: str) -> bool:
    """Among the words of a vocabulary, a quote is one more. Corpora between tabs quote nothing."""
    if delimiter == " ":
        return '\n" ' in text
    return delimiter == "\t" and '"' in text and _RUNS_ON.match(text) is not None


def _delimiter(sample: list[str]) -> str:
    """Spaces separate only where nothing else does, and the rows have equally many words."""
    # A mark that some rows or the header lack belongs to the cells, as a comma does in a caption.
    lines = [line for line in sample if not line.startswith("# ")] or sample
    held = {mark: sum(mark in line for line in lines) for mark in "\t;,|"}
    marks = [mark for mark in held if held[mark] == max(held.values())]
    # Short and alike, since the library matches each distinct cell against slow patterns.
    shapes = re.sub(r"[^\t;,|\n]{24,}|://", "x", re.sub(r"\d+", "1", "\n".join(lines[:50])))
    from clevercsv import Sniffer  # slow to import

    dialect = Sniffer().detect(shapes[: 2**17], delimiters=marks)
    mark = (dialect and dialect.delimiter) or marks[0]
    if 2 * held[mark] > len(lines):
        return str(mark)
    words = _widths(sample[min(3, len(sample) // 2) : -1] or sample, " ")
    usual = median_low(words)
    return " " if usual > 1 and words.count(usual) >= 0.9 * len(words) else ","


def _widths(lines: list[str], delimiter: str) -> list[int]:
    return [len(line.split(None if delimiter == " " else delimiter)) for line in lines] or [1]
