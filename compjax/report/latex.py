"""A comparison as a table for LaTeX's booktabs package."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from numbers import Integral

import pandas as pd

from compjax.messages import InputError, listing
from compjax.report import axes
from compjax.report.axes import Names
from compjax.report.comparison import Tables
from compjax.report.terminal import printable
from compjax.results.keys import HEADLINES, OUTCOMES, SHORT_NAMES

_MOST_DIGITS = 10
# pdfLaTeX stops at a Greek letter in text, as in β-VAE.
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_ESCAPES = {
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "²": "$^2$"},
    # At the start of a row, these would be read as arguments of the line break before it.
    **{"[": "{[}", "*": "{*}"},
    **{
        unicodedata.lookup(
            f"greek {'small' if name.islower() else 'capital'} letter {name.replace('mbd', 'md')}"
        ): f"$\\{name}$"
        for name in _GREEK.split()
    },
}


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
    """See `Comparison.to_latex`."""
    if (
        isinstance(digits, bool)
        or not isinstance(digits, Integral)
        or not 0 <= digits <= _MOST_DIGITS
    ):
        raise InputError(f"--digits is a whole number from 0 to {_MOST_DIGITS}, not {digits!r}.")
    table = axes.picked(tables.table, where)
    if columns is not None:
        keys = axes.checked_keys(table, columns)
    elif pivot is not None:
        keys = [key for key in tables.keys if key in OUTCOMES][:1] or tables.keys[:1]
    else:
        keys = tables.keys
    across = [] if pivot is None else [axes.checked_column(table, pivot)]
    table, down = _rows(table, tables.axes, rows, across)
    _check_one_a_cell(table, tables.axes, down + across)
    means = axes.over_seeds(table, down + across, keys)
    blocks = [block for _, block in means.groupby(axes.codes(means, across))]

    # Rows that share their first label stand together.
    levels = pd.DataFrame({i: axes.codes(means, down[: i + 1]) for i in range(len(down) or 1)})
    order = levels.drop_duplicates().sort_values(list(levels))
    line_of = levels.iloc[:, -1]
    figures = [
        _column(
            block.set_index(line_of[block.index]).reindex(order.iloc[:, -1]),
            key,
            digits,
            intervals,
            bold,
        )
        for block in blocks
        for key in keys
    ]
    fresh = order.diff().ne(0)
    names = [
        [
            _escape(axes.text_of(value)) * new
            for value, new in zip(means.loc[order.index, column], fresh[i], strict=True)
        ]
        for i, column in enumerate(down)
    ]
    titles = [axes.described(pivot, block[pivot].iloc[0]) for block in blocks] if pivot else []
    return "\n".join(
        [
            r"\begin{tabular}{" + "l" * len(names) + "r" * len(figures) + "}",
            r"\toprule",
            *_head(down, titles, keys),
            r"\midrule",
            *map(_line, zip(*names, *figures, strict=True)),
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )


def _rows(
    table: pd.DataFrame, varied: list[str], rows: Names | None, across: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The analyses to show, and the columns that label them."""
    if rows is None:
        others = [axis for axis in axes.varied(table, varied) if axis not in (*across, "seed")]
        return table, others if across and varied else ["name"]
    down = axes.listed(rows)
    if set(down) <= set(table["name"]) and not set(down) <= set(table):
        return table.set_index("name", drop=False).loc[down].reset_index(drop=True), ["name"]
    if set(down) & set(across):
        raise InputError(f"{across[0]} cannot be both the pivot and one of the rows.")
    return table, [axes.checked_column(table, column) for column in down]


def _check_one_a_cell(table: pd.DataFrame, varied: list[str], by: list[str]) -> None:
    """Only seeds are averaged: a mean over layers or rules would be a figure of nothing."""
    cells = table.groupby(axes.codes(table, by))
    mixed = [a for a in varied if a != "seed" and cells[a].nunique(dropna=False).max() > 1]
    if not mixed and axes.codes(table, by + ["seed"] * ("seed" in varied)).duplicated().any():
        mixed = ["name"]
    if mixed:
        example = f"{mixed[0]}={axes.text_of(table[mixed[0]].iloc[0])}"
        raise InputError(
            f"Several analyses would share a cell of the table. They differ in {listing(mixed)}. "
            f"Add that to --rows, or pick one value, as with --where {example}."
        )


def _head(down: list[str], titles: list[str], keys: list[str]) -> Iterator[str]:
    labels = ["analysis" if column == "name" else column for column in down]
    measures = [SHORT_NAMES[key] for key in keys]
    if titles and len(keys) > 1:
        spans = (rf"\multicolumn{{{len(keys)}}}{{c}}{{{_escape(title)}}}" for title in titles)
        yield _line([*[""] * len(down), *spans])
        starts = (len(down) + 1 + i * len(keys) for i in range(len(titles)))
        yield " ".join(rf"\cmidrule(lr){{{start}-{start + len(keys) - 1}}}" for start in starts)
        measures *= len(titles)
    elif titles:
        measures = titles
    yield _line(map(_escape, labels + measures))


def _column(block: pd.DataFrame, key: str, digits: int, intervals: bool, bold: bool) -> list[str]:
    form, better = f"z.{digits}f", HEADLINES[key].better
    # As printed, so that a reader finds no figure in bold beside an equal one that is not.
    scores = better * block[key].map(lambda value: float(format(value, form)))
    best = (scores == scores.max()) & bool(bold and better and scores.count() > 1)
    cells = []
    for value, low, high, wins in zip(
        block[key], block[f"{key}.low"], block[f"{key}.high"], best, strict=True
    ):
        number = format(value, form)
        cell = "n/a" if pd.isna(value) else rf"$\mathbf{{{number}}}$" if wins else f"${number}$"
        if intervals and not pd.isna(low):
            cell += rf" {{\scriptsize$[{low:{form}}, {high:{form}}]$}}"
        cells.append(cell)
    return cells


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape(plain: str) -> str:
    line = "".join(_ESCAPES.get(letter, letter) for letter in printable(" ".join(plain.split())))
    # TeX would join these into a dash, a quotation mark or a Spanish one.
    return re.sub(r"-(?=-)|'(?=')|[`!?](?=`)", r"\g<0>{}", line)
