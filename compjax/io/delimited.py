"""The cells of a CSV or TSV file, in whatever encoding and dialect it was saved."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import pandas as pd

from compjax.io.formats import reading
from compjax.limits import MAX_COLUMNS, MAX_ROWS, check_limit, check_memory
from compjax.messages import InputError

_DELIMITERS = "\t;,|"
_SAMPLE_CHARACTERS = 2**24
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """Every cell as text, indexed by its row as a spreadsheet shows it; and the delimiter."""
    check_memory(6 * path.stat().st_size, f"Reading {path}", "Save it as Parquet or .npy.")
    with reading(path, "text"):
        text = decode(path.read_bytes(), path).lstrip("\ufeff")
        text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
        lines = text.count("\n")
        check_limit(lines - 100, MAX_ROWS, f"Rows in {path}", "Save a sample of them.")
        # Excel's way to name the delimiter.
        hint = re.match(r'"?sep=(.)"?.*\n', text)
        text = text[hint.end() :] if hint else text
        sample = text[:_SAMPLE_CHARACTERS]
        delimiter = hint[1] if hint else max(_DELIMITERS, key=lambda d: _regularity(sample, d))
        # Room for a trailing delimiter, or for a stray cell that the caller will name.
        width = max(_widths(sample, delimiter), default=0) + 1
        check_limit(width - 1, MAX_COLUMNS, f"Columns in {path}", "Check its delimiter.")
        check_memory(8 * width * lines, f"Reading {path}", "Save it as Parquet or .npy.")
        try:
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
                chunksize=max(1000, 2**22 // width),
            )
            cells = pd.concat(list(chunks))
        except pd.errors.ParserError as error:
            raise InputError(
                f"{path} has a row with too many cells or an unclosed quote: {str(error).strip()}"
            ) from None
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    return cells.fillna(""), delimiter


def decode(raw: bytes, path: Path) -> str:
    encodings = [encoding for mark, encoding in _BOMS if raw.startswith(mark)][:1]
    head = raw[:4096]
    if not encodings and head.count(0) > len(head) // 8:
        encodings = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if encoding == "cp1252" and _mixed(raw):
            raise InputError(f"{path} mixes UTF-8 with another encoding. Save all of it as UTF-8.")
        if not re.search("[\x00-\x08]", text):
            return text
    raise InputError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252, nor another format that compjax "
        "reads (.npy, .npz, .safetensors, Parquet, .xlsx). Save it as one of those."
    )


def _mixed(raw: bytes) -> bool:
    """Whether some lines are UTF-8 beyond ASCII: one name would then be read in two ways."""
    return any(
        not line.isascii() and "\ufffd" not in line.decode(errors="replace")
        for line in raw.splitlines()
    )


def _widths(sample: str, delimiter: str) -> list[int]:
    rows = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
    widths: list[int] = []
    try:
        widths.extend(len(row) for row in islice(rows, 500) if row)
    except csv.Error:
        # A cell too long for this module, which the real parser may still take.
        widths.append(max(line.count(delimiter) for line in sample.split("\n")) + 1)
    return widths


def _regularity(sample: str, delimiter: str) -> float:
    """The share of rows that split into the commonest number of cells, if they split at all."""
    widths = _widths(sample, delimiter)
    split = Counter(width for width in widths if width > 1)
    regular = max(split.values(), default=0) / max(len(widths), 1)
    return regular if regular >= 0.25 else 0.1 * (delimiter == ",")
