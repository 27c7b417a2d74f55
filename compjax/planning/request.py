"""From what the user has, names and rules out, to one grid and its codes."""

import logging
import shlex
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from compjax import limits
from compjax.concepts.grid import Concept
from compjax.concepts.possible import Exclusion, Possible
from compjax.datasets.options import whole
from compjax.inputs.columns import MISSING, Column, coded_column, resolve_name
from compjax.inputs.dataset import Dataset
from compjax.messages import InputError, listing
from compjax.planning.labels import labels_of, read_labels
from compjax.settings import Settings

log = logging.getLogger(__name__)
Entries = str | Mapping[str, Any]
"""As `color=red,green,shape=3`, or as a dict from a concept to its values."""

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


def read_request(
    so_far: Any,
    values: Entries | None,
    pool: Any,
    exclude: Entries | Sequence[Entries],
    settings: Settings,
) -> Request:
    """`so_far` is a `Dataset`, a label table or None. A concept has the values of all sources."""
    named = {} if values is None else _entries(values, "values")
    if so_far is None and not named and pool is None:
        raise InputError("Give a label table, or the concepts' values: --values color=6,shape=3.")
    if isinstance(so_far, Dataset):
        have = labels_of(so_far)
    else:
        have = [] if so_far is None else read_labels(so_far, settings, named)
    names, offered = [column.name for column in have] or list(named), []
    if pool is not None:
        # What picks among the rows at hand does not apply to the pool.
        reading = Settings(
            concepts=names or settings.concepts,
            missing=settings.missing,
            drop_missing=settings.drop_missing,
        )
        offered = read_labels(pool, reading)
    names = names or [column.name for column in offered]
    named = {resolve_name(name, names, "the labels"): entry for name, entry in named.items()}
    limits.check_limit(len(names), limits.MAX_CONCEPTS, "Concepts", "Plan for fewer.")

    concepts, codes = [], []
    for position, name in enumerate(names):
        columns = [table[position] for table in (have, offered) if table]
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
    rows, pooled = np.split(np.column_stack(codes), [len(have[0].codes) if have else 0])
    if ruled_out := int(np.sum(~possible.allows(rows))):
        log.warning("%d rows at hand have an excluded combination. They count as seen.", ruled_out)
    return Request(concepts, rows, None if pool is None else pooled, possible)


def _merged(name: str, columns: list[Column], named: Any) -> tuple[Concept, np.ndarray]:
    """One concept for all spellings, and the codes of these columns, one after the other."""
    spellings: list[Any] = []
    parts = [np.empty(0, int)]
    for column in columns:
        parts.append(column.codes.astype(int) + len(spellings))
        spellings += list(column.values)
    if (count := _count(name, named)) is not None:
        numbers = list(map(str, range(count)))
        named = numbers if set(spellings) <= set(numbers) else []
    rows, extra = sum(map(len, parts)), _several(named)
    codes = np.concatenate([*parts, len(spellings) + np.arange(len(extra))])
    merged = coded_column(name, codes, [*spellings, *extra], ordered=True, place="--values")
    limits.check_limit(len(merged.values), limits.MAX_VALUES, f"Values of {name!r}", "Drop some.")
    if np.any(merged.codes == MISSING) or not len(merged.values):
        raise InputError(f"--values has an empty value for {name!r}. Give a count, or names.")
    if count not in (None, len(merged.values)):
        raise InputError(
            f"--values says that {name!r} has {count:,} values, but the labels show "
            f"{len(merged.values):,}: {listing(merged.values)}. To add values, name them. If one "
            "is a whole number, name another beside it."
        )
    if columns and len(new := merged.values[len(columns[0].values) :]):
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
