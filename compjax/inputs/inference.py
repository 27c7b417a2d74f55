"""Which label columns are concepts, where the user does not say."""

import re
from typing import Literal, NamedTuple

import numpy as np

from compjax.inputs.columns import MISSING, Column
from compjax.inputs.markers import likely_markers
from compjax.inputs.parts import divides_rows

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
_SPLIT_REASON = (
    "it divides the rows into training and test sets, for --split, or for --where to pick one"
)


class Verdict(NamedTuple):
    kind: Literal["concept", "continuous", "spoilt", "other"]
    """A spoilt column would be continuous, but for a few words among its numbers."""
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
    if len(column.values) > 1 and divides_rows(column):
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
        kind: Literal["spoilt", "other"] = "other" if ID_NAME.search(name) else "spoilt"
        return Verdict(kind, f"its numbers need --missing {','.join(sorted(texts))!r}")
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
