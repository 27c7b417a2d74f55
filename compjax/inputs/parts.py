"""A benchmark's own split, from its column."""

import re
from enum import IntEnum

import numpy as np

from compjax.inputs.columns import Column
from compjax.inputs.markers import likely_markers
from compjax.messages import InputError, listing


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


_TRAIN = r"train(ing)?"
_VALIDATION = r"val(id(ation|ate)?)?|dev(elopment)?"
_TEST = r"(private[ _-]?)?test(ing)?|h[eo]ld[ _-]?out"
# The validation rows beside a test set, and else the test set itself.
_FIRST_TEST = r"public[ _-]?test|eval(uation)?"
_PART = rf"({_TRAIN}|{_VALIDATION}|{_TEST}|{_FIRST_TEST})"
_SPELLINGS = {
    Part.TRAIN: rf"0|tr|trn|{_TRAIN}",
    Part.VALIDATION: rf"1|va|{_VALIDATION}|{_FIRST_TEST}",
    Part.TEST: rf"2|te|tst|{_TEST}",
}
_SPLIT_VALUE = re.compile(rf"{_PART}([ _-]?(set|id|ood|(un)?seen|\d+))?|restval|trainval")
_SPLIT_NAME = re.compile(rf"split|partition|(is|in)[ _-]?{_PART}([ _-]\w+)?")
_FLAG_NAME = re.compile(rf"((is|in)[ _-]?)?(?P<part>{_PART})([ _-](set|row|image|sample|mask))?")
_YES = frozenset({"1", "true", "yes"})
_NO = frozenset({"0", "false", "no"})
_UNKNOWN = -1
_HOW = (
    "A split holds train, validation and test, or 0, 1 and 2 for those. A flag of 1 and 0 needs a "
    "name such as is_training or is_test."
)


def divides_rows(column: Column) -> bool:
    """Whether a column looks like a split, and so is no concept."""
    if len(column.values) > 8:
        return False
    values = {value.casefold() for value in column.values}
    if _SPLIT_NAME.fullmatch(column.name.casefold()):
        are_codes = values <= {"2", *_YES, *_NO}
        return are_codes or any(map(_SPLIT_VALUE.fullmatch, values))
    parts = values - {marker.casefold() for marker in likely_markers(column)}
    return len(parts) > 1 and all(map(_SPLIT_VALUE.fullmatch, parts))


def parts_of(column: Column) -> np.ndarray:
    """Each row's `Part`. There must be training rows and test rows."""
    parts = np.array(_parts_of_flag(column) or _parts_of_names(column), np.int8)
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


def _parts_of_flag(column: Column) -> list[int] | None:
    """The part of each value, if the column is a flag whose name says which rows it marks."""
    name = _FLAG_NAME.fullmatch(column.name.casefold())
    values = [value.casefold() for value in column.values]
    if name is None or not set(values) <= _YES | _NO:
        return None
    training = _YES if re.fullmatch(_TRAIN, name["part"]) else _NO
    return [Part.TRAIN if value in training else Part.TEST for value in values]


def _parts_of_names(column: Column) -> list[int]:
    words = [re.sub(r"[ _-]?(set|split)$|\.0*$", "", value.casefold()) for value in column.values]
    parts = [_part_named(word) for word in words]
    if Part.TEST in parts:
        return parts
    return [
        Part.TEST if re.fullmatch(_FIRST_TEST, word) else part
        for word, part in zip(words, parts, strict=True)
    ]


def _part_named(word: str) -> int:
    for part, spellings in _SPELLINGS.items():
        if re.fullmatch(spellings, word):
            return part
    return _UNKNOWN
