"""A label table in the form that a set of pictures or texts keeps."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd

from compjax.datasets.image_set import concept
from compjax.datasets.options import items
from compjax.inputs.columns import Column, holds_lists
from compjax.inputs.formats.table import Table
from compjax.inputs.label_columns import LabelColumns
from compjax.inputs.label_options import LabelOptions
from compjax.inputs.labels import Labels, interpret, log, log_reading
from compjax.limits import MAX_CONCEPTS
from compjax.messages import InputError, listing
from compjax.options import MARKERS

Names = str | Sequence[str] | None
# Longer entries are prose, and a file stores every value of a column at the length of its longest.
_LONGEST_LABEL = 100


class Labelling(NamedTuple):
    """The fields of these names in a `RowSet`."""

    rows: np.ndarray
    """The positions in the table that are kept."""
    labels: pd.DataFrame
    domain: pd.Categorical | None
    groups: np.ndarray | None
    others: Mapping[str, pd.Categorical] = MappingProxyType({})


def label(
    table: Table,
    *,
    set_aside: Mapping[str, str] = MappingProxyType({}),
    concepts: Names = None,
    continuous: Names = None,
    group: str | None = None,
    domain: str | None = None,
    missing: Names = None,
    drop_missing: bool = False,
) -> Labelling:
    """Read a table as `compjax analyze` does.

    `set_aside` has the columns that hold the pictures' names or the texts, each with a reason. A
    concept with one value is kept, for an analysis to leave out.
    """
    options = LabelOptions(
        concepts=None if concepts is None else items(concepts),
        continuous=None if continuous is None else items(continuous),
        group=group,
        domain=domain,
        missing=None if missing is None else MARKERS.checked("--missing", _several(missing)),
        drop_missing=drop_missing,
    )
    columns = LabelColumns(table, missing=options.missing)
    labels = interpret(columns, options, set_aside=set_aside)
    left_out = {name: why for name, why in labels.left_out.items() if name not in set_aside}
    log_reading(left_out, [*table.notices, *labels.notices])

    categorical = {column.name: _categorical(column) for column in labels.concepts}
    numeric = {column.name: column.numbers[column.codes] for column in labels.continuous}
    frame = pd.DataFrame({**categorical, **numeric})
    others = [name for name in columns.names if name not in frame and name not in set_aside]
    return Labelling(
        rows=labels.rows,
        labels=frame,
        domain=_categorical(labels.domain) if labels.domain else None,
        groups=labels.group.codes if labels.group else None,
        others=_others(columns, others, labels),
    )


def _several(given: object) -> object:
    """A lone number, such as -1, as a text."""
    return given if isinstance(given, Iterable) else str(given)


def _others(columns: LabelColumns, names: list[str], labels: Labels) -> dict[str, pd.Categorical]:
    """Keep further columns for later. Nobody has asked for them, so a faulty one stops nothing."""
    kept = {}
    for name in names[:MAX_CONCEPTS]:
        if holds_lists(columns.table.frame[name]):
            continue
        try:
            column = columns.column(name).take(labels.rows)
        except InputError as error:
            log.warning("%r is not kept. %s", name, error)
            continue
        if max(map(len, column.values), default=0) > _LONGEST_LABEL:
            log.info("%r is not kept: it has entries of over %d characters.", name, _LONGEST_LABEL)
        else:
            kept[name] = _categorical(column)
            # The file holds the merged values, so a later analysis could not tell of them.
            log_reading({}, [notice for notice in column.notices if notice not in labels.notices])
    if len(names) > MAX_CONCEPTS:
        log.warning("There are too many columns to keep: %s.", listing(names[MAX_CONCEPTS:]))
    return kept


def _categorical(column: Column) -> pd.Categorical:
    return concept(column.codes, column.values, ordered=column.ordered)
