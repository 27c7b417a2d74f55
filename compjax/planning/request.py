"""From what the user has, names and rules out, to one grid and its codes."""

import logging
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from compjax import limits
from compjax.concepts.grid import Concept
from compjax.concepts.possible import Exclusion, Possible
from compjax.datasets.labelling import label
from compjax.datasets.options import whole
from compjax.datasets.own import given_table
from compjax.io.columns import MISSING, coded_column, read_column, resolve_name
from compjax.io.dataset import Dataset, read_dataset
from compjax.io.formats import identify
from compjax.io.tables import is_table
from compjax.messages import InputError, listing
from compjax.settings import Settings

log = logging.getLogger(__name__)
Entries = str | Mapping[str, Any]
"""As `color=red,green,shape=3`, or as a dict from a concept to its values."""
Labels = dict[str, pd.Categorical]

_ONE_VALUE = "it has one value"
_EXAMPLES = {
    "values": "color=6,shape=3 or color=red,green,shape=cube,ball",
    "exclude": "color=red,shape=cube",
}


class Request(NamedTuple):
    concepts: list[Concept]
    have: np.ndarray
    """(rows, concepts) codes, like `pool`."""
    pool: np.ndarray | None
    possible: Possible


def is_label_table(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        return Path(given).is_file() and identify(Path(given)) in ("text", "parquet", "xlsx")
    return is_table(given)


def read_labels(given: Any, settings: Settings) -> Labels:
    """A label table, understood as an analysis would understand it."""
    table = given_table(given)
    if len(table.frame) < 2:
        raise InputError(f"{table.source} has under two rows. Name the concepts with --values.")
    dataset = read_dataset(np.zeros((len(table.frame), 1)), given, settings)
    labels = labels_of(dataset)
    # An analysis has no use for a concept with one value so far, but a plan may add others.
    for name, reason in dataset.left_out.items():
        if reason == _ONE_VALUE and name in table.frame:
            column = read_column(table, name).take(dataset.rows)
            labels[name] = pd.Categorical.from_codes(column.codes, pd.Index(column.values))
    return {
        name: labels[name] for name in settings.concepts or table.frame if name in labels
    } | labels


def labels_of(dataset: Dataset) -> Labels:
    for reason in dict.fromkeys(dataset.left_out.values()):
        names = (repr(name) for name, why in dataset.left_out.items() if why == reason)
        if reason != _ONE_VALUE:
            log.info("Left out %s: %s.", listing(names), reason)
    if dataset.continuous:
        log.info("Left out %s: a plan takes no continuous factors.", listing(dataset.continuous))
    for notice in dataset.notices:
        if notice.code != "one_value":
            log.warning(notice.message)
    return {
        concept.name: pd.Categorical.from_codes(codes, pd.Index(concept.values))
        for concept, codes in zip(dataset.grid.concepts, dataset.grid.labels.T, strict=True)
    }


def read_request(
    have: Labels | None,
    values: Entries | None,
    pool: Any,
    exclude: Entries | Sequence[Entries],
    settings: Settings,
) -> Request:
    """A concept's values are those of the table, of the pool and of `values` together."""
    named = {} if values is None else _entries(values, "values")
    if have is None and not named and pool is None:
        raise InputError("Give a label table, or the concepts' values: --values color=6,shape=3.")
    if have is not None and not have:
        raise InputError("No column of the labels is a concept. Name them with --concepts.")
    names = list(have or named)
    offered = None if pool is None else _read_pool(pool, names or settings.concepts, settings)
    names = names or list(offered or ())
    named = {resolve_name(name, names, "the labels"): entry for name, entry in named.items()}
    limits.check_limit(len(names), limits.MAX_CONCEPTS, "Concepts", "Plan for fewer.")

    concepts, codes = [], []
    for name in names:
        columns = [labels[name] for labels in (have, offered) if labels]
        concept, column = _merged(name, columns, named.get(name, []))
        if len(concept.values) > 1:
            concepts.append(concept)
            codes.append(column)
        else:
            log.warning("%r is left out: its only value is %r.", name, listing(concept.values))
    if len(concepts) < 2:
        raise InputError(
            "A plan needs two concepts with two values each, and there is "
            + (f"only {concepts[0].name!r}" if concepts else "none")
            + ". Name more with --values or --concepts."
        )
    sizes = tuple(len(concept.values) for concept in concepts)
    limits.check_limit(sum(sizes), limits.MAX_TOTAL_VALUES, "Values of all concepts", "Drop some.")
    given = [exclude] if isinstance(exclude, str | Mapping) else exclude
    possible = Possible(sizes, [_exclusion(entries, concepts) for entries in given])
    rows, pooled = np.split(np.column_stack(codes), [len(have[names[0]]) if have else 0])
    if ruled_out := int(np.sum(~possible.allows(rows))):
        log.warning("%d rows at hand have an excluded combination. They count as seen.", ruled_out)
    return Request(concepts, rows, None if pool is None else pooled, possible)


def _read_pool(pool: Any, names: Sequence[str] | None, settings: Settings) -> Labels:
    table = given_table(pool)
    known = list(table.frame.columns)
    spelt = None if names is None else [resolve_name(name, known, table.source) for name in names]
    frame = label(table, concepts=spelt, continuous=(), drop_missing=settings.drop_missing).labels
    return {
        name: pd.Categorical(frame[column])
        for name, column in zip(names or frame.columns, frame.columns, strict=True)
    }


def _merged(name: str, columns: list[pd.Categorical], named: Any) -> tuple[Concept, np.ndarray]:
    """One concept for all spellings, and the codes of these columns, one after the other."""
    count = _count(name, named)
    if count is not None:
        named = [] if columns else range(count)
    spellings: list[Any] = []
    parts = [np.empty(0, int)]
    for column in columns:
        parts.append(column.codes.astype(int) + len(spellings))
        spellings += list(column.categories)
    rows, extra = sum(map(len, columns)), _several(named)
    limits.check_limit(len(extra), limits.MAX_VALUES, f"Values of {name!r}", "Name fewer.")
    codes = np.concatenate([*parts, len(spellings) + np.arange(len(extra))])
    merged = coded_column(name, codes, [*spellings, *extra], ordered=True, place="--values")
    if np.any(merged.codes == MISSING) or not len(merged.values):
        raise InputError(f"--values has an empty value for {name!r}. Give a count, or names.")
    if count not in (None, len(merged.values)):
        raise InputError(
            f"--values says that {name!r} has {count:,} values, but the labels show "
            f"{len(merged.values):,}: {listing(merged.values)}. To add values, name them. If one "
            "is a whole number, name another beside it."
        )
    if columns and len(new := merged.values[len(columns[0].categories) :]):
        log.info("New values of %r: %s.", name, listing(new))
    return Concept(name, tuple(merged.values)), merged.codes[:rows]


def _count(name: str, named: Any) -> int | None:
    """A lone whole number says how many values there are."""
    if isinstance(named, str) and named.removeprefix("-").isdecimal() and len(named) < 100:
        named = int(named)
    if not isinstance(named, Integral | float):
        return None
    return whole(named, f"values {name}", 2, limits.MAX_VALUES)


def _exclusion(entries: Entries, concepts: list[Concept]) -> Exclusion:
    names, exclusion = [concept.name for concept in concepts], {}
    for name, values in _entries(entries, "exclude").items():
        position = names.index(resolve_name(name, names, "the plan"))
        codes = [concepts[position].code(str(value)) for value in _several(values)]
        exclusion[position] = np.isin(np.arange(len(concepts[position].values)), codes)
    return exclusion


def _entries(given: Entries, option: str) -> dict[str, Any]:
    """In text, an entry without `=` is a further value of the concept before it."""
    malformed = InputError(
        f"Cannot read --{option} {listing([repr(given)])}. Write it like {_EXAMPLES[option]}, "
        "with each concept once."
    )
    pairs: list[tuple[str, Any]] = []
    if isinstance(given, Mapping):
        pairs = [(str(name), values) for name, values in given.items()]
    elif isinstance(given, str):
        limits.check_limit(
            len(given), limits.MAX_SETTING_LENGTH, f"Length of --{option}", "Cut it."
        )
        if given.count('"') % 2:
            raise malformed
        # Double quotes can protect a comma in a name.
        fields = shlex.shlex(given, posix=True)
        fields.whitespace, fields.whitespace_split = ",", True
        fields.quotes, fields.escape, fields.commenters = '"', "", ""
        for field in fields:
            name, equals, value = (part.strip() for part in field.partition("="))
            if equals:
                pairs.append((name, value))
            elif pairs and name:
                pairs[-1] = pairs[-1][0], [*_several(pairs[-1][1]), name]
            elif name:
                raise malformed
    names = {name.casefold() for name, _ in pairs}
    if not pairs or "" in names or len(names) < len(pairs):
        raise malformed
    return dict(pairs)


def _several(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
