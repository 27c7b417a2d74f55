"""Running totals of a sweep. Beyond a few numbers for each support, they never grow.

`state` and `absorb` carry them to a checkpoint and back, and from one host to another.
"""

from collections.abc import Mapping

import numpy as np

from compjax.concepts.design import Role
from compjax.concepts.grid import Grid
from compjax.metrics.divisibility import DivisibilityTotals
from compjax.metrics.factors import centre_within_concepts
from compjax.metrics.stability import (
    DirectionTotals,
    RowStability,
    RowTotals,
    empty_totals,
    merge_totals,
    row_stability,
)
from compjax.metrics.transfer import RowHits, accuracies, commonest_guess, share
from compjax.readouts import Status
from compjax.readouts.features import Features
from compjax.readouts.logistic.descent import SOFTMAX_SLOPE
from compjax.readouts.stacking import first_values
from compjax.sweep.runner import Chunk

State = dict[str, np.ndarray]


class Totals:
    """Of a range of supports, which arrive in order."""

    def __init__(
        self,
        grid: Grid,
        features: Features,
        supports: range,
        *,
        factors: int,
        seed: int,
        keep: bool,
    ) -> None:
        self._grid, self._features, self._keep = grid, features, keep
        self._range, self.supports = supports, 0
        self._starts = first_values(grid.sizes)
        labels, (rows, dim) = grid.labels, features.values.shape
        self._guess = commonest_guess(labels, grid.sizes)
        self._joint_guess = self._guess[labels + self._starts].prod(axis=1)

        self.per_support: State = {}
        """Each (supports, concepts), or (supports, 1) for what the concepts share."""
        self.kept: State = {}
        """Other arrays with an entry for each support."""
        self.row_hits = RowHits(*(np.zeros((n, rows)) for n in (1, len(grid.sizes), 1, 2)))
        self._row_totals = empty_totals(grid.sizes, rows)
        self.directions = DirectionTotals(grid.sizes, dim)
        self.divisibility = DivisibilityTotals(grid.sizes, seed)
        self.ridge_directions = DirectionTotals((1,) * factors, dim)
        self.ridge_residuals, self.ridge_squares = np.zeros((rows, factors)), np.zeros(factors)

    def add(self, chunk: Chunk) -> None:
        self._append(self._support_columns(chunk), self._kept(chunk))
        rows = chunk.roles.shape[1]
        for device in range(len(chunk.scores.row_hits.scored)):
            for held, part in zip(self.row_hits, chunk.scores.row_hits, strict=True):
                held += part[device, :, :rows]
            totals = RowTotals(*(part[device, :, :rows] for part in chunk.scores.row_totals))
            merge_totals(self._row_totals, totals)

        all_weights, biases = map(np.asarray, chunk.readouts)
        errors = np.nan_to_num(np.asarray(chunk.info.error))
        usable = np.isin(chunk.info.status, (Status.CONVERGED, Status.FINISHED))
        for i, j in enumerate(chunk.supports):
            weights = all_weights[i]
            # How far each concept's weights may lie from the optimum.
            rounding = 16 * np.finfo(weights.dtype).eps * np.linalg.norm(weights)
            noise = errors[i] / (SOFTMAX_SLOPE * self._features.radius) + rounding
            if Status.FINISHED in np.asarray(chunk.info.status[i]):
                weights = centre_within_concepts(weights, self._grid.sizes, np.isfinite(biases[i]))
            self.directions.add(weights, np.where(usable[i], noise, np.inf))
            if usable[i].all():
                self.divisibility.add(j, weights, biases[i], float(np.linalg.norm(noise)))

        if chunk.ridge:
            self.ridge_residuals += chunk.ridge.residuals
            self.ridge_squares += chunk.ridge.squares
            for weights in chunk.ridge.weights:
                self.ridge_directions.add(weights, np.zeros(len(weights)))

    def state(self) -> State:
        parts = {
            "per_support": {k: array[: self.supports] for k, array in self.per_support.items()},
            "kept": {k: array[: self.supports] for k, array in self.kept.items()},
            "sums": self._sums(),
            "rows": self._row_totals._asdict(),
            "divisibility": self.divisibility.state(),
        }
        flat = {f"{part}.{k}": array for part, named in parts.items() for k, array in named.items()}
        return flat | {"columns": np.array(list(self.per_support))}

    def absorb(self, state: Mapping[str, np.ndarray]) -> None:
        """Add the state of the supports that come next."""

        def part(name: str) -> State:
            return {k.partition(".")[2]: a for k, a in state.items() if k.startswith(name + ".")}

        if not len(state["columns"]):
            return
        self._append(
            {k: state[f"per_support.{k}"] for k in state["columns"].tolist()}, part("kept")
        )
        for name, held in self._sums().items():
            held += state[f"sums.{name}"]
        merge_totals(self._row_totals, RowTotals(**part("rows")))
        self.divisibility.absorb(part("divisibility"))

    def _sums(self) -> State:
        return self.row_hits._asdict() | {
            "directions": self.directions.sum,
            "directed": self.directions.count,
            "ridge_directions": self.ridge_directions.sum,
            "ridge_directed": self.ridge_directions.count,
            "ridge_residuals": self.ridge_residuals,
            "ridge_squares": self.ridge_squares,
        }

    def _append(self, columns: State, kept: State) -> None:
        place = slice(self.supports, self.supports + len(columns["accuracy"]))
        for held, new in ((self.per_support, columns), (self.kept, kept)):
            for name, array in new.items():
                if name not in held:
                    held[name] = np.zeros((len(self._range), *array.shape[1:]), array.dtype)
                held[name][place] = array
        self.supports = place.stop

    def _kept(self, chunk: Chunk) -> State:
        kept: State = {}
        if chunk.ridge:
            kept |= {"ridge_errors": chunk.ridge.errors, "ridge_totals": chunk.ridge.totals}
        if self._keep:
            weights, biases = self._features.to_user(*map(np.asarray, chunk.readouts))
            masks = np.packbits(chunk.roles == Role.TRAINED, axis=1)
            kept |= {"weights": weights, "biases": biases, "support_masks": masks}
        return kept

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
            "finite": np.asarray(chunk.info.status) != Status.NOT_FINITE,
            "steps": np.asarray(chunk.info.steps),
            "error": np.asarray(chunk.info.error),
        }
