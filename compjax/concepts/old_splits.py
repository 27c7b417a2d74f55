"""From a support to the role of each row, with groups kept on one side; and the i.i.d. control."""

from dataclasses import dataclass, replace

import numpy as np

from compjax.concepts.design import Design, Role
from compjax.concepts.grid import Grid
from compjax.concepts.rules import UNSTRUCTURED
from compjax.concepts.supports import Supports
from compjax.messages import Notice
from compjax.seeds import Stream, generator

_NEARLY_ALL, _ENOUGH_DEALS = 0.9, 5


@dataclass(frozen=True, eq=False)
class OldSplits:
    grid: Grid
    design: Design
    supports: Supports
    groups: np.ndarray | None
    """Each row's group, as codes from 0. There are at least two."""
    seed: int

    def sides(self, j: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that support j trains on, and the rows that it is scored on."""
        inside = self.supports.rows(j)
        if self.supports.scored is not None:
            return inside, self.supports.scored
        if self.groups is None:
            return inside, ~inside
        trains = _choose_sides(self.groups, inside, generator(self.seed, Stream.GROUP_SIDES, j))
        return inside & trains[self.groups], ~inside & ~trains[self.groups]

    def roles(self, j: int) -> np.ndarray:
        trained, scored = self.sides(j)
        cells = self.grid.row_cells.compress(trained)
        if self.design.identifies(cells):
            return _roles(trained, scored, np.int8(Role.DETERMINED))
        held_out = self.design.roles_beyond(np.unique(cells))
        return _roles(trained, scored, held_out[self.grid.row_cells])

    def dealt(self, deals: int) -> "OldSplits":
        """Each support this many times, with its groups dealt anew."""
        given, total = self.supports, self.supports.total
        held_out = given.held_out
        repeated = given._replace(
            total=total * deals,
            rows=lambda j: given.rows(j % total),
            held_out=held_out and (lambda j: held_out(j % total)),
        )
        return replace(self, supports=repeated)

    def notices(self) -> list[Notice]:
        if self.supports.scored is not None:
            return []
        return [*self._random_split(), *self._few_deals()]

    def _few_deals(self) -> list[Notice]:
        if self.supports.total >= _ENOUGH_DEALS or np.all(np.logical_or(*self.sides(0))):
            return []
        message = (
            "Groups with rows on both sides of a support are dealt out at random, and with so few "
            "supports the luck of that deal decides the figures. Repeat it with --deals 20."
        )
        return [Notice("few_deals", "transfer.accuracy", message)]

    def _random_split(self) -> list[Notice]:
        """Whether the first few supports leave nothing much that is new to their held-out rows."""
        concepts, shown = len(self.grid.sizes), []
        for j in range(min(self.supports.total, 4) if concepts > 1 else 0):
            trained, scored = (np.unique(self.grid.row_cells[side]) for side in self.sides(j))
            columns = self.design.columns[scored[:: 1 + len(scored) * concepts**2 // 2**22]]
            first, second = np.triu_indices(concepts, 1)
            shown.append(self.design.gram(trained)[columns[:, first], columns[:, second]] > 0)
        pairs = np.concatenate(shown) if shown else np.zeros((1, 1), bool)
        if pairs.mean() >= _NEARLY_ALL and pairs.all(axis=1).mean() > 1 - _NEARLY_ALL:
            cause = (
                f"A support shows {pairs.mean():.0%} of the pairs of values in its held-out cells"
            )
        elif (
            self.supports.rule.partition(":")[0] in UNSTRUCTURED and self.grid.cell_rows.max() == 1
        ):
            cause = "Each cell holds one row"
        else:
            return []
        message = (
            f"{cause}, so transfer.accuracy is much like a random split's. The composition section "
            "tests new combinations, and so do the rules diagonal, cross, holdout and pairs."
        )
        return [Notice("random_split", "transfer.accuracy", message)]

    def control_roles(self, j: int) -> np.ndarray:
        """As many training rows as a support has, drawn without regard to cells."""
        trained, _ = self.sides(j % self.supports.total)
        rng = generator(self.seed, Stream.CONTROLS, j)
        if self.groups is None:
            drawn = rng.permutation(trained)
            return _roles(drawn, ~drawn, np.int8(Role.DETERMINED))
        # As many groups as the support has too, or more where they hold too few rows.
        group_rows = np.bincount(self.groups)
        order = rng.permutation(len(group_rows))
        enough = int(np.searchsorted(np.cumsum(group_rows[order]), trained.sum())) + 1
        taken = min(max(enough, len(np.unique(self.groups[trained]))), len(order) - 1)
        pool = np.isin(self.groups, order[:taken])
        drawn = np.zeros_like(pool)
        drawn[rng.permutation(np.flatnonzero(pool))[: trained.sum()]] = True
        return _roles(drawn, ~pool, np.int8(Role.DETERMINED))


def _choose_sides(groups: np.ndarray, inside: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which groups train. Those with rows on both sides are dealt out, half to each."""
    count = int(groups.max()) + 1
    has_inside = np.bincount(groups[inside], minlength=count) > 0
    has_outside = np.bincount(groups[~inside], minlength=count) > 0
    trains = has_inside & ~has_outside
    straddling = rng.permutation(np.flatnonzero(has_inside & has_outside))
    # An odd one out trains, unless that would leave nothing to score.
    odd_trains = len(straddling) > 1 or not has_inside.all()
    trains[straddling[: (len(straddling) + odd_trains) // 2]] = True
    return trains


def _roles(trained: np.ndarray, scored: np.ndarray, held_out: np.ndarray | np.int8) -> np.ndarray:
    """No row is both trained and scored. TRAINED is 1, and UNUSED is 0."""
    return trained.view(np.int8) + scored.view(np.int8) * held_out
