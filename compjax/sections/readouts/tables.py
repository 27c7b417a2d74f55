"""The tables of supports and of cells, and the worst entries of each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from compjax.arrays import safe_divide
from compjax.concepts.grid import Grid
from compjax.concepts.splits import Splits
from compjax.concepts.turns import PairTurns
from compjax.inputs.dataset import Dataset
from compjax.metrics.factors import one_hot_design
from compjax.numerics.stacking import concept_of_value, first_values
from compjax.results import Results
from compjax.sections.fitting import TASK
from compjax.sections.readouts.runs import Run
from compjax.sweep.tallies.pairs import ByPair

BY_PAIR = "by_pair"
"""The name of the tally that `tally_by_pair` gives."""
_WORST_CELLS = 10
_WORST_COMBINATIONS = 20
_MOST_MAPPED_VALUES = 2048
_WIDE_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}


def record_tables(
    results: Results, dataset: Dataset, run: Run, splits: Splits, *, keeps_weights: bool
) -> None:
    targets = dataset.targets
    # Only kept weights need the concepts that are not scored, which may not even be fitted.
    shown = run.scored_concepts | keeps_weights
    results.tables["supports"] = _support_table(targets, run, splits, shown)
    results.tables["cells"] = _cell_table(dataset.grid, targets.names, run)
    results.put("transfer.worst_cells", _worst_cells(dataset.grid, results.tables["cells"]))
    if splits.held_out is not None:
        results.put(
            "transfer.worst_combinations", _worst_combinations(targets, run, splits.held_out)
        )
    if BY_PAIR in run.found[TASK]:
        _record_pairs_of_values(results, targets, run, _unseen_pair_accuracy(targets, run))
    elif run.turns is None and _can_map_pairs(targets):
        _record_pairs_of_values(results, targets, run, _pair_accuracy(targets, run))
    results.arrays |= {
        "row_times_held_out": run.transfer.times_scored.astype(np.int32),
        "row_hits": run.transfer.hits.T.astype(np.float32),
        "row_mistaken_for": run.agreement.mistaken_for.T.astype(np.int32),
        "row_disagreement": run.agreement.rows.disagreement.T.astype(np.float32),
    }
    if run.turns is not None:
        results.arrays["row_times_scored"] = run.transfer.times_by_concept.T.astype(np.int32)


def tally_by_pair(targets: Grid, turns: PairTurns) -> ByPair | None:
    """What the map of pairs of values needs, if some tested pair has two targets."""
    pairs = _pairs_of_targets(targets, turns)
    return ByPair(pairs=pairs) if len(pairs) and _can_map_pairs(targets) else None


def _pairs_of_targets(targets: Grid, turns: PairTurns) -> np.ndarray:
    """(pairs, 2) positions among the targets."""
    named = [[turns.grid.names[concept] for concept in pair] for pair in turns.tested]
    of_targets = [names for names in named if set(names) <= set(targets.names)]
    return np.array([[targets.position(name) for name in names] for names in of_targets], np.int32)


def _can_map_pairs(targets: Grid) -> bool:
    return len(targets.sizes) > 1 and sum(targets.sizes) <= _MOST_MAPPED_VALUES


def _support_table(targets: Grid, run: Run, splits: Splits, shown: np.ndarray) -> pd.DataFrame:
    """A row for each support and concept that the (supports, concepts) mask shows."""
    supports, concepts = np.nonzero(shown)
    columns: dict[str, Any] = {
        "support": supports,
        "concept": pd.Index(targets.names).take(concepts).array,
    }
    if splits.held_out is not None:
        texts = [
            ",".join(f"{concept}={value}" for concept, value in splits.held_out(support).items())
            for support in range(run.supports)
        ]
        columns["held_out"] = np.array(texts, object)[supports]
    if splits.pairs is not None:
        texts = [",".join(splits.pairs.names(support)) for support in range(run.supports)]
        columns["pair"] = np.array(texts, object)[supports]
    shows_all = shown.all()
    for name, column in run.table.items():
        # The table shares what it can with the totals: at 100,000 supports, a copy shows.
        is_whole = shows_all and column.shape == shown.shape
        entries = column.ravel() if is_whole else np.broadcast_to(column, shown.shape)[shown]
        columns[name] = entries.astype(_WIDE_TYPES[column.dtype.kind], copy=False)
    return pd.DataFrame(columns, copy=False)


def _cell_table(grid: Grid, targets: tuple[str, ...], run: Run) -> pd.DataFrame:
    """A row for each observed cell."""

    def sums(by_row: np.ndarray) -> np.ndarray:
        return np.bincount(grid.row_cells, by_row)

    def sums_by_concept(by_concept: np.ndarray) -> np.ndarray:
        return np.stack([sums(by_row) for by_row in by_concept])

    def mean_over_concepts(by_concept: np.ndarray) -> np.ndarray:
        return safe_divide(np.nansum(by_concept, axis=0), np.sum(~np.isnan(by_concept), axis=0))

    transfer, stability = run.transfer, run.agreement.rows
    scored = sums(transfer.times_scored)
    accuracy = safe_divide(
        sums_by_concept(transfer.hits), sums_by_concept(transfer.times_by_concept)
    )
    disagreement = sums_by_concept(stability.disagreement) / grid.cell_rows
    figures = {
        "rows": grid.cell_rows,
        # With groups, a support scores only some of a cell's rows: this is their mean.
        "times_held_out": scored / grid.cell_rows,
        "accuracy": mean_over_concepts(accuracy),
        "joint_accuracy": safe_divide(sums(transfer.joint_hits), scored),
        "disagreement": mean_over_concepts(disagreement),
        "js_divergence": mean_over_concepts(sums_by_concept(stability.js_divergence))
        / grid.cell_rows,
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


def _pair_accuracy(targets: Grid, run: Run) -> np.ndarray:
    """For each two values, the held-out accuracy on their two concepts of the rows with both."""
    scored, hits = run.transfer.times_scored, run.transfer.hits
    concept_of = concept_of_value(targets.sizes)
    design = one_hot_design(targets.labels, targets.sizes)
    design_of_hits = design.copy()
    design_of_hits.data = hits.T.ravel()
    hits_on_first = (design_of_hits.T @ design).toarray()
    times_scored = (design.T @ design.multiply(scored[:, None])).toarray()
    of_two_concepts = concept_of[:, None] != concept_of[None, :]
    return safe_divide(hits_on_first + hits_on_first.T, 2 * times_scored * of_two_concepts)


def _unseen_pair_accuracy(targets: Grid, run: Run) -> np.ndarray:
    """The same, from only the supports that lack that very combination of the two values."""
    assert run.turns is not None
    totals = run.found[TASK][BY_PAIR]
    values = targets.labels + first_values(targets.sizes)
    hits, scored = np.zeros((2, sum(targets.sizes), sum(targets.sizes)))
    for place, (first, second) in enumerate(_pairs_of_targets(targets, run.turns)):
        combinations = values[:, first], values[:, second]
        np.add.at(hits, combinations, totals["hits"][place])
        np.add.at(scored, combinations, totals["scored"][place])
    return safe_divide(hits + hits.T, scored + scored.T)


def _record_pairs_of_values(
    results: Results, targets: Grid, run: Run, accuracy: np.ndarray
) -> None:
    """Store the (values, values) accuracies, and list the worst."""
    results.arrays["pair_accuracy"] = accuracy.astype(np.float32)
    concept_of = concept_of_value(targets.sizes)
    design = one_hot_design(targets.labels, targets.sizes)
    values = [(concept.name, value) for concept in targets.concepts for value in concept.values]
    rows = (design.T @ design).toarray()
    usual = safe_divide(run.transfer.hits.sum(axis=1), run.transfer.times_by_concept.sum(axis=1))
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
