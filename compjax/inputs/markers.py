"""Labels that may be no values: marks for a missing label, words among numbers, and slips."""

from collections.abc import Iterable

import numpy as np

from compjax.inputs.columns import Column
from compjax.messages import InputError, Notice, listing

_MARKERS = frozenset({"na", "n/a", "nan", "?", "null", "<na>"})


def likely_markers(column: Column) -> list[str]:
    """The values that look as if they stood for a missing label."""
    markers = [value for value in column.values if value.casefold() in _MARKERS]
    numbers = np.sort(column.numbers[~np.isnan(column.numbers)])
    # Beside 1 alone, -1 means no.
    are_codes = len(numbers) > 2 and np.all(numbers == numbers.round())
    if are_codes and numbers[0] == -1 and numbers[1] in (0, 1):
        markers.append("-1")
    return markers


def doubtful_values(column: Column) -> list[str]:
    """The likely markers, and the words of a column that has more numbers than words."""
    words = list(column.values[np.isnan(column.numbers)])
    stray_words = words if 2 * len(words) < len(column.values) else []
    return list(dict.fromkeys([*likely_markers(column), *stray_words]))


def refuse_markers(
    doubts: dict[Column, list[str]], declared: Iterable[str] | None, source: str
) -> None:
    """Refuse these values of these columns, all in one message. `declared` is `--missing`."""
    found = [
        f"{column.name!r} has {listing(map(repr, values))} in {_rows_with(column, values):,} rows"
        for column, values in doubts.items()
        if values and len(column.values) > 1
    ]
    if not found:
        return
    given = list(declared or ())
    suspects = [value for values in doubts.values() for value in values[:8]]
    as_missing = ",".join(dict.fromkeys([*given, *suspects]))
    raise InputError(
        f"In {source}, {'; '.join(found[:8])}. If that marks a missing label, give "
        f"--missing={as_missing!r} and --drop-missing. If it is a value like any other, give "
        f"{_keeping(given)}."
    )


def refuse_slips(column: Column, declared: Iterable[str] | None, source: str) -> None:
    """Refuse a value that differs from another only by a last mark, as "red." does from "red"."""
    words = column.values[np.isnan(column.numbers)]
    folded = {word.casefold() for word in words}
    marked = [word for word in words if word[-1] in ".,;"]
    slips = [word for word in marked if word.casefold().rstrip(".,;") in folded]
    if slips:
        raise InputError(
            f"In {source}, {column.name!r} has values that differ from others only in their last "
            f"mark: {listing(map(repr, slips))}. Mend them. If they are values of their own, give "
            f"{_keeping(declared or ())}."
        )


def marker_notices(column: Column) -> list[Notice]:
    """Name the likely markers that an embeddings file lists among a concept's values."""
    markers = likely_markers(column)
    if not markers:
        return []
    message = (
        f"The file lists {listing(map(repr, markers))} as a value of {column.name!r}, in "
        f"{_rows_with(column, markers):,} rows. To drop those, give "
        f"--missing={','.join(markers)!r} and --drop-missing."
    )
    return [Notice("missing_marker", None, message)]


def _rows_with(column: Column, values: list[str]) -> int:
    return int(np.isin(column.codes, np.flatnonzero(np.isin(column.values, values))).sum())


def _keeping(declared: Iterable[str]) -> str:
    """The option that keeps every other label as a value: its list ends with an empty entry."""
    return f"--missing {','.join([*declared, ''])!r}"
