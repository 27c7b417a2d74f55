"""How far the supports' readouts agree on each row."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from compjax.arrays import Numbers, safe_divide
from compjax.concepts.design import Role
from compjax.metrics.predictions import over_values
from compjax.metrics.stability import (
    Stability,
    agreeing_pairs,
    row_stability,
    row_totals,
    vote_totals,
)
from compjax.numerics.stacking import first_values, one_hot, spread
from compjax.seeds import Stream, generator
from compjax.sweep.resident import fetch, resident
from compjax.sweep.tally import Block, Chunk, Counts, Tally
from compjax.sweep.task import Task

# An interval needs each support's own disagreement, so the first keep their votes on some rows.
SAMPLED_SUPPORTS = 1000
_SAMPLED_VOTES = 4096
# A sampled vote is two 16-bit numbers: its code, plus _TIED in a tie; and its posterior x _SURE.
_TIED = _SURE = 2**15
# Most posteriors are tiny, and digits far below a fit's error would fill most of a checkpoint. So
# these totals are rounded to so many times their type's precision.
_ROUNDED_TO = {"posteriors": 1, "lowest": 64, "highest": 64}
_APPENDED = ("sample", "sampled", "sampled_concepts")
_MERGES = {"lowest": np.minimum, "highest": np.maximum}


class Agreed(NamedTuple):
    """The result of `Agreement`. A support whose values tie votes for each of them equally."""

    rows: Stability
    """Each figure as (concepts, rows), over all supports that score the concept."""
    heldout_disagreement: np.ndarray
    """(concepts, rows), between supports that both score the row. NaN where no two do."""
    mistaken_for: np.ndarray
    """(concepts, rows): the wrong code that those supports chose most often, or -1."""
    sampled: np.ndarray
    """The indices of the first supports."""
    by_support: np.ndarray
    """(3, sampled, concepts): each one's influence on disagreement, on all and on held-out rows,
    and on the divergence. NaN for a concept that it does not score."""


class Agreement(Tally):
    """The stability of posteriors and labels. It gives an `Agreed`."""

    reads_unscored: ClassVar = False

    def update(self, block: Block) -> Counts:
        predictions = block.predictions
        counted = block.scored_concepts & (block.scored_rows > 0)[None, :]
        totals = row_totals(predictions, counted, block.sizes)
        for name, roundings in _ROUNDED_TO.items():
            step = roundings * float(np.finfo(block.logits.dtype).eps)
            totals[name] = block.xp.round(totals[name] / step) * step
        totals["heldout_votes"], totals["heldout_undecided"] = vote_totals(
            predictions, counted, block.sizes, block.scored
        )
        codes = block.chosen + _TIED * (predictions.leaders > 1)
        sureness = over_values("maximum", block.posteriors, block.sizes) * _SURE
        said = block.xp.concatenate([codes, sureness]).astype(np.uint16)
        return Counts({}, totals, {"said": said.swapaxes(0, 1)})

    @resident
    def collect(self, counts: Counts, chunk: Chunk, task: Task) -> Counts:
        totals = {**counts.overall, "supports": np.array([len(chunk.supports)])}
        if chunk.scored_concepts is not None:
            totals["supports"] = chunk.scored_concepts.sum(axis=0)
        sampled = range(chunk.supports.start, min(chunk.supports.stop, SAMPLED_SUPPORTS))
        if sampled:
            rows = _sampled_rows(task)
            scored = chunk.roles[: len(sampled), None, rows] >= Role.DETERMINED.value
            said = fetch(_of_rows, counts.passing["said"], shared=(rows,))[: len(sampled)]
            totals["sample"] = np.concatenate([scored, said], axis=1, dtype=np.uint16)
            totals["sampled"] = np.array(sampled, np.uint16)
            if chunk.scored_concepts is not None:
                totals["sampled_concepts"] = chunk.scored_concepts[: len(sampled)].astype(np.uint16)
        return Counts({}, totals)

    def merge(self, name: str, held: np.ndarray, new: np.ndarray, task: Task) -> np.ndarray:
        if name in _APPENDED:
            return np.concatenate([held, new])
        merged: np.ndarray = _MERGES.get(name, np.add)(held, new, out=held)
        return merged

    def finish(self, counts: Counts, task: Task) -> Agreed:
        sizes = task.sizes
        totals = _completed(counts.overall)
        supports = np.broadcast_to(totals["supports"], len(sizes))
        by_row = row_stability(totals, supports, sizes)
        mean_posteriors = safe_divide(totals["posteriors"], spread(supports, sizes)[:, None], 0)
        everywhere = _Votes(totals["votes"], totals["undecided"], sizes)
        heldout = _Votes(totals["heldout_votes"], totals["heldout_undecided"], sizes)

        sample = _Sample(totals, task)
        influences = [
            sample.disagreeing(everywhere, np.ones_like(sample.scored)),
            sample.disagreeing(heldout, sample.scored),
            sample.diverging(mean_posteriors) * by_row.js_divergence.mean(axis=1),
        ]
        return Agreed(
            rows=by_row,
            heldout_disagreement=1 - heldout.agreement(),
            mistaken_for=_mistaken_for(heldout.votes, task),
            sampled=totals.get("sampled", np.zeros(0)).astype(int),
            by_support=np.where(sample.scored_concepts, influences, np.nan),
        )


def _completed(totals: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add zeros for the totals that a finished checkpoint of an older format lacks."""
    by_concept = np.zeros_like(totals["entropy"])
    by_value = np.zeros_like(totals["votes"])
    zeros = {"heldout_votes": by_value, "undecided": by_concept, "heldout_undecided": by_concept}
    return {**zeros, **totals}


