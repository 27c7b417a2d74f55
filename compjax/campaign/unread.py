"""Which low figures may come from reading nothing.

Pure noise has no accuracy to lose, and a constant readout never disagrees with another. So a figure
for which lower is better counts only where the concepts that it is about are clearly read.
"""

from collections import defaultdict

from compjax.report.measures import ACCURACY, BALANCED, NEGLIGIBLE, UNSEEN, Reading, Readings
from compjax.results.keys import Subject

_RANDOM_SPLIT = "composition.random_split_accuracy"
_FACTOR = "composition.factor_accuracy"
_HELD_OUT = (ACCURACY, BALANCED)
EVIDENCE = {
    "composition.fall": (_RANDOM_SPLIT, UNSEEN),
    "composition.readout_loss": (_FACTOR,),
    "composition.interaction_loss": ("composition.twin_accuracy",),
    "composition.overlap_loss": ("composition.orthogonal_accuracy",),
    "transfer.gap": _HELD_OUT,
    "stability.heldout_disagreement": _HELD_OUT,
    "stability.disagreement": _HELD_OUT,
    "stability.js_divergence": _HELD_OUT,
    "orthogonality.across": (_RANDOM_SPLIT, _FACTOR, "factorization.r2"),
}
"""For each such figure, those of which any one shows that a concept is read."""


def marked(readings: Readings) -> Readings:
    """One analysis's readings, with `is_unread` set where it applies."""
    unread = {key: _unread_subjects(readings, evidence) for key, evidence in EVIDENCE.items()}
    found = {}
    for measure, reading in readings.items():
        is_unread = any(_covers(measure.subject, part) for part in unread.get(measure.key, ()))
        found[measure] = reading._replace(is_unread=is_unread)
    return found


def _unread_subjects(readings: Readings, evidence: tuple[str, ...]) -> list[Subject]:
    """Those that have some of these figures, and none that is clearly above chance."""
    by_subject = defaultdict(list)
    for measure, reading in readings.items():
        if measure.key in evidence:
            by_subject[measure.subject].append(reading)
    return [subject for subject, own in by_subject.items() if not any(map(_beats_chance, own))]


def _beats_chance(reading: Reading) -> bool:
    chance = reading.baseline if reading.chance is None else reading.chance
    return reading.low > (chance or 0) + NEGLIGIBLE


def _covers(whole: Subject, part: Subject) -> bool:
    """Whether a figure about `whole` is also about `part`. Each domain has readouts of its own."""
    return (
        whole.source == part.source
        and whole.concept in (None, part.concept)
        and whole.other in (None, part.other)
    )
