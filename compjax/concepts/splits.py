"""The one type for every way to split rows. `splitting` has the functions that make one."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from compjax.concepts.design import Role
from compjax.concepts.summaries import Pooled, as_table, summaries_in_blocks, summarise
from compjax.messages import Notice

if TYPE_CHECKING:
    from compjax.concepts.turns import PairTurns


class Kind(Enum):
    """What a split holds out."""

    CELLS = auto()
    """Whole cells."""
    COMBINATIONS = auto()
    """Whole combinations of a pair of concepts, with the pairs taking turns."""
    MASKS = auto()
    """The rows outside the user's masks, which cut through cells."""
    FOLDS = auto()
    """A fold of cross-validation."""
    GIVEN = auto()
    """The test rows that a column names."""
    OTHER = auto()


class Sides(NamedTuple):
    """Boolean masks over rows, or over (supports, rows). No row is in both."""

    trained: np.ndarray
    scored: np.ndarray

    @classmethod
    def of_roles(cls, roles: np.ndarray) -> Self:
        """The sides that these roles amount to."""
        return cls(roles == Role.TRAINED.value, roles >= Role.DETERMINED.value)

    def to_roles(self) -> np.ndarray:
        """Each row's `Role`, if all scored rows are determined."""
        roles = self.scored.view(np.int8) * np.int8(Role.DETERMINED)
        roles += self.trained.view(np.int8)  # TRAINED is 1, and UNUSED is 0.
        return roles


def own_labels(supports: range) -> None:
    """The `sources` of supports whose rows keep their own labels."""


def every_concept(supports: range) -> None:
    """The `scored_concepts` of supports that score all targets."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Splits:
    """Some supports in a fixed order, each with the rows that it trains on and those it scores.

    A support's rows are worked out whenever they are asked for, so a million supports take little
    memory. Any thread may ask, and nothing here waits for another process.
    """

    total: int
    roles: Callable[[range], np.ndarray]
    """The `Role` of each row in these supports, as a new int8 array of (supports, rows)."""
    sources: Callable[[range], np.ndarray | None] = own_labels
    """The row whose labels each row takes, (supports, rows); or None if all keep their own."""
    scored_concepts: Callable[[range], np.ndarray | None] = every_concept
    """Which targets these supports score, as (supports, targets) booleans; or None for all."""
    rule: str = ""
    """For people to read. Code asks for `kind` and `folds`."""
    kind: Kind = Kind.OTHER
    notices: tuple[Notice, ...] = ()
    folds: int | None = None
    """How many supports make one round of cross-validation."""
    held_out: Callable[[int], dict[str, str]] | None = None
    """The combination that support j leaves out, for the rules that name one."""
    pairs: "PairTurns | None" = None
    """Each support's pair of concepts, under the rule `combinations`."""
    row_bound: int | None = None
    """A number of training rows that no support exceeds, if one is known without counting."""
    summaries: np.ndarray | None = None
    """Each support's `SUMMARY`, if they were made while the supports were drawn."""
    ungraded_roles: Callable[[range], np.ndarray] | None = None
    """Quicker than `roles`, if there is such a way: all scored rows count as determined."""

    def sides_of(self, supports: range) -> Sides:
        """The masks of several supports, each of shape (supports, rows)."""
        roles = self.ungraded_roles or self.roles
        return Sides.of_roles(roles(supports))

    def sides(self, j: int) -> Sides:
        """The rows that support j trains on, and the rows that it is scored on."""
        sides = self.sides_of(range(j, j + 1))
        return Sides(sides.trained[0], sides.scored[0])

    @property
    def scores_pairs(self) -> bool:
        """Whether each support scores only the concepts of its pair."""
        return self.scored_concepts(range(self.total)[:1]) is not None

    @cached_property
    def most_rows(self) -> int:
        """No support trains on more rows than this."""
        if self.row_bound is not None:
            return self.row_bound
        return int(self._summaries["trained_rows"].max(initial=0))

    def fingerprint(self, count: int | None = None) -> str:
        """A hash of the sides of the first `count` supports, or of all."""
        return hashlib.sha256(self._summaries["checksum"][:count].tobytes()).hexdigest()

    def first(self, count: int) -> Self:
        """Up to `count` supports from the start. `most_rows` stays, so one plan serves both."""
        summaries = None if self.summaries is None else self.summaries[:count]
        total = min(count, self.total)
        pairs = None if self.pairs is None else self.pairs.first(count)
        return replace(
            self, total=total, row_bound=self.most_rows, summaries=summaries, pairs=pairs
        )

    def without(self, rows: np.ndarray) -> Self:
        """The same supports, not trained on the rows of this mask.

        A support that would have no row left stays as it is.
        """

        def roles(supports: range) -> np.ndarray:
            whole = self.roles(supports)
            trained = whole == Role.TRAINED.value
            has_others = np.any(trained & ~rows, axis=1, keepdims=True)
            return np.where(trained & rows & has_others, np.int8(Role.UNUSED), whole)

        return replace(
            self, roles=roles, row_bound=self.most_rows, summaries=None, ungraded_roles=None
        )

    def summarised(self, pooled: Pooled = map) -> Self:
        """The same splits with their `summaries`. All processes in the pool must call this."""
        if self.summaries is not None:
            return self

        def of_block(supports: range) -> np.ndarray:
            trained, scored = self.sides_of(supports)
            rows = trained.shape[1]
            return summarise(np.packbits(trained, axis=1), np.packbits(scored, axis=1), rows)

        summaries = summaries_in_blocks(of_block, self.total, pooled)
        return replace(self, summaries=as_table(summaries))

    @cached_property
    def _summaries(self) -> np.ndarray:
        summaries = self.summarised().summaries
        assert summaries is not None
        return summaries


def stacked(of_one: Callable[[int], np.ndarray]) -> Callable[[range], np.ndarray]:
    """Turn a function of one support into a function of several."""
    return lambda supports: np.stack([of_one(j) for j in supports])
