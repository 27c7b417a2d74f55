"""Embeddings inside a table: one column of lists, or a column for each number."""

import re
from collections import Counter, defaultdict
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from compjax.inputs.formats.arrays import StoredArray, as_array
from compjax.inputs.formats.numbers import column_numbers
from compjax.inputs.formats.table import Table
from compjax.limits import MAX_DIM, check_limit
from compjax.messages import InputError, listing

EMPTY_CELLS = ("", "nan", "<na>", "none")
# numpy.savetxt writes its header as a comment.
_NUMBERED = re.compile(r"(?:# )?(?P<prefix>.{0,200}?)(?P<number>\d{1,9})")
# As Python, NumPy and PyTorch print a vector, and the types round its numbers.
_OPENING = re.compile(r"\s*((array|tensor|Array)\(\s*)?\[")
_PRINTED = re.compile(r"\s*(?:\w+\(\s*)?\[(\[[^][]*\]|[^][]*)\](?:,[^][]*\)|\))?\s*")
_TYPES = re.compile(r"(?:np|numpy)\.\w+\(|tensor\(|[)[\],]")


def embedding_candidates(table: Table) -> dict[str, list[str]]:
    """The columns of each thing that could be embeddings, by its name or prefix."""
    candidates = {}
    numbered: dict[str, dict[int, str]] = defaultdict(dict)
    for name in map(str, table.frame):
        match = _NUMBERED.fullmatch(name)
        if _holds_vectors(table.frame[name]):
            candidates[name] = [name]
        elif match and match["prefix"] != "Unnamed: ":
            numbered[match["prefix"]][int(match["number"])] = name
    for prefix, names in numbered.items():
        if len(names) > 1:
            candidates[prefix] = [names[number] for number in sorted(names)]
    return candidates


def numbered_columns(names: list[str]) -> set[str]:
    """Those of these names that belong to a numbered series, as e0 and e1 do."""
    matches = [match for match in map(_NUMBERED.fullmatch, names) if match]
    lengths = Counter(match["prefix"] for match in matches)
    return {match[0] for match in matches if lengths[match["prefix"]] > 1}


def looks_measured(table: Table, columns: list[str]) -> bool:
    """Whether columns hold vectors or fractions, not codes such as attr_1, attr_2."""
    if len(columns) == 1:
        return True
    head = (table.frame[name].head(100) for name in columns[:20])
    numbers = np.concatenate([column_numbers(part, table.decimal, table.source) for part in head])
    return bool(np.any(numbers[np.isfinite(numbers)] % 1 != 0))


def read_embeddings(table: Table, columns: list[str]) -> np.ndarray:
    """These columns as one array. An empty cell gives NaN, and other text is refused."""
    check_limit(len(columns), MAX_DIM, f"Columns in {table.source}", "Reduce the width first.")
    if len(columns) == 1 and _holds_vectors(table.frame[columns[0]]):
        return _stack_vectors(table, columns[0])
    parts = []
    for name in columns:
        series = table.frame[name]
        numbers = column_numbers(series, table.decimal, f"{table.source}, column {name!r}")
        for row in np.flatnonzero(np.isnan(numbers)).tolist():
            # An empty cell may lie in a row that is dropped later; the check for NaN waits.
            if str(series.iloc[row]).strip().lower() not in EMPTY_CELLS:
                raise InputError(
                    f"{table.place(row, name)}: {listing([series.iloc[row]])!r} is no number."
                )
        parts.append(numbers)
    return np.stack(parts, axis=1) if parts else np.empty((len(table.frame), 0))


def have_gaps(columns: list[str]) -> bool:
    """Whether numbers are missing between the first column and the last."""
    matches = filter(None, map(_NUMBERED.fullmatch, columns))
    numbers = [int(match["number"]) for match in matches]
    return max(numbers) - min(numbers) >= len(numbers)


def list_columns(table: Table) -> dict[str, StoredArray]:
    """Each column of lists of numbers, as an array of all rows."""
    arrays = {}
    for name in map(str, table.frame):
        column = table.frame[name]
        if _holds_vectors(column) or _holds_flags(column):
            shape = (len(column), *_vector(column.iloc[0], table, 0, name).shape)
            arrays[name] = StoredArray(shape, partial(_stack_vectors, table, name))
    return arrays


def _holds_vectors(series: pd.Series) -> bool:
    """Whether most of the first rows do. A faulty one then gets a message of its own."""
    present = series.head(20).dropna().head(3).tolist()
    return 2 * sum(map(_is_vector, present)) > len(present)


def _holds_flags(series: pd.Series) -> bool:
    first = series.iloc[0]
    return isinstance(first, list | np.ndarray) and as_array(first, "a list").dtype == bool


def _is_vector(entry: object) -> bool:
    if isinstance(entry, str):
        opening = _OPENING.match(entry)
        if opening is None:
            return False
        first_number = entry[opening.end() : opening.end() + len("np.float32(")]
        return any(map(str.isdigit, first_number))
    if pd.api.types.is_scalar(entry) or isinstance(entry, dict):
        return False
    return as_array(entry, "a list").dtype.kind in "fiuV"


def _stack_vectors(table: Table, name: str) -> np.ndarray:
    series = table.frame[name]
    if isinstance(series.dtype, pd.ArrowDtype):
        lists = pa.array(series)
        lengths = np.asarray(pc.fill_null(pc.list_value_length(lists), 0))
        numbers = pc.list_flatten(lists)
        if not pa.types.is_nested(numbers.type) and np.all(lengths == lengths[0]):
            return np.asarray(numbers).reshape(len(series), lengths[0])
    vectors = [_vector(entry, table, row, name) for row, entry in enumerate(series)]
    for row, vector in enumerate(vectors):
        if not vector.size:
            raise InputError(f"{table.place(row, name)} is empty. Every row needs an embedding.")
        if vector.shape != vectors[0].shape:
            raise InputError(
                f"{table.place(row, name)} holds {vector.size:,} numbers, and the first row "
                f"{vectors[0].size:,}. All rows need embeddings of one shape."
            )
    return np.stack(vectors)


def _vector(entry: object, table: Table, row: int, name: str) -> np.ndarray:
    if pd.api.types.is_scalar(entry) and not isinstance(entry, str):
        return np.empty(0)
    if not isinstance(entry, str):
        vector = as_array(entry, table.place(row, name))
        if vector.dtype.kind in "OSU" and not all(isinstance(x, Real) for x in vector.flat):
            raise InputError(f"{table.place(row, name)} holds a null or text among its numbers.")
        return vector
    if "..." in entry or "…" in entry:
        raise InputError(
            f"{table.place(row, name)} was shortened with '...' when it was saved, so most of its "
            "numbers are lost. Save the table as Parquet."
        )
    printed = _PRINTED.fullmatch(entry)
    try:
        if entry.strip() and not printed:
            raise ValueError("it does not stand in square brackets")
        return np.array(_TYPES.sub(" ", printed[1]).split() if printed else [], float)
    except ValueError as error:
        raise InputError(
            f"{table.place(row, name)} is no list of numbers: {str(error)[:100]}."
        ) from None
