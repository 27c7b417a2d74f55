"""Where a table begins among the cells of a sheet, and whether it has a header."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from compjax.messages import InputError

_NUMBER = r"[+\-−]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?"  # noqa: RUF001
_FRACTION = r" *[+-]?\d*[.,]\d+([eE][+-]?\d+)? *"
_ROWS_LOOKED_AT, _COLUMNS_LOOKED_AT = 100, 64
VOCABULARY = "vocabulary"
"""The name of the first column in word2vec's format."""


class Layout(NamedTuple):
    body: pd.DataFrame
    names: list[str]
    blank: np.ndarray
    """Which rows of the body have nothing in any cell."""
    has_header: bool


def find_layout(cells: pd.DataFrame, source: str, rows: int | None) -> Layout:
    """Pass over titles and margins. `rows` is how many a table of labels is expected to have."""
    filled = np.zeros(cells.shape, bool)
    for position, (_, column) in enumerate(cells.items()):
        lengths = pc.utf8_length(pc.utf8_trim_whitespace(pa.array(column)))
        filled[:, position] = np.asarray(lengths) > 0
    written = np.flatnonzero(filled.any(axis=1))
    if len(written) < 2:
        raise InputError(f"{source} has no table: it needs a row for each embedding.")
    end = int(written[-1]) + 1
    cells, filled = cells.iloc[:end], filled[:end]
    top = _first_row(cells, filled)
    if top + 1 == end:
        raise InputError(f"{source} has a header and no rows below it.")

    def count_fits(start: int) -> bool:
        return rows in (end - start, int(np.sum(written >= start)))

    for header in (top,) if count_fits(top + 1) else (top - 1, top):
        if header >= 0 and _skips_row_names(cells, filled, header):
            titles = ["", *cells.iloc[header, :-1]]
            return _below(cells, filled, header, titles, source)
    titles = list(cells.iloc[top])
    if rows is None:
        is_data = _starts_with_numbers(cells.iloc[top:])
    else:
        # Where the count is off, the rows may yet have ids, and then none is repeated.
        is_data = (
            count_fits(top)
            or not (count_fits(top + 1) or _are_positions(titles) or _repeats(cells, top).any())
        ) and _starts_with_data(cells.iloc[top:])
        # A short row just above is likelier to be a faulty header than a title.
        above = cells.iloc[:top, 0].iloc[-1].strip() if top and filled[top - 1].any() else "#"
        is_data = is_data and (above.startswith("#") or above.isdigit())
    if not is_data:
        return _below(cells, filled, top, titles, source)
    kept = np.flatnonzero(filled[top:].any(axis=0))
    body = cells.iloc[top:, kept]
    names = [f"column_{i + 1}" for i in range(len(kept))]
    counts = list(cells.iloc[top - 1][filled[top - 1]]) if top and rows is None else []
    if len(counts) == 2 and counts[0].isdigit() and counts[1] == str(len(kept) - 1):
        names = [VOCABULARY, *(f"e{i}" for i in range(len(kept) - 1))]
    elif rows is None:
        span = _vector_span(body)
        names[span] = [f"e{i}" for i in range(len(names[span]))]
    return Layout(body, names, np.asarray(~filled[top:].any(axis=1)), has_header=False)


