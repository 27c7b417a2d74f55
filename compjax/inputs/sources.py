"""Whatever the user passed as embeddings, labels and masks, opened but not yet interpreted."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import ml_dtypes
import numpy as np

from compjax.inputs import ids, table_embeddings
from compjax.inputs.columns import resolve_name
from compjax.inputs.embeddings_file import Declared, check_version, read_declared
from compjax.inputs.formats.arrays import StoredArray, as_array, held, is_saved_bfloat16, open_npy
from compjax.inputs.formats.header import Expected
from compjax.inputs.formats.reading import identify
from compjax.inputs.formats.table import Table, is_table, table_of
from compjax.inputs.named_arrays import embeddings_key, loose_columns
from compjax.inputs.opening import Opened, open_embeddings, open_path
from compjax.limits import MAX_CONCEPTS, MAX_DIM, MAX_JOBS, MAX_ROWS, check_limit
from compjax.messages import InputError, Notice, listing
from compjax.settings import Settings


@dataclass(eq=False)
class Sources:
    embeddings: np.ndarray
    """Real numbers, (rows, dim) or (rows, tokens, dim); perhaps mapped from a file."""
    source: str
    table: Table | None = None
    """The labels, with a row for each embedding."""
    declared: Declared = field(default_factory=Declared)
    notices: list[Notice] = field(default_factory=list)
    id_column: str | None = None
    labelled: np.ndarray | None = None
    """Which rows have labels, where a join on ids left some without."""
    unused: dict[str, str] = field(default_factory=dict)
    """A message for each option that was given, and that has nothing to act on."""


def open_sources(embeddings: object, labels: object, settings: Settings) -> Sources:
    """Open the embeddings, and pair each with its labels. These are beside them if None."""
    sources = _embeddings_in(open_embeddings(embeddings), settings, with_labels=labels is None)
    beside = sources.table
    if beside:
        sources.notices += beside.notices
    if labels is not None:
        _join_labels(sources, labels, settings)
    elif beside is None and not sources.declared.columns:
        raise InputError(
            f"There are no labels in {sources.source}. Give a table with a row for each "
            "embedding: --labels TABLE, or the second argument in Python."
        )
    elif settings.id is not None and beside is not None:
        sources.id_column = resolve_name(settings.id, list(map(str, beside.frame)), beside.source)
    elif settings.id is not None:
        sources.unused["id"] = (
            f"--id names a column of a label table, and {sources.source} has its own labels. "
            "Leave it out, or give a table with --labels."
        )
    if labels is None and settings.pair_by != "auto":
        sources.unused["pair_by"] = (
            f"--pair-by needs a table given with --labels, and {sources.source} has its own "
            "labels. Leave it out."
        )
    return sources


def layers_along(given: object, axis: int, key: str | None) -> list[Opened]:
    """The slices of an array that holds several layers, each with what its file holds beside it."""
    source, contents, _ = open_embeddings(given)
    if isinstance(contents, Table):
        raise InputError(f"--layer-axis needs an array, and {source} is a table.")
    if isinstance(contents, dict):
        name = embeddings_key(contents, source, key)
        layers = _slices(contents[name], axis, source)
        return [Opened(f"{source}, layer {i}", contents | {name: s}) for i, s in enumerate(layers)]
    layers = _slices(contents, axis, source)
    return [Opened(f"{source}, layer {i}", layer) for i, layer in enumerate(layers)]


def read_masks(masks: object, rows: int) -> np.ndarray:
    """Boolean (supports, rows) masks, from a .npy file or an array."""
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


def _slices(stored: StoredArray, axis: int, source: str) -> list[StoredArray]:
    shape = stored.shape
    axes = len(shape)
    if axes < 3 or not -axes <= axis < axes or axis % axes == axes - 1:
        raise InputError(
            f"The shape of {source} is {shape}, in which axis {axis} cannot be the layers. "
            "It takes an axis for layers, and one for rows, before the last one for the width."
        )
    check_limit(shape[axis], MAX_JOBS, f"Layers along axis {axis}", "Check --layer-axis.")
    return [held(layer) for layer in np.moveaxis(stored.read(), axis, 0)]


def _embeddings_in(opened: Opened, settings: Settings, *, with_labels: bool) -> Sources:
    """Read the embeddings. The table has what lies beside them: their labels, or else their ids."""
    source, contents = opened.source, opened.contents
    if isinstance(contents, Table):
        sources = _from_table(contents, settings, with_labels)
    elif isinstance(contents, dict):
        sources = _from_arrays(contents, source, settings, with_labels)
    else:
        sources = _from_array(contents, source, settings)
        if settings.key is not None:
            sources.unused["key"] = (
                f"--key picks among named arrays or columns, and there is only one array in "
                f"{source}. Leave it out."
            )
    sources.notices += opened.notices
    return sources


def _from_table(table: Table, settings: Settings, with_labels: bool) -> Sources:
    table = table.without_blank_rows()
    columns = table_embeddings.embedding_columns(table, settings.key, has_labels=with_labels)
    array = table_embeddings.read_embeddings(table, columns)
    sources = _from_array(held(array), table.source, settings)
    sources.table = replace(table, frame=table.frame.drop(columns=columns))
    return sources


def _from_arrays(
    arrays: dict[str, StoredArray], source: str, settings: Settings, with_labels: bool
) -> Sources:
    check_version(arrays, source)
    key = embeddings_key(arrays, source, settings.key)
    sources = _from_array(arrays[key], source, settings)
    rows = len(sources.embeddings)
    beside = {name: array for name, array in arrays.items() if name != key}
    declared = read_declared(beside, source, rows, with_labels=with_labels)
    sources.declared = declared
    if not with_labels:
        sources.table = loose_columns(beside, source, rows)
    elif not declared.concepts and not declared.continuous:
        # The file does not say which arrays are labels, so any may be.
        spoken_for = {*declared.columns, "row_ids"}
        rest = {name: array for name, array in beside.items() if name not in spoken_for}
        table = loose_columns(rest, source, rows)
        if not table.frame.empty:
            sources.table = table
        elif table.notices:
            raise InputError(table.notices[0].message)
    return sources


def _from_array(stored: StoredArray, source: str, settings: Settings) -> Sources:
    """Read an array of embeddings, once its shape is known to be sane."""
    row_shape = _row_shape(stored, source)
    if len(row_shape) == 2 and settings.token_pool is None:
        raise InputError(
            f"The shape of {source} is {stored.shape}: {row_shape[0]} vectors for each row. If "
            "they are tokens, pool them with --token-pool mean, or take the first with "
            "--token-pool 0. If they are layers, pick one with --token-pool INDEX."
        )
    array = stored.read()
    notices = []
    if is_saved_bfloat16(array):
        array = array.view(ml_dtypes.bfloat16)
        message = (
            f"{source} has lost its type, as bfloat16 does in numpy.save. It was read as that."
        )
        notices.append(Notice("bfloat16", None, message))
    if array.dtype.kind not in "biuf" and array.dtype.type.__module__ != "ml_dtypes":
        raise InputError(f"The type of {source} is {array.dtype}. Embeddings need real numbers.")
    sources = Sources(array.reshape(stored.shape[0], *row_shape), source, notices=notices)
    if settings.token_pool is not None and len(stored.shape) == 2:
        sources.unused["token_pool"] = (
            f"--token-pool needs embeddings of shape (rows, tokens, dim), and the shape of "
            f"{source} is {stored.shape}. Leave it out."
        )
    return sources


def _row_shape(stored: StoredArray, source: str) -> list[int]:
    """The shape of one row, (dim) or (tokens, dim), without any axes of length 1."""
    shape = stored.shape
    if not shape:
        stored.read()  # A pickled dict has this shape, and a message of its own.
    row_shape = [length for length in shape[1:] if length != 1] or [1]
    if len(shape) < 2 or len(row_shape) > 2 or shape[0] < 2 or 0 in shape:
        raise InputError(
            f"The shape of {source} is {shape}. Embeddings need shape (rows, dim), with two rows "
            "or more."
        )
    check_limit(shape[0], MAX_ROWS, f"Rows in {source}", "Save a sample of them.")
    check_limit(row_shape[-1], MAX_DIM, f"Columns in {source}", "Reduce the width first.")
    return row_shape


def _join_labels(sources: Sources, labels: object, settings: Settings) -> None:
    """Put these labels in the place of the table that lay beside the embeddings."""
    rows = len(sources.embeddings)
    if isinstance(labels, str | os.PathLike):
        opened = open_path(Path(labels), Expected(labels=True, rows=rows))
        sources.notices += opened.notices
        table = _labels_in_file(opened, rows, settings)
    elif is_table(labels):
        table = table_of(labels, "the labels")
    else:
        table = _labels_in_array(as_array(labels, "the labels"), "the labels", settings)
    table = table.without_blank_rows(rows)
    joined = ids.join(sources.table, table, settings)
    if len(joined.table.frame) != rows:
        raise _other_count(sources, table)
    sources.table = joined.table
    sources.id_column = joined.column
    sources.labelled = joined.labelled
    sources.notices += [*table.notices, *joined.notices]


def _labels_in_file(opened: Opened, rows: int, settings: Settings) -> Table:
    source, contents = opened.source, opened.contents
    if isinstance(contents, Table):
        return contents
    if isinstance(contents, StoredArray):
        return _labels_in_array(contents.read(), source, settings)
    if len(contents) != 1:
        return loose_columns(contents, source, None)
    (only,) = contents.values()
    is_one_column = rows in only.shape and math.prod(only.shape) == rows
    if is_one_column:
        return loose_columns(contents, source, rows)
    return _labels_in_array(only.read(), source, settings)


def _labels_in_array(array: np.ndarray, source: str, settings: Settings) -> Table:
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
    # An array's columns have no names, so --concepts may give them some.
    chosen = list(settings.concepts or ())
    if len(chosen) == len(names) and set(chosen).isdisjoint(names):
        names = chosen
    return table_of(dict(zip(names, columns, strict=True)), source)


def _other_count(sources: Sources, table: Table) -> InputError:
    """The error for labels and embeddings that differ in number, with the likely causes."""
    rows = len(sources.embeddings)
    label_rows = len(table.frame)
    hints = ["They must match row for row, or both have ids."]
    if label_rows == sources.embeddings.shape[-1]:
        hints.append("If the embeddings are in columns, transpose them.")
    if table.is_text:
        hints.append(f"The header was read as: {listing(table.frame)}.")
        if 0 < label_rows - rows <= 3:
            first = listing(table.frame.iloc[0])
            last = listing(table.frame.iloc[-1])
            hints.append(f"Is the first row ({first}) or the last ({last}) no data?")
    return InputError(
        f"There are {rows:,} rows in {sources.source}, but {label_rows:,} in {table.source}. "
        + " ".join(hints)
    )
