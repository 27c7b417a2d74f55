"""A benchmark's own split: the test rows of seen and of unseen combinations, apart."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from compjax.arrays import safe_divide
from compjax.concepts.supports import Supports
from compjax.inputs.parts import Part
from compjax.messages import Notice, listing
from compjax.metrics.fit_quality import defined_mean
from compjax.metrics.seen_unseen import Curve, seen_unseen_curve
from compjax.metrics.uncertainty import Terms, scored_terms
from compjax.results import Results
from compjax.sections.desiderata import Run
from compjax.sections.inputs import Inputs
from compjax.sweep import Tally
from compjax.sweep.tallies.outcomes import Logits

RULE = "split"
CURVE_KEYS = ("best_seen", "best_unseen", "best_harmonic_mean", "auc")
_CURVE_POINTS = 200


class GivenSplit:
    def __init__(self, inputs: Inputs) -> None:
        self._dataset = dataset = inputs.dataset
        self._train, self._test = (np.asarray(dataset.parts == p) for p in (Part.TRAIN, Part.TEST))
        shown = np.isin(dataset.grid.row_cells, dataset.grid.row_cells[self._train])
        self._sides = {"seen": self._test & shown, "unseen": self._test & ~shown}
        two = len(dataset.targets.sizes) == len(dataset.grid.sizes) == 2
        has_curve = two and all(side.any() for side in self._sides.values())
        self.tallies: dict[str, Tally] = {"logits": Logits()} if has_curve else {}
        self._worst: np.ndarray | None = None

    @cached_property
    def supports(self) -> Supports:
        notices = list(self._notices())
        return Supports(
            RULE, 1, lambda _: self._train, notices, whole_cells=False, scored=self._test
        )

    def figures(self, run: Run) -> dict[str, list[Terms]]:
        """Each key's terms, for each concept or for all at once. `record` must come first."""
        assert self._worst is not None
        right, cells = run.transfer.hits, self._dataset.grid.row_cells

        def on(rows: np.ndarray, hits: np.ndarray) -> Terms:
            return scored_terms(defined_mean(hits[rows]), hits, rows * 1.0)

        found = {}
        for name, rows in self._sides.items():
            found[f"split.{name}_accuracy"] = [on(rows, hits) for hits in right]
            found[f"split.{name}_joint_accuracy"] = [on(rows, run.transfer.joint_hits)]
        concept, cell = self._worst
        found["split.worst_group_accuracy"] = [on(self._test & (cells == cell), right[concept])]
        for key, (value, influence) in self._curve(run).figures.items() if self.tallies else ():
            rows = np.zeros(len(cells))
            rows[self._test] = influence
            found[f"split.{key}"] = [Terms(float(value), rows, self._test * 1.0)]
        return found

    def record(self, results: Results, run: Run) -> None:
        grid, whole, right = self._dataset.targets, self._dataset.grid, run.transfer.hits
        sizes = np.bincount(whole.row_cells, self._test)
        by_cell = safe_divide(
            np.array([np.bincount(whole.row_cells, hits) for hits in right]), sizes
        )
        # Of equally bad cells, the largest.
        worst_cells = np.array([np.lexsort((-sizes, own))[0] for own in by_cell])
        lowest = by_cell[np.arange(len(right)), worst_cells]
        self._worst = np.array([lowest.argmin(), worst_cells[lowest.argmin()]])
        figures = self.figures(run)

        for name, rows in self._sides.items():
            why = f"No test row lies in a combination that is {name} in training."
            key, joint = f"split.{name}_accuracy", f"split.{name}_joint_accuracy"
            each = [terms.estimate for terms in figures[key]]
            results.put_concepts(key, dict(zip(grid.names, each, strict=True)), undefined=why)
            results.put(joint, figures[joint][0].estimate, undefined=why)
            results.put(f"split.{name}_rows", rows.sum())
        for part in Part:
            results.put(f"split.{part.name.lower()}_rows", np.sum(self._dataset.parts == part))
        places: list[tuple[Any, ...]] = [(i, "per_concept", n) for i, n in enumerate(grid.names)]
        for concept, *place in [*places, (self._worst[0],)]:
            cell = worst_cells[concept]
            results.put("split.worst_group_accuracy", lowest[concept], *place)
            results.put("split.worst_group_rows", int(sizes[cell]), *place)
            results.put("split.worst_group", whole.describe(cell), *place)
        results.put("split.worst_group_concept", grid.names[self._worst[0]])

        why = (
            "This takes two concepts that are both fitted, and test rows of seen and unseen pairs."
        )
        for key in (f"split.{name}" for name in CURVE_KEYS):
            results.put(key, figures[key][0].estimate if key in figures else None, undefined=why)
        if self.tallies:
            seen, unseen, _ = self._curve(run)
            kept = np.unique(np.linspace(0, len(seen) - 1, _CURVE_POINTS).round().astype(int))
            results.put("split.curve", {"seen": seen[kept], "unseen": unseen[kept]})

    def _curve(self, run: Run) -> Curve:
        labels, logits = self._dataset.targets.labels, run.others["logits"]["logits"].T[self._test]
        first, second = np.split(logits, [self._dataset.targets.sizes[0]], axis=1)
        return seen_unseen_curve(first, second, labels[self._test], labels[self._train])

    def _notices(self) -> Iterator[Notice]:
        dataset = self._dataset
        untrained = [
            f"{concept.name}={concept.values[code]}"
            for concept, codes in zip(
                dataset.targets.concepts, dataset.targets.labels.T, strict=True
            )
            for code in np.setdiff1d(codes[self._test], codes[self._train])
        ]
        if untrained:
            message = (
                f"No training row has {listing(untrained)}, so no readout can be right on the test "
                "rows that do. They count as unseen. To leave them out, use --where."
            )
            yield Notice("untrained_values", "split.unseen_accuracy", message)
        groups = dataset.groups
        if groups is not None and (
            both := len(np.intersect1d(groups[self._train], groups[self._test]))
        ):
            message = (
                f"{both:,} groups have both training and test rows. The split is used as given, so "
                "a readout can score by knowing the group."
            )
            yield Notice("shared_groups", "split.seen_accuracy", message)
