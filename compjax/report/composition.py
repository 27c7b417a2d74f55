"""The test of composition in plain words, for the page and for the terminal."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from compjax.report import directions
from compjax.report.directions import Direction
from compjax.report.words import counted, estimate, in_points
from compjax.results import Results
from compjax.results.losses import CAUSES

_MOST_NAMED = 3


class Verdict(NamedTuple):
    """What a verdict means, and what to do about it."""

    meaning: str
    """For a cause, it has a gap for how far that is `{to_blame}`."""
    advice: str
    cost: str = ""
    """For a cause: the sentence that gives its loss."""


VERDICTS = {
    "transfers": Verdict(
        meaning="Unseen combinations are read about as well as in a random split.",
        advice="There is nothing to mend.",
    ),
    "readout": Verdict(
        meaning="The readout is {to_blame}.",
        cost="A better linear one recovers at least {loss}.",
        advice="Use --readout factor.",
    ),
    "interaction": Verdict(
        meaning="The encoder is {to_blame}: the other concept changes how this one is encoded.",
        cost="That costs {loss}.",
        advice="Try another layer or encoder, or train the encoder.",
    ),
    "overlap": Verdict(
        meaning="The encoder is {to_blame}: it puts the two concepts along the same axes.",
        cost="That costs {loss}.",
        advice=(
            "No linear readout and no more data will undo overlap. Try another layer or encoder, "
            "or train the encoder."
        ),
    ),
    "mixed": Verdict(
        meaning="More than one cause is clear, and none leads.",
        advice="Follow the advice for each.",
    ),
    "noise": Verdict(
        meaning="Neither readout nor encoder is clearly to blame for the error.",
        advice="Collect more rows.",
    ),
    "unreadable": Verdict(
        meaning="Readouts do not find this concept, beyond what the other one gives away.",
        advice="Check its labels, or try another layer or encoder.",
    ),
    "inconclusive": Verdict(
        meaning="The test shows neither transfer nor a main cause.",
        advice="Go by the accuracy alone.",
    ),
}

# What to say of a loss that counts, though the verdict does not name it.
_FURTHER_LOSSES = {
    "readout": "the readout {also} loses {loss}",
    "interaction": "the encoder {also} loses {loss} to interaction",
    "overlap": "the encoder {also} loses {loss} to overlap",
    "noise": "noise costs even more: {loss}",
}


class Diagnosis(NamedTuple):
    """The directions that share a verdict."""

    verdict: str
    alone: int
    """How many have just this verdict."""
    mixed: int
    """How many have it as one cause of several."""
    text: str
    worst: Direction

    @property
    def counts(self) -> str:
        """Both counts, as "3, and 2 mixed"."""
        if not self.mixed:
            return f"{self.alone:,}"
        return f"{self.alone:,}, and {self.mixed:,} mixed" if self.alone else f"{self.mixed} mixed"


def answer(results: Results) -> Iterator[str]:
    """Say whether readouts work on unseen combinations, and how well."""
    tested = directions.tested(results)
    verdicts = [direction.verdict for direction in tested]
    if directions.by_first_method(results):
        among = f"{counted(len(tested), 'pair')} of concepts"
    else:
        among = f"{counted(len(tested), 'direction')} (one concept across another)"
    transferring = verdicts.count("transfers")
    yield f"In {transferring:,} of {among}, readouts clearly transfer to new combinations."

    mean = estimate(results, "composition.unseen_accuracy")
    lowest, highest = (f"{direction.accuracy:.1%}" for direction in (tested[0], tested[-1]))
    if lowest == highest:
        yield f"Accuracy on them is {mean}."
    else:
        yield f"Accuracy runs from {lowest} to {highest}, with a mean of {mean}."
    control = directions.mean(results).figures.get("random_split_accuracy")
    if control is not None:
        yield f"A random split gives {control:.1%}."


def diagnoses(results: Results) -> list[Diagnosis]:
    """The cause and the cure of each kind of failure, from that of the worst direction on."""
    if directions.by_first_method(results):
        return []
    tested = directions.tested(results)
    found: dict[str, Diagnosis] = {}
    for direction in tested:
        for name in direction.causes if direction.verdict == "mixed" else [direction.verdict]:
            if name != "transfers" and name not in found:
                found[name] = _diagnosis(name, [one for one in tested if one.is_blamed_on(name)])
    return list(found.values())


def legend(results: Results) -> dict[str, str]:
    """The meaning of each verdict that some direction has, with its advice."""
    if directions.by_first_method(results):
        return {}
    shown = [*directions.tested(results), *directions.screened(results)]
    texts = {}
    for name, verdict in VERDICTS.items():
        if judged := [direction for direction in shown if direction.verdict == name]:
            texts[name] = f"{_meaning(name, judged)} {verdict.advice}"
    return texts


def notes(results: Results) -> Iterator[str]:
    """Say what a reader of the directions must know besides."""
    if directions.by_first_method(results):
        yield (
            "Method 1 of the test made these results. It takes the mean of a pair's two concepts, "
            "counts overlap as noise, and can miss that a concept is absent. Its verdicts may name "
            "the wrong cause, so run the analysis again before you act on them."
        )
        return
    lacking_an_effect = [
        direction
        for direction in directions.tested(results)
        if direction.verdict != "unreadable" and "noise" in direction.withheld
    ]
    if lacking_an_effect:
        yield (
            f"For {_named(lacking_an_effect)}, the concept has no clear effect of its own, as in "
            "an exclusive or. The error that remains there is not put down to noise."
        )
    section = results.get("composition")
    if section["sampled_from"] > len(section["pairs"]):
        yield (
            f"These directions are of {counted(len(section['pairs']), 'pair')}, a random sample of "
            f"all {section['sampled_from']:,}. Raise --pairs to test more."
        )
    if screened := directions.screened(results):
        worst = screened[0]
        yield (
            f"A screen of the other pairs picked {counted(len(screened), 'more direction')}, which "
            f"no mean includes. The worst is {worst.quoted}, at {worst.accuracy:.1%} "
            f"({worst.full_verdict})."
        )


def _diagnosis(name: str, blamed: Sequence[Direction]) -> Diagnosis:
    """What to say of the directions with this verdict, which stand worst first."""
    verdict = VERDICTS[name]
    sentences = [_meaning(name, blamed)]
    losses = [loss for direction in blamed if (loss := direction.loss(name)) is not None]
    if verdict.cost and losses:
        on_average = " on average" if len(losses) > 1 else ""
        sentences.append(verdict.cost.format(loss=f"{in_points(fmean(losses))} points{on_average}"))
    sentences += _further_losses(name, blamed)
    sentences.append(verdict.advice)
    alone = sum(direction.verdict == name for direction in blamed)
    return Diagnosis(name, alone, len(blamed) - alone, " ".join(sentences), worst=blamed[0])


def _meaning(name: str, blamed: Sequence[Direction]) -> str:
    shares_the_blame = all(one.verdict == "mixed" or one.further_losses for one in blamed)
    to_blame = "partly to blame" if shares_the_blame else "to blame"
    return VERDICTS[name].meaning.format(to_blame=to_blame)


def _further_losses(name: str, blamed: Sequence[Direction]) -> Iterator[str]:
    """Say what the advice for this verdict would leave."""
    also = "also" if name in CAUSES else "clearly"
    for cause, clause in _FURTHER_LOSSES.items():
        losses = [one.further_losses[cause] for one in blamed if cause in one.further_losses]
        if not losses:
            continue
        up_to = "up to " if len(losses) > 1 else ""
        loss = f"{up_to}{in_points(max(losses))} points"
        statement = clause.format(also=also, loss=loss)
        if len(losses) == len(blamed):
            yield f"{statement.capitalize()}."
        else:
            yield f"In {len(losses):,} of them, {statement}."


def _named(some: Sequence[Direction]) -> str:
    named = ", ".join(direction.quoted for direction in some[:_MOST_NAMED])
    others = len(some) - _MOST_NAMED
    return f"{named} and {others:,} more" if others > 0 else named
