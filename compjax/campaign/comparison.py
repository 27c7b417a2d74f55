"""Several analyses in one table: paired differences, and which diagnostics go with transfer."""

import json
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import combinations, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from compjax.analysis.analysis import Analysis
from compjax.analysis.intervals import ON_SUPPORTS, stored_sampling, stored_terms, suited
from compjax.io.results_folder import load_results, replace_files
from compjax.io.spreadsheet import write_csv
from compjax.messages import InputError, listing
from compjax.metrics.intervals import rank_correlation
from compjax.metrics.selection import optimism
from compjax.metrics.uncertainty import Sampling, Terms
from compjax.report import comparison as views
from compjax.report.headlines import headlines
from compjax.results import Results
from compjax.results.keys import DIAGNOSTICS, HEADLINES, OUTCOMES
from compjax.settings import Settings, completed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Given = Analysis | str | os.PathLike[str]

# Of more analyses, each is set against the first alone.
_MOST_FOR_ALL_PAIRS = 5
_FEWEST_TO_CORRELATE, _MOST_TO_CHOOSE_FROM = 3, 130
_CHOSEN_BY = [key for key in OUTCOMES if key.endswith("accuracy")]
_PASSED_ON = {
    "not_converged": "Some fits did not converge",
    "dominant_columns": "A few columns hold most of the variance",
}
_HARMLESS_SETTINGS = frozenset(
    {
        "checkpoint_every",
        "chunk_size",
        "keep_weights",
        "key",
        "memory",
        "only",
        "recipe",
        "supports_from",
    }
)


class _Alike(NamedTuple):
    key: str
    terms: dict[str, Terms]
    sampling: Callable[[], Sampling]


