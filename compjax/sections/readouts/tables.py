"""The tables of supports and of cells, and the worst entries of each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from compjax.arrays import safe_divide
from compjax.concepts.grid import Grid
from compjax.concepts.splits import Splits
from compjax.inputs.dataset import Dataset
from compjax.metrics.factors import one_hot_design
from compjax.numerics.stacking import concept_of_value
from compjax.results import Results
from compjax.sections.readouts.runs import Run

_WORST_CELLS = 10
_WORST_COMBINATIONS = 20
_MOST_MAPPED_VALUES = 2048
_WIDE_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}


def record_tables(results: Results, dataset: Dataset, run: Run, splits: Splits) -> None:
    targets = dataset.targets
    results.tables["supports"] = _support_table(targets, run, splits)
    results.tables["cells"] = _cell_table(dataset.grid, targets.names, run)
    results.put("transfer.worst_cells", _worst_cells(dataset.grid, results.tables["cells"]))
    if splits.held_out is not None:
        results.put(
            "transfer.worst_combinations", _worst_combinations(targets, run, splits.held_out)
        )
    if len(targets.sizes) > 1 and sum(targets.sizes) <= _MOST_MAPPED_VALUES:
        _record_pairs_of_values(results, targets, run)
    results.arrays |= {
        "row_times_held_out": run.transfer.times_scored.astype(np.int32),
        "row_hits": run.transfer.hits.T.astype(np.float32),
        "row_mistaken_for": run.agreement.mistaken_for.T.astype(np.int32),
        "row_disagreement": run.agreement.rows.disagreement.T.astype(np.float32),
    }


def _support_table(targets: Grid, run: Run, splits: Splits) -> pd.DataFrame:
    """A row for each support and concept."""
    concepts = len(targets.names)
    columns: dict[str, Any] = {
        "support": np.repeat(np.arange(run.supports), concepts),
        "concept": pd.Index(targets.names).take(np.tile(np.arange(concepts), run.supports)).array,
    }
    if splits.held_out is not None:
        texts = [
            ",".join(f"{concept}={value}" for concept, value in splits.held_out(support).items())
            for support in range(run.supports)
        ]
        columns["held_out"] = np.repeat(np.array(texts, object), concepts)
    for name, column in run.table.items():
        # The table shares what it can with the totals: at 100,000 supports, a copy shows.
        whole = column if column.shape[1] == concepts else np.repeat(column, concepts)
        columns[name] = whole.astype(_WIDE_TYPES[column.dtype.kind], copy=False).ravel()
    return pd.DataFrame(columns, copy=False)


def _cell_table(grid: Grid, targets: tuple[str, ...], run: Run) -> pd.DataFrame:
    """A row for each observed cell."""

    def sums(by_row: np.ndarray) -> np.ndarray:
        return np.bincount(grid.row_cells, by_row)

    def sums_by_concept(by_concept: np.ndarray) -> np.ndarray:
        return np.stack([sums(by_row) for by_row in by_concept])

    scored, stability = sums(run.transfer.times_scored), run.agreement.rows
    accuracy = safe_divide(sums_by_concept(run.transfer.hits), scored)
    disagreement = sums_by_concept(stability.disagreement) / grid.cell_rows
    figures = {
        "rows": grid.cell_rows,
        # With groups, a support scores only some of a cell's rows: this is their mean.
        "times_held_out": scored / grid.cell_rows,
        "accuracy": accuracy.mean(axis=0),
        "joint_accuracy": safe_divide(sums(run.transfer.joint_hits), scored),
        "disagreement": disagreement.mean(axis=0),
        "js_divergence": sums_by_concept(stability.js_divergence).mean(axis=0) / grid.cell_rows,
    }
    for figure, by_concept in (("accuracy", accuracy), ("disagreement", disagreement)):
        for name, by_cell in zip(targets, by_concept, strict=True):
            figures[f"{figure}.{name}"] = by_cell

    labels = {}
    for concept, codes in zip(grid.concepts, grid.cells.T, strict=True):
        # A concept may be called "accuracy". Its column then gives way to the figure's.
        taken = figures.keys() | (set(grid.names) - {concept.name})
        title = concept.name
        while title in taken:
            title = f"concept.{title}"
        labels[title] = np.array(concept.values, object)[codes]
    return pd.DataFrame(labels | figures)


def _worst_cells(grid: Grid, cells: pd.DataFrame) -> list[dict[str, Any]]:
    worst = cells["accuracy"].dropna().sort_values(kind="stable").index[:_WORST_CELLS]
    shown = ("rows", "times_held_out", "accuracy", "joint_accuracy")
    return [
        {"cell": grid.describe(cell)} | {column: cells[column][cell] for column in shown}
        for cell in worst
    ]


def _worst_combinations(
    targets: Grid, run: Run, held_out: Callable[[int], dict[str, str]]
) -> list[dict[str, object]]:
    """Held-out combinations, by the mean accuracy on the targets that they name, or on all."""

    def on_named_targets(support: int) -> float:
        accuracies = run.table["accuracy"][support]
        named = np.isin(targets.names, list(held_out(support)))
        return accuracies[named].mean() if named.any() else accuracies.mean()

    accuracy = np.array([on_named_targets(support) for support in range(run.supports)])
    rows = run.table["held_out_rows"][:, 0]
    return [
        {
            "combination": held_out(support),
            "support": support,
            "rows": rows[support],
            "accuracy": accuracy[support],
            "determined_share": run.table["determined_rows"][support, 0] / rows[support],
        }
        for support in np.lexsort((-rows, accuracy))[:_WORST_COMBINATIONS]
    ]


def _record_pairs_of_values(results: Results, targets: Grid, run: Run) -> None:
    """For each two values, the held-out accuracy on their two concepts of the rows with both."""
    scored, hits = run.transfer.times_scored, run.transfer.hits
    concept_of = concept_of_value(targets.sizes)
    design = one_hot_design(targets.labels, targets.sizes)
    design_of_hits = design.copy()
    design_of_hits.data = hits.T.ravel()
    hits_on_first = (design_of_hits.T @ design).toarray()
    times_scored = (design.T @ design.multiply(scored[:, None])).toarray()
    of_two_concepts = concept_of[:, None] != concept_of[None, :]
    accuracy = safe_divide(hits_on_first + hits_on_first.T, 2 * times_scored * of_two_concepts)
    results.arrays["pair_accuracy"] = accuracy.astype(np.float32)

    values = [(concept.name, value) for concept in targets.concepts for value in concept.values]
    rows = (design.T @ design).toarray()
    usual = hits.sum(axis=1) / scored.sum()
    firsts, seconds = np.nonzero(np.triu(~np.isnan(accuracy)))
    worst = np.lexsort((-rows[firsts, seconds], accuracy[firsts, seconds]))[:_WORST_COMBINATIONS]
    entries = [
        {
            "combination": dict([values[first], values[second]]),
            "rows": int(rows[first, second]),
            "accuracy": accuracy[first, second],
            "usual_accuracy": usual[concept_of[[first, second]]].mean(),
        }
        for first, second in zip(firsts[worst], seconds[worst], strict=True)
    ]
    results.put("transfer.worst_pairs", entries)
