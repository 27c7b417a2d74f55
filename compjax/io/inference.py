"""Which label columns are concepts, where the user does not say."""

import re
from itertools import permutations
from typing import NamedTuple

import numpy as np

from compjax.io.columns import MISSING, Column
from compjax.messages import InputError

_INDEX_NAME = re.compile(r"(unnamed: \d+(\.\d+)?|index|idx|level_\d+|__index_level_\d+__|row|#|)")
_FILE_NAME = re.compile(r"((image|img|file)[ _-]?(name|path|file)?|path|url|fname)s?")
_CAPTION_NAME = re.compile(r"(caption|prompt|text|sentence|description|comment|note)s?")
_FILE_VALUE = re.compile(r"\.(png|jpe?g|webp|bmp|gif|tiff?|wav|mp[34]|npy|pt|txt)$", re.IGNORECASE)
# With fewer values than this, a column that mostly repeats itself is a concept all the same.
_MANY_VALUES = 50


class Verdict(NamedTuple):
    kind: str
    """'concept', 'continuous' or 'other'."""
    reason: str = ""


def judge(column: Column, domains: int = 1) -> Verdict:
    """Each of the `domains` may show the same scenes again."""
    name, values = column.name.casefold(), len(column.values)
    rows = int(np.sum(column.codes != MISSING))
    all_differ = values == rows > 1
    mostly_differ = all_differ or values > max(_MANY_VALUES, rows / 2 / domains)
    if not values:
        return Verdict("other", "it is empty")
    if _INDEX_NAME.fullmatch(name):
        return Verdict("other", "it is a row index")
    if column.numeric and mostly_differ:
        whole = bool(np.all(column.numbers % 1 == 0))
        counts_rows = rows in (values, values * domains) and np.ptp(column.numbers) == values - 1
        if whole and (counts_rows or re.search(r"(^|[ _-])id$", name)):
            return Verdict("other", "it numbers the rows")
        return Verdict("continuous", "it has a different number in most rows")
    if not column.numeric:
        if all(_FILE_VALUE.search(value) for value in column.values[:100]) or (
            _FILE_NAME.fullmatch(name) and mostly_differ
        ):
            return Verdict("other", "it holds file names")
        words = np.mean([len(value.split()) for value in column.values[:100]])
        if _CAPTION_NAME.fullmatch(name) and words > 1:
            return Verdict("other", "it holds captions")
        if mostly_differ:
            return Verdict("other", "it has a different text in most rows")
    return Verdict("concept")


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
