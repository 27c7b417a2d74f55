"""Running totals of a sweep. Beyond a few numbers for each support, they never grow."""

import numpy as np

from compjax.concepts.design import Role
from compjax.concepts.grid import Grid
from compjax.metrics.divisibility import DivisibilityTotals
from compjax.metrics.stability import (
    DirectionTotals,
    RowStability,
    RowTotals,
    empty_totals,
    merge_totals,
    row_stability,
)
from compjax.metrics.transfer import RowHits, accuracies, commonest_guess, share
from compjax.readouts.descent import SOFTMAX_SLOPE
from compjax.readouts.stacking import first_values
from compjax.sweep.runner import Chunk


class Totals:
    def __init__(self, grid: Grid, supports: int, dim: int, radius: float, seed: int) -> None:
        self.supports = supports
        self._grid, self._radius = grid, radius
        self._starts = first_values(grid.sizes)
        labels = grid.labels
        self._guess = commonest_guess(labels, grid.sizes)
        self._joint_guess = self._guess[labels + self._starts].prod(axis=1)

        self.per_support: dict[str, np.ndarray] = {}
        """Each (supports, concepts), or (supports, 1) for what the concepts share."""
        self.row_hits = RowHits(*(np.zeros((n, len(labels))) for n in (1, len(grid.sizes), 1)))
        self._row_totals = empty_totals(grid.sizes, len(labels))
        self.directions = DirectionTotals(grid.sizes, dim)
        self.divisibility = DivisibilityTotals(grid.sizes, seed)

    def add(self, chunk: Chunk) -> None:
        for name, column in self._support_columns(chunk).items():
            if name not in self.per_support:
                self.per_support[name] = np.zeros((self.supports, column.shape[1]), column.dtype)
            self.per_support[name][chunk.supports.start : chunk.supports.stop] = column

        rows = chunk.roles.shape[1]
        for device in range(len(chunk.scores.row_hits.scored)):
            for held, part in zip(self.row_hits, chunk.scores.row_hits, strict=True):
                held += part[device, :, :rows]
            totals = RowTotals(*(part[device, :, :rows] for part in chunk.scores.row_totals))
            merge_totals(self._row_totals, totals)

        all_weights, biases = map(np.asarray, chunk.readouts)
        errors, converged = np.asarray(chunk.info.error), np.asarray(chunk.info.converged)
        for i, j in enumerate(chunk.supports):
            weights = all_weights[i]
            # How far each concept's weights may lie from the optimum.
            rounding = 16 * np.finfo(weights.dtype).eps * np.linalg.norm(weights)
            noise = errors[i] / (SOFTMAX_SLOPE * self._radius) + rounding
            self.directions.add(weights, np.where(converged[i], noise, np.inf))
            if converged[i].all():
                self.divisibility.add(j, weights, biases[i], float(np.linalg.norm(noise)))

    def row_stability(self) -> RowStability:
        return row_stability(self._row_totals, self.supports, self._grid.sizes)

    def _support_columns(self, chunk: Chunk) -> dict[str, np.ndarray]:
        sizes = self._grid.sizes
        by_value, scored, by_role, joint, ties = (
            np.asarray(part[: len(chunk.supports)]) for part in chunk.scores.per_support
        )
        rows = np.stack([np.count_nonzero(chunk.roles == role, axis=1) for role in Role], axis=1)
        held_out = rows[:, Role.DETERMINED :].sum(axis=1, keepdims=True)
        accuracy, balanced = accuracies(by_value, scored, sizes)
        baseline, balanced_baseline = accuracies(scored * self._guess, scored, sizes)
        joint_guesses = (chunk.roles >= Role.DETERMINED) @ self._joint_guess
        absent = np.isneginf(np.asarray(chunk.readouts.bias))
        columns = {
            "train_rows": rows[:, [Role.TRAINED]],
            "held_out_rows": held_out,
            "accuracy": accuracy,
            "balanced_accuracy": balanced,
            "joint_accuracy": share(joint[:, None], held_out),
            "train_accuracy": share(by_role[:, :, Role.TRAINED], rows[:, [Role.TRAINED]]),
            "auroc": chunk.auroc,
            "baseline_accuracy": baseline,
            "baseline_balanced_accuracy": balanced_baseline,
            "baseline_joint_accuracy": share(joint_guesses[:, None], held_out),
        }
        for role in (Role.DETERMINED, Role.UNDETERMINED, Role.UNSEEN_VALUE):
            columns[f"{role.name.lower()}_rows"] = rows[:, [role]]
            columns[f"{role.name.lower()}_accuracy"] = share(by_role[:, :, role], rows[:, [role]])
        return columns | {
            "absent_values": np.add.reduceat(absent, self._starts, axis=1, dtype=np.int32),
            "tied_rows": ties,
            "converged": np.asarray(chunk.info.converged),
            "steps": np.asarray(chunk.info.steps),
            "error": np.asarray(chunk.info.error),
        }
