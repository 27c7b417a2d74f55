"""Whatever the user passed as embeddings and labels, opened but not yet interpreted."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from compjax.io import table_embeddings
from compjax.io.arrays import (
    StoredArray,
    as_array,
    is_saved_bfloat16,
    open_npy,
    open_npz,
    open_safetensors,
)
from compjax.io.embeddings_file import Declared, check_version, embeddings_key, read_declared
from compjax.io.formats import identify
from compjax.io.tables import Table, is_table, read_table, table_of
from compjax.limits import MAX_CONCEPTS, MAX_DIM, MAX_ROWS, check_limit
from compjax.messages import InputError, Notice, listing
from compjax.settings import Settings


@dataclass(eq=False)
class Sources:
    embeddings: np.ndarray
    """Real numbers, (rows, dim) or (rows, tokens, dim); perhaps mapped from a file."""
    source: str
    table: Table | None = None
    declared: Declared = field(default_factory=Declared)
    notices: list[Notice] = field(default_factory=list)


def open_sources(embeddings: Any, labels: Any, settings: Settings) -> Sources:
    sources = _open_embeddings(embeddings, settings, with_labels=labels is None)
    rows = len(sources.embeddings)
    if labels is not None:
        sources.table = table = _open_labels(labels, settings).without_blank_rows(rows)
        if len(table.frame) != rows:
            hint = "They must match row for row."
            if table.counted_from:
                hint += f" The header was read as: {listing(table.frame)}."
                if 0 < len(table.frame) - rows <= 3:
                    first, last = (listing(table.frame.iloc[i]) for i in (0, -1))
                    hint += f" Is the first row ({first}) or the last ({last}) no data?"
            raise InputError(
                f"There are {rows:,} rows in {sources.source}, but {len(table.frame):,} in "
                f"{table.source}. {hint}"
            )
    if sources.table is not None:
        sources.notices += sources.table.notices
    elif not sources.declared.columns:
        raise InputError(
            f"There are no labels in {sources.source}. Give a table with a row for each "
            "embedding: --labels TABLE, or the second argument in Python."
        )
    return sources


def read_masks(masks: Any, rows: int) -> np.ndarray:
    source = "supports_from"
    if isinstance(masks, str | os.PathLike):
        source = os.fspath(masks)
        if identify(Path(masks)) != "npy":
            raise InputError(f"--supports-from takes a .npy file, and {source} is none.")
        masks = open_npy(Path(masks)).read()
    array = np.atleast_2d(as_array(masks, source))
    if array.ndim != 2 or array.shape[1] != rows or not len(array):
        raise InputError(
            f"The masks in {source} have shape {array.shape}. They need shape (supports, {rows}): "
            "one entry for each row of the embeddings."
        )
    if array.dtype != bool and (array.dtype.kind not in "iuf" or not np.isin(array, (0, 1)).all()):
        raise InputError(f"The masks in {source} must be True or False, not indices or weights.")
    return array.astype(bool, copy=False)


def _open_embeddings(given: Any, settings: Settings, *, with_labels: bool) -> Sources:
    if not isinstance(given, str | os.PathLike):
        source = "the embeddings"
        if is_table(given):
            return _from_table(table_of(given, "the table"), settings, with_labels)
        array = as_array(given, source)
        return _checked(StoredArray(array.shape, lambda: array), source, settings)
    path = Path(given)
    kind, source = identify(path), str(path)
    if kind == "npy":
        return _checked(open_npy(path), source, settings)
    if kind not in ("npz", "safetensors"):
        return _from_table(read_table(path, kind), settings, with_labels)
    arrays = open_npz(path) if kind == "npz" else open_safetensors(path)
    check_version(arrays, source)
    key = embeddings_key(arrays, source, settings.key)
    sources = _checked(arrays.pop(key), source, settings)
    rows = len(sources.embeddings)
    sources.declared = read_declared(arrays, source, rows, with_labels=with_labels)
    return sources


def _from_table(table: Table, settings: Settings, with_labels: bool) -> Sources:
    table = table.without_blank_rows()
    columns = table_embeddings.embedding_columns(table, settings.key, has_labels=with_labels)
    array = table_embeddings.read_embeddings(table, columns)
    sources = _checked(StoredArray(array.shape, lambda: array), table.source, settings)
    if with_labels:
        sources.table = replace(table, frame=table.frame.drop(columns=columns))
    return sources


def _checked(stored: StoredArray, source: str, settings: Settings) -> Sources:
    """Read an array of embeddings, once its shape is known to be sane."""
    shape = stored.shape
    inner = [length for length in shape[1:] if length != 1] or [1]
    if len(shape) < 2 or len(inner) > 2 or shape[0] < 2 or 0 in shape:
        if not shape:
            stored.read()  # A pickled dict has this shape, and a message of its own.
        raise InputError(
            f"The shape of {source} is {shape}. Embeddings need shape (rows, dim), with two rows "
            "or more."
        )
    check_limit(shape[0], MAX_ROWS, f"Rows in {source}", "Save a sample of them.")
    check_limit(inner[-1], MAX_DIM, f"Columns in {source}", "Reduce the width first.")
    if len(inner) == 2 and settings.token_pool is None:
        raise InputError(
            f"The shape of {source} is {shape}: {inner[0]} vectors for each row. If they are "
            "tokens, pool them with --token-pool mean, or take the first with --token-pool 0. "
            "If they are layers, pick one with --token-pool INDEX."
        )
    array, notices = stored.read(), []
    if is_saved_bfloat16(array):
        array = array.view(ml_dtypes.bfloat16)
        message = (
            f"{source} has lost its type, as bfloat16 does in numpy.save. It was read as that."
        )
        notices.append(Notice("bfloat16", None, message))
    if array.dtype.kind not in "biuf" and array.dtype.type.__module__ != "ml_dtypes":
        raise InputError(f"The type of {source} is {array.dtype}. Embeddings need real numbers.")
    return Sources(array.reshape(shape[0], *inner), source, notices=notices)


def _open_labels(given: Any, settings: Settings) -> Table:
    source = "the labels"
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        kind, source = identify(path), str(path)
        if kind in ("npz", "safetensors"):
            raise InputError(f"{source} is no label table. Give CSV, TSV, .xlsx or Parquet.")
        if kind != "npy":
            return read_table(path, kind)
        given = open_npy(path).read()
    if is_table(given):
        return table_of(given, source)
    array = as_array(given, source)
    if array.dtype.names:
        return table_of({name: array[name] for name in array.dtype.names}, source)
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"The shape of {source} is {array.shape}. Give a DataFrame, a dict of columns, or an "
            "array of shape (rows, concepts)."
        )
    columns = array.reshape(len(array), -1).T
    check_limit(len(columns), MAX_CONCEPTS, f"Columns in {source}", "Are they the embeddings?")
    names = [f"concept_{i}" for i in range(len(columns))]
    chosen = list(settings.concepts or ())
    if len(chosen) == len(names) and not set(chosen) & set(names):
        names = chosen
    return table_of(dict(zip(names, columns, strict=True)), source)
