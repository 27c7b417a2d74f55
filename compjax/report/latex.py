"""A comparison as a table for LaTeX's booktabs package."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from numbers import Integral
from typing import NamedTuple

import pandas as pd
from pylatexenc import latexencode

from compjax.messages import InputError, listing
from compjax.report import axes
from compjax.report.axes import Names
from compjax.report.comparison_tables import Tables
from compjax.report.measures import KEYS, Measure
from compjax.report.terminal import printable
from compjax.results.keys import OUTCOMES, WHOLE

_MOST_DIGITS = 10
# A column of subjects. No capture can have this name, which starts with no letter.
_ABOUT = "_about"
# Subjects that need more columns than this go down the table, unless the user places them.
_MOST_SIDE_BY_SIDE = 4


class _Block(NamedTuple):
    """Columns that stand together."""

    title: str
    measures: list[Measure]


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
    names = axes.picked(tables.table, where)["name"]
    measures = _usual(tables, pivot) if columns is None else tables.chosen(columns, among=names)
    table, measures = _by_subject(tables.frame(measures).loc[names.index], measures)
    across = [] if pivot is None else [_checked_column(table, pivot)]
    table, down = _rows(table, tables.axes, rows, across)
    if _ABOUT in table and _ABOUT not in down + across:
        is_narrow = table[_ABOUT].nunique() * len(measures) <= _MOST_SIDE_BY_SIDE
        (across if is_narrow and not across else down).append(_ABOUT)
    _check_one_a_cell(table, tables.axes, down + across)

    # Each row of `means` is a cell of the table: it has a line, and a block of columns.
    means = axes.over_seeds(table, down + across, [measure.column for measure in measures])
    line_of = axes.codes(means, down)
    lines = _first_of_each_line(means, down)
    labels = [_labels(lines, down[:depth]) for depth in range(1, len(down) + 1)]
    blocks, figures = [], []
    for _, cells in means.groupby(axes.codes(means, across)):
        block = _block(cells, across, measures)
        by_line = cells.set_index(line_of[cells.index]).reindex(line_of[lines.index])
        blocks.append(block)
        for measure in block.measures:
            figures.append(_column(by_line, measure, digits, intervals=intervals, bold=bold))
    return "\n".join(
        [
            r"\begin{tabular}{" + "l" * len(labels) + "r" * len(figures) + "}",
            r"\toprule",
            *_head(down, across, blocks),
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


def _usual(tables: Tables, pivot: str | None) -> list[Measure]:
    """The main measures. A pivot repeats them for each of its values, so it gets only one."""
    if pivot is None:
        return tables.usual
    outcomes = [measure for measure in tables.usual if measure.key in OUTCOMES]
    keys = [measure.key for measure in outcomes or tables.usual][:1]
    return tables.with_worst_parts([measure for measure in tables.usual if measure.key in keys])


def _by_subject(table: pd.DataFrame, measures: list[Measure]) -> tuple[pd.DataFrame, list[Measure]]:
    """Turn the measures' subjects into one more axis, which can label rows or columns.

    The measures that are returned are those of the new table's columns, and have no subjects.
    """
    subjects = {measure.subject: measure.about or "all" for measure in measures}
    if subjects.keys() <= {WHOLE}:
        return table, measures
    parts = []
    for subject, about in subjects.items():
        renamed = {
            measure.column + ending: measure._replace(subject=WHOLE).column + ending
            for measure in measures
            if measure.subject == subject
            for ending in axes.ENDINGS
        }
        part = table[[*axes.descriptive(table), *renamed]].rename(columns=renamed)
        parts.append(part.assign(**{_ABOUT: about}))
    wholes = dict.fromkeys(measure._replace(subject=WHOLE) for measure in measures)
    return pd.concat(parts, ignore_index=True), list(wholes)


def _checked_column(table: pd.DataFrame, name: str) -> str:
    if name == "about" and name not in table and _ABOUT in table:
        return _ABOUT
    return axes.checked_column(table.drop(columns=_ABOUT, errors="ignore"), name)


def _block(cells: pd.DataFrame, across: list[str], measures: list[Measure]) -> _Block:
    """The columns under one value of the pivot."""
    if not across:
        return _Block("", measures)
    (pivot,) = across
    value = cells[pivot].iloc[0]
    # Of the ways in which a key was measured, a block needs only those that it has.
    used = [one for one in measures if not one.method or cells[one.column].notna().any()]
    return _Block(value if pivot == _ABOUT else axes.described(pivot, value), used or measures)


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
    columns = [_checked_column(table, column) for column in down]
    for name, column in zip(down, columns, strict=True):
        if column in across:
            raise InputError(f"{name} cannot be both the pivot and one of the rows.")
    return table, columns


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


def _head(down: list[str], across: list[str], blocks: list[_Block]) -> Iterator[str]:
    """The lines above the figures."""
    labels = [{"name": "analysis", _ABOUT: "about"}.get(column, column) for column in down]
    measures = [measure for block in blocks for measure in block.measures]
    heads = [measure.short for measure in measures]
    if across and len(set(measures)) == 1 and not measures[0].method:
        if across == [_ABOUT]:
            yield from _spans(len(down), [_Block(heads[0], measures)])
        heads = [block.title for block in blocks]
    elif across:
        yield from _spans(len(down), blocks)
    yield _line(map(escape, labels + heads))


def _spans(skipped: int, blocks: list[_Block]) -> Iterator[str]:
    """Each block's title over its columns, which follow `skipped` others, and a rule below it."""
    titles, rules, start = [], [], skipped + 1
    for title, measures in blocks:
        titles.append(rf"\multicolumn{{{len(measures)}}}{{c}}{{{escape(title)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + len(measures) - 1}}}")
        start += len(measures)
    yield _line([""] * skipped + titles)
    yield " ".join(rules)


def _column(
    block: pd.DataFrame, measure: Measure, digits: int, *, intervals: bool, bold: bool
) -> list[str]:
    """The cells of one measure, line by line."""
    key = measure.column
    form = f"z.{digits}f"
    better = KEYS[measure.key].better
    # As printed, so that a reader finds no figure in bold beside an equal one that is not.
    scores = better * block[key].map(lambda value: float(format(value, form)))
    is_unread = block[f"{key}.unread"] > 0
    # Only figures about the same subject compete.
    subjects = axes.codes(block, [_ABOUT] if _ABOUT in block else [])
    has_rivals = scores.groupby(subjects).transform("count") > 1
    earned = scores.mask(is_unread)
    is_best = has_rivals & (earned == earned.groupby(subjects).transform("max"))
    cells = []
    for value, low, high, wins, gets_dagger in zip(
        block[key], block[f"{key}.low"], block[f"{key}.high"], is_best, is_unread, strict=True
    ):
        if pd.isna(value):
            cell = "n/a"
        elif bold and better != 0 and wins:
            cell = rf"$\mathbf{{{value:{form}}}}$"
        elif bold and gets_dagger:
            cell = rf"${value:{form}}^\dagger$"
        else:
            cell = f"${value:{form}}$"
        if intervals and not pd.isna(low):
            cell += rf" {{\scriptsize$[{low:{form}}, {high:{form}}]$}}"
        cells.append(cell)
    return cells


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
