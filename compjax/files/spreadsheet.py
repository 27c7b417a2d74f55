"""CSV files in which a user's text stays text, in a spreadsheet and on the way back."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from pyarrow import csv

# An apostrophe is escaped too, so that removing one always restores the text.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?(E[+-]\d+)?$)[=+\-@\t\r']")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    safe = table.rename(columns=_escape)
    for name in safe:
        if not pd.api.types.is_numeric_dtype(safe[name]):
            escaped = {text: _escape(str(text)) for text in safe[name].dropna().unique()}
            # Mapping makes an object of every entry, which a long table feels.
            if any(text != new for text, new in escaped.items()):
                safe[name] = safe[name].map(escaped)
    safe.to_csv(path, index=False, encoding="utf-8", lineterminator="\n")


def read_csv(path: Path, is_text: Callable[[int, str], bool]) -> pd.DataFrame:
    names = list(map(str, pd.read_csv(path, nrows=0)))
    texts = [name for position, name in enumerate(names) if is_text(position, name)]
    # Arrow's parser gives back every float to the last bit.
    columns = csv.read_csv(
        path,
        parse_options=csv.ParseOptions(newlines_in_values=True),
        convert_options=csv.ConvertOptions(
            column_types=dict.fromkeys(texts, "string"), null_values=[""]
        ),
    )
    empty = [column.name for column in columns.schema if column.type == "null"]
    table: pd.DataFrame = columns.to_pandas().astype(dict.fromkeys(empty, float))
    for name in texts:
        table[name] = table[name].str.removeprefix("'")
    return table.rename(columns=lambda name: name.removeprefix("'"))


def count_rows(path: Path) -> int:
    """Block by block, so that a long table needs no memory."""
    with csv.open_csv(
        path,
        csv.ReadOptions(autogenerate_column_names=True),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(include_columns=["f0"], column_types={"f0": "string"}),
    ) as blocks:
        return int(sum(block.num_rows for block in blocks)) - 1


def _escape(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text
