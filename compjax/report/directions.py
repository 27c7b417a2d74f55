"""The directions of the test of composition, as the terminal, the page and the figure show them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from compjax.results import Results
from compjax.results.losses import CAUSES, misleading, misleading_in_mean

MOST_AT_A_GLANCE = 5
"""How many directions a first screen shows."""
_LADDER = {
    "random split": "random_split_accuracy",
    "seen": "seen_accuracy",
    "hint": "hint_accuracy",
    "unseen": "unseen_accuracy",
    "factor": "factor_accuracy",
    "twin": "twin_accuracy",
    "orthogonal": "orthogonal_accuracy",
    "cross-condition": "cross_condition_accuracy",
    "fall": "fall",
    "parallelism": "parallelism",
}


class Direction(NamedTuple):
    """One concept, read across the values of another. The first method had only whole pairs."""

    concepts: tuple[str, ...]
    """The concept that is read, and the other. The mean of all directions has none."""
    link: str
    """The word that stands between them."""
    verdict: str
    causes: tuple[str, ...]
    figures: Mapping[str, Any]
    intervals: Mapping[str, list[float] | None]
    withheld: frozenset[str]
    """The causes whose loss would mislead. Results of the first method hold it all the same."""

    @property
    def name(self) -> str:
        """As it heads a row."""
        return f" {self.link} ".join(self.concepts) or "mean of all"

    @property
    def quoted(self) -> str:
        """Its name in a sentence."""
        return f" {self.link} ".join(f"“{concept}”" for concept in self.concepts)

    @property
    def accuracy(self) -> float:
        """On unseen combinations."""
        return float(self.figures["unseen_accuracy"])

    @property
    def full_verdict(self) -> str:
        """The verdict, with its causes if it is `mixed`."""
        return f"mixed: {', '.join(self.causes)}" if self.verdict == "mixed" else self.verdict

    def loss(self, cause: str) -> float | None:
        """What a cause costs, or None where that is unknown or withheld."""
        return None if cause in self.withheld else self.figures.get(f"{cause}_loss")

    @property
    def further_losses(self) -> dict[str, float]:
        """The clear losses that the verdict does not name, and noise if it is larger than all."""
        clear = {cause: loss for cause in self.causes if (loss := self.loss(cause)) is not None}
        further = {cause: loss for cause, loss in clear.items() if not self.is_blamed_on(cause)}
        noise = self.loss("noise")
        if clear and noise is not None and noise > max(clear.values()):
            further["noise"] = noise
        return further

    def is_blamed_on(self, verdict: str) -> bool:
        """Whether it has this verdict, alone or as one cause of a mixed one."""
        return self.verdict == verdict or (self.verdict == "mixed" and verdict in self.causes)


def by_first_method(results: Results) -> bool:
    """Whether composition was tested by method 1, which has pairs and no directions."""
    return bool(results.get("composition.method") == 1)


def tested(results: Results) -> list[Direction]:
    """The directions that the means are of, with the lowest accuracy first."""
    return _ranked(results, "pairs" if by_first_method(results) else "directions")


def screened(results: Results) -> list[Direction]:
    """Those that a screen picked from outside the sample of pairs, with the lowest first."""
    return _ranked(results, "screened")


def mean(results: Results) -> Direction:
    """The means over the tested directions."""
    withheld = misleading_in_mean([direction.figures for direction in tested(results)])
    # Beside a mean of 0 and 1, chance would say that nothing is read.
    figures = results.get("composition") | {"chance": None}
    intervals = results.get("composition", "intervals") or {}
    return Direction((), "", "", (), figures, intervals, withheld)


def measured_causes(directions: Sequence[Direction]) -> list[str]:
    """The causes for which any of these has a loss, be it withheld or not."""
    withheld = {cause for direction in directions for cause in direction.withheld}
    return [cause for cause in CAUSES if cause in withheld or _any_has(directions, f"{cause}_loss")]


def ladder(directions: Sequence[Direction]) -> dict[str, str]:
    """The keys of the figures behind the verdicts, by title, as far as any of these has them."""
    return {title: key for title, key in _LADDER.items() if _any_has(directions, key)}


def _any_has(directions: Sequence[Direction], key: str) -> bool:
    return any(one.figures.get(key) is not None for one in directions)


def _ranked(results: Results, name: str) -> list[Direction]:
    section = results.get("composition") or {}
    parallelism = {
        frozenset(pair["concepts"]): pair["parallelism"] for pair in section.get("pairs", ())
    }
    directions = []
    for entry in section.get(name, ()):
        if entry["unseen_accuracy"] is None:
            continue
        is_pair = "concepts" in entry
        concepts = tuple(entry["concepts"]) if is_pair else (entry["concept"], entry["other"])
        directions.append(
            Direction(
                concepts=concepts,
                link="with" if is_pair else "across",
                verdict=entry["verdict"],
                causes=tuple(entry.get("causes", ())),
                figures=entry | {"parallelism": parallelism.get(frozenset(concepts))},
                intervals=entry["intervals"],
                withheld=misleading(entry),
            )
        )
    return sorted(directions, key=lambda direction: direction.accuracy)
