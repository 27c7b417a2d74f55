"""A benchmark's own split, from its column."""

import re
from enum import IntEnum

import numpy as np

from compjax.inputs.columns import Column
from compjax.messages import InputError, listing


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


_SPELLINGS = {
    Part.TRAIN: r"0|tr|trn|train(ing)?",
    Part.VALIDATION: r"1|va|val(id(ation|ate)?)?|dev(elopment)?",
    Part.TEST: r"2|te|tst|test(ing)?",
}
_UNKNOWN = -1
_HOW = "A split holds train, validation and test, or 0, 1 and 2 for those."


def parts_of(column: Column) -> np.ndarray:
    """Each row's `Part`. There must be training rows and test rows."""
    parts = np.array([_part_named(value) for value in column.values], np.int8)
    if _UNKNOWN in parts:
        unknown = column.values[parts == _UNKNOWN]
        raise InputError(
            f"The split {column.name!r} holds {listing(map(repr, unknown))}. "
            f"{_HOW} Rename those values, or drop their rows with --where."
        )
    for needed, word in ((Part.TRAIN, "training"), (Part.TEST, "test")):
        if needed not in parts:
            raise InputError(
                f"The split {column.name!r} has no {word} rows: it holds only "
                f"{listing(map(repr, column.values))}. {_HOW}"
            )
    return parts[column.codes]


def _part_named(value: str) -> int:
    word = re.sub(r"[ _-]?(set|split)$|\.0*$", "", value.casefold())
    for part, spellings in _SPELLINGS.items():
        if re.fullmatch(spellings, word):
            return part
    return _UNKNOWN
