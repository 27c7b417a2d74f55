"""The columns of a label table as concepts, continuous factors, groups and a domain."""

import logging
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from compjax.datasets.image_set import concept
from compjax.datasets.options import items
from compjax.inputs.columns import Column, holds_lists, read_column
from compjax.inputs.formats.tables import Table
from compjax.inputs.inference import judge_all, refuse_nested
from compjax.inputs.selection import Selection
from compjax.limits import MAX_CONCEPTS
from compjax.messages import InputError, check_known, listing

log = logging.getLogger(__name__)
Names = str | Sequence[str] | None
# Longer entries are prose, and a file stores every value of a column at the length of its longest.
_LONGEST_LABEL = 100


class Labelling(NamedTuple):
    rows: np.ndarray
    """The positions in the table that are kept."""
    labels: pd.DataFrame
    domain: pd.Categorical | None
    groups: np.ndarray | None
    others: Mapping[str, pd.Categorical] = MappingProxyType({})


def label(
    table: Table,
    *,
    skip: Sequence[str] = (),
    concepts: Names = None,
    continuous: Names = None,
    group: str | None = None,
    domain: str | None = None,
    drop_missing: bool = False,
) -> Labelling:
    """Columns that are not named are judged as `compjax analyze` judges a table's."""
    named = {"concept": items(concepts), "continuous": items(continuous)}
    taken = [*named["concept"], *named["continuous"], *filter(None, [group, domain])]
    for name in taken:
        check_known(f"column in {table.source}:", name, among=table.frame.columns)
        if taken.count(name) > 1 or holds_lists(table.frame[name]):
            raise InputError(f"{name!r} needs one label a row, and can have only one use.")
    columns = {name: read_column(table, name) for name in taken}
    judged = {
        name: read_column(table, name)
        for name in (table.frame.columns if concepts is None else ())
        if name not in (*taken, *skip) and not holds_lists(table.frame[name])
    }
    for name, (kind, reason) in judge_all(list(judged.values())).items():
        if kind == "concept" or (kind == "continuous" and continuous is None):
            columns[name] = judged[name]
            named[kind].append(name)
        else:
            log.info("%r is no concept: %s.", name, reason)
    if not any(named.values()):
        raise InputError(
            f"No column of {table.source} is a concept or a continuous factor. Name them with "
            "--concepts or --continuous."
        )
    selection = Selection(len(table.frame))
    selection.complete(list(columns.values()), drop=drop_missing, place=table.place)
    columns = {name: column.take(selection.rows) for name, column in columns.items()}
    if concepts is None:
        varying = [columns[name] for name in named["concept"] if len(columns[name].values) > 1]
        refuse_nested(varying, table.source)
    for notice in (*table.notices, *(n for column in columns.values() for n in column.notices)):
        log.warning(notice.message)
    labels: dict[str, Any] = {name: _categorical(columns[name]) for name in named["concept"]}
    labels |= {name: _numbers(columns[name], table.source) for name in named["continuous"]}
    return Labelling(
        selection.rows,
        pd.DataFrame(labels),
        _categorical(columns[domain]) if domain else None,
        columns[group].codes if group else None,
        _others(table, [name for name in table.frame if name not in (*labels, *skip)], selection),
    )


def _others(table: Table, names: list[Any], selection: Selection) -> dict[str, pd.Categorical]:
    """Nobody has asked for these columns yet, so one that cannot be read stops nothing."""
    kept = {}
    for name in names[:MAX_CONCEPTS]:
        if holds_lists(table.frame[name]):
            continue
        try:
            column = read_column(table, name).take(selection.rows)
        except InputError as error:
            log.warning("%r is not kept. %s", name, error)
            continue
        if max(map(len, column.values), default=0) > _LONGEST_LABEL:
            log.info("%r is not kept: it has entries of over %d characters.", name, _LONGEST_LABEL)
        else:
            kept[name] = _categorical(column)
    if names[MAX_CONCEPTS:]:
        log.warning("There are too many columns to keep: %s.", listing(names[MAX_CONCEPTS:]))
    return kept


def _categorical(column: Column) -> pd.Categorical:
    return concept(column.codes, column.values, ordered=column.ordered)


def _numbers(column: Column, source: str) -> np.ndarray:
    if not (finite := np.isfinite(column.numbers)).all():
        raise InputError(
            f"{column.name!r} in {source} is no continuous factor: it holds "
            f"{listing(column.values[~finite])}. Mend those, or name it in --concepts."
        )
    return column.numbers[column.codes]
