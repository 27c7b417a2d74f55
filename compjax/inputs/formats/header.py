"""Where a table begins among the cells of a sheet, and what its columns are called."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from compjax.inputs.formats import first_row
from compjax.messages import InputError

_FRACTION = r" *[+-]?\d*[.,]\d+([eE][+-]?\d+)? *"
VOCABULARY = "vocabulary"
"""The name of the first column in word2vec's format."""
FEWEST_EMBEDDING_COLUMNS = 16
"""Among labels, fewer numbered columns are likelier to be factors, such as z1 to z6."""


class Expected(NamedTuple):
    """What a table should hold, which helps to tell whether it has a header."""

    labels: bool = False
    """Whether it holds labels, and no embeddings."""
    rows: int | None = None
    """How many rows, if there are embeddings to count."""


class Layout(NamedTuple):
    body: pd.DataFrame
    names: list[str]
    blank: np.ndarray
    """Which rows of the body have nothing in any cell."""
    has_header: bool


class _Sheet(NamedTuple):
    """Cells of text, down to the last row that holds anything. Rows are given by position."""

    cells: pd.DataFrame
    filled: np.ndarray
    """Which cells hold more than spaces."""
    source: str

    def row(self, position: int) -> list[str]:
        return list(self.cells.iloc[position])

    def has_rows_from(self, start: int, count: int | None) -> bool:
        """Whether so many rows begin there, with the blank ones or without."""
        filled = self.filled[start:]
        return count in (len(filled), int(filled.any(axis=1).sum()))

    def repeats_of(self, position: int) -> np.ndarray:
        """Which of the rows below this one are the same as it."""
        same = np.ones(len(self.cells) - position - 1, bool)
        for _, column in self.cells.items():
            same &= (column.iloc[position + 1 :] == column.iloc[position]).to_numpy(bool)
            if not same.any():
                break
        return same


def find_layout(cells: pd.DataFrame, source: str, expected: Expected) -> Layout:
    """Find the table among titles and margins, and its header if it has one."""
    sheet = _trimmed(cells, source)
    top = _top_of_table(sheet)
    if top + 1 == len(sheet.cells):
        raise InputError(f"{source} has a header and no rows below it.")

    # A header that is one name short may have been passed over as a title.
    top_is_header = sheet.has_rows_from(top + 1, expected.rows)
    for header in [top] if top_is_header else [top - 1, top]:
        if header >= 0 and _skips_row_names(sheet, header):
            return _under_header(sheet, header, ["", *sheet.row(header)[:-1]])

    if expected.labels:
        is_data = _starts_with_labels(sheet, top, expected.rows)
    else:
        is_data = first_row.is_a_vector(sheet.cells.iloc[top:])
    if is_data:
        return _without_header(sheet, top, expected)
    return _under_header(sheet, top, sheet.row(top))


def _trimmed(cells: pd.DataFrame, source: str) -> _Sheet:
    filled = np.zeros(cells.shape, bool)
    for position, (_, column) in enumerate(cells.items()):
        lengths = pc.utf8_length(pc.utf8_trim_whitespace(pa.array(column)))
        filled[:, position] = np.asarray(lengths) > 0
    written = np.flatnonzero(filled.any(axis=1))
    if len(written) < 2:
        raise InputError(f"{source} has no table: it needs a row for each embedding.")
    end = int(written[-1]) + 1
    return _Sheet(cells.iloc[:end], filled[:end], source)


def _top_of_table(sheet: _Sheet) -> int:
    """The first row below any titles and comments."""
    filled = sheet.filled
    counts = filled.sum(axis=1)
    frequencies = np.bincount(counts[counts > 0][:1000])
    usual_count = int(np.flatnonzero(frequencies == frequencies.max())[-1])

    # A header names every column, but for the index that pandas writes first.
    used_columns = np.flatnonzero(2 * filled.sum(axis=0) >= np.count_nonzero(counts))
    named = counts.copy()
    if len(used_columns) > 1:
        named += ~filled[:, used_columns[0]] & (counts > 0)

    has_comment_mark = sheet.cells.iloc[:, 0].str.match(r"#[ #]|#$").to_numpy(bool)
    is_comment = has_comment_mark & (counts != usual_count)
    first_full = int(np.flatnonzero((named >= usual_count) & ~is_comment)[0])
    # A row above that fills most columns is a header with a gap, and no title.
    mostly_full = np.flatnonzero(2 * counts[:first_full] > usual_count + 1)
    if len(mostly_full) and not is_comment[mostly_full[0]]:
        return int(mostly_full[0])
    return first_full


