"""Several analyses side by side: `compare`, and the `Comparison` that it returns."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from compjax.analysis import Analysis, write_figures
from compjax.campaign import contrasts, doubts, frames, unread
from compjax.campaign.methods import methods_of
from compjax.campaign.pairing import alike
from compjax.campaign.readings import readings_of
from compjax.campaign.roster import Roster, of_names
from compjax.campaign.stored import TOO_FEW, Analyses, stored_analyses
from compjax.files.spreadsheet import write_csv
from compjax.messages import InputError, listing
from compjax.report import axes, latex
from compjax.report import comparison as views
from compjax.report.comparison_tables import Best, Difference, Tables
from compjax.report.measures import in_order
from compjax.results import Results
from compjax.results.folder import load_results, replace_files
from compjax.settings import Names, Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Given = Analysis | str | os.PathLike[str]


class Comparison:
    """Several analyses side by side, as `compare`, `run_sweep` and `analyze_layers` return them."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    @property
    def table(self) -> pd.DataFrame:
        """A row for each analysis, and a column for each main figure and interval bound.

        The main figures are the headlines, and those across domains. `long` has all others too.
        """
        return self._tables.table.copy()

    @property
    def differences(self) -> pd.DataFrame:
        """A row for each difference of a main figure, `name` minus `reference`.

        Its 95% interval is `paired`, unless an analysis did not store what that takes.
        """
        return frames.differences(self._tables)

    @property
    def correlations(self) -> pd.DataFrame:
        """Each diagnostic's rank correlation with transfer and with stability."""
        return self._tables.correlations.copy()

    @property
    def best(self) -> pd.DataFrame:
        """Of layers: for each accuracy the highest, and the `optimism` that picking it adds.

        `level_with` lists the layers that are not clearly lower. `name` is empty where that is all
        of them, or where none `beats_chance`.
        """
        return frames.best(self._tables)

    @property
    def long(self) -> pd.DataFrame:
        """Every number of the comparison, one in a row, for plots of your own.

        `kind` says what the `value` is: a "value" of the measure `key`, its "baseline", a
        "difference", a "correlation", or the best layer's "optimism" and "corrected" value. `low`
        and `high` bound its 95% interval. `concept`, `other_concept`, `source_domain` and
        `target_domain` say what it is about, and are empty where it is about the whole.
        `reference` names the baseline, the analysis that was subtracted, or the outcome of a
        correlation. `unread` marks a loss or the like that may come from reading nothing. The last
        columns describe the analysis `name`, as those of `table` do.
        """
        return frames.long(self._tables)

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt that the analyses compare, as sentences."""
        return list(self._tables.warnings)

    def figures(
        self, columns: Names | None = None, *, lines: str | None = None
    ) -> dict[str, "Figure"]:
        """The page's figures, by name. A sweep has curves against each thing that it varied.

        Args:
            columns: The measures to draw, as in `to_latex`. By default, the main ones.
            lines: The axis, such as "model", whose values are the lines of a panel. Each other
                axis makes more panels. By default, the first that keeps the panels few.
        """
        return views.figures(self._tables, columns, lines)

    def save_figures(
        self,
        folder: str | os.PathLike[str],
        *,
        suffix: str = "pdf",
        columns: Names | None = None,
        lines: str | None = None,
    ) -> list[Path]:
        """Write each figure to a file of its name, and return the paths.

        Args:
            folder: Where the files go. A file that compjax did not write is never replaced.
            suffix: "pdf", "svg" or "png".
            columns: The measures to draw, as in `figures`.
            lines: The axis whose values are the lines, as in `figures`.
        """
        return write_figures(partial(self.figures, columns, lines=lines), Path(folder), suffix)

    def to_latex(
        self,
        columns: Names | None = None,
        *,
        rows: Names | None = None,
        pivot: str | None = None,
        where: Names = (),
        digits: int = 3,
        intervals: bool = False,
        bold: bool = False,
    ) -> str:
        """A `tabular` for the booktabs package.

        Analyses in one cell are averaged if they differ only in their seed, and else refused.

        Args:
            columns: The measures, by key ("composition.unseen_accuracy") or by short name
                ("unseen"), in a list or with commas. Brackets pick concepts, directions or
                domains, as in "accuracy[color]" or "unseen[*]". By default the main ones, and
                with a pivot only the first accuracy.
            rows: The columns of `table` that label the rows, such as "model" or "model,layer";
                or the names of the analyses to show. By default each analysis has a row, and
                with a pivot each combination of what else varies.
            pivot: A column of `table`, such as "dataset", whose values stand side by side. Here
                and in `rows`, "about" stands for the concepts, directions or domains.
            where: Conditions that pick the analyses, such as "layer=12", or a list of them.
                Several values of one column are all kept, in the order given.
            digits: How many decimals each number has.
            intervals: Whether each number is followed by its 95% interval.
            bold: Whether the best of each column is bold: the highest accuracy, or the lowest
                loss. All that print as the same number are bold. It is no test of significance.
                A loss or the like that may come from reading nothing gets a dagger, and no bold.
        """
        return latex.tabular(
            self._tables,
            columns=columns,
            rows=rows,
            pivot=pivot,
            where=where,
            digits=digits,
            intervals=intervals,
            bold=bold,
        )

    def summary(self, width: int = 100) -> str:
        """What the command prints.

        Args:
            width: The most characters in a line.
        """
        return views.text(self._tables, width)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the page, each table as CSV, and the main table as LaTeX. Returns the folder.

        Args:
            folder: Where the files go. A file that compjax did not write is never replaced.
        """
        tables = {
            "comparison": self.table,
            "comparison-long": self.long,
            "differences": self.differences,
            "correlations": self.correlations,
        }
        texts = {"comparison.tex": self.to_latex(), "comparison.html": views.html(self._tables)}
        writers = {f"{name}.csv": partial(write_csv, frame) for name, frame in tables.items()}
        replace_files(Path(folder), {**writers, **texts})
        return Path(folder)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return views.fragment(self._tables)


