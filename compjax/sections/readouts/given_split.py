"""A benchmark's own split: the test rows of seen and of unseen combinations, apart."""

from functools import cache, partial

import numpy as np

from compjax.arrays import safe_divide
from compjax.inputs.dataset import Dataset
from compjax.inputs.parts import Part
from compjax.messages import Notice, listing
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.intervals import Interval, lowest_rate
from compjax.metrics.seen_unseen import Curve, seen_unseen_curve
from compjax.metrics.uncertainty import Terms, combined, jackknife, scored_terms
from compjax.numerics.blocks import sums_by
from compjax.results import Results
from compjax.results.estimates import Estimate, Place, record, record_by_concept, store_terms
from compjax.sections.fitting import TASK
from compjax.sections.readouts.runs import Run, Runs

_CURVE_FIGURES = ("best_seen", "best_unseen", "best_harmonic_mean", "auc")
_CURVE_POINTS = 200
_NO_CURVE = "This takes two concepts that are both fitted, and test rows of seen and unseen pairs."


def has_curve(dataset: Dataset) -> bool:
    """Whether seen accuracy can be traded against unseen accuracy."""
    two_concepts = len(dataset.targets.sizes) == len(dataset.grid.sizes) == 2
    return two_concepts and all(rows.any() for rows in _test_rows(dataset).values())


def notices(dataset: Dataset) -> list[Notice]:
    found = []
    train, test = _rows_of(dataset, Part.TRAIN), _rows_of(dataset, Part.TEST)
    untrained = [
        f"{concept.name}={concept.values[code]}"
        for concept, codes in zip(dataset.targets.concepts, dataset.targets.labels.T, strict=True)
        for code in np.setdiff1d(codes[test], codes[train])
    ]
    if untrained:
        message = (
            f"No training row has {listing(untrained)}, so no readout can be right on the test "
            "rows that do. They count as unseen. To leave them out, use --where."
        )
        found.append(Notice("untrained_values", "split.unseen_accuracy", message))
    return found


def record_split(results: Results, dataset: Dataset, runs: Runs) -> None:
    for side, rows in _test_rows(dataset).items():
        undefined = f"No test row lies in a combination that is {side} in training."
        by_concept = runs.terms(partial(_accuracy, rows=rows))
        estimates = {
            name: Estimate.of(terms, undefined=undefined)
            for name, terms in zip(dataset.targets.names, by_concept, strict=True)
        }
        record_by_concept(results, f"split.{side}_accuracy", estimates, runs.sampling)
        joint = combined(runs.terms(partial(_joint_accuracy, rows=rows)))
        estimate = Estimate.of(joint, undefined=undefined)
        record(results, f"split.{side}_joint_accuracy", estimate, runs.sampling)
        results.put(f"split.{side}_rows", rows.sum())
    for part in Part:
        results.put(f"split.{part.name.lower()}_rows", _rows_of(dataset, part).sum())
    _record_worst_groups(results, dataset, runs)
    _record_curve(results, dataset, runs)


def _rows_of(dataset: Dataset, part: Part) -> np.ndarray:
    return np.asarray(dataset.parts == part)


def _test_rows(dataset: Dataset) -> dict[str, np.ndarray]:
    """Those of the combinations that are 'seen' in training, and those that are 'unseen'."""
    cells, test = dataset.grid.row_cells, _rows_of(dataset, Part.TEST)
    seen = np.isin(cells, cells[_rows_of(dataset, Part.TRAIN)])
    return {"seen": test & seen, "unseen": test & ~seen}


def _mean_on(rows: np.ndarray, hits: np.ndarray) -> Terms:
    return scored_terms(defined_mean(hits[rows]), hits, rows.astype(float))


def _accuracy(run: Run, rows: np.ndarray) -> list[Terms]:
    return [_mean_on(rows, hits) for hits in run.transfer.hits]


def _joint_accuracy(run: Run, rows: np.ndarray) -> list[Terms]:
    return [_mean_on(rows, run.transfer.joint_hits)]


