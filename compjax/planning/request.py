"""From what the user has, names and rules out, to one grid and its codes."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from compjax import limits
from compjax.concepts.grid import Concept
from compjax.concepts.possible import Exclusion, Possible
from compjax.inputs.columns import MISSING, coded_column, resolve_name
from compjax.inputs.dataset import NAMES_THE_ROWS, Dataset
from compjax.inputs.formats.table_files import read_label_table
from compjax.inputs.label_columns import LabelColumns
from compjax.inputs.label_options import LabelOptions
from compjax.inputs.labels import interpret, log_reading
from compjax.messages import InputError, listing
from compjax.options import flag_of
from compjax.planning.entries import Entries, as_count, as_list, read_entries
from compjax.readouts.learners import LEARNERS, options_of
from compjax.sections.fitting import options_of_chosen
from compjax.settings import Settings

log = logging.getLogger(__name__)
# What picks among the rows at hand does not apply to the pool.
_POOL_OPTIONS = {"concepts", "missing", "drop_missing"}
_TABLE_OPTIONS = {option.name for option in fields(LabelOptions)} | {"id"}


class Request(NamedTuple):
    concepts: list[Concept]
    have: np.ndarray
    """(rows, concepts) codes, like `pool`."""
    pool: np.ndarray | None
    possible: Possible


class _Shown(NamedTuple):
    """A concept as one table shows it."""

    values: Sequence[str]
    codes: np.ndarray


_NOT_SHOWN = _Shown((), np.empty(0, int))


def read_request(
    so_far: object,
    values: Entries | None,
    pool: object,
    exclude: Entries | Sequence[Entries],
    settings: Settings,
) -> Request:
    """Read and check a plan's input. A concept has the values of all sources.

    `so_far` is a `Dataset`, a label table or None.
    """
    named = {} if values is None else read_entries(values, "values")
    if so_far is None and not named and pool is None:
        raise InputError("Give a label table, or the concepts' values: --values color=6,shape=3.")
    _refuse_unused(so_far, named, pool, settings)

    have: dict[str, _Shown] = {}
    if isinstance(so_far, Dataset):
        have = _concepts_of_dataset(so_far)
    elif so_far is not None:
        have = _concepts_of_table(so_far, LabelOptions.of(settings), named, settings.id)
    names = list(have or named)
    offered: list[_Shown] = [_NOT_SHOWN] * len(names)
    if pool is not None:
        options = LabelOptions(
            concepts=names or settings.concepts,
            missing=settings.missing,
            drop_missing=settings.drop_missing,
        )
        in_pool = _concepts_of_table(pool, options)
        names = names or list(in_pool)
        offered = list(in_pool.values())
    named = {resolve_name(name, names, "the labels"): entry for name, entry in named.items()}
    limits.check_limit(len(names), limits.MAX_CONCEPTS, "Concepts", "Plan for fewer.")

    concepts = []
    have_codes = []
    pool_codes = []
    for name, in_the_pool in zip(names, offered, strict=True):
        at_hand = have.get(name, _NOT_SHOWN)
        concept, codes = _merged(name, [at_hand, in_the_pool], named.get(name, []))
        if len(concept.values) == 1:
            log.warning("%r is left out: its only value is %r.", name, listing(concept.values))
            continue
        concepts.append(concept)
        have_codes.append(codes[: len(at_hand.codes)])
        pool_codes.append(codes[len(at_hand.codes) :])

    possible = _possible(concepts, exclude)
    rows = np.column_stack(have_codes)
    ruled_out = int(np.sum(~possible.allows(rows)))
    if ruled_out:
        log.warning("%d rows at hand have an excluded combination. They count as seen.", ruled_out)
    return Request(concepts, rows, None if pool is None else np.column_stack(pool_codes), possible)


def _refuse_unused(
    so_far: object, named: Collection[str], pool: object, settings: Settings
) -> None:
    """Refuse an option that has nothing to act on in this plan."""
    given = sorted(settings.given())
    if isinstance(so_far, Dataset):
        if so_far.unused:
            raise InputError(" ".join(so_far.unused.values()))
        taken = options_of_chosen(settings)
        for option in given:
            takers = [name for name in LEARNERS if option in options_of(name)]
            if takers and option not in taken:
                raise InputError(f"{flag_of(option)} needs --readout {' or '.join(takers)}.")
        return

    usable = {"seed"}
    if so_far is not None:
        usable |= _TABLE_OPTIONS
    elif pool is not None:
        usable |= _POOL_OPTIONS - {"concepts"} if named else _POOL_OPTIONS
    for option in given:
        if option not in usable:
            needed = "a label table" if option in _TABLE_OPTIONS else "embeddings"
            raise InputError(
                f"{flag_of(option)} needs {needed} at hand, and this plan has none. Leave it out."
            )


def _concepts_of_dataset(dataset: Dataset) -> dict[str, _Shown]:
    left_out = dataset.left_out | dict.fromkeys(dataset.continuous, "it is continuous")
    log_reading(left_out, dataset.notices)
    grid = dataset.targets
    if not grid.concepts:
        raise InputError(f"{dataset.source} has no concepts. Name them with --concepts.")
    columns = zip(grid.concepts, grid.labels.T, strict=True)
    return {concept.name: _Shown(concept.values, codes) for concept, codes in columns}


def _concepts_of_table(
    given: object, options: LabelOptions, known: Collection[str] = (), id_column: str | None = None
) -> dict[str, _Shown]:
    """Read a table as an analysis does. A concept that is named may have one value so far."""
    table = read_label_table(given)
    columns = LabelColumns(table, missing=options.missing)
    set_aside = {columns.resolve(id_column): NAMES_THE_ROWS} if id_column else None
    # Beside --concepts, --values adds no column.
    known = known if options.concepts is None else ()
    labels = interpret(columns, options, set_aside=set_aside, known_concepts=known)
    named = [*known, *(options.concepts or ()), *(options.target or ())]
    labels = labels.without_constants(spared={columns.resolve(name) for name in named})
    continuous = {factor.name: "it is continuous" for factor in labels.continuous}
    log_reading(labels.left_out | continuous, [*table.notices, *labels.notices])
    if not labels.concepts:
        raise InputError(f"{table.source} has no concepts. Name them with --concepts.")
    return {column.name: _Shown(tuple(column.values), column.codes) for column in labels.targets}


def _merged(name: str, tables: list[_Shown], entry: object) -> tuple[Concept, np.ndarray]:
    """One concept for all spellings, and the codes of these tables' rows, one after the other.

    `entry` is what `--values` says of the concept.
    """
    spellings: list[object] = []
    row_codes = []
    for shown in tables:
        row_codes.append(shown.codes.astype(int) + len(spellings))
        spellings += shown.values
    rows = sum(map(len, row_codes))

    count = as_count(name, entry)
    if count is None:
        added = as_list(entry)
    else:
        # A count names the values 0, 1 and so on, unless the tables have other names.
        numbers: list[object] = [str(number) for number in range(count)]
        added = numbers if set(spellings) <= set(numbers) else []
    # Each added value gets a row of its own, since a column keeps only the values that occur.
    codes = np.concatenate([*row_codes, len(spellings) + np.arange(len(added))])
    merged = coded_column(name, codes, [*spellings, *added], ordered=True, place="--values")
    # Each table has told of its own spellings, but not of those that meet only here.
    log_reading({}, [notice for notice in merged.notices if notice.code == "merged_values"])

    limits.check_limit(len(merged.values), limits.MAX_VALUES, f"Values of {name!r}", "Drop some.")
    if np.any(merged.codes == MISSING) or not len(merged.values):
        raise InputError(f"--values has an empty value for {name!r}. Give a count, or names.")
    if count not in (None, len(merged.values)):
        raise InputError(
            f"--values says that {name!r} has {count:,} values, but the labels show "
            f"{len(merged.values):,}: {listing(merged.values)}. To add values, name them. If one "
            "is a whole number, name another beside it."
        )
    known = next((len(shown.values) for shown in tables if shown.values), 0)
    if 0 < known < len(merged.values):
        log.info("New values of %r: %s.", name, listing(merged.values[known:]))
    return Concept(name, tuple(merged.values)), merged.codes[:rows]


def _possible(concepts: list[Concept], exclude: Entries | Sequence[Entries]) -> Possible:
    """The grid of these concepts, without the cells that the user rules out."""
    if len(concepts) < 2:
        found = f"only {concepts[0].name!r}" if concepts else "none"
        raise InputError(
            f"A plan needs two concepts with two values each, and there is {found}. Name more "
            "with --values or --concepts."
        )
    sizes = tuple(len(concept.values) for concept in concepts)
    limits.check_limit(sum(sizes), limits.MAX_TOTAL_VALUES, "Values of all concepts", "Drop some.")
    each = [exclude] if isinstance(exclude, str | Mapping) else exclude
    return Possible(sizes, [_exclusion(entries, concepts) for entries in each])


def _exclusion(entries: Entries, concepts: list[Concept]) -> Exclusion:
    names = [concept.name for concept in concepts]
    exclusion = {}
    for name, entry in read_entries(entries, "exclude").items():
        position = names.index(resolve_name(name, names, "the plan"))
        concept = concepts[position]
        codes = [concept.code(str(value)) for value in as_list(entry)]
        exclusion[position] = np.isin(np.arange(len(concept.values)), codes)
    return exclusion