def _starts_with_labels(sheet: _Sheet, top: int, rows: int | None) -> bool:
    """Whether the top row of a table of labels is data. `rows` is how many it should have."""
    if top and sheet.filled[top - 1].any():
        # A short row just above is likelier to be a faulty header than a title.
        above = sheet.row(top - 1)[0].strip()
        if not (above.startswith("#") or above.isdigit()):
            return False
    table = sheet.cells.iloc[top:]
    if rows is None:
        if sheet.filled[top].sum() > 1:
            # Files that were joined end to end repeat their header, so copies prove nothing.
            table = table[np.append(True, ~sheet.repeats_of(top))]
        return first_row.is_surely_labels(table)
    if sheet.has_rows_from(top, rows):
        return first_row.is_like_the_rest(table)
    if sheet.has_rows_from(top + 1, rows):
        return False
    # The count is off either way. The rows may yet have ids, and then none is repeated.
    if first_row.are_positions(sheet.row(top)) or sheet.repeats_of(top).any():
        return False
    return first_row.is_like_the_rest(table)


def _skips_row_names(sheet: _Sheet, header: int) -> bool:
    """Whether this row names all columns but the first, as in R's tables and CelebA's lists."""
    width = int(sheet.filled[header].sum())
    if not 0 < width < sheet.filled.shape[1] or not sheet.filled[header, :width].all():
        return False
    below = sheet.filled[header + 1 :]
    has_one_more = 2 * below[:, width].sum() >= below[:, 0].sum()
    if not has_one_more or below[:, width + 1 :].any():
        return False
    titles = sheet.row(header)[:width]
    # word2vec and CelebA begin with counts.
    are_counts = width <= 2 and all(title.isdigit() for title in titles)
    if are_counts or titles[0].startswith("#"):
        return False
    body = sheet.cells.iloc[header + 1 + np.flatnonzero(below.any(axis=1))]
    row_names = body.iloc[:, 0]
    return len(body) > 1 and row_names.is_unique and first_row.is_like_the_rest(body.iloc[:, 1:])


def _under_header(sheet: _Sheet, header: int, titles: list[str]) -> Layout:
    body = sheet.cells.iloc[header + 1 :]
    filled = sheet.filled[header + 1 :]
    titled = np.array([bool(title.strip()) for title in titles])
    stray = ~titled & filled.any(axis=0)
    # Untitled columns at the left hold an index.
    stray[: np.argmax(titled)] = False
    if stray.any():
        position = int(np.argmax(stray))
        row = body.index[int(np.argmax(filled[:, position]))]
        raise InputError(
            f"{sheet.source}, row {row}: cell {position + 1} has no header above it. Name that "
            "column, or put quotes round values that contain the delimiter."
        )
    kept = np.flatnonzero(titled | filled.any(axis=0))
    names = [titles[position].strip() or f"Unnamed: {i}" for i, position in enumerate(kept)]
    body = body.iloc[:, kept]
    # Files that were joined end to end repeat their header.
    repeated = sheet.repeats_of(header)
    if len(kept) > 1 and repeated.any():
        body = body[~repeated]
        filled = filled[~repeated]
    return Layout(body, names, blank=filled.sum(axis=1) == 0, has_header=True)


def _without_header(sheet: _Sheet, top: int, expected: Expected) -> Layout:
    filled = sheet.filled[top:]
    body = sheet.cells.iloc[top:, np.flatnonzero(filled.any(axis=0))]
    width = body.shape[1]
    names = [f"column_{i + 1}" for i in range(width)]
    if expected.rows is None:
        if top and _holds_word2vec_counts(sheet, top - 1, dim=width - 1):
            names[0] = VOCABULARY
            vector = range(1, width)
        else:
            vector = _vector_columns(body)
        # Labels that are read on their own may come from a table that holds embeddings too.
        if expected.labels and len(vector) < FEWEST_EMBEDDING_COLUMNS:
            vector = range(0)
        for i, position in enumerate(vector):
            names[position] = f"e{i}"
    return Layout(body, names, blank=filled.sum(axis=1) == 0, has_header=False)


def _holds_word2vec_counts(sheet: _Sheet, position: int, dim: int) -> bool:
    """Whether this row gives the number of words, and then their width."""
    counts = list(sheet.cells.iloc[position][sheet.filled[position]])
    return len(counts) == 2 and counts[0].isdigit() and counts[1] == str(dim)


def _vector_columns(body: pd.DataFrame) -> range:
    """The columns of a table without a header that lie between its ids and labels."""
    corner = body.iloc[: first_row.ROWS_LOOKED_AT, : first_row.COLUMNS_LOOKED_AT]
    has_fractions = pd.Series(corner.to_numpy().ravel()).str.fullmatch(_FRACTION).any()

    def is_label(position: int) -> bool:
        column = body.iloc[:, position].str.strip()
        column = column[column != ""]
        # Beside fractions, whole numbers are codes or ids.
        if has_fractions and column.str.fullmatch(r"-?\d+").all() and column.nunique() > 1:
            return True
        is_measured = column.head(first_row.ROWS_LOOKED_AT).str.fullmatch(_FRACTION).any()
        return not (is_measured or first_row.mostly_numbers(column))

    start = 0
    stop = body.shape[1]
    while start < stop and is_label(start):
        start += 1
    while start < stop and is_label(stop - 1):
        stop -= 1
    return range(start, stop)
