"""The embeddings in a table, an array or named arrays, and what lies beside them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np

from compjax.inputs import table_embeddings, tokens
from compjax.inputs.embeddings_file import Declared, check_version, read_declared
from compjax.inputs.feature_columns import embedding_columns
from compjax.inputs.formats.annotated import Annotated
from compjax.inputs.formats.arrays import Arrays, StoredArray, held, is_saved_bfloat16
from compjax.inputs.formats.sparse import SparseRows
from compjax.inputs.formats.table import Table
from compjax.inputs.named_arrays import embeddings_key, loose_columns, why_unused
from compjax.limits import MAX_DIM, MAX_ROWS, MAX_SPARSE_DIM, check_limit
from compjax.messages import InputError, Notice
from compjax.numerics.features import UsedColumns
from compjax.settings import Settings


@dataclass(eq=False)
class Sources:
    embeddings: np.ndarray | SparseRows
    """Real numbers, (rows, dim) or (rows, tokens, dim); perhaps mapped from a file."""
    source: str
    token_mask: np.ndarray | None = None
    """Which tokens are real, where some are padding."""
    feature_names: list[str] = field(default_factory=list)
    """The name of each column, where a table gives them."""
    table: Table | None = None
    """The labels, with a row for each embedding."""
    declared: Declared = field(default_factory=Declared)
    notices: list[Notice] = field(default_factory=list)
    id_column: str | None = None
    labelled: np.ndarray | None = None
    """Which rows have labels, where a join on ids left some without."""
    left_out: dict[str, str] = field(default_factory=dict)
    """All in the files that is neither the embeddings nor in `table`, each with its reason."""
    unused: dict[str, str] = field(default_factory=dict)
    """A message for each option that was given, and that has nothing to act on."""

    @property
    def columns(self) -> UsedColumns | None:
        """Which of the user's columns `embeddings` has, unless it has them all."""
        if not isinstance(self.embeddings, SparseRows):
            return None
        columns = self.embeddings.columns
        return columns if len(columns.positions) < columns.width else None


def from_table(table: Table, settings: Settings, labels: Table | None) -> Sources:
    """Read the embeddings in a table. `labels` are those that the user gave apart from it."""
    columns = embedding_columns(table, settings.key, labels)
    array = table_embeddings.read_embeddings(table, columns)
    rest = replace(table, frame=table.frame.drop(columns=columns))
    sources = from_array(held(array), table.source, settings)
    if array.shape[1:] == (len(columns),):
        sources.feature_names = columns
    if sources.embeddings.ndim == 3:
        used = _take_mask(sources, table_embeddings.list_columns(rest), settings)
        rest = replace(rest, frame=rest.frame.drop(columns=used))
    sources.table = rest
    return sources


def from_annotated(annotated: Annotated, source: str, settings: Settings) -> Sources:
    """Read one of the matrices that a table of their rows comes with."""
    arrays = annotated.arrays
    key = embeddings_key(arrays, source, settings.key)
    sources = from_array(arrays[key], source, settings)
    if len(sources.embeddings) != len(annotated.table.frame):
        raise InputError(f"{key!r} in {source} does not have a row for each row of its labels.")
    beside = {name: array for name, array in arrays.items() if name != key}
    used = _take_mask(sources, beside, settings)
    sources.table = annotated.table
    sources.left_out = {name: why_unused(beside[name]) for name in beside if name not in used}
    return sources