def compare(
    analyses: Mapping[str, Given] | Sequence[Given] | str | os.PathLike[str],
    *,
    clusters: Sequence[object] | None = None,
    reference: str | None = None,
    where: Names = (),
) -> Comparison:
    """Set analyses side by side. Those with the same rows, labels and supports are paired.

    Args:
        analyses: `Analysis` objects or results folders; in a dict, by the names to show. Or one
            path: the folder of a sweep, or a pattern of results folders such as
            "results/{model}/{dataset}", whose captures become columns.
        clusters: For each analysis, what it has in common with others, such as the model whose
            layer it is. Intervals of rank correlations then resample whole clusters.
        reference: The name of the analysis to subtract from each other one. Or a condition such
            as "model=random", which sets each analysis against the one that has this value and
            is otherwise alike. By default up to five are paired each with each, and more with
            the first.
        where: Conditions that pick the analyses by their name, captures or a sweep's settings,
            such as "layer=12", or a list of them. Several values of one column are all kept, in
            the order given.
    """
    found = _gathered(analyses)
    count = len(found.results)
    if clusters is None:
        clusters = found.roster.clusters
    if len(clusters) != count:
        raise InputError(f"There are {count} analyses, but {len(clusters)} clusters.")
    kept = axes.picked(found.roster.table, where)
    all_clusters = list(clusters)
    roster = Roster(
        table=kept.reset_index(drop=True),
        axes=found.roster.axes,
        clusters=[all_clusters[row] for row in kept.index],
    )
    return tabulate(roster, [found.results[row] for row in kept.index], reference, found.left_out)


def tabulate(
    roster: Roster,
    results: Sequence[Results],
    reference: str | None = None,
    earlier_warnings: Sequence[str] = (),
) -> Comparison:
    """Compare results that go with the roster, row for row."""
    references = roster.references(reference)
    named = dict(zip(roster.table["name"], results, strict=True))
    methods = methods_of(named, roster)
    readings = {name: unread.marked(readings_of(own, methods[name])) for name, own in named.items()}
    measures = in_order(chain.from_iterable(readings.values()))
    table = frames.table(roster.table, named, readings, methods)

    ranked = contrasts.ranked_by(measures) if "layer" in roster.axes else []
    differences: list[Difference] = []
    best: list[Best] = []
    for group in alike(named, readings, measures):
        differences += contrasts.differences(group, references)
        if group.measure in ranked:
            best += contrasts.best(group)

    warnings = [
        *earlier_warnings,
        *doubts.of_methods(methods),
        *doubts.of_means(readings),
        *doubts.warnings(named, axes.varied(roster.table, roster.axes)),
    ]
    paired = {difference.name for difference in differences}
    if alone := [name for name in references or () if name not in paired]:
        warnings.append(
            f"The reference {reference} has nothing with the rows, labels and other settings of "
            f"{listing(alone)}, so these have no differences."
        )
    options = Settings().to_dict()
    tables = Tables(
        table=table,
        readings=readings,
        measures=measures,
        differences=differences,
        best=best,
        correlations=contrasts.correlations(table, np.array(list(map(str, roster.clusters)))),
        warnings=warnings,
        axes=roster.axes,
        settings=[axis for axis in roster.axes if axis in options],
    )
    return Comparison(tables)


def _gathered(analyses: Mapping[str, Given] | Sequence[Given] | str | os.PathLike[str]) -> Analyses:
    """The results behind what `compare` was given, and their names."""
    if isinstance(analyses, str | os.PathLike):
        return stored_analyses(Path(analyses))
    if isinstance(analyses, Analysis) or len(analyses) < 2:
        raise InputError(TOO_FEW)
    named = analyses if isinstance(analyses, Mapping) else _named(analyses)
    names = [str(name) for name in named]
    return Analyses(of_names(names), [_results_of(given) for given in named.values()])


def _results_of(given: Given) -> Results:
    if isinstance(given, Analysis):
        return given._results
    return load_results(Path(given), whole=False)


def _named(analyses: Sequence[Given]) -> dict[str, Given]:
    """Name analyses by their files or folders, as briefly as tells them apart."""
    paths = [
        Path(given["data.source"] if isinstance(given, Analysis) else given) for given in analyses
    ]
    names = [path.absolute().name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    if len(set(names)) < len(names):
        names = [f"{number}: {path.absolute().name}" for number, path in enumerate(paths, 1)]
    return dict(zip(names, analyses, strict=True))
