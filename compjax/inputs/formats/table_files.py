"""Tables in files: text, Excel, Parquet, Arrow and JSON Lines."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from compjax.inputs.formats import annotated, hugging_face
from compjax.inputs.formats.compressed import table_bytes
from compjax.inputs.formats.extras import is_instance
from compjax.inputs.formats.header import Expected
from compjax.inputs.formats.reading import TABLE_FORMATS, Format, identify, reading
from compjax.inputs.formats.sheets import read_delimited, read_workbook
from compjax.inputs.formats.table import Table, is_table, table_of
from compjax.inputs.formats.text import decoded
from compjax.limits import MAX_COLUMNS, MAX_ROWS, check_limit, check_memory
from compjax.messages import InputError


def read_table(path: Path, kind: Format, expected: Expected) -> Table:
    """Read a file of one of the `TABLE_FORMATS`."""
    if kind == "xlsx":
        return read_workbook(path, expected)
    if kind == "text":
        return read_delimited(path, expected)
    if kind == "jsonl":
        return _json_lines(path)
    with reading(path, kind.title()):
        table = _parquet(path) if kind == "parquet" else _arrow(path)
        _check_size(table.num_rows, table.num_columns, path)
        table.validate(full=True)
        return replace(table_of(table, str(path)), row_names=None)


def read_saved_dataset(path: Path) -> Table:
    """Read a folder that Hugging Face's `save_to_disk` wrote."""
    dataset = hugging_face.load_dataset(path)
    with reading(path, "a Hugging Face data set"):
        return table_of(dataset, str(path))


def is_label_table(given: object) -> bool:
    """Whether this is a table and no more, as a file or in memory."""
    if isinstance(given, str | os.PathLike):
        if Path(given).is_dir():
            return hugging_face.is_saved_dataset(Path(given))
        return Path(given).is_file() and identify(Path(given)) in TABLE_FORMATS
    return is_table(given)


def read_label_table(given: object) -> Table:
    """Read labels that come without embeddings, from a file or from a table in memory."""
    if is_table(given):
        return table_of(given, "the labels")
    if is_instance(given, "anndata", "AnnData"):
        return annotated.of_anndata(given).table
    if not isinstance(given, str | os.PathLike):
        raise InputError("Give the labels as a file, a DataFrame or a dict of columns.")
    path = Path(given)
    if path.is_dir() and hugging_face.is_saved_dataset(path):
        return read_saved_dataset(path)
    if path.is_dir() and annotated.is_zarr(path):
        return annotated.open_anndata(path).table
    kind = identify(path)
    if kind == "hdf5" and annotated.is_h5ad(path):
        return annotated.open_anndata(path).table
    if kind not in TABLE_FORMATS:
        raise InputError(
            f"{path} is no table. Give one as CSV, TSV, .xlsx, Parquet, Arrow or JSON Lines."
        )
    return read_table(path, kind, Expected(labels=True)).without_blank_rows()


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
    """Read Arrow's file format, which Feather is, or its stream format, which Hugging Face uses."""
    check_memory(2 * path.stat().st_size, f"Reading {path}", "Save a sample of its rows.")
    contents = path.read_bytes()
    reader = pa.ipc.open_file if contents.startswith(b"ARROW1") else pa.ipc.open_stream
    return reader(contents).read_all()


def _json_lines(path: Path) -> Table:
    """Read with Python's parser, which takes the NaN that Python writes, and text among numbers."""

    def record(line: str, number: int) -> dict[str, object]:
        try:
            return {key: _packed(entry) for key, entry in json.loads(line).items()}
        except (ValueError, AttributeError) as error:
            cause = getattr(error, "msg", error)
            raise InputError(
                f"{path}, line {number}: it is not one JSON object ({cause}). JSON Lines has one "
                "on each line. Mend it, or copy it again if it is cut off."
            ) from None

    with reading(path, "JSON Lines"):
        lines = decoded(table_bytes(path, copies=5), path).split("\n")
        _check_size(len(lines) - 1, 0, path)
        records = {i: record(line, i) for i, line in enumerate(lines, 1) if line.strip()}
        if len(records) < 2:
            raise InputError(f"{path} holds one JSON object. Save one for each row, on its line.")
        table = table_of(pd.json_normalize(list(records.values())), str(path))
    line_numbers = list(records)
    return Table(table.frame.set_axis(line_numbers), str(path), is_text=True)


def _packed(entry: object) -> object:
    """A list of numbers as an array, which takes a quarter of the memory and needs no sweeping."""
    if isinstance(entry, list) and set(map(type, entry)) in ({float}, {float, int}):
        return np.array(entry, float)
    return entry