def from_arrays(arrays: Arrays, source: str, settings: Settings, *, with_labels: bool) -> Sources:
    """Read the embeddings among named arrays. The table has their labels, or else their ids."""
    check_version(arrays, source)
    key = embeddings_key(arrays, source, settings.key)
    stored = arrays[key]
    if any(name.startswith("text_") for name in arrays):
        # A zero-shot readout has weights on every column.
        stored = stored._replace(read_sparse=None)
    sources = from_array(stored, source, settings)
    rows = len(sources.embeddings)
    beside = {name: array for name, array in arrays.items() if name not in (key, "format_version")}
    declared = read_declared(beside, source, rows, with_labels=with_labels)
    sources.declared = declared
    rest = {name: array for name, array in beside.items() if name not in declared.keys}
    for name in _take_mask(sources, rest, settings):
        del rest[name]
    if not with_labels:
        # The file's own ids and groups may also pair the rows.
        naming = {name: beside[name] for name in ("row_ids", "groups") if name in beside}
        sources.table = loose_columns(rest | naming, source, rows)
    elif declared.concepts or declared.continuous:
        sources.left_out = dict.fromkeys(rest, "the file does not list it as a label")
    else:
        # The file does not say which arrays are labels, so any may be.
        sources.table = loose_columns(rest, source, rows)
    return sources


def from_array(stored: StoredArray, source: str, settings: Settings) -> Sources:
    """Read an array of embeddings, once its shape is known to be sane."""
    row_shape = _row_shape(stored, source)
    if len(row_shape) == 2 and settings.token_pool is None:
        raise InputError(
            f"The shape of {source} is {stored.shape}: {row_shape[0]} vectors for each row. If "
            "they are tokens, pool them with --token-pool mean, or take the first with "
            "--token-pool 0. If they are layers, pick one with --token-pool INDEX."
        )
    if stored.read_sparse is not None:
        sources = Sources(SparseRows(stored.read_sparse()), source)
        used = sources.embeddings.shape[1]
        check_limit(used, MAX_DIM, f"Columns in use in {source}", "Reduce the width first.")
    else:
        array = stored.read().reshape(stored.shape[0], *row_shape)
        sources = Sources(array, source)
        if is_saved_bfloat16(array):
            sources.embeddings = array.view(ml_dtypes.bfloat16)
            message = (
                f"{source} has lost its type, as bfloat16 does in numpy.save. It was read as that."
            )
            sources.notices.append(Notice("bfloat16", None, message))
    dtype = sources.embeddings.dtype
    if dtype.kind not in "biuf" and dtype.type.__module__ != "ml_dtypes":
        raise InputError(f"The type of {source} is {dtype}. Embeddings need real numbers.")
    if settings.token_pool is not None and len(stored.shape) == 2:
        sources.unused["token_pool"] = (
            f"--token-pool needs embeddings of shape (rows, tokens, dim), and the shape of "
            f"{source} is {stored.shape}. Leave it out."
        )
    if settings.token_mask is not None:
        sources.unused["token_mask"] = (
            f"--token-mask names an array beside embeddings of shape (rows, tokens, dim), and "
            f"{source} has none. Leave it out."
        )
    return sources


def _take_mask(
    sources: Sources, beside: Mapping[str, StoredArray], settings: Settings
) -> list[str]:
    """Give the sources their mask of tokens, and return the names of the arrays that this used."""
    shape = sources.embeddings.shape
    if len(shape) != 3:
        return []
    sources.unused.pop("token_mask", None)
    key = tokens.mask_key(beside, shape, settings.token_mask, sources.source)
    if key is None:
        return []
    sources.token_mask = tokens.read_mask(beside[key], shape, f"{key!r} in {sources.source}")
    return [key]


def _row_shape(stored: StoredArray, source: str) -> list[int]:
    """The shape of one row, (dim) or (tokens, dim), without any axes of length 1."""
    shape = stored.shape
    if len(shape) < 2:
        stored.read()  # A pickled dict or list has such a shape, and a message of its own.
    row_shape = [length for length in shape[1:] if length != 1] or [1]
    if len(shape) < 2 or len(row_shape) > 2 or shape[0] < 2 or 0 in shape:
        raise InputError(
            f"The shape of {source} is {shape}. Embeddings need shape (rows, dim), with two rows "
            "or more."
        )
    widest = MAX_DIM if stored.read_sparse is None else MAX_SPARSE_DIM
    check_limit(shape[0], MAX_ROWS, f"Rows in {source}", "Save a sample of them.")
    check_limit(row_shape[-1], widest, f"Columns in {source}", "Reduce the width first.")
    return row_shape
