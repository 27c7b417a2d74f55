"""Which label columns are concepts, where the user does not say."""

import re
from itertools import permutations
from typing import NamedTuple

import numpy as np

from compjax.inputs.columns import MISSING, Column, likely_markers
from compjax.messages import InputError

ID_NAME = re.compile(r"(^|[ _-])ids?$")
INDEX_NAME = re.compile(r"(unnamed: \d+(\.\d+)?|index|idx|level_\d+|__index_level_\d+__|row|#|)")
_FILE_NAME = re.compile(r"((image|img|file)[ _-]?(name|path|file)?|path|url|fname)s?")
_CAPTION_NAME = re.compile(r"(caption|prompt|text|sentence|description|comment|note)s?")
FILE_VALUE = re.compile(r"\.(png|jpe?g|webp|bmp|gif|tiff?|wav|mp[34]|npy|pt|txt)$", re.IGNORECASE)
# With fewer values than this, a column that mostly repeats itself is a concept all the same.
_MANY_VALUES = 50
_MANY_FRACTIONS, _FEW_TEXTS = 30, 5
# The share of the labelled rows below which a column is a remark.
_NEARLY_EMPTY = 0.2
_PART = r"(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?|h[eo]ld[ _-]?out)"
_SPLIT_VALUE = re.compile(rf"{_PART}([ _-]?(set|id|ood|(un)?seen|\d+))?|restval|trainval")
_SPLIT_NAME = re.compile(rf"split|partition|is[ _-]?{_PART}([ _-]\w+)?")
_SPLIT_REASON = (
    "it divides the rows into training and test sets, for --split, or for --where to pick one"
)


class Verdict(NamedTuple):
    kind: str
    """'concept', 'continuous' or 'other'."""
    reason: str = ""


def judge_all(columns: list[Column], domains: int = 1, labelled: int = 0) -> dict[str, Verdict]:
    """Also leaves out remarks: columns far emptier than the fullest factor, or than `labelled`."""
    verdicts = {column.name: judge(column, domains) for column in columns}
    filled = {
        column.name: int(np.sum(column.codes != MISSING))
        for column in columns
        if verdicts[column.name].kind != "other"
    }
    fullest = max([labelled, *filled.values()])
    remarks = [name for name, rows in filled.items() if rows < _NEARLY_EMPTY * fullest]
    return verdicts | dict.fromkeys(remarks, Verdict("other", "it is nearly empty"))


def judge(column: Column, domains: int = 1) -> Verdict:
    """Each of the `domains` may show the same scenes again."""
    name, values = column.name.casefold(), len(column.values)
    rows = int(np.sum(column.codes != MISSING))
    all_differ = values == rows > 1
    mostly_differ = all_differ or values > max(_MANY_VALUES, rows / 2 / domains)
    if not values:
        return Verdict("other", "it is empty")
    if INDEX_NAME.fullmatch(name):
        return Verdict("other", "it is a row index")
    if values > 1 and _is_split(column):
        return Verdict("other", _SPLIT_REASON)
    if column.numeric and mostly_differ:
        whole = bool(np.all(column.numbers % 1 == 0))
        counts_rows = rows in (values, values * domains) and np.ptp(column.numbers) == values - 1
        if whole and (counts_rows or ID_NAME.search(name)):
            return Verdict("other", "it numbers the rows")
        return Verdict("continuous", "it has a different number in most rows")
    measured = _is_rounded_measurement(column, domains)
    if column.numeric and measured:
        return Verdict("continuous", "it has many fractions, of which many occur once")
    if not column.numeric:
        texts = set(column.values[np.isnan(column.numbers)])
        marked = mostly_differ and texts <= set(likely_markers(column))
        if marked or (measured and len(texts) <= _FEW_TEXTS):
            return Verdict("other", f"its numbers need --missing {','.join(sorted(texts))!r}")
        if all(FILE_VALUE.search(value) for value in column.values[:100]) or (
            _FILE_NAME.fullmatch(name) and mostly_differ
        ):
            return Verdict("other", "it holds file names")
        words = np.mean([len(value.split()) for value in column.values[:100]])
        if _CAPTION_NAME.fullmatch(name) and words > 1:
            return Verdict("other", "it holds captions")
        if mostly_differ:
            return Verdict("other", "it has a different text in most rows")
    return Verdict("concept")


def _is_split(column: Column) -> bool:
    if len(column.values) > 8:
        return False
    values = {value.casefold() for value in column.values}
    coded = values <= {"0", "1", "2", "true", "false"}
    if _SPLIT_NAME.fullmatch(column.name.casefold()):
        return coded or any(map(_SPLIT_VALUE.fullmatch, values))
    parts = values - {marker.casefold() for marker in likely_markers(column)}
    return len(parts) > 1 and all(map(_SPLIT_VALUE.fullmatch, parts))


def _is_rounded_measurement(column: Column, domains: int) -> bool:
    """Unlike the steps of a grid, its values are many and some are rare."""
    numbers = column.numbers[np.isfinite(column.numbers)]
    if np.sum(numbers % 1 != 0) <= _MANY_FRACTIONS:
        return False
    counts = np.bincount(column.codes[column.codes != MISSING]) / domains
    once = int(np.sum(counts <= 1))
    # So many would occur once if the rows were drawn evenly from a grid.
    by_chance = counts.sum() * np.exp(-counts.mean())
    return bool(once > len(counts) / 4 or once > 5 + 2 * by_chance)


def refuse_nested(columns: list[Column], source: str) -> None:
    """A column that fixes another, as a city fixes its country, spans no grid with it."""
    for fine, coarse in permutations(columns, 2):
        if len(fine.values) <= len(coarse.values):
            continue
        implied = np.zeros(len(fine.values), int)
        implied[fine.codes] = coarse.codes
        if np.array_equal(implied[fine.codes], coarse.codes):
            raise InputError(
                f"In {source}, {fine.name!r} is nested in {coarse.name!r}: each of its values goes "
                f"with one value of {coarse.name!r}, so the two form no new combinations. Name the "
                f"concepts with --concepts. If {fine.name!r} identifies a person, a place or a "
                "scene, pass it to --group."
            )
