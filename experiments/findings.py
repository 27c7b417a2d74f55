"""What an experiment on real encoders found: its figures, its tables and its verdicts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import isnan, nan
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from compjax import Analysis, metrics
from compjax.metrics import Interval
from experiments.benchmarks.harness import markdown_table

# An encoder's name says both.
_IN_CSV_ONLY = ("model", "kind")


def point(value: float | None) -> Interval:
    return Interval(nan if value is None else value, nan, nan)


def figure_of(analysis: Analysis, key: str | tuple[str, ...]) -> Interval:
    """NaN stands for a figure or a bound that the analysis lacks."""

    def entry(key: str | tuple[str, ...]) -> Any:
        try:
            return analysis[key]
        except KeyError:
            return None

    low, high = (isinstance(key, str) and entry(f"intervals.{key}")) or (nan, nan)
    return point(entry(key))._replace(low=low, high=high)


def gap(
    analysis: Analysis, controls: Sequence[Analysis], key: str, groups: np.ndarray | None = None
) -> Interval:
    """A figure minus the controls' mean, on the same resamples of rows and of the controls."""
    parts = [each.arrays.get(f"row_parts.{key}") for each in (analysis, *controls)]
    if not controls or any(part is None for part in parts):
        return point(None)
    units = analysis.arrays["row_units"] if groups is None else groups
    return metrics.paired_interval(*parts, groups=units)


def shown(value: Any) -> str:
    """
    >>> shown(Interval(0.5, 0.25, 0.75)), shown(point(0.5)), shown(point(None)), shown(point(3))
    ('0.500 [0.250, 0.750]', '0.500', '', '3')
    """
    if not isinstance(value, Interval):
        return str(value)
    if isinstance(value.estimate, int) or isnan(value.estimate):
        return str(value.estimate).replace("nan", "")
    bounds = "" if isnan(value.low) else f" [{value.low:.3f}, {value.high:.3f}]"
    return f"{value.estimate:.3f}{bounds}"


class Findings:
    """A row of a table is a dict. Its `Interval`s are figures, and the rest says what of."""

    def __init__(self) -> None:
        self.tables: dict[str, list[dict[str, Any]]] = {}
        self.claims: list[dict[str, Any]] = []
        self.figures: dict[str, Figure] = {}

    def claim(self, text: str, margins: Mapping[str, Interval]) -> None:
        """A claim that each case's margin is above 0. An interval must lie wholly on one side."""
        cases = {name: margin for name, margin in margins.items() if not isnan(margin.estimate)}

        def those(test: Callable[[float, float], bool]) -> list[str]:
            ends = {n: (m.estimate,) * 2 if isnan(m.low) else m[1:] for n, m in cases.items()}
            return [name for name, (low, high) in ends.items() if test(low, high)]

        if cases:
            self.claims.append(
                {
                    "Claim": text,
                    "Held": f"{len(those(lambda low, _: low > 0))} of {len(cases)}",
                    "Undecided": ", ".join(those(lambda low, high: low <= 0 < high)),
                    "Failed": ", ".join(those(lambda _, high: high <= 0)),
                }
            )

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
        tables = {"Claims": self.claims, **self.tables, "Warnings": warned}
        return "\n".join(
            f"## {title}\n\n{_table(rows)}\n" for title, rows in tables.items() if rows
        )

    def save(self, folder: Path, name: str, warnings: Mapping[str, int]) -> None:
        self.frame().to_csv(folder / f"{name}.csv", index=False, float_format="%.4f")
        (folder / f"{name}.md").write_text(self.markdown(warnings), encoding="utf-8")
        for title, figure in self.figures.items():
            figure.savefig(folder / f"{name}-{title}.png", dpi=100)


def _of_kind(row: Mapping[str, Any], *, figures: bool) -> dict[str, Any]:
    return {name: value for name, value in row.items() if isinstance(value, Interval) == figures}


def _table(rows: Iterable[Mapping[str, Any]]) -> str:
    texts = [{name: shown(value) for name, value in row.items()} for row in rows]
    names = dict.fromkeys(name for row in texts for name in row if name not in _IN_CSV_ONLY)
    return markdown_table([{name: row.get(name, "") for name in names} for row in texts])
