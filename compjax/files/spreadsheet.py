"""CSV files in which a user's text stays text, in a spreadsheet and on the way back."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from pyarrow import csv

# What a spreadsheet would run as a formula, which a negative number is not. An apostrophe is
# escaped too, so that removing one always restores the text, and so is a byte-order mark.
_NEEDS_ESCAPE = re.compile(r"(?!-\d+(\.\d+)?(E[+-]\d+)?$)[=+\-@\t\r'\ufeff]")
_PARSING = csv.ParseOptions(newlines_in_values=True)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table, with an apostrophe before each text that would be taken for a formula."""
    safe = table.rename(columns=_escaped)
    texts = list(safe.columns)
    for name in safe:
        if pd.api.types.is_numeric_dtype(safe[name]):
            continue
        escapes = {text: _escaped(str(text)) for text in safe[name].dropna().unique()}
        texts += escapes.values()
        # Mapping makes an object of every entry, which a long table feels.
        if any(text != escaped for text, escaped in escapes.items()):
            safe[name] = safe[name].map(escapes)
    # The writer puts quotes round a carriage return only if it ends lines with one.
    line_end = "\r\n" if any("\r" in text for text in texts) else "\n"
    safe.to_csv(path, index=False, encoding="utf-8", lineterminator=line_end)


def read_csv(path: Path, is_text: Callable[[int, str], bool]) -> pd.DataFrame:
    """Read what `write_csv` wrote. `is_text` is asked with each column's position and name."""
    with csv.open_csv(path, parse_options=_PARSING) as blocks:
        names = blocks.schema.names
    texts = [name for position, name in enumerate(names) if is_text(position, name)]
    types = csv.ConvertOptions(column_types=dict.fromkeys(texts, "string"), null_values=[""])
    # Arrow's parser gives back every float to the last bit.
    columns = csv.read_csv(path, parse_options=_PARSING, convert_options=types)
    empty = [column.name for column in columns.schema if column.type == "null"]
    table: pd.DataFrame = columns.to_pandas().astype(dict.fromkeys(empty, float))
    for name in texts:
        table[name] = table[name].str.removeprefix("'")
    return table.rename(columns=lambda name: name.removeprefix("'"))


def count_rows(path: Path) -> int:
    """Count the rows below the header, block by block, so that a long table needs no memory."""
    first_column = csv.ConvertOptions(include_columns=["f0"], column_types={"f0": "string"})
    header_as_row = csv.ReadOptions(autogenerate_column_names=True)
    with csv.open_csv(path, header_as_row, _PARSING, first_column) as blocks:
        return int(sum(block.num_rows for block in blocks)) - 1


def unescaped(text: str) -> str:
    """Undo `write_csv`'s escape, in a table that anyone may have written.

    Two apostrophes alone stay as they are: they are a closing quote in tagged text.
    """
    if text.startswith("'") and text != "''" and _NEEDS_ESCAPE.match(text, 1):
        return text[1:]
    return text


def _escaped(text: str) -> str:
    return "'" + text if _NEEDS_ESCAPE.match(text) else text
