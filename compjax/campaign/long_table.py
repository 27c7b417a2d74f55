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
    """See `Comparison.long`."""
    rows: list[Any] = [row for name, results in named.items() for row in _figures(name, results)]
    rows += [
        {"kind": "difference", "value": row["difference"], **row}
        for row in differences.to_dict("records")
    ]
    rows += [
        {**row, "kind": kind, "value": row[kind]}
        for row in best.to_dict("records")
        for kind in ("optimism", "corrected")
    ]
    ranks = correlations.rename(
        columns={"diagnostic": "key", "outcome": "reference", "correlation": "value"}
    )
    rows += ranks.assign(kind="correlation").to_dict("records")
    long = pd.DataFrame(rows, columns=[*_COLUMNS, "analyses", "clusters", "rule"])
    ruled = long.pop("rule")
    about = table[
        [
            name
            for name in table
            if str(name).removesuffix(".low").removesuffix(".high") not in HEADLINES
        ]
    ]
    # Whole numbers stay whole beside the gaps of the correlations, which are of no one analysis.
    long = long.astype(
        dict.fromkeys(("value", "low", "high"), float)
        | dict.fromkeys(("analyses", "clusters"), "Int64")
    )
    about = about.astype(dict.fromkeys(about.select_dtypes("int64"), "Int64"))
    long = long.merge(about, "left", "name", suffixes=("", "_captured"))
    if "rule" in long:
        long["rule"] = long["rule"].where(long["kind"] != "correlation", ruled)
    return long


def _figures(name: str, results: Results) -> Iterator[dict[str, Any]]:
    # A concept's entry is laid out as the whole summary is.
    concepts = results.summary.get("per_concept", {})
    for concept, summary in {None: results.summary, **concepts}.items():
        for found in headlines(Results(summary)):
            row = {"name": name, "key": found.key, "concept": concept}
            low, high = found.interval or (None, None)
            yield row | {"kind": "value", "value": found.value, "low": low, "high": high}
            if found.baseline is not None:
                baseline = {"reference": found.baseline_name, "value": found.baseline}
                yield row | {"kind": "baseline", **baseline}