class _Votes(NamedTuple):
    """The `vote_totals` of some supports."""

    votes: np.ndarray
    undecided: np.ndarray
    sizes: tuple[int, ...]

    def voters(self) -> np.ndarray:
        """(concepts, rows). Shares of a vote add up to 1 only to within rounding."""
        return np.add.reduceat(self.votes, first_values(self.sizes)).round()

    def agreement(self, otherwise: float = np.nan) -> np.ndarray:
        """(concepts, rows): the chance that two distinct voters agree."""
        voters = self.voters()
        pairs = agreeing_pairs(self.votes, self.undecided, self.sizes)
        return np.asarray(safe_divide(pairs, voters * (voters - 1), otherwise).clip(0, 1))

    def on(self, rows: np.ndarray) -> "_Votes":
        return _Votes(self.votes[:, rows], self.undecided[:, rows], self.sizes)


class _Sample:
    """The first supports' votes on some rows, as (supports, concepts, rows) arrays."""

    def __init__(self, totals: Mapping[str, np.ndarray], task: Task) -> None:
        self._rows = _sampled_rows(task)
        concepts = len(task.sizes)
        empty = np.zeros((0, 1 + 2 * concepts, len(self._rows)), np.uint16)
        scored, codes, sureness = np.split(totals.get("sample", empty), [1, 1 + concepts], axis=1)
        self.scored = scored > 0
        self.scored_concepts = totals.get("sampled_concepts", np.ones(codes.shape[:2])) > 0
        self._decided = codes < _TIED
        self._sureness = sureness / np.float32(_SURE)
        values = codes % _TIED + first_values(task.sizes)[:, None]
        self._places = values * len(self._rows) + np.arange(len(self._rows))

    def disagreeing(self, among: _Votes, counted: np.ndarray) -> np.ndarray:
        """(supports, concepts): how much more than usual each disagrees, on its counted rows."""
        votes = among.on(self._rows)
        voters = votes.voters()
        usual = spread(votes.agreement(otherwise=0), votes.sizes)
        with_others = safe_divide(votes.votes - 1, spread(voters - 1, votes.sizes), 0)
        # Which values tied is not kept, so a tie counts as the usual vote.
        excess = self._at_choices(usual - with_others) * self._decided
        counted = counted & (voters > 1)
        # Supports count in pairs, so each one moves the figure twice.
        return np.asarray(safe_divide(2 * (excess * counted).sum(axis=2), counted.sum(axis=2), 0))

    def diverging(self, mean_posteriors: np.ndarray) -> np.ndarray:
        """(supports, concepts): by what share each diverges more than usual from the mean.

        The divergence is taken as far as the posterior of a support's first choice shows it.
        """
        mean = mean_posteriors[:, self._rows]
        own = self._sureness.clip(1 / _SURE, 1 - 1 / _SURE)
        usual = self._at_choices(mean).clip(1 / _SURE, 1 - 1 / _SURE)
        by_row = own * np.log(own / usual) + (1 - own) * np.log((1 - own) / (1 - usual))
        apart = np.maximum(by_row.mean(axis=2, dtype=float), 0)
        apart = np.where(self.scored_concepts, apart, 0)
        supports = self.scored_concepts.sum(axis=0)
        return np.asarray(safe_divide(supports * apart, apart.sum(axis=0), 1) - 1)

    def _at_choices(self, by_value: np.ndarray) -> np.ndarray:
        # There are millions of sampled votes, and an influence needs few digits.
        return by_value.astype(np.float32).take(self._places)


def _mistaken_for(votes: np.ndarray, task: Task) -> np.ndarray:
    wrong = votes * ~one_hot(task.labels, task.sizes)
    by_concept = np.split(wrong, first_values(task.sizes)[1:])
    return np.array([np.where(own.any(axis=0), own.argmax(axis=0), -1) for own in by_concept])


def _of_rows(said: Numbers, rows: Numbers) -> Numbers:
    return said[..., rows]


def _sampled_rows(task: Task) -> np.ndarray:
    rows = len(task.labels)
    most = max(256, _SAMPLED_VOTES // len(task.sizes))
    return generator(task.seed, Stream.VOTE_SAMPLE).choice(rows, min(rows, most), replace=False)