class Comparison:
    """The results of `compare`, `run_sweep` or `analyze_layers`."""

    def __init__(self, tables: views.Tables) -> None:
        self._tables = tables

    @property
    def table(self) -> pd.DataFrame:
        """A row for each analysis, and a column for each headline figure and interval bound."""
        return self._tables.table.copy()

    @property
    def differences(self) -> pd.DataFrame:
        """A row for each paired difference, `name` minus `reference`, with its 95% interval."""
        return self._tables.differences.copy()

    @property
    def correlations(self) -> pd.DataFrame:
        """Each diagnostic's rank correlation with transfer and with stability."""
        return self._tables.correlations.copy()

    @property
    def best(self) -> pd.DataFrame:
        """Of layers: for each accuracy the highest, and the `optimism` that picking it adds."""
        return self._tables.best.copy()

    @property
    def warnings(self) -> list[str]:
        return list(self._tables.warnings)

    def figures(self) -> dict[str, "Figure"]:
        return views.figures(self._tables)

    def to_latex(self) -> str:
        """The main figures as a `tabular` for the booktabs package."""
        return views.latex(self._tables)

    def summary(self, width: int = 100) -> str:
        """What the command prints."""
        return views.text(self._tables, width)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write comparison.csv, .tex and .html, differences.csv and correlations.csv."""
        frames = zip(("comparison", "differences", "correlations"), self._tables[:3], strict=True)
        texts = {"tex": self.to_latex(), "html": views.html(self._tables)}
        writers: dict[str, Callable[[Path], object]] = {
            f"{name}.csv": partial(write_csv, frame) for name, frame in frames
        }
        for suffix, text in texts.items():
            writers[f"comparison.{suffix}"] = partial(Path.write_text, data=text, encoding="utf-8")
        replace_files(Path(folder), writers)
        return Path(folder)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return views.fragment(self._tables)


def compare(
    analyses: Mapping[str, Given] | Sequence[Given], *, clusters: Sequence[object] | None = None
) -> Comparison:
    """Set analyses side by side. Those with the same rows, labels and supports are paired.

    Args:
        analyses: `Analysis` objects or results folders; in a dict, by the names to show.
        clusters: For each analysis, what it has in common with others, such as the model whose
            layer it is. Intervals of rank correlations then resample whole clusters.
    """
    if isinstance(analyses, Analysis | str | os.PathLike) or len(analyses) < 2:
        raise InputError("A comparison takes at least two analyses.")
    if clusters is not None and len(clusters) != len(analyses):
        raise InputError(f"There are {len(analyses)} analyses, but {len(clusters)} clusters.")
    named = dict(analyses) if isinstance(analyses, Mapping) else _named(analyses)
    return tabulate({str(name): _results_of(given) for name, given in named.items()}, clusters)


def tabulate(
    named: Mapping[str, Results],
    clusters: Sequence[object] | None,
    columns: pd.DataFrame | None = None,
    axes: Sequence[str] = (),
) -> Comparison:
    """A sweep adds `columns` to the table, row for row, and varies those that `axes` names."""
    table = pd.DataFrame([_row(name, results) for name, results in named.items()])
    if columns is not None:
        figures = table.drop(columns=["name", *map(str, columns)], errors="ignore")
        table = pd.concat([table[["name"]], columns, figures], axis=1)
    varied = list(axes)
    alike = _alike(named)
    differences = pd.DataFrame(
        [row for key, terms, sampling in alike for row in _differences(key, terms, sampling())],
        columns=["name", "reference", "key", "difference", "low", "high"],
    )
    best = pd.DataFrame(
        [
            _best(key, terms, sampling())
            for key, terms, sampling in alike
            if "layer" in axes and key in _CHOSEN_BY and len(terms) <= _MOST_TO_CHOOSE_FROM
        ],
        columns=["key", "name", "value", "optimism", "corrected", "analyses"],
    )
    correlations = pd.DataFrame(
        _correlations(table, np.array(list(map(str, named if clusters is None else clusters)))),
        columns=[
            "diagnostic",
            "outcome",
            "correlation",
            "low",
            "high",
            "analyses",
            "clusters",
            "rule",
        ],
    )
    warnings = list(_warnings(named, varied))
    return Comparison(views.Tables(table, differences, correlations, warnings, varied, best))


def _results_of(given: Given) -> Results:
    if isinstance(given, Analysis):
        return given._results
    return load_results(Path(given), whole=False)


def _named(analyses: Sequence[Given]) -> dict[str, Given]:
    def candidates(given: Given) -> tuple[str, str]:
        path = Path(given["data.source"] if isinstance(given, Analysis) else given)
        return path.absolute().name, str(path)

    for names in zip(*map(candidates, analyses), strict=True):
        if len(set(names)) == len(analyses):
            return dict(zip(names, analyses, strict=True))
    return {f"{i}: {candidates(given)[0]}": given for i, given in enumerate(analyses, 1)}


def _row(name: str, results: Results) -> dict[str, Any]:
    row = {"name": name, "rows": results.get("data.rows"), "dim": results.get("data.dim")}
    if readouts := results.get("readouts"):
        row |= {key: readouts[key] for key in ("rule", "supports", "fits", "converged")}
        row["train_rows"] = readouts["mean_train_rows"]
    for headline in headlines(results):
        row[headline.key] = headline.value
        if headline.interval:
            row[f"{headline.key}.low"], row[f"{headline.key}.high"] = headline.interval
    return row


def _alike(named: Mapping[str, Results]) -> list[_Alike]:
    """For each figure, the analyses that measured it on the same rows, supports and targets."""
    alike: dict[tuple[str, str], dict[str, Terms]] = defaultdict(dict)
    for (name, results), key in product(named.items(), HEADLINES):
        if results.get(key) is not None and (terms := stored_terms(results, key)):
            alike[key, _measured_on(results, key, terms)][name] = terms
    stored = lru_cache(8)(lambda name: stored_sampling(named[name]))

    def sampling(key: str, name: str) -> Sampling:
        return suited(stored(name), named[name], key)

    return [
        _Alike(key, terms, partial(sampling, key, next(iter(terms))))
        for (key, _), terms in alike.items()
        if len(terms) > 1
    ]


def _differences(
    key: str, terms: dict[str, Terms], sampling: Sampling
) -> Iterator[tuple[Any, ...]]:
    for first, second in combinations(names := list(terms), 2):
        if first == names[0] or len(names) <= _MOST_FOR_ALL_PAIRS:
            yield second, first, key, *sampling.interval(terms[second] - terms[first])


def _best(key: str, terms: dict[str, Terms], sampling: Sampling) -> tuple[Any, ...]:
    name = max(terms, key=lambda name: terms[name].estimate)
    excess = optimism(sampling, list(terms.values()))
    return key, name, terms[name].estimate, excess, terms[name].estimate - excess, len(terms)


def _measured_on(results: Results, key: str, terms: Terms) -> str:
    section = key.partition(".")[0]
    shared = [results.get("data.fingerprint"), sorted(terms.supports), len(terms.refits)]
    if section == "composition":
        shared += [results.get("composition.fingerprint"), *map(len, terms.supports.values())]
    elif section in ON_SUPPORTS:
        shared.append(results.get("readouts.fingerprint"))
        if "control" in terms.supports:
            shared += [results.get("settings.seed"), results.get("settings.controls")]
    elif section == "linearity" or key.endswith("heldout"):
        shared.append(zlib.crc32(results.arrays["test_mask"].tobytes()))
        shared.append(results.get("linearity.encoding") if section == "linearity" else None)
    return json.dumps(shared)


def _correlations(table: pd.DataFrame, clusters: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Within each rule: the rule moves an outcome, and leaves the diagnostics as they are."""
    rules = table["rule"].fillna("") if "rule" in table else pd.Series("", table.index)
    for rule, diagnostic, outcome in product(rules.unique(), DIAGNOSTICS, OUTCOMES):
        if diagnostic in table and outcome in table:
            known = (table[[diagnostic, outcome]].notna().all(axis=1) & (rules == rule)).to_numpy()
            if known.sum() >= _FEWEST_TO_CORRELATE:
                columns = table[diagnostic][known], table[outcome][known]
                interval = rank_correlation(*columns, groups=clusters[known])
                yield diagnostic, outcome, *interval, known.sum(), len(set(clusters[known])), rule


