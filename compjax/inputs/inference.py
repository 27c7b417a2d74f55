"""Which label columns are concepts, where the user does not say."""

import re
from itertools import permutations
from typing import Literal, NamedTuple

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
_MANY_FRACTIONS = 30
# So many different words may stand for missing numbers in a measurement.
_FEW_TEXTS = 5
# The share of the labelled rows below which a column is a remark.
_NEARLY_EMPTY = 0.2
_PART = r"(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?|h[eo]ld[ _-]?out)"
_SPLIT_VALUE = re.compile(rf"{_PART}([ _-]?(set|id|ood|(un)?seen|\d+))?|restval|trainval")
_SPLIT_NAME = re.compile(rf"split|partition|is[ _-]?{_PART}([ _-]\w+)?")
_SPLIT_REASON = (
    "it divides the rows into training and test sets, for --split, or for --where to pick one"
)


class Verdict(NamedTuple):
    kind: Literal["concept", "continuous", "other"]
    reason: str = ""


def judge_all(columns: list[Column], domains: int) -> dict[str, Verdict]:
    """Judge each column by its name and contents. Each of the `domains` may show the same scenes.

    A column that is far emptier than the fullest factor holds remarks, and is left out.
    """
    verdicts = {column.name: _judge(column, domains) for column in columns}
    factors = [column for column in columns if verdicts[column.name].kind != "other"]
    fullest = max(map(_filled_rows, factors), default=0)
    for column in factors:
        if _filled_rows(column) < _NEARLY_EMPTY * fullest:
            verdicts[column.name] = Verdict("other", "it is nearly empty")
    return verdicts


def _judge(column: Column, domains: int) -> Verdict:
    if not len(column.values):
        return Verdict("other", "it is empty")
    if INDEX_NAME.fullmatch(column.name.casefold()):
        return Verdict("other", "it is a row index")
    if len(column.values) > 1 and _is_split(column):
        return Verdict("other", _SPLIT_REASON)
    return _judge_numbers(column, domains) if column.numeric else _judge_texts(column, domains)


def _judge_numbers(column: Column, domains: int) -> Verdict:
    if _mostly_differ(column, domains):
        values = len(column.values)
        are_whole = bool(np.all(column.numbers % 1 == 0))
        have_no_gap = np.ptp(column.numbers) == values - 1
        count_the_rows = have_no_gap and _filled_rows(column) in (values, values * domains)
        if are_whole and (count_the_rows or ID_NAME.search(column.name.casefold())):
            return Verdict("other", "it numbers the rows")
        return Verdict("continuous", "it has a different number in most rows")
    if _is_rounded_measurement(column, domains):
        return Verdict("continuous", "it has many fractions, of which many occur once")
    return Verdict("concept")


def _judge_texts(column: Column, domains: int) -> Verdict:
    """Judge a column in which some values, or all, are no numbers."""
    name = column.name.casefold()
    mostly_differ = _mostly_differ(column, domains)
    texts = set(column.values[np.isnan(column.numbers)])
    has_only_markers = mostly_differ and texts <= set(likely_markers(column))
    if has_only_markers or (len(texts) <= _FEW_TEXTS and _is_rounded_measurement(column, domains)):
        return Verdict("other", f"its numbers need --missing {','.join(sorted(texts))!r}")
    sample = column.values[:100]
    if all(map(FILE_VALUE.search, sample)) or (_FILE_NAME.fullmatch(name) and mostly_differ):
        return Verdict("other", "it holds file names")
    if _CAPTION_NAME.fullmatch(name) and any(" " in value for value in sample):
        return Verdict("other", "it holds captions")
    if mostly_differ:
        return Verdict("other", "it has a different text in most rows")
    return Verdict("concept")


def _filled_rows(column: Column) -> int:
    return int(np.sum(column.codes != MISSING))


def _mostly_differ(column: Column, domains: int) -> bool:
    values = len(column.values)
    rows = _filled_rows(column)
    all_differ = values == rows > 1
    return all_differ or values > max(_MANY_VALUES, rows / 2 / domains)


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
    """Whether its values are many and some are rare, unlike the steps of a grid."""
    numbers = column.numbers[np.isfinite(column.numbers)]
    if np.sum(numbers % 1 != 0) <= _MANY_FRACTIONS:
        return False
    counts = np.bincount(column.codes[column.codes != MISSING]) / domains
    once = int(np.sum(counts <= 1))
    # So many would occur once if the rows were drawn evenly from a grid.
    by_chance = counts.sum() * np.exp(-counts.mean())
    return bool(once > len(counts) / 4 or once > 5 + 2 * by_chance)


def refuse_nested(columns: list[Column], source: str) -> None:
    """Refuse a column that fixes another, as a city fixes its country: they span no grid."""
    for fine, coarse in permutations(columns, 2):
        if not len(fine.values) > len(coarse.values) > 1:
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
