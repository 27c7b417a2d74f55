"""Which rows the readouts of a pair of concepts get right: a tally, and the rule's own sweep."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from compjax.arrays import Numbers, namespace, safe_divide
from compjax.concepts import rules
from compjax.concepts.design import Role
from compjax.concepts.turns import RULE, PairTurns
from compjax.sections.composition.scoring import LEAST_SUPPORTS, scores_of
from compjax.sections.inputs import Inputs
from compjax.sweep.tally import Block, Chunk, Counts, Tally
from compjax.sweep.task import Task

SHARED = "pairs"
"""The name of `shared_tally`, and of its result in `Running.shared`. Checkpoints store it."""
# Intervals need each row's results, so the first supports of each pair keep theirs.
_KEPT_ROWS = 2**21
_MOST_KEPT_SUPPORTS = 256
_MOST_TIED = 255

Score = Callable[[int, np.ndarray, np.ndarray], np.ndarray]
"""From a support's number, its rows' roles and its (2, rows) credit, to some figures."""


class Hits(NamedTuple):
    """The result of `PairHits`. Its two concepts are the first and last that a support scores."""

    status: np.ndarray
    """(supports, 2): how the fits ended."""
    scores: np.ndarray
    """Of each support, if the tally has a `score`."""
    tied: np.ndarray
    """(kept supports, 2, rows): how many values lead, the label among them; or 0, if it is not."""

    def credit(self, supports: np.ndarray) -> np.ndarray:
        """(supports, 2, rows): 1 for a right row, and 1 / k where it is one of k tied."""
        return _credit(self.tied[supports])


class PairHits(Tally):
    """Keep the first supports' results on each row, and `score` all. It gives `Hits`.

    Its fields serve on the host alone, so all such tallies share their compiled code.
    """

    reads_unscored: ClassVar = False
    kept: int = 0
    score: Score | None = None

    def idle(self) -> "PairHits":
        """One that keeps nothing, for other supports that are to run the same compiled code."""
        return replace(self, kept=0, score=None)

    def tree_flatten(self) -> tuple[list[Any], Any]:
        return Tally.tree_flatten(self.idle())

    def update(self, block: Block) -> Counts:
        xp, right = block.xp, block.right
        tied = xp.where(right > 0, xp.round(1 / xp.maximum(right, 1 / _MOST_TIED)), 0)
        ends = _first_and_last(block.scored_concepts)
        tied = xp.take_along_axis(tied.astype(np.uint8), ends[:, :, None], axis=0)
        return Counts(passing={"tied": tied.swapaxes(0, 1)})

    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        status = np.asarray(chunk.info.status)
        tied = counts.passing["tied"]
        if chunk.scored_concepts is not None:
            status = np.take_along_axis(status, _first_and_last(chunk.scored_concepts.T).T, axis=1)
        by_support = {"status": status}
        if self.score is not None:
            scores = map(self.score, chunk.supports, chunk.roles, map(_credit, tied))
            by_support["scores"] = np.array(list(scores))
        return Counts(by_support, {"tied": tied[: max(self.kept - chunk.supports.start, 0)]})

    def merge(self, name: str, held: np.ndarray, new: np.ndarray, task: Task) -> np.ndarray:
        return np.concatenate([held, new]) if len(new) else held

    def finish(self, counts: Counts, task: Task) -> Hits:
        scores = counts.per_support.get("scores", np.zeros(0))
        return Hits(counts.per_support["status"], scores, counts.overall["tied"])


def tally_of(turns: PairTurns) -> PairHits:
    """The tally of the chosen readout on the supports of the rule `combinations`."""
    pairs, rows = len(turns.tested), len(turns.grid.row_cells)
    kept = int(np.clip(_KEPT_ROWS // (pairs * rows), LEAST_SUPPORTS, _MOST_KEPT_SUPPORTS))
    return PairHits(kept=kept * pairs, score=partial(_score, turns))


def follows_the_rule(inputs: Inputs) -> bool:
    """Whether the rule is `combinations`, so that composition takes its supports.

    The settings are asked first, since drawing another rule's supports would be a waste.
    """
    settings = inputs.settings
    if settings.given() & {"split", "supports_from"} or not isinstance(settings.rule, str):
        return False
    rule = rules.parse_rule(settings.rule)
    return rule.name in ("auto", RULE) and not rule.arguments and inputs.splits.pairs is not None


def shared_tally(inputs: Inputs) -> PairHits | None:
    """What the readouts section counts for composition, which then need not fit them again."""
    turns = inputs.splits.pairs
    return None if turns is None else tally_of(turns)


def _score(turns: PairTurns, j: int, roles: np.ndarray, credit: np.ndarray) -> np.ndarray:
    supports = turns.supports[turns.of_support[j]]
    return scores_of(supports, roles == Role.TRAINED.value, roles >= Role.DETERMINED.value, credit)


def _first_and_last(scored: Numbers) -> Numbers:
    """(2, supports): where the first and the last entry of a (concepts, supports) mask lie."""
    last = len(scored) - 1 - scored[::-1].argmax(axis=0)
    return namespace(scored).stack([scored.argmax(axis=0), last])


def _credit(tied: np.ndarray) -> np.ndarray:
    return np.asarray(safe_divide(1, np.arange(_MOST_TIED + 1), 0), np.float32).take(tied)
