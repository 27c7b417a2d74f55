"""Every number of a comparison in one table, with a row for each."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from compjax.report.headlines import headlines
from compjax.results import Results
from compjax.results.keys import HEADLINES

_COLUMNS = ["kind", "name", "key", "concept", "reference", "value", "low", "high"]


def long_table(
    named: Mapping[str, Results],
    table: pd.DataFrame,
    differences: pd.DataFrame,
    correlations: pd.DataFrame,
    best: pd.DataFrame,
) -> pd.DataFrame:
    """Gather a comparison's tables in one. `Comparison.long` describes it."""
    rows: list[Mapping[Any, Any]] = []
    for name, results in named.items():
        rows += _figures(name, results)
    for row in differences.to_dict("records"):
        rows.append({**row, "kind": "difference", "value": row["difference"]})
    for row in best.to_dict("records"):
        rows += [{**row, "kind": kind, "value": row[kind]} for kind in ("optimism", "corrected")]
    renamed = {"diagnostic": "key", "outcome": "reference", "correlation": "value"}
    rows += correlations.rename(columns=renamed).assign(kind="correlation").to_dict("records")

    long = pd.DataFrame(rows, columns=[*_COLUMNS, "analyses", "clusters", "rule"])
    long = long.astype({"value": float, "low": float, "high": float})
    long = long.astype({"analyses": "Int64", "clusters": "Int64"})
    rule_of_correlation = long.pop("rule")
    long = long.merge(_descriptions(table), how="left", on="name", suffixes=("", "_captured"))
    if "rule" in long:
        long["rule"] = long["rule"].where(long["kind"] != "correlation", rule_of_correlation)
    return long


def _descriptions(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that describe each analysis, and are no measure or bound of one."""
    columns = [
        column
        for column in table
        if str(column).removesuffix(".low").removesuffix(".high") not in HEADLINES
    ]
    # Whole numbers stay whole beside the gaps of the correlations, which are of no one analysis.
    whole = table[columns].select_dtypes("int64")
    return table[columns].astype(dict.fromkeys(whole, "Int64"))


def _figures(name: str, results: Results) -> Iterator[dict[str, Any]]:
    """A row for each headline of one analysis and for its baseline, overall and by concept."""
    # A concept's entry is laid out as the whole summary is.
    summaries = {None: results.summary, **results.summary.get("per_concept", {})}
    for concept, summary in summaries.items():
        for found in headlines(Results(summary)):
            row = {"name": name, "key": found.key, "concept": concept}
            low, high = found.interval or (None, None)
            yield row | {"kind": "value", "value": found.value, "low": low, "high": high}
            if found.baseline is not None:
                baseline = {"reference": found.baseline_name, "value": found.baseline}
                yield row | {"kind": "baseline", **baseline}
