"""Labelled texts, and the user's own table of them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from compjax.datasets.image_set import drawn
from compjax.datasets.labelling import Names, label
from compjax.datasets.row_set import RowSet, stamp
from compjax.inputs.columns import holds_lists, resolve_name
from compjax.inputs.formats.table import Table
from compjax.inputs.formats.table_files import read_label_table
from compjax.messages import InputError, listing

# A letter or digit of a script that puts spaces round its words: not Thai, Lao, Burmese, Khmer,
# Chinese, Japanese, or Korean with its attached particles.
_SPACED = re.compile(r"[^\W\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af]")
_OFFSETS = re.compile(r"([0-9]{1,9}):([0-9]{1,9})")


class Passage(NamedTuple):
    text: str
    span: tuple[int, int] | None
    """The characters whose tokens are read, as in a slice. None stands for all tokens."""
    place: str
    """For messages, such as 'row 12'."""


class TextSet(RowSet):
    """Texts and their labels, row for row. `texts` and `text_grid` make one."""

    noun = "text"

    def texts(self, rows: Any = slice(None)) -> Iterator[str]:
        """These rows' texts."""
        return (load().text for load in self.source(self.keys[rows]))


def texts(
    table: Any,
    *,
    text: str | None = None,
    span: str | None = None,
    concepts: Names = None,
    continuous: Names = None,
    group: str | None = None,
    domain: str | None = None,
    missing: Names = None,
    drop_missing: bool = False,
) -> TextSet:
    """The texts in the column `text` of a file, a DataFrame or a dict of columns.

    The column `span` gives, for each text, the word whose tokens are read, or its characters as
    'start:end'. The other columns are labels, as for `folder`.

    >>> texts({"line": ["a cat", "a dog", "cats"], "animal": ["cat", "dog", "cat"]}, text="line")
    <TextSet texts: 3 rows of animal>
    """
    table = read_label_table(table)
    if text is None:
        raise InputError(
            f"Name the column of texts in {table.source} with --text: {listing(table.frame, 20)}. "
            "For pictures, name their folder instead, and this table with --labels."
        )
    titles = list(table.frame.columns)
    text = resolve_name(text, titles, table.source)
    entries = _entries(table, text)
    set_aside = {text: "it holds the texts"}
    words = []
    if span is not None:
        span = resolve_name(span, titles, table.source)
        words = _entries(table, span)
        # A column of words may be a concept too.
        if all(_OFFSETS.fullmatch(word.strip()) for word in words):
            set_aside[span] = "it holds the spans"
    labelling = label(
        table,
        set_aside=set_aside,
        concepts=concepts,
        continuous=continuous,
        group=group,
        domain=domain,
        missing=missing,
        drop_missing=drop_missing,
    )
    rows = labelling.rows
    _refuse_empty(table, text, [row for row in rows if not entries[row].strip()])
    spans = np.zeros((len(entries), 2), int)
    if span is not None:
        for row in rows:
            spans[row] = _locate(words[row].strip(), entries[row], table.place(row, span))
    row_numbers = table.frame.index.to_numpy()

    def passage(row: int) -> Passage:
        start, end = spans[row].tolist()
        return Passage(entries[row], (start, end) if span else None, f"row {row_numbers[row]}")

    stamps = (stamp(ascii((each.text, each.span)).encode()) for each in map(passage, rows))
    return TextSet(
        labels=labelling.labels,
        row_ids=rows,
        about={"name": "texts", "text": text, "span": span},
        source=drawn(passage),
        keys=rows,
        stamps=np.fromiter(stamps, "S16"),
        domain=labelling.domain,
        groups=labelling.groups,
        others=labelling.others,
    )


def _entries(table: Table, name: str) -> list[str]:
    """A column's entries as they were typed: to a tokenizer, spaces and capitals matter."""
    if holds_lists(table.frame[name]):
        raise InputError(f"{name!r} in {table.source} holds lists. It needs one text a row.")
    return [_as_typed(entry) for entry in table.frame[name].tolist()]


def _as_typed(entry: str | bytes | float) -> str:
    if isinstance(entry, bytes):
        return entry.decode()
    return "" if pd.isna(entry) else str(entry)


def _refuse_empty(table: Table, column: str, empty_rows: list[int]) -> None:
    if not empty_rows:
        return
    first, *others = empty_rows
    also = f" So are {len(others):,} more: rows {listing(table.frame.index[others])}."
    raise InputError(
        f"{table.place(first, column)}: the text is empty.{also if others else ''} Fill it in, or "
        "remove the row."
    )


def _locate(word: str, text: str, place: str) -> tuple[int, int]:
    """The one place where `word` stands whole: as it is spelt or, failing that, in another case."""
    if not word:
        raise InputError(f"{place}: the span is empty. Give a word of the text.")
    found = _occurrences(word, text, re.NOFLAG) or _occurrences(word, text, re.IGNORECASE)
    if not found and (offsets := _OFFSETS.fullmatch(word)):
        start, end = map(int, offsets.groups())
        if end > len(text) or not text[start:end].strip():
            raise InputError(
                f"{place}: {word} picks no word of a text of {len(text):,} characters. Count from "
                "0, and give the end as in a slice."
            )
        return start, end
    if not found:
        raise InputError(
            f"{place}: {listing([word])!r} is no whole word of {listing([text])!r}. Spell it as "
            "the text does, or give its characters as start:end."
        )
    if len(found) > 1:
        raise InputError(
            f"{place}: {listing([word])!r} is in the text {len(found)} times. Give the characters "
            f"of one in its place: {listing(f'{start}:{end}' for start, end in found)}."
        )
    return found[0]


def _occurrences(word: str, text: str, flags: re.RegexFlag) -> list[tuple[int, int]]:
    def inside_word(at: int) -> bool:
        return at > 0 and len(_SPACED.findall(text[at - 1 : at + 1])) == 2

    matches = re.finditer(f"(?=({re.escape(word)}))", text, flags)
    return [match.span(1) for match in matches if not any(map(inside_word, match.span(1)))]
