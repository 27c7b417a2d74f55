"""Columns that look like concepts and span no grid: aliases, one-hot sets, lists and nests."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from compjax.inputs.columns import MISSING, Column
from compjax.inputs.label_columns import LabelColumns
from compjax.inputs.uses import Uses
from compjax.messages import InputError, listing

_CODE_WORD = r"ids?|idx|index|code|num|number|int|encoded"
_NAME_WORD = r"name|label|text|str|class|value"
_KIND_OF_COLUMN = re.compile(rf"^({_CODE_WORD}|{_NAME_WORD})_|_({_CODE_WORD}|{_NAME_WORD})$")
_CODE_COLUMN = re.compile(rf"^({_CODE_WORD})_|_({_CODE_WORD})$")
# First words that unrelated flags share.
_GENERAL_WORDS = frozenset({"is", "has", "concept", "column", "factor", "attr", "attribute", "y"})
_PRINTED_LIST = re.compile(r"""\[["'].*["']\]""")


def without_aliases(
    uses: Uses, columns: LabelColumns, rows: np.ndarray, named: Collection[str]
) -> Uses:
    """Leave out each concept that is another column under other names, such as its codes.

    The `named` concepts stay, and so do the group, the domain and the split.
    """
    others = [name for name in (uses.group, uses.domain, uses.split) if name]
    staying = {*named, *others}
    candidates = [columns.column(name).take(rows) for name in (*uses.concepts, *others)]
    # Of two, the first stays.
    candidates.sort(key=lambda c: (c.name not in staying, c.numeric, _is_named_as_a_code(c)))
    reasons: dict[str, str] = {}
    for first, second in combinations(candidates, 2):
        if second.name in staying or first.name in reasons or second.name in reasons:
            continue
        if _may_be_aliases(first, second) and _are_one_to_one(first, second):
            reasons[second.name] = f"it says the same as {first.name!r}"
    concepts = [name for name in uses.concepts if name not in reasons]
    return replace(uses, concepts=concepts, left_out=uses.left_out | reasons)


def refuse_one_hot(concepts: list[Column], source: str) -> None:
    """Refuse flags that spell out one concept, with a column for each of its values."""
    flags = {column.name: _set_rows(column) for column in concepts if _is_flag(column)}
    for names in _one_hot_sets(flags, rows=len(concepts[0].codes) if concepts else 0):
        raise InputError(
            f"In {source}, {listing(map(repr, names))} look like the one-hot columns of one "
            "concept: no row has two of them. Put one column of names in their place, as "
            "pandas.from_dummies does. If each is a concept of its own, name them with --concepts."
        )


def refuse_lists(concepts: list[Column], source: str) -> None:
    """Refuse a column with several labels in a cell, such as `cyst|scar`."""
    for column in concepts:
        lists = _listed_values(column)
        if lists:
            raise InputError(
                f"In {source}, {column.name!r} holds lists of labels, such as {lists[0]!r}, and a "
                "concept has one value a row. Give each label a column of 0 and 1, as pandas' "
                "str.get_dummies does. To take each list as one value, or to leave the column "
                "out, name the concepts with --concepts."
            )


def refuse_nested(concepts: list[Column], source: str) -> None:
    """Refuse a column that fixes another, as a city fixes its country: they span no grid."""
    for fine, coarse in permutations(concepts, 2):
        if len(fine.values) > len(coarse.values) > 1 and _fixes(fine.codes, coarse.codes):
            raise InputError(
                f"In {source}, {fine.name!r} is nested in {coarse.name!r}: each of its values goes "
                f"with one value of {coarse.name!r}, so the two form no new combinations. Name the "
                f"concepts with --concepts. If {fine.name!r} identifies a person, a place or a "
                "scene, pass it to --group."
            )


def _fixes(codes: np.ndarray, others: np.ndarray) -> bool:
    implied = np.zeros(codes.max() + 1, int)
    implied[codes] = others
    return np.array_equal(implied[codes], others)


def _are_one_to_one(first: Column, second: Column) -> bool:
    # A code for "missing" may stand beside an empty name.
    if abs(len(first.values) - len(second.values)) > 1:
        return False
    has_both = (first.codes != MISSING) & (second.codes != MISSING)
    ours = first.codes[has_both]
    theirs = second.codes[has_both]
    vary = len(ours) > 0 and ours.min() < ours.max()
    return bool(vary) and _fixes(ours, theirs) and _fixes(theirs, ours)


def _may_be_aliases(first: Column, second: Column) -> bool:
    """Whether their names share a stem, or one holds names and the other codes."""
    stems = {_KIND_OF_COLUMN.sub("", _snake_case(column.name)) for column in (first, second)}
    if len(stems) == 1:
        return True
    if first.numeric == second.numeric:
        return False
    codes = first if first.numeric else second
    steps = np.sort(codes.numbers)
    count_up = len(steps) > 1 and steps[0] in (-1, 0, 1) and bool(np.all(np.diff(steps) == 1))
    return count_up or _is_named_as_a_code(codes)


def _is_named_as_a_code(column: Column) -> bool:
    return _CODE_COLUMN.search(_snake_case(column.name)) is not None


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).casefold()


def _is_flag(column: Column) -> bool:
    if len(column.values) != 2:
        return False
    return {value.casefold() for value in column.values} in ({"0", "1"}, {"false", "true"})


def _set_rows(flag: Column) -> int:
    """The rows in which a flag is set, as the bits of a number."""
    is_set = np.array([value.casefold() in ("1", "true") for value in flag.values])
    return int.from_bytes(np.packbits(is_set[flag.codes]).tobytes())


def _one_hot_sets(flags: dict[str, int], rows: int) -> Iterator[list[str]]:
    """Flags that exclude each other: neighbours that cover every row, or those of one prefix.

    The latter need not cover every row, since the first value is often dropped.
    """
    names = list(flags)
    for start in range(len(names)):
        run, covered = _exclusive_run(names[start:], flags)
        if len(run) > 1 and covered == rows:
            yield run
    by_prefix = defaultdict(list)
    for name in names:
        prefix, _, value = _snake_case(name).rpartition("_")
        if prefix and value and prefix not in _GENERAL_WORDS:
            by_prefix[prefix].append(name)
    for family in by_prefix.values():
        run, _ = _exclusive_run(family, flags)
        if len(run) == len(family) > 1:
            yield run


def _exclusive_run(names: list[str], flags: dict[str, int]) -> tuple[list[str], int]:
    """The first flags of which no row has two, and how many rows have one of them."""
    run = []
    covered = 0
    for name in names:
        if covered & flags[name]:
            break
        covered |= flags[name]
        run.append(name)
    return run, covered.bit_count()


def _listed_values(column: Column) -> list[str]:
    """The values that are lists of other labels. A mark alone proves nothing: "flat, round"."""
    values = list(column.values)
    uses = Counter(part for value in values for part in set(_parts(value, "[|;]")))
    alone = set(values)
    lists = []
    for value in values:
        barred = _parts(value, "[|;]")
        shares_a_part = len(barred) > 1 and any(uses[part] > 1 for part in barred)
        # Commas also stand in names, as in "Lyon, FR" beside "Nice, FR".
        commas = _parts(value, ",")
        joins_values = len(commas) > 1 and alone.issuperset(commas)
        is_printed = _PRINTED_LIST.fullmatch(value) is not None and "," in value
        if shares_a_part or joins_values or is_printed:
            lists.append(value)
    return lists


def _parts(value: str, marks: str) -> list[str]:
    return [part.strip() for part in re.split(marks, value) if part.strip()]
