"""A comparison's records as the data frames that users get. `Comparison` describes each."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from compjax.campaign.methods import Methods, described
from compjax.report import axes
from compjax.report.comparison_tables import MEASURED_BY, Best, Difference, Tables
from compjax.report.measures import Measure, Readings, in_order
from compjax.results import Results

Row = dict[str, Any]

# The fields of a subject. `source` and `target` alone could be the names of a sweep's axes.
_SUBJECT = ["concept", "other_concept", "source_domain", "target_domain"]
_ABOUT = [*_SUBJECT, MEASURED_BY]
_LONG = [
    "kind",
    "name",
    "key",
    "concept",
    "reference",
    "value",
    "low",
    "high",
    "analyses",
    "clusters",
    "other_concept",
    "source_domain",
    "target_domain",
    MEASURED_BY,
    "verdict",
    "unread",
    "paired",
]


def table(
    roster: pd.DataFrame,
    named: Mapping[str, Results],
    readings: Mapping[str, Readings],
    methods: Methods,
) -> pd.DataFrame:
    """Each analysis's description, sizes and main figures."""
    rows = []
    for name, results in named.items():
        row = _sizes(results)
        if any(methods.values()):
            row[MEASURED_BY] = described(methods[name])
        rows.append(row | _main_figures(readings[name]))
    figures = pd.DataFrame(rows).drop(columns=list(roster), errors="ignore")
    return pd.concat([roster, figures], axis=1)


def differences(tables: Tables) -> pd.DataFrame:
    rows = [_row_of(found) for found in tables.differences if found.measure.is_main]
    columns = ["name", "reference", "key", "difference", "low", "high", "paired", *_ABOUT]
    return pd.DataFrame(rows, columns=columns)


def best(tables: Tables) -> pd.DataFrame:
    columns = ["key", "name", "value", "optimism", "corrected", "analyses"]
    columns += ["beats_chance", "level_with", *_ABOUT]
    return pd.DataFrame(map(_row_of, tables.best), columns=columns)


def long(tables: Tables) -> pd.DataFrame:
    frame = pd.DataFrame(list(_numbers(tables)), columns=[*_LONG, "rule"])
    frame = frame.astype({"value": float, "low": float, "high": float, "paired": "boolean"})
    frame = frame.astype({"analyses": "Int64", "clusters": "Int64", "unread": "boolean"})
    rule_of_correlation = frame.pop("rule")
    frame = frame.merge(_descriptions(tables.table), "left", "name", suffixes=("", "_captured"))
    if "rule" in frame:
        frame["rule"] = frame["rule"].where(frame["kind"] != "correlation", rule_of_correlation)
    return frame


def _sizes(results: Results) -> Row:
    row = {"rows": results.get("data.rows"), "dim": results.get("data.dim")}
    if readouts := results.get("readouts"):
        row |= {key: readouts[key] for key in ("rule", "supports", "fits", "converged")}
        row["train_rows"] = readouts["mean_train_rows"]
    return row


def _main_figures(readings: Readings) -> Row:
    row: Row = {}
    for measure in in_order(measure for measure in readings if measure.is_main):
        reading = readings[measure]
        row[measure.name] = reading.value
        if reading.interval:
            row[f"{measure.name}.low"], row[f"{measure.name}.high"] = reading.interval
    return row


def _numbers(tables: Tables) -> Iterator[Mapping[Any, Any]]:
    """The rows of the long table, as yet without the descriptions of their analyses."""
    for name, readings in tables.readings.items():
        for measure, reading in readings.items():
            row = {"name": name, **_fields(measure)}
            low, high = reading.interval or (None, None)
            numbers = {"value": reading.value, "low": low, "high": high}
            remarks = {"verdict": reading.verdict, "unread": reading.is_unread}
            yield row | numbers | remarks | {"kind": "value"}
            if reading.baseline is not None:
                baseline = {"reference": reading.baseline_name, "value": reading.baseline}
                yield row | baseline | {"kind": "baseline"}
    for difference in tables.differences:
        yield _row_of(difference) | {"kind": "difference", "value": difference.difference}
    for winner in tables.best:
        if winner.name is not None:
            yield _row_of(winner) | {"kind": "optimism", "value": winner.optimism}
            yield _row_of(winner) | {"kind": "corrected", "value": winner.corrected}
    renamed = {"diagnostic": "key", "outcome": "reference", "correlation": "value"}
    correlations = tables.correlations.rename(columns=renamed).assign(kind="correlation")
    yield from correlations.to_dict("records")


def _row_of(record: Difference | Best) -> Row:
    row = record._asdict() | _fields(record.measure)
    if isinstance(record, Best):
        row["analyses"] = len(record.among)
    return row


def _fields(measure: Measure) -> Row:
    subject = dict(zip(_SUBJECT, measure.subject, strict=True))
    return {"key": measure.key, **subject, MEASURED_BY: measure.method or None}


def _descriptions(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that describe each analysis. Each number says itself how it was measured."""
    descriptions = table[[column for column in axes.descriptive(table) if column != MEASURED_BY]]
    # Whole numbers stay whole beside the gaps of the correlations, which are of no one analysis.
    whole = descriptions.select_dtypes("int64")
    return descriptions.astype(dict.fromkeys(whole, "Int64"))