def holds_phrases(cells: pd.DataFrame, *, unless_crossed: bool, even_numbers: bool) -> bool:
    """Whether cells that were split at spaces may be one column of names such as 'dark red'.

    Words are crossed, as concepts are, if none of their columns fixes the others.
    """
    body = cells[cells.iloc[:, 0] != ""].iloc[:, :_COLUMNS_LOOKED_AT]
    body = body.iloc[min(3, len(body) // 4) :]
    words = pd.Series(body.iloc[0].to_numpy())
    if body.iloc[:, 0].is_unique or (_mostly_numbers(words[words != ""]) and not even_numbers):
        return False
    return not unless_crossed or len(body.drop_duplicates()) == body.nunique().max()


def _first_row(cells: pd.DataFrame, filled: np.ndarray) -> int:
    """Of the table, below any titles and comments."""
    counts = filled.sum(axis=1)
    usual = np.bincount(counts[counts > 0][:1000])
    width = len(usual) - 1 - int(np.argmax(usual[::-1]))
    used = np.flatnonzero(2 * filled.sum(axis=0) >= np.count_nonzero(counts))
    # A header names every column, but for the index that pandas writes first.
    named = counts + (~filled[:, used[0]] if len(used) > 1 else 0) * (counts > 0)
    opening = cells.iloc[:, 0]
    comment = opening.str.match(r"#[ #]|#$").to_numpy(bool) & (counts != width)
    first = int(np.flatnonzero((named >= width) & ~comment)[0])
    above = np.flatnonzero(2 * counts[:first] > width + 1)
    return int(above[0]) if len(above) and not comment[above[0]] else first


def _below(
    cells: pd.DataFrame, filled: np.ndarray, header: int, titles: list[str], source: str
) -> Layout:
    body, filled = cells.iloc[header + 1 :], filled[header + 1 :]
    titled = np.array([bool(title.strip()) for title in titles])
    stray = ~titled & filled.any(axis=0)
    stray[: np.argmax(titled)] = False
    if stray.any():
        position = int(np.argmax(stray))
        raise InputError(
            f"{source}, row {body.index[int(np.argmax(filled[:, position]))]}: cell {position + 1} "
            "has no header above it. Name that column, or put quotes round values that contain "
            "the delimiter."
        )
    kept = np.flatnonzero(titled | filled.any(axis=0))
    # Files that were joined end to end repeat their header.
    repeated = _repeats(cells, header) & (len(kept) > 1)
    names = [titles[position].strip() or f"Unnamed: {i}" for i, position in enumerate(kept)]
    body = body.iloc[:, kept]
    blank = np.asarray(~filled[~repeated].any(axis=1))
    return Layout(body[~repeated] if repeated.any() else body, names, blank, has_header=True)


def _repeats(cells: pd.DataFrame, row: int) -> np.ndarray:
    """Which of the rows below one are the same as it."""
    same = np.ones(len(cells) - row - 1, bool)
    for _, column in cells.items():
        same &= (column.iloc[row + 1 :] == column.iloc[row]).to_numpy(bool)
        if not same.any():
            break
    return same


def _skips_row_names(cells: pd.DataFrame, filled: np.ndarray, header: int) -> bool:
    """Whether this row names all columns but the first, as in R's tables and CelebA's lists."""
    width = int(filled[header].sum())
    body = filled[header + 1 :]
    if not 0 < width < filled.shape[1] or not filled[header, :width].all():
        return False
    if 2 * body[:, width].sum() < body[:, 0].sum() or body[:, width + 1 :].any():
        return False
    titles = cells.iloc[header, :width]
    # word2vec and CelebA begin with counts.
    if titles.iloc[0].startswith("#") or (width <= 2 and titles.str.isdigit().all()):
        return False
    rest = cells.iloc[header + 1 + np.flatnonzero(body.any(axis=1))]
    return len(rest) > 1 and rest.iloc[:, 0].is_unique and _starts_with_data(rest.iloc[:, 1:])


def _starts_with_numbers(cells: pd.DataFrame) -> bool:
    first = [cell.strip() for cell in cells.iloc[0]]
    if sum(map(_is_number, first)) < 2 or _are_positions(first):
        return False
    # One stray word is for the reader of the numbers to name.
    over_numbers = [cell for cell, below in _tops(cells) if _mostly_numbers(below)]
    return 2 * sum(map(_is_number, over_numbers)) > len(over_numbers)


def _starts_with_data(cells: pd.DataFrame) -> bool:
    """Whether the first row is like the others: a name occurs once, and a label again."""
    alike = unlike = 0
    for cell, below in _tops(cells):
        if cell and (below == cell).any():
            alike += 1
        elif cell and _mostly_numbers(below):
            if not _is_number(cell):
                return False
            alike += not cell.isdigit()
        elif cell:
            unlike += 2 * below.nunique() <= len(below)
    return alike > unlike


def _tops(cells: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """The first cell of each of the first columns, and the filled ones below it."""
    for _, column in cells.iloc[:, :_COLUMNS_LOOKED_AT].items():
        below = column.iloc[1:].str.strip()
        yield column.iloc[0].strip(), below[below != ""]


def _are_positions(titles: list[str]) -> bool:
    """Whether the numbers in a row count its columns, as those of a DataFrame's header do."""
    numbers = [title.strip() for title in titles if _is_number(title.strip())]
    if not numbers or not all(number.isdigit() and len(number) < 10 for number in numbers):
        return False
    counted = list(map(int, numbers))
    distinct = sorted(set(counted))
    return counted == distinct or len(counted) == len(distinct) == np.ptp(distinct) + 1


def _vector_span(body: pd.DataFrame) -> slice:
    """The columns of a table without a header that lie between its ids and labels."""

    def is_label(position: int, *, among_fractions: bool) -> bool:
        column = body.iloc[:, position].str.strip()
        column = column[column != ""]
        whole = among_fractions and column.str.fullmatch(r"-?\d+").all() and column.nunique() > 1
        has_fractions = column.head(_ROWS_LOOKED_AT).str.fullmatch(_FRACTION).any()
        return bool(whole) or not (has_fractions or _mostly_numbers(column))

    head = pd.Series(body.iloc[:_ROWS_LOOKED_AT, :_COLUMNS_LOOKED_AT].to_numpy().ravel())
    fractions = bool(head.str.fullmatch(_FRACTION).any())
    start, stop = 0, body.shape[1]
    while start < stop and is_label(start, among_fractions=fractions):
        start += 1
    while start < stop and is_label(stop - 1, among_fractions=fractions):
        stop -= 1
    return slice(start, stop)


def _is_number(cell: str) -> bool:
    return re.fullmatch(_NUMBER, cell) is not None


def _mostly_numbers(column: pd.Series) -> bool:
    head = column.head(_ROWS_LOOKED_AT).tolist()
    return 2 * sum(map(_is_number, head)) > len(head)
