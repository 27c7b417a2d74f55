"""The tables of supports and of cells, and the worst entries of each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from compjax.arrays import safe_divide
from compjax.concepts.grid import Grid
from compjax.concepts.supports import Supports
from compjax.inputs.dataset import Dataset
from compjax.metrics.factors import one_hot_design
from compjax.numerics.stacking import concept_of_value
from compjax.results import Results
from compjax.sections.desiderata import Run

_WORST_CELLS, _WORST_COMBINATIONS = 10, 20
_MOST_MAPPED_VALUES = 2048


def record(results: Results, dataset: Dataset, run: Run, supports: Supports) -> None:
    grid, whole = dataset.targets, dataset.grid
    results.tables["supports"] = _support_table(grid, run, supports)
    results.tables["cells"] = cells = _cell_table(whole, grid.names, run)
    worst = cells["accuracy"].dropna().sort_values(kind="stable").index[:_WORST_CELLS]
    shown = ("rows", "times_held_out", "accuracy", "joint_accuracy")
    results.put(
        "transfer.worst_cells",
        [{"cell": whole.describe(i), **{key: cells[key][i] for key in shown}} for i in worst],
    )
    if supports.held_out is not None:
        results.put("transfer.worst_combinations", _combinations(grid, run, supports.held_out))
    scored, by_concept = run.transfer.times_scored, run.transfer.hits
    if len(grid.sizes) > 1 and sum(grid.sizes) <= _MOST_MAPPED_VALUES:
        _record_pairs(results, grid, scored, by_concept)
    results.arrays |= {
        "row_times_held_out": scored.astype(np.int32),
        "row_hits": by_concept.T.astype(np.int32),
        "row_mistaken_for": run.agreement.mistaken_for.T.astype(np.int32),
        "row_disagreement": run.agreement.rows.disagreement.T.astype(np.float32),
    }


def _record_pairs(results: Results, grid: Grid, scored: np.ndarray, hits: np.ndarray) -> None:
    """For each two values, the held-out accuracy on their two concepts of the rows with both."""
    design = one_hot_design(grid.labels, grid.sizes)
    right = design.copy()
    right.data = hits.T.ravel()
    one_sided = (right.T @ design).toarray()
    times = (design.T @ design.multiply(scored[:, None])).toarray()
    owner = concept_of_value(grid.sizes)
    accuracy = safe_divide(one_sided + one_sided.T, 2 * times * (owner[:, None] != owner[None, :]))
    results.arrays["pair_accuracy"] = accuracy.astype(np.float32)

    values = [(name, value) for name, names, _ in grid.concepts for value in names]
    rows, overall = (design.T @ design).toarray(), hits.sum(axis=1) / scored.sum()
    first, second = np.nonzero(np.triu(~np.isnan(accuracy)))
    worst = np.lexsort((-rows[first, second], accuracy[first, second]))[:_WORST_COMBINATIONS]
    results.put(
        "transfer.worst_pairs",
        [
            {
                "combination": dict([values[i], values[j]]),
                "rows": int(rows[i, j]),
                "accuracy": accuracy[i, j],
                "usual_accuracy": overall[owner[[i, j]]].mean(),
            }
            for i, j in zip(first[worst], second[worst], strict=True)
        ],
    )


def _support_table(grid: Grid, run: Run, supports: Supports) -> pd.DataFrame:
    shape = (run.supports, len(grid.names))
    columns: dict[str, Any] = {
        "support": np.repeat(np.arange(shape[0]), shape[1]),
        "concept": pd.Index(grid.names).take(np.tile(np.arange(shape[1]), shape[0])).array,
    }
    if supports.held_out is not None:
        named = map(supports.held_out, range(run.supports))
        texts = [",".join(f"{concept}={value}" for concept, value in n.items()) for n in named]
        columns["held_out"] = np.repeat(np.array(texts, object), shape[1])
    for name, column in run.transfer.supports.items():
        wide = {"f": np.float64, "i": np.int64, "b": np.bool_}[column.dtype.kind]
        # The table shares what it can with the totals: at 100,000 supports, a copy shows.
        whole = column if column.shape == shape else np.repeat(column, shape[1])
        columns[name] = whole.astype(wide, copy=False).ravel()
    return pd.DataFrame(columns, copy=False)


def _cell_table(grid: Grid, targets: tuple[str, ...], run: Run) -> pd.DataFrame:
    def by_cell(per_row: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(grid.row_cells, row) for row in np.atleast_2d(per_row)])

    scored, hits, joint = map(by_cell, run.transfer[1:4])
    stability = run.agreement.rows
    accuracy = safe_divide(hits, scored)
    disagreement = by_cell(stability.disagreement) / grid.cell_rows
    figures = {
        "rows": grid.cell_rows,
        # With groups, a support scores only some of a cell's rows: this is their mean.
        "times_held_out": scored[0] / grid.cell_rows,
        "accuracy": accuracy.mean(axis=0),
        "joint_accuracy": safe_divide(joint, scored)[0],
        "disagreement": disagreement.mean(axis=0),
        "js_divergence": by_cell(stability.js_divergence).mean(axis=0) / grid.cell_rows,
    }
    for prefix, rows in (("accuracy", accuracy), ("disagreement", disagreement)):
        figures |= {f"{prefix}.{name}": row for name, row in zip(targets, rows, strict=True)}
    labels = {}
    for (name, values, _), codes in zip(grid.concepts, grid.cells.T, strict=True):
        title = name
        while title in figures or (title != name and title in grid.names):
            title = f"concept.{title}"
        labels[title] = np.array(values, object)[codes]
    return pd.DataFrame(labels | figures)


def _combinations(
    grid: Grid, run: Run, held_out: Callable[[int], dict[str, str]]
) -> list[dict[str, object]]:
    """Held-out combinations, by the mean accuracy on the targets that they name, or on all."""
    table = run.transfer.supports

    def on_named(j: int) -> float:
        named = np.isin(grid.names, list(held_out(j)))
        return table["accuracy"][j, named | ~named.any()].mean()

    accuracy = np.array([*map(on_named, range(run.supports))])
    rows = table["held_out_rows"][:, 0]
    return [
        {
            "combination": held_out(j),
            "support": j,
            "rows": rows[j],
            "accuracy": accuracy[j],
            "determined_share": table["determined_rows"][j, 0] / rows[j],
        }
        for j in np.lexsort((-rows, accuracy))[:_WORST_COMBINATIONS]
    ]
