"""Labelled texts, and the user's own table of them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from compjax.datasets.image_set import drawn
from compjax.datasets.labelling import Names, label
from compjax.datasets.own import given_table
from compjax.datasets.row_set import RowSet, stamp
from compjax.inputs.columns import holds_lists
from compjax.inputs.formats.tables import Table
from compjax.messages import InputError, check_known, listing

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
    drop_missing: bool = False,
) -> TextSet:
    """The texts in the column `text` of a file, a DataFrame or a dict of columns.

    The column `span` gives, for each text, the word whose tokens are read, or its characters as
    'start:end'. The other columns are labels, as for `folder`.

    >>> texts({"line": ["a cat", "a dog", "cats"], "animal": ["cat", "dog", "cat"]}, text="line")
    <TextSet texts: 3 rows of animal>
    """
    table = given_table(table)
    if text is None:
        raise InputError(
            f"Name the column of texts in {table.source} with --text: {listing(table.frame, 20)}. "
            "For pictures, name their folder instead, and this table with --labels."
        )
    entries = _entries(table, text)
    words = [] if span is None else _entries(table, span)
    offsets = [span] if span and all(_OFFSETS.fullmatch(word.strip()) for word in words) else []
    rows, frame, domains, groups, others = label(
        table,
        skip=[text, *offsets],
        concepts=concepts,
        continuous=continuous,
        group=group,
        domain=domain,
        drop_missing=drop_missing,
    )
    if empty := [row for row in rows if not entries[row].strip()]:
        count = f" So are {len(empty) - 1:,} more: rows {listing(table.frame.index[empty[1:]])}."
        raise InputError(
            f"{table.place(empty[0], text)}: the text is empty.{count if empty[1:] else ''} Fill "
            "it in, or remove the row."
        )
    spans = np.zeros((len(entries), 2), int)
    for row in rows if span else ():
        spans[row] = _locate(words[row].strip(), entries[row], table.place(row, str(span)))
    numbers = table.frame.index.to_numpy()

    def passage(row: int) -> Passage:
        start, end = spans[row].tolist()
        return Passage(entries[row], (start, end) if span else None, f"row {numbers[row]}")

    stamps = np.fromiter((stamp(ascii(passage(row)[:2]).encode()) for row in rows), "S16")
    about = {"name": "texts", "text": text, "span": span}
    return TextSet(frame, rows, about, drawn(passage), rows, stamps, domains, groups, others=others)


def _entries(table: Table, name: str) -> list[str]:
    """As they were typed: to a tokenizer, spaces and capitals matter."""
    check_known(f"column in {table.source}:", name, among=table.frame.columns)
    if holds_lists(table.frame[name]):
        raise InputError(f"{name!r} in {table.source} holds lists. It needs one text a row.")
    return [
        "" if pd.isna(entry) else entry.decode() if isinstance(entry, bytes) else str(entry)
        for entry in table.frame[name].tolist()
    ]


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
