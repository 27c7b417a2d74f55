"""Whether the first row of a sheet is a header or data, judged by the rows below it."""

import re
from collections.abc import Iterator

import pandas as pd

ROWS_LOOKED_AT = 100
COLUMNS_LOOKED_AT = 64
_NUMBER = re.compile(r"[+\-\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def is_a_vector(cells: pd.DataFrame) -> bool:
    """Whether the first row of a table of embeddings holds numbers where the other rows do."""
    first = [cell.strip() for cell in cells.iloc[0]]
    if sum(map(_is_number, first)) < 2 or are_positions(first):
        return False
    # A majority will do: one stray word is for the reader of the numbers to name.
    over_numbers = [top for top, below in _tops(cells) if mostly_numbers(below)]
    return 2 * sum(map(_is_number, over_numbers)) > len(over_numbers)


def is_like_the_rest(cells: pd.DataFrame) -> bool:
    """Whether the first row of a table of labels is like the others.

    A column's name occurs once, and a label again.
    """
    alike = 0
    unlike = 0
    for top, below in _tops(cells):
        if not top:
            continue
        if (below == top).any():
            alike += 1
        elif mostly_numbers(below):
            if not _is_number(top):
                return False
            # A whole number could also be a column's name.
            if not top.isdigit():
                alike += 1
        elif _repeats_itself(below):
            unlike += 1
    return alike > unlike


def is_surely_labels(cells: pd.DataFrame) -> bool:
    """A stricter `is_like_the_rest`, for a table whose number of rows nothing confirms."""
    if are_positions(list(cells.iloc[0])):
        return False
    # In a column of words that all differ, one may happen to be the column's name.
    columns = [(top, below) for top, below in _tops(cells) if top and _repeats_itself(below)]
    labels_recur = all((below == top).any() for top, below in columns)
    return bool(columns) and labels_recur and is_like_the_rest(cells)


def are_positions(titles: list[str]) -> bool:
    """Whether the numbers in a row count its columns, as those of a DataFrame's header do."""
    numbers = [title.strip() for title in titles if _is_number(title.strip())]
    if not numbers or not all(number.isdigit() and len(number) < 10 for number in numbers):
        return False
    positions = [int(number) for number in numbers]
    if len(set(positions)) < len(positions):
        return False
    have_no_gap = max(positions) - min(positions) + 1 == len(positions)
    return have_no_gap or positions == sorted(positions)


def mostly_numbers(cells: pd.Series) -> bool:
    head = cells.head(ROWS_LOOKED_AT).tolist()
    return 2 * sum(map(_is_number, head)) > len(head)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _repeats_itself(cells: pd.Series) -> bool:
    return 2 * cells.nunique() <= len(cells)


def _tops(cells: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """The first cell of each of the first columns, and the filled ones below it."""
    for _, column in cells.iloc[:, :COLUMNS_LOOKED_AT].items():
        below = column.iloc[1:].str.strip()
        yield column.iloc[0].strip(), below[below != ""]
