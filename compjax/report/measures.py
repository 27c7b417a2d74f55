"""What a comparison sets side by side, how each is called, and how a user picks some."""

import json
import re
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

from compjax.messages import InputError, listing, unknown
from compjax.report.axes import Names
from compjax.results.keys import COMPARED, WHOLE, Key, Subject

UNSEEN = "composition.unseen_accuracy"
ACCURACY = "transfer.accuracy"
BALANCED = "transfer.balanced_accuracy"
WORST_DIRECTION = "composition.worst_direction_accuracy"
WORST_CONCEPT = "transfer.worst_concept_accuracy"
WORST_PARTS = {UNSEEN: WORST_DIRECTION, ACCURACY: WORST_CONCEPT}
"""For two means, the key of their lowest part. No results store it: a comparison finds it."""
KEYS = COMPARED | {
    WORST_DIRECTION: Key("Unseen accuracy of the worst direction", "worst direction", role="shown"),
    WORST_CONCEPT: Key("Held-out accuracy of the worst concept", "worst concept"),
}
NEGLIGIBLE = 5e-4
"""A smaller difference prints as 0.000. Rounding and the solvers' tolerance can cause it."""
_NEAR_CHANCE = 0.05
_FAR_FROM_CHANCE = 0.15


class Scope(StrEnum):
    """The kinds of subject that a figure can have."""

    WHOLE = "whole"
    CONCEPTS = "concepts"
    DIRECTIONS = "directions"
    DOMAINS = "domains"


class Measure(NamedTuple):
    """One thing that analyses measured alike, so that their figures of it compare."""

    key: str
    subject: Subject = WHOLE
    method: str = ""
    """How it was measured. Empty unless the comparison holds another way too."""

    @property
    def scope(self) -> Scope:
        if self.subject.source is not None:
            return Scope.DOMAINS
        if self.subject.other is not None:
            return Scope.DIRECTIONS
        return Scope.WHOLE if self.subject == WHOLE else Scope.CONCEPTS

    @property
    def is_main(self) -> bool:
        """Whether it is no part of a larger figure. Domains have no mean."""
        return self.subject == WHOLE or self.key.startswith("across.")

    @property
    def is_accuracy(self) -> bool:
        return self.key.endswith("accuracy")

    @property
    def is_loss(self) -> bool:
        return self.key.endswith("_loss")

    @property
    def is_score(self) -> bool:
        """Whether it is an accuracy or an AUROC, which run from 0 to 1 with chance between."""
        return self.is_accuracy or self.key.endswith("auroc")

    @property
    def about(self) -> str:
        """Its subject in words, as "color across shape" or "truth from plain to negated"."""
        words = []
        for link, name in zip(("", "across", "from", "to"), self.subject, strict=True):
            if name is not None:
                words += [link, _as_one_word(name)]
        return " ".join(words).strip()

    @property
    def name(self) -> str:
        """What a user calls it, whichever its method."""
        return f"{self.key}[{self.about}]" if self.about else self.key

    @property
    def column(self) -> str:
        """A name that no other measure has."""
        return self._with_method(self.name)

    @property
    def short(self) -> str:
        """The head of its column, but for its subject."""
        return self._with_method(KEYS[self.key].short)

    @property
    def label(self) -> str:
        """The title of its axis, but for its subject."""
        return self._with_method(KEYS[self.key].label)

    def _with_method(self, text: str) -> str:
        return f"{text} ({self.method})" if self.method else text


class Reading(NamedTuple):
    """What one analysis found of one measure."""

    value: float
    interval: list[float] | None = None
    baseline: float | None = None
    baseline_name: str = ""
    chance: float | None = None
    """Of an accuracy or an AUROC: the most that guessing is known to reach."""
    verdict: str | None = None
    """That of its direction."""
    is_unread: bool = False
    """Whether lower is better, and a concept that is not clearly read may be why it is low."""

    @property
    def low(self) -> float:
        """The lower end of its interval, or else its value."""
        return self.interval[0] if self.interval else self.value


Readings = dict[Measure, Reading]


def in_order(measures: Iterable[Measure]) -> list[Measure]:
    """Without repeats, in the order of the table of keys."""
    places: dict[str, float] = {key: place for place, key in enumerate(KEYS)}
    for mean, worst in WORST_PARTS.items():
        places[worst] = places[mean] + 0.5
    return sorted(dict.fromkeys(measures), key=lambda measure: places[measure.key])


def parts_of(whole: Measure, measures: Iterable[Measure]) -> list[Measure]:
    """The same measure of each concept or direction."""
    return [
        measure
        for measure in measures
        if measure.subject != WHOLE and measure._replace(subject=WHOLE) == whole
    ]


def hidden_extremes(readings: Readings, mean: Measure) -> tuple[Measure, Measure] | None:
    """The lowest and the highest part of a mean that lies near chance, though a part does not."""
    whole, parts = readings[mean], parts_of(mean, readings)
    if whole.chance is None or whole.low > whole.chance + _NEAR_CHANCE or len(parts) < 2:
        return None

    def lead(part: Measure) -> float:
        return readings[part].low - (readings[part].chance or 0)

    highest = max(parts, key=lead)
    lowest = min(parts, key=lambda part: readings[part].value)
    return (lowest, highest) if lead(highest) > _FAR_FROM_CHANCE and lowest != highest else None


def chosen(present: Collection[Measure], names: Names) -> list[Measure]:
    """The measures that a user names, as "unseen", "accuracy[color]" or "unseen[color *]"."""
    found = []
    for name in _listed(names):
        found += _called(present, name)
    return list(dict.fromkeys(found))


def _listed(names: Names) -> list[str]:
    """A comma parts two names, unless it stands in the brackets of a subject."""
    parts = re.split(r",(?![^\[]*\])", names) if isinstance(names, str) else names
    return [str(part).strip() for part in parts] or [""]


def _called(present: Collection[Measure], name: str) -> list[Measure]:
    key, bracket, about = name.removesuffix("]").partition("[")
    key = _checked_key(present, key.strip())
    of_key = [measure for measure in present if measure.key == key]
    if not bracket:
        # A key without a figure of the whole stands for all its subjects.
        return [measure for measure in of_key if measure.subject == WHOLE] or of_key

    parts = [measure for measure in of_key if measure.subject != WHOLE]
    if not parts:
        raise InputError(f"No analysis here has {key} by concept, direction or domain.")
    pattern = re.compile(".*".join(map(re.escape, about.split("*"))))
    # A star that is part of a user's name is no wildcard.
    spelt_so = [measure for measure in parts if about in (measure.about, measure.subject.concept)]
    exact = [measure for measure in spelt_so if measure.about == about]
    found = exact or spelt_so or [measure for measure in parts if pattern.fullmatch(measure.about)]
    if not found:
        raise unknown(f"subject of {key}", about, dict.fromkeys(part.about for part in parts))
    return found


def _checked_key(present: Collection[Measure], name: str) -> str:
    """The key of this name, or of this short name."""
    by_short = {row.short: key for key, row in KEYS.items()}
    key = by_short.get(name, name)
    keys = list(dict.fromkeys(measure.key for measure in present))
    if key not in KEYS:
        raise unknown("measure", key, keys)
    if key not in keys:
        raise InputError(f"No analysis here has {key}. Choose from: {listing(keys, 40)}.")
    return key


def _as_one_word(name: str) -> str:
    """Quote a name that could be mistaken for several, so that no two subjects read alike."""
    return name if re.fullmatch(r'[^\s"]+', name) else json.dumps(name, ensure_ascii=False)