def _warnings(named: Mapping[str, Results], varied: list[str]) -> Iterator[str]:
    def by_value(value_of: Callable[[Results], Any]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name, results in named.items():
            found[json.dumps(value_of(results), ensure_ascii=False)].append(name)
        return found

    if "recipe" in varied:
        varied = [*varied, "readout"]
    for key in Settings().to_dict():
        values = by_value(lambda results, key=key: completed(results.get("settings"))[key])  # type: ignore[misc]
        if len(values) > 1 and key not in _HARMLESS_SETTINGS and key not in varied:
            shown = "; ".join(f"{value} in {listing(names, 3)}" for value, names in values.items())
            yield f"The setting {key} differs: {shown}."
    if len(data := by_value(partial(Results.get, key="data.fingerprint"))) > 1:
        groups = "; ".join(listing(names, 3) for names in list(data.values())[:8])
        yield f"Rows or labels differ, so there are no paired intervals between: {groups}."
    else:
        for section, causes in (("readouts", {"rule", "seed"}), ("composition", {"seed"})):
            drawn = by_value(partial(Results.get, key=f"{section}.fingerprint")).keys() - {"null"}
            if len(drawn) > 1 and not causes & set(varied):
                yield f"The supports of {section} differ, so some have no paired intervals."
    if older := [name for name, results in named.items() if "pairs" not in results.get("settings")]:
        yield (
            f"{listing(older)} came from an earlier compjax, whose intervals leave out the "
            "training rows and are too narrow. Run those analyses again for intervals that hold."
        )
    for code, advice in _PASSED_ON.items():
        flagged = [n for n, r in named.items() if any(w["code"] == code for w in r.get("warnings"))]
        if flagged:
            yield f"{advice} in {listing(flagged)}: see the warnings there."
