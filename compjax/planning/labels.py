"""The concepts' columns of a table. One that is named counts even with a single value so far."""

import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from compjax.datasets.own import given_table
from compjax.inputs.columns import Column, holds_lists, likely_markers
from compjax.inputs.dataset import Dataset
from compjax.inputs.embeddings_file import Declared
from compjax.inputs.formats.reading import identify
from compjax.inputs.formats.tables import is_table
from compjax.inputs.inference import judge_all, refuse_nested
from compjax.inputs.selection import Selection
from compjax.inputs.uses import Labels
from compjax.messages import InputError, listing
from compjax.settings import Settings

log = logging.getLogger(__name__)


def is_label_table(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        return Path(given).is_file() and identify(Path(given)) in ("text", "parquet", "xlsx")
    return is_table(given)


def read_labels(given: Any, settings: Settings, known: Collection[str] = ()) -> list[Column]:
    """Without `--concepts`, they are inferred. The `known` ones count whatever they look like."""
    table = given_table(given)
    titles, selection = list(table.frame.columns), Selection(len(table.frame))
    column = Labels(table, Declared(), settings.missing).column
    for condition in settings.where:
        selection.where(condition, column)
    names = list(settings.concepts or ())
    if not names:
        claimed = (*(settings.continuous or ()), settings.group, settings.domain, settings.id)
        sure, others = ({column(n).name for n in some if n} for some in (known, claimed))
        unclear = [n for n in titles if n not in sure | others and not holds_lists(table.frame[n])]
        left_out = _no_concepts([column(name).take(selection.rows) for name in unclear])
        _say_left_out(left_out)
        names = [name for name in titles if name in (*sure, *unclear) and name not in left_out]
    if not names:
        raise InputError(f"No column of {table.source} is a concept. Name them with --concepts.")
    columns = [*map(column, names)]
    selection.complete(columns, drop=settings.drop_missing, place=table.place)
    selection.thin(columns, settings)
    columns = [each.take(selection.rows) for each in columns]
    if not settings.concepts:
        refuse_nested([c for c in columns if c.name not in sure], table.source)
    for notice in (*table.notices, *(notice for each in columns for notice in each.notices)):
        log.warning(notice.message)
    for each in columns:
        if markers := listing(map(repr, likely_markers(each))):
            log.warning("In %r, %s counts as a value. See --missing.", each.name, markers)
    return columns


def labels_of(dataset: Dataset) -> list[Column]:
    _say_left_out(dataset.left_out | dict.fromkeys(dataset.continuous, "it is continuous"))
    for notice in dataset.notices:
        log.warning(notice.message)
    if not dataset.targets.concepts:
        raise InputError(f"{dataset.source} has no concepts. Name them with --concepts.")
    return [
        Column(name, codes, np.array(values, object), np.full(len(values), np.nan), ordered)
        for (name, values, ordered), codes in zip(
            dataset.targets.concepts, dataset.targets.labels.T, strict=True
        )
    ]


def _no_concepts(columns: list[Column]) -> dict[str, str]:
    reasons = {
        c.name: "it has one value. --values can add more" for c in columns if len(c.values) == 1
    }
    return reasons | {n: why for n, (kind, why) in judge_all(columns).items() if kind != "concept"}


def _say_left_out(reasons: Mapping[str, str]) -> None:
    for reason in dict.fromkeys(reasons.values()):
        names = (repr(name) for name, why in reasons.items() if why == reason)
        log.info("Left out %s: %s.", listing(names), reason)
