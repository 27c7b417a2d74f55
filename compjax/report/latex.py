"""A comparison as a table for LaTeX's booktabs package."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from numbers import Integral

import pandas as pd
from pylatexenc import latexencode

from compjax.messages import InputError, listing
from compjax.report import axes
from compjax.report.axes import Names
from compjax.report.comparison import Tables
from compjax.report.terminal import printable
from compjax.results.keys import HEADLINES, OUTCOMES, SHORT_NAMES

_MOST_DIGITS = 10


def tabular(
    tables: Tables,
    *,
    columns: Names | None,
    rows: Names | None,
    pivot: str | None,
    where: Names,
    digits: int,
    intervals: bool,
    bold: bool,
) -> str:
    """Write the table that `Comparison.to_latex` describes."""
    is_whole = isinstance(digits, Integral) and not isinstance(digits, bool)
    if not is_whole or not 0 <= digits <= _MOST_DIGITS:
        raise InputError(f"--digits is a whole number from 0 to {_MOST_DIGITS}, not {digits!r}.")
    table = axes.picked(tables.table, where)
    keys = _usual_keys(tables, pivot) if columns is None else axes.checked_keys(table, columns)
    across = [] if pivot is None else [axes.checked_column(table, pivot)]
    table, down = _rows(table, tables.axes, rows, across)
    _check_one_a_cell(table, tables.axes, down + across)

    # Each row of `means` is a cell of the table: it has a line, and a block of columns.
    means = axes.over_seeds(table, down + across, keys)
    line_of = axes.codes(means, down)
    lines = _first_of_each_line(means, down)
    blocks = [block for _, block in means.groupby(axes.codes(means, across))]

    labels = [_labels(lines, down[:depth]) for depth in range(1, len(down) + 1)]
    figures = []
    for block in blocks:
        by_line = block.set_index(line_of[block.index]).reindex(line_of[lines.index])
        figures += [_column(by_line, key, digits, intervals=intervals, bold=bold) for key in keys]
    titles = [axes.described(pivot, block[pivot].iloc[0]) for block in blocks] if pivot else []
    return "\n".join(
        [
            r"\begin{tabular}{" + "l" * len(labels) + "r" * len(figures) + "}",
            r"\toprule",
            *_head(down, titles, keys),
            r"\midrule",
            *map(_line, zip(*labels, *figures, strict=True)),
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )


def escape(plain: str) -> str:
    r"""Turn text into LaTeX that prints it as it is, on one line.

    >>> print(escape("β-VAE_2 at 5%"))
    \ensuremath{\beta}-VAE\_2 at 5\%
    """
    return _encoder().unicode_to_latex(printable(" ".join(plain.split())))


@cache
def _encoder() -> latexencode.UnicodeToLatexEncoder:
    # pdfLaTeX stops at Greek letters and at symbols of mathematics. Other letters it reads as they
    # are, or they need XeLaTeX or a package, and then they must not be replaced either.
    escapes = {
        code: latex
        for code, latex in latexencode.get_builtin_uni2latex_dict().items()
        if chr(code).isascii() or _is_greek_or_mathematical(chr(code))
    }
    escapes[ord("|")] = r"\textbar"  # The usual font has a dash in its place.
    escapes[ord("²")] = "$^2$"  # As text, it would bring a bitmap font into the paper.
    # Braces keep these apart from what TeX would join them with.
    kept_apart = [
        # After the line break that ends a row, they would be its arguments.
        (re.compile(r"[\[*]"), r"{\g<0>}"),
        # Together they would be a dash, a quotation mark or a Spanish one.
        (re.compile(r"-(?=-)|'(?=')|[`!?](?=`)"), r"\g<0>{}"),
    ]
    return latexencode.UnicodeToLatexEncoder(
        conversion_rules=[
            latexencode.UnicodeToLatexConversionRule(latexencode.RULE_REGEX, kept_apart),
            latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, escapes),
        ],
        unknown_char_warning=False,
    )


def _is_greek_or_mathematical(letter: str) -> bool:
    return unicodedata.name(letter, "").startswith("GREEK") or unicodedata.category(letter) == "Sm"


def _usual_keys(tables: Tables, pivot: str | None) -> list[str]:
    """The main measures. A pivot repeats them for each of its values, so it gets only one."""
    if pivot is None:
        return tables.keys
    outcomes = [key for key in tables.keys if key in OUTCOMES]
    return (outcomes or tables.keys)[:1]


def _rows(
    table: pd.DataFrame, varied: list[str], rows: Names | None, across: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The analyses to show, and the columns that label them."""
    if rows is None:
        if not across or not varied:
            return table, ["name"]
        return table, [axis for axis in axes.varied(table, varied) if axis not in (*across, "seed")]
    down = axes.listed(rows)
    names_analyses = set(down) <= set(table["name"]) and not set(down) <= set(table)
    if names_analyses:
        return table.set_index("name", drop=False).loc[down].reset_index(drop=True), ["name"]
    if set(down) & set(across):
        raise InputError(f"{across[0]} cannot be both the pivot and one of the rows.")
    return table, [axes.checked_column(table, column) for column in down]


