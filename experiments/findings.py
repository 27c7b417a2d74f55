"""What an experiment on real encoders found: its figures, its tables and its verdicts."""

from collections.abc import Iterable, Mapping
from math import isnan
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from compjax.metrics import Interval
from experiments.benchmarks.harness import markdown_table

# An encoder's name says both.
_IN_CSV_ONLY = ("model", "kind")


def verdict(margin: Interval) -> str:
    """Of the claim that it is above 0. Without an interval, there is no telling."""
    return "held" if margin.low > 0 else "failed" if margin.high < 0 else "inconclusive"


def shown(value: Any) -> str:
    """
    >>> shown(Interval(0.5, 0.25, 0.75)), shown(Interval(3, 2, 3))
    ('0.500 [0.250, 0.750]', '3 [2, 3]')
    """
    if not isinstance(value, Interval):
        return str(value)
    estimate, low, high = (f"{x:.{0 if isinstance(x, int) else 3}f}" for x in value)
    if isnan(value.estimate):
        return ""
    return estimate if isnan(value.low) else f"{estimate} [{low}, {high}]"


class Findings:
    """A row of a table is a dict. Its `Interval`s are figures, and the rest says what of."""

    def __init__(self) -> None:
        self.tables: dict[str, list[dict[str, Any]]] = {}
        self.claims: list[dict[str, Any]] = []
        self.figures: dict[str, Figure] = {}

    def claim(self, text: str, margins: Mapping[str, Interval]) -> None:
        """A claim that each case's margin is above 0. Cases without an estimate are left out."""
        self.claims += [
            {"claim": text, "case": case, "verdict": verdict(margin), **margin._asdict()}
            for case, margin in margins.items()
            if not isnan(margin.estimate)
        ]

    def frame(self) -> pd.DataFrame:
        """A row for each figure."""
        rows = [
            {"table": title, **_of_kind(row, figures=False), "figure": name, **value._asdict()}
            for title, table in self.tables.items()
            for row in table
            for name, value in _of_kind(row, figures=True).items()
            if not isnan(value.estimate)
        ]
        frame, last = pd.DataFrame(rows, dtype=object), ["figure", *Interval._fields]
        columns = [*(name for name in frame if name not in last), *last]
        return frame.reindex(columns=columns).astype(dict.fromkeys(Interval._fields, float))

    def markdown(self, warnings: Mapping[str, int]) -> str:
        warned = [{"Code": code, "Analyses": count} for code, count in sorted(warnings.items())]
        judged: dict[str, dict[str, list[str]]] = {}
        for row in self.claims:
            cases = judged.setdefault(row["claim"], {"held": [], "inconclusive": [], "failed": []})
            cases[row["verdict"]].append(row["case"])
        claims = [
            {"Claim": text} | {name.title(): ", ".join(those) for name, those in cases.items()}
            for text, cases in judged.items()
        ]
        tables = {"Claims": claims, **self.tables, "Warnings": warned}
        return "\n".join(
            f"## {title}\n\n{_table(rows)}\n" for title, rows in tables.items() if rows
        )

    def save(self, folder: Path, name: str, warnings: Mapping[str, int]) -> None:
        self.frame().to_csv(folder / f"{name}.csv", index=False, float_format="%.4f")
        verdicts = pd.DataFrame(
            self.claims, columns=["claim", "case", "verdict", *Interval._fields]
        )
        # Significant digits, so that a bound close to 0 keeps the sign that decides.
        verdicts.to_csv(folder / f"{name}-verdicts.csv", index=False, float_format="%.4g")
        (folder / f"{name}.md").write_text(self.markdown(warnings), encoding="utf-8")
        for title, figure in self.figures.items():
            figure.savefig(folder / f"{name}-{title}.png", dpi=100)


def _of_kind(row: Mapping[str, Any], *, figures: bool) -> dict[str, Any]:
    return {name: value for name, value in row.items() if isinstance(value, Interval) == figures}


def _table(rows: Iterable[Mapping[str, Any]]) -> str:
    texts = [{name: shown(value) for name, value in row.items()} for row in rows]
    names = dict.fromkeys(name for row in texts for name in row if name not in _IN_CSV_ONLY)
    return markdown_table([{name: row.get(name, "") for name in names} for row in texts])
