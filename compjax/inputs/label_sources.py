"""Labels that are given apart from the embeddings, as a table."""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from compjax.inputs.formats.annotated import Annotated
from compjax.inputs.formats.arrays import StoredArray
from compjax.inputs.formats.header import Expected
from compjax.inputs.formats.table import Table, table_of
from compjax.inputs.named_arrays import loose_columns
from compjax.inputs.opening import Opened, open_object, open_path
from compjax.limits import MAX_CONCEPTS, check_limit
from compjax.messages import InputError
from compjax.settings import Settings


def open_labels(labels: object, rows: int, settings: Settings) -> Table:
    """Open the labels of so many embeddings. They may have other rows, if both sides have ids."""
    if isinstance(labels, str | os.PathLike):
        opened = open_path(Path(labels), Expected(labels=True, rows=rows))
    else:
        opened = open_object(labels, "the labels", "the labels")
    table = _table_in(opened, rows, settings).without_blank_rows(rows)
    return replace(table, notices=[*opened.notices, *table.notices])


def _table_in(opened: Opened, rows: int, settings: Settings) -> Table:
    source, contents = opened.source, opened.contents
    if isinstance(contents, Table):
        return contents
    if isinstance(contents, Annotated):
        left_out = dict.fromkeys(contents.arrays, "only the labels of its AnnData are read")
        return replace(contents.table, left_out=left_out)
    if isinstance(contents, StoredArray):
        return _table_of_array(contents.read(), source, settings)
    if len(contents) != 1:
        return loose_columns(contents, source, None)
    (only,) = contents.values()
    is_one_column = rows in only.shape and math.prod(only.shape) == rows
    if is_one_column or only.why_unread:
        return loose_columns(contents, source, rows)
    return _table_of_array(only.read(), source, settings)


def _table_of_array(array: np.ndarray, source: str, settings: Settings) -> Table:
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