def _check_one_a_cell(table: pd.DataFrame, varied: list[str], by: list[str]) -> None:
    """Refuse to average anything but seeds: a mean over layers or rules is a figure of nothing."""
    cells = table.groupby(axes.codes(table, by))
    mixed = [
        axis for axis in varied if axis != "seed" and cells[axis].nunique(dropna=False).max() > 1
    ]
    telling_apart = [*by, "seed"] if "seed" in varied else by
    if not mixed and axes.codes(table, telling_apart).duplicated().any():
        mixed = ["name"]
    if mixed:
        example = f"{mixed[0]}={axes.text_of(table[mixed[0]].iloc[0])}"
        raise InputError(
            f"Several analyses would share a cell of the table. They differ in {listing(mixed)}. "
            f"Add that to --rows, or pick one value, as with --where {example}."
        )


def _first_of_each_line(means: pd.DataFrame, down: list[str]) -> pd.DataFrame:
    """One row for each line of the table. Lines that share their first labels stand together."""
    groups = pd.DataFrame(
        {depth: axes.codes(means, down[:depth]) for depth in range(len(down) + 1)}
    )
    return means.loc[groups.drop_duplicates().sort_values(groups.columns.tolist()).index]


def _labels(lines: pd.DataFrame, columns: list[str]) -> list[str]:
    """Each line's label in the last of these columns. It is empty where they all repeat."""
    repeats = axes.codes(lines, columns).duplicated()
    return [
        "" if is_repeat else escape(axes.text_of(value))
        for value, is_repeat in zip(lines[columns[-1]], repeats, strict=True)
    ]


def _head(down: list[str], titles: list[str], keys: list[str]) -> Iterator[str]:
    """The lines above the figures. `titles` are those of the pivot's blocks, if there is one."""
    labels = ["analysis" if column == "name" else column for column in down]
    measures = [SHORT_NAMES[key] for key in keys]
    if titles and len(keys) > 1:
        spans = [rf"\multicolumn{{{len(keys)}}}{{c}}{{{escape(title)}}}" for title in titles]
        yield _line([""] * len(down) + spans)
        starts = [len(down) + 1 + block * len(keys) for block in range(len(titles))]
        yield " ".join(rf"\cmidrule(lr){{{start}-{start + len(keys) - 1}}}" for start in starts)
        measures *= len(titles)
    elif titles:
        measures = titles
    yield _line(map(escape, labels + measures))


def _column(
    block: pd.DataFrame, key: str, digits: int, *, intervals: bool, bold: bool
) -> list[str]:
    """The cells of one measure, line by line."""
    form = f"z.{digits}f"
    better = HEADLINES[key].better
    # As printed, so that a reader finds no figure in bold beside an equal one that is not.
    scores = better * block[key].map(lambda value: float(format(value, form)))
    has_a_best = bold and better != 0 and scores.count() > 1
    cells = []
    for value, low, high, score in zip(
        block[key], block[f"{key}.low"], block[f"{key}.high"], scores, strict=True
    ):
        if pd.isna(value):
            cell = "n/a"
        elif has_a_best and score == scores.max():
            cell = rf"$\mathbf{{{value:{form}}}}$"
        else:
            cell = f"${value:{form}}$"
        if intervals and not pd.isna(low):
            cell += rf" {{\scriptsize$[{low:{form}}, {high:{form}}]$}}"
        cells.append(cell)
    return cells


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
