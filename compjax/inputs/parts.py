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
_HOW = "A split holds train, validation and test, or 0, 1 and 2 for those."


def parts_of(column: Column) -> np.ndarray:
    def part(value: str) -> int:
        word = re.sub(r"[ _-]?(set|split)$|\.0*$", "", value.casefold())
        return next((p for p, forms in _SPELLINGS.items() if re.fullmatch(forms, word)), -1)

    parts = np.array([*map(part, column.values)], np.int8)
    if (parts < 0).any():
        raise InputError(
            f"The split {column.name!r} holds {listing(map(repr, column.values[parts < 0]))}. "
            f"{_HOW} Rename those values, or drop their rows with --where."
        )
    for needed, word in ((Part.TRAIN, "training"), (Part.TEST, "test")):
        if needed not in parts:
            raise InputError(
                f"The split {column.name!r} has no {word} rows: it holds only "
                f"{listing(map(repr, column.values))}. {_HOW}"
            )
    return parts[column.codes]
