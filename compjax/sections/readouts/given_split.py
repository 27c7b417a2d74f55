"""A benchmark's own split: the test rows of seen and of unseen combinations, apart."""

from functools import cache, partial

import numpy as np

from compjax.arrays import safe_divide
from compjax.inputs.dataset import Dataset
from compjax.inputs.parts import Part
from compjax.messages import Notice, listing
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.seen_unseen import Curve, seen_unseen_curve
from compjax.metrics.uncertainty import Terms, combined, scored_terms
from compjax.results import Results
from compjax.results.estimates import Estimate, Place, record, record_by_concept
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
    cell_hits = np.array([np.bincount(grid.row_cells, hits) for hits in runs.main.transfer.hits])
    accuracies = safe_divide(cell_hits, cell_rows)
    # Of equally bad cells, the largest.
    worst_cells = [np.lexsort((-cell_rows, of_concept))[0] for of_concept in accuracies]

    def record_group(concept: int, place: Place, terms: Terms | None) -> None:
        cell = worst_cells[concept]
        estimate = Estimate(accuracies[concept, cell], terms=terms)
        record(results, "split.worst_group_accuracy", estimate, runs.sampling, place)
        results.put("split.worst_group_rows", int(cell_rows[cell]), *place)
        results.put("split.worst_group", grid.describe(cell), *place)

    for concept, name in enumerate(names):
        record_group(concept, ("per_concept", name), None)
    worst = int(accuracies[np.arange(len(names)), worst_cells].argmin())
    rows = test & (grid.row_cells == worst_cells[worst])
    terms = runs.terms(lambda run: [_mean_on(rows, run.transfer.hits[worst])])
    record_group(worst, (), combined(terms))
    results.put("split.worst_group_concept", names[worst])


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
