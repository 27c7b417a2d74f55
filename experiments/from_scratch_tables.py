"""The tables and the figure of `from_scratch`, beside the published Figure 40."""

from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.benchmarks.harness import markdown_table

Row = dict[str, Any]

TARGETS = {"99%": 0.99, "100%": 1.0}
GEOMETRY = ("r2", "r2_projected", "cosine_across")
NOT_RUN = "not run"
_RECIPES = ("CE Euclidean", "CE spherical", "BCE Euclidean", "BCE spherical")
_CONCEPTS = range(1, 11)
# Figure 40: for each n and recipe, the smallest d that reaches 99% at k = 1 to 10.
PUBLISHED = {
    2: ("2 3 3 4 5 5 6 6 7 8", "2 3 3 4 5 6 6 6 7 8", "2 3 3 4 5 5 6 6 7 8", "2 3 3 4 5 6 6 7 7 8"),
    3: (
        "2 3 3 4 5 6 7 7 8 9",
        "2 3 4 5 6 7 8 8 9 10",
        "2 3 3 5 6 8 9 7 11 11",
        "2 3 5 7 8 9 9 11 11 14",
    ),
    6: (
        "2 3 3 4 5 6 7 8 9 10",
        "2 3 4 5 7 7 8 9 10 11",
        "2 4 6 8 10 12 14 15 17 18",
        "3 4 6 9 11 13 16 17 19 21",
    ),
    12: (
        "2 3 3 4 5 6 7 8 9 10",
        "2 3 4 5 6 8 9 10 10 11",
        "2 4 8 8 11 13 14 18 22 25",
        "3 5 7 11 14 17 20 22 25 27",
    ),
    24: (
        "2 3 3 4 5 6 7 8 9 10",
        "2 3 4 6 7 8 8 10 11 12",
        "2 5 7 10 14 18 20 27 32 48",
        "3 6 9 12 16 19 23 26 32 32",
    ),
    48: (
        "2 3 3 4 7 6 9 10 11 12",
        "2 4 5 6 7 8 9 11 11 12",
        "2 5 10 16 19 24 28 48 48 48",
        "3 5 10 15 19 22 26 32 48 48",
    ),
    96: (
        "2 3 4 4 5 9 10 14 12 18",
        "2 4 5 5 8 8 10 10 11 12",
        "3 6 10 18 23 27 32 48 48 48",
        "3 6 12 17 21 25 32 32 48 48",
    ),
}


def published(recipe: str, n: int, k: int) -> int | None:
    if n not in PUBLISHED or k not in _CONCEPTS:
        return None
    return int(PUBLISHED[n][_RECIPES.index(recipe)].split()[k - 1])


def _with_the_rest(rows: list[Row]) -> list[Row]:
    """The rows, and one without runs for each other entry of the published table."""
    found = {(row["recipe"], row["n"], row["k"]): row for row in rows}
    values = sorted({*PUBLISHED, *(row["n"] for row in rows)})
    concepts = sorted({*_CONCEPTS, *(row["k"] for row in rows)})
    return [
        found.get((recipe, n, k))
        or {"recipe": recipe, "n": n, "k": k, "published": published(recipe, n, k), "successes": {}}
        for recipe, n, k in product(_RECIPES, values, concepts)
    ]


def _rates(row: Row, target: str, seeds: int) -> str:
    """From the first width at which a seed succeeds to the first at which half of them do."""
    parts: list[str] = []
    for dim, successes in row["successes"].items():
        rate = f"{dim}: {successes[target]}/{seeds}"
        if 2 * successes[target] >= seeds:
            return ", ".join([*parts, f"**{rate}**"])
        if parts or successes[target]:
            parts.append(rate)
    return ", ".join(parts) or (
        f"none up to {max(row['successes'])}" if row["successes"] else NOT_RUN
    )


def _geometry(row: Row) -> str:
    values = ((row["typical"] or {}).get(name, np.nan) for name in GEOMETRY)
    return " / ".join(f"{value:.2f}" if np.isfinite(value) else "-" for value in values)


def _table(rows: list[Row], cell: Callable[[Row], str]) -> str:
    blank = {f"k = {k}": NOT_RUN for k in sorted({row["k"] for row in rows})}
    lines: dict[tuple[str, int], dict[str, str]] = {}
    for row in rows:
        start = {"Recipe": row["recipe"], "n": str(row["n"])} | blank
        lines.setdefault((row["recipe"], row["n"]), start)[f"k = {row['k']}"] = cell(row)
    return markdown_table(list(lines.values()))


def markdown(rows: list[Row], seeds: int) -> str:
    def beside_published(row: Row) -> str:
        return _rates(row, "99%", seeds) + (f" ({row['published']})" if row["published"] else "")

    return (
        f"{sum(row['published'] is not None for row in rows)} of the "
        f"{len(_RECIPES) * len(PUBLISHED) * len(_CONCEPTS)} published entries were run.\n\n"
        "Each width d, and the seeds that reach 99% there. The smallest d at which at least half "
        "do is bold, and the published d is in brackets:\n\n"
        f"{_table(_with_the_rest(rows), beside_published)}\n\n"
        "The same for 100%:\n\n"
        f"{_table(rows, lambda row: _rates(row, '100%', seeds))}\n\n"
        "The seeds that reach 99% at the bold d: R² / projected, whitened R² / mean |cosine| "
        "across concepts:\n\n"
        f"{_table(rows, _geometry)}\n"
    )


def every_width(rows: list[Row], seeds: int) -> pd.DataFrame:
    """A line for each width that was tried, and one with no seeds for each entry that was not."""
    lines = []
    for row in _with_the_rest(rows):
        entry = {key: row.get(key) for key in ("recipe", "n", "k", "published", "epochs")}
        lines += [
            entry | {"seeds": seeds, "dim": dim} | {f"reach {t}": counts[t] for t in TARGETS}
            for dim, counts in row["successes"].items()
        ] or [entry | {"seeds": 0}]
    return pd.DataFrame(lines).convert_dtypes()


def draw(rows: list[Row], path: Path) -> None:
    figure = Figure((12, 3.3), layout="constrained")
    concepts, values = (sorted({row[key] for row in rows}) for key in "kn")
    recipes = list(dict.fromkeys(row["recipe"] for row in rows))
    (panels,) = figure.subplots(1, len(recipes), sharey=True, squeeze=False)
    for axes, recipe in zip(panels, recipes, strict=True):
        axes.plot(concepts, concepts, color="0.8", lw=5, label="d = k")
        for i, n in enumerate(values):
            line = [row for row in rows if (row["recipe"], row["n"]) == (recipe, n)]
            ran = [row["k"] for row in line]
            found = [row["typical"]["dim"] if row["typical"] else np.nan for row in line]
            axes.plot(ran, found, f"C{i % 10}.-", label=f"n = {n}")
            theirs = [row["published"] or np.nan for row in line]
            axes.plot(ran, theirs, f"C{i % 10}o", mfc="none", ms=7 + 2 * i)
        axes.plot([], [], "ko", mfc="none", label="published")
        axes.set(title=recipe, xlabel="Concepts k", xticks=concepts)
    figure.axes[0].set_ylabel("Smallest d at which\nhalf the seeds reach 99%")
    figure.axes[0].legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=100)