def _record_worst_groups(results: Results, dataset: Dataset, runs: Runs) -> None:
    """For each concept, the cell on whose test rows it does worst; and the worst of those."""
    grid, names, test = dataset.grid, dataset.targets.names, _rows_of(dataset, Part.TEST)
    cell_rows = np.bincount(grid.row_cells, test)
    accuracies = _cell_accuracies(runs.main, grid.row_cells, test)
    # Of equally bad cells, the largest.
    worst_cells = [np.lexsort((-cell_rows, of_concept))[0] for of_concept in accuracies]

    def record_group(concept: int, place: Place) -> None:
        cell = worst_cells[concept]
        results.put("split.worst_group_accuracy", accuracies[concept, cell], *place)
        results.put("split.worst_group_rows", int(cell_rows[cell]), *place)
        results.put("split.worst_group", grid.describe(cell), *place)

    for concept, name in enumerate(names):
        record_group(concept, ("per_concept", name))
    worst = int(accuracies[np.arange(len(names)), worst_cells].argmin())
    record_group(worst, ())
    results.put("split.worst_group_concept", names[worst])
    interval = _interval_of_worst(runs, grid.row_cells, test)
    results.put("split.worst_group_accuracy", [interval.low, interval.high], "intervals")

    # The worst cell's own terms would give too low an interval. They serve only to pair analyses.
    rows = test & (grid.row_cells == worst_cells[worst])
    terms = runs.terms(lambda run: [_mean_on(rows, run.transfer.hits[worst])])
    store_terms(results, "split.worst_group_accuracy", combined(terms), runs.sampling)


def _cell_accuracies(run: Run, cells: np.ndarray, test: np.ndarray) -> np.ndarray:
    """(concepts, cells). NaN for a cell without test rows."""
    cell_hits = np.array([np.bincount(cells, hits) for hits in run.transfer.hits])
    return safe_divide(cell_hits, np.bincount(cells, test))


def _interval_of_worst(runs: Runs, cells: np.ndarray, test: np.ndarray) -> Interval:
    """For the lowest true accuracy of any concept in any cell of the test rows."""
    accuracies = _cell_accuracies(runs.main, cells, test)
    cell_rows = np.bincount(cells, test)
    # The test rows that one unit has in one cell are right or wrong together.
    cluster_keys, clusters = np.unique(
        np.column_stack([cells, runs.codes["units"]])[test], axis=0, return_inverse=True
    )
    cluster_cells = cluster_keys[:, 0]
    errors = (runs.main.transfer.hits - accuracies[:, cells])[:, test] / cell_rows[cells[test]]
    cluster_errors = sums_by(clusters.ravel(), errors.T, len(cluster_cells))
    variances = sums_by(cluster_cells, cluster_errors**2, len(cell_rows)).T
    if runs.refits:
        refitted = np.array([_cell_accuracies(run, cells, test) for run in runs.refits])
        variances += np.square(jackknife(refitted)).sum(axis=0)

    is_tested = cell_rows > 0
    units = np.bincount(cluster_cells, minlength=len(cell_rows))
    return lowest_rate(
        rates=accuracies[:, is_tested].ravel(),
        variances=variances[:, is_tested].ravel(),
        units=np.tile(units[is_tested], len(accuracies)),
    )


def _record_curve(results: Results, dataset: Dataset, runs: Runs) -> None:
    if not has_curve(dataset):
        for name in _CURVE_FIGURES:
            results.put(f"split.{name}", None, undefined=_NO_CURVE)
        return
    labels = dataset.targets.labels
    train, test = _rows_of(dataset, Part.TRAIN), _rows_of(dataset, Part.TEST)

    @cache
    def curve_of(run: Run) -> Curve:
        logits = run.found[TASK]["logits"]["logits"].T[test]
        first, second = np.split(logits, [dataset.targets.sizes[0]], axis=1)
        return seen_unseen_curve(first, second, labels[test], labels[train])

    def figure(run: Run, name: str) -> list[Terms]:
        value, influence = curve_of(run).figures[name]
        by_row = np.zeros(len(test))
        by_row[test] = influence
        return [Terms(float(value), by_row, test.astype(float))]

    for name in _CURVE_FIGURES:
        terms = combined(runs.terms(partial(figure, name=name)))
        record(results, f"split.{name}", Estimate.of(terms, undefined=_NO_CURVE), runs.sampling)
    curve = curve_of(runs.main)
    kept = np.unique(np.linspace(0, len(curve.seen) - 1, _CURVE_POINTS).round().astype(int))
    results.put("split.curve", {"seen": curve.seen[kept], "unseen": curve.unseen[kept]})
