"""Whatever the user passed as embeddings and labels, opened but not yet interpreted."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from compjax.inputs import ids, table_embeddings
from compjax.inputs.columns import resolve_name
from compjax.inputs.embeddings_file import (
    Declared,
    check_version,
    embeddings_key,
    loose_columns,
    read_declared,
)
from compjax.inputs.formats.arrays import StoredArray, as_array, held, is_saved_bfloat16, open_npy
from compjax.inputs.formats.containers import OPENERS
from compjax.inputs.formats.reading import identify
from compjax.inputs.formats.shards import find_shards, join_arrays, join_tables
from compjax.inputs.formats.tables import Table, is_table, read_table, table_of
from compjax.limits import MAX_CONCEPTS, MAX_DIM, MAX_JOBS, MAX_ROWS, check_limit
from compjax.messages import InputError, Notice, listing
from compjax.settings import Settings

_Contents = Table | StoredArray | dict[str, StoredArray]


@dataclass(eq=False)
class Sources:
    embeddings: np.ndarray
    """Real numbers, (rows, dim) or (rows, tokens, dim); perhaps mapped from a file."""
    source: str
    table: Table | None = None
    declared: Declared = field(default_factory=Declared)
    notices: list[Notice] = field(default_factory=list)
    id_column: str | None = None
    labelled: np.ndarray | None = None
    """Which rows have labels, where a join on ids left some without."""


class Layer(NamedTuple):
    """One slice of a larger array, with whatever its file holds beside it."""

    source: str
    contents: StoredArray | dict[str, StoredArray]


def open_sources(embeddings: Any, labels: Any, settings: Settings) -> Sources:
    sources = _open_embeddings(embeddings, settings, with_labels=labels is None)
    beside, rows = sources.table, len(sources.embeddings)
    sources.notices += beside.notices if beside else []
    if labels is not None:
        table = _open_labels(labels, settings, rows, sources.notices).without_blank_rows(rows)
        joined = ids.join(beside, table, settings.id, drop=settings.drop_missing)
        if len(joined.table.frame) != rows:
            raise _other_count(sources, table, joined.notices)
        sources.table, _, sources.id_column, sources.labelled = joined
        sources.notices += [*table.notices, *joined.notices]
    elif settings.id is not None and beside is not None:
        sources.id_column = resolve_name(settings.id, list(map(str, beside.frame)), beside.source)
    elif beside is None and not sources.declared.columns:
        raise InputError(
            f"There are no labels in {sources.source}. Give a table with a row for each "
            "embedding: --labels TABLE, or the second argument in Python."
        )
    return sources


def _other_count(sources: Sources, table: Table, doubts: tuple[Notice, ...]) -> InputError:
    rows, labels = len(sources.embeddings), len(table.frame)
    hints = ["They must match row for row, or both have ids.", *(d.message for d in doubts)]
    if labels == sources.embeddings.shape[-1]:
        hints.append("If the embeddings are in columns, transpose them.")
    if table.counted_from:
        hints.append(f"The header was read as: {listing(table.frame)}.")
        if 0 < labels - rows <= 3:
            first, last = (listing(table.frame.iloc[i]) for i in (0, -1))
            hints.append(f"Is the first row ({first}) or the last ({last}) no data?")
    return InputError(
        f"There are {rows:,} rows in {sources.source}, but {labels:,} in {table.source}. "
        + " ".join(hints)
    )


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


def _open_file(path: Path, rows: int | None = None) -> _Contents:
    kind = identify(path)
    if kind == "npy":
        return open_npy(path)
    return OPENERS[kind](path) if kind in OPENERS else read_table(path, kind, rows)


def _open_path(path: Path, notices: list[Notice], rows: int | None = None) -> _Contents:
    """A file, or the shards in a folder or of a pattern."""
    files = find_shards(path)
    if files is None or len(files) == 1:
        return _open_file(files[0] if files else path, rows)
    message = f"{len(files):,} shards of {path} were joined, {files[0].name} to {files[-1].name}."
    notices.append(Notice("shards", None, message))
    shards = {file: _open_file(file) for file in files}
    tables = {file: shard for file, shard in shards.items() if isinstance(shard, Table)}
    named = {file: shard for file, shard in shards.items() if isinstance(shard, dict)}
    lone = {file: {"": shard} for file, shard in shards.items() if isinstance(shard, StoredArray)}
    if len(shards) not in (len(tables), len(named), len(lone)):
        raise InputError(f"The shards of {path} are not all of one format. Save them alike.")
    if tables:
        return join_tables(tables, str(path))
    return join_arrays(named, str(path)) if named else join_arrays(lone, str(path))[""]


def _open(given: Any, notices: list[Notice]) -> tuple[str, _Contents]:
    if isinstance(given, str | os.PathLike):
        return str(Path(given)), _open_path(Path(given), notices)
    source = "the embeddings"
    contents = table_of(given, "the table") if is_table(given) else held(as_array(given, source))
    return source, contents


def layers_along(given: Any, axis: int, key: str | None) -> list[Layer]:
    """Of one array or file that holds several."""
    source, contents = _open(given, [])
    if isinstance(contents, Table):
        raise InputError(f"--layer-axis needs an array, and {source} is a table.")
    arrays = contents if isinstance(contents, dict) else {"": contents}
    name = embeddings_key(arrays, source, key) if isinstance(contents, dict) else ""
    shape = arrays[name].shape
    if len(shape) < 3 or not -len(shape) <= axis < len(shape) - 1 or axis == -1:
        raise InputError(
            f"The shape of {source} is {shape}, in which axis {axis} cannot be the layers. "
            "It takes an axis for layers, and one for rows, before the last one for the width."
        )
    check_limit(shape[axis], MAX_JOBS, f"Layers along axis {axis}", "Check --layer-axis.")
    stack = np.moveaxis(arrays[name].read(), axis, 0)
    return [
        Layer(f"{source}, layer {i}", arrays | {name: held(layer)} if name else held(layer))
        for i, layer in enumerate(stack)
    ]


def _open_embeddings(given: Any, settings: Settings, *, with_labels: bool) -> Sources:
    """Its table has what lies beside the embeddings: their labels, or else their ids."""
    notices: list[Notice] = []
    source, contents = given if isinstance(given, Layer) else _open(given, notices)
    if isinstance(contents, Table):
        sources = _from_table(contents, settings, with_labels)
    elif isinstance(contents, dict):
        sources = _from_arrays(contents, source, settings, with_labels)
    else:
        sources = _checked(contents, source, settings)
    sources.notices += notices
    return sources


def _from_arrays(
    arrays: dict[str, StoredArray], source: str, settings: Settings, with_labels: bool
) -> Sources:
    check_version(arrays, source)
    key = embeddings_key(arrays, source, settings.key)
    sources = _checked(arrays[key], source, settings)
    arrays = {name: array for name, array in arrays.items() if name != key}
    rows = len(sources.embeddings)
    sources.declared = declared = read_declared(arrays, source, rows, with_labels=with_labels)
    if not with_labels:
        sources.table = loose_columns(arrays, source, rows)
    elif not declared.concepts and not declared.continuous:
        rest = {k: array for k, array in arrays.items() if k not in (*declared.columns, "row_ids")}
        table = loose_columns(rest, source, rows)
        if table.frame.empty and table.notices:
            raise InputError(table.notices[0].message)
        sources.table = None if table.frame.empty else table
    return sources


def _from_table(table: Table, settings: Settings, with_labels: bool) -> Sources:
    table = table.without_blank_rows()
    columns = table_embeddings.embedding_columns(table, settings.key, has_labels=with_labels)
    array = table_embeddings.read_embeddings(table, columns)
    sources = _checked(held(array), table.source, settings)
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


def _open_labels(given: Any, settings: Settings, rows: int, notices: list[Notice]) -> Table:
    source = "the labels"
    if isinstance(given, str | os.PathLike):
        source, contents = str(Path(given)), _open_path(Path(given), notices, rows)
        if isinstance(contents, Table):
            return contents
        if isinstance(contents, dict) and len(contents) != 1:
            return loose_columns(contents, source, None)
        if isinstance(contents, dict):
            ((name, contents),) = contents.items()
            if rows in contents.shape and math.prod(contents.shape) == rows:
                return loose_columns({name: contents}, source, rows)
        given = contents.read()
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
