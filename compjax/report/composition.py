"""The test of composition in plain words, for the page and for the terminal."""

from collections.abc import Iterator
from typing import Any

from compjax.report.words import counted, estimate, points, quoted_pair
from compjax.results import Results

VERDICTS = {
    "transfers": "accuracy clearly falls by less than 5 points",
    "readout": "most of the fall is the readout's, and a better one recovers it",
    "interaction": "most of the fall comes from how the two concepts change each other's look",
    "noise": "most of the fall comes from too few rows and combinations",
    "unreadable": "one of the two concepts is not clearly above chance even on seen combinations",
    "inconclusive": "the data are too few to tell",
}
COLUMNS = {
    "seen": "seen_accuracy",
    "unseen": "unseen_accuracy",
    "factor": "factor_accuracy",
    "twin": "twin_accuracy",
    "chance": "chance",
}


def ranked_pairs(results: Results) -> list[dict[str, Any]]:
    """The tested pairs, with the lowest accuracy on unseen combinations first."""
    pairs = results.get("composition.pairs") or []
    return sorted(pairs, key=lambda pair: pair["unseen_accuracy"] or 0)


def answer(results: Results) -> Iterator[str]:
    """Say how far accuracy falls on unseen combinations."""
    pairs = ranked_pairs(results)
    chance = results.get("composition.chance")
    seen = estimate(results, "composition.seen_accuracy")
    unseen = estimate(results, "composition.unseen_accuracy")
    about = quoted_pair(pairs[0]) if len(pairs) == 1 else "two concepts"
    yield f"On combinations of {about} that they never saw, readouts reach {unseen} accuracy."
    if results.get("composition.fall") is None:
        yield f"Chance is {chance:.1%}. No rows are left to score the seen combinations on."
    else:
        yield f"On seen ones they reach {seen}, and chance is {chance:.1%}."
        yield f"That is a fall of {_loss(results, 'composition.fall')}."
    verdicts = [pair["verdict"] for pair in pairs]
    if len(pairs) == 1:
        yield f"The verdict is “{verdicts[0]}”: {VERDICTS[verdicts[0]]}."
    else:
        counts = ", ".join(
            f"{verdicts.count(name)} “{name}”" for name in VERDICTS if name in verdicts
        )
        yield f"These are means over {counted(len(pairs), 'pair')}, whose verdicts are: {counts}."


def readouts_part(results: Results) -> Iterator[str]:
    """Say how much of the fall a better readout recovers."""
    factor = estimate(results, "composition.factor_accuracy")
    low, high = results.get("composition.readout_loss", "intervals") or (0, 0)
    if results.get("settings.readout") == "factor":
        yield "This is the factor readout already, so none of the fall is put down to the readout."
    elif low > 0:
        yield (
            f"A better linear readout recovers {_loss(results, 'composition.readout_loss')}: with "
            f"--readout factor, accuracy on unseen combinations is {factor}."
        )
    else:
        verdict = "does worse than this one" if high < 0 else "is not clearly better than this one"
        yield f"The factor readout (--readout factor) {verdict}: it reaches {factor}."


def encoders_part(results: Results) -> Iterator[str]:
    """Say what interactions and noise cost."""
    pairs = [pair for pair in ranked_pairs(results) if pair["interaction_loss"] is not None]
    cost = _loss(results, "composition.interaction_loss")
    yield f"Interactions in the embeddings cost the factor readout {cost}."
    worst = max(pairs, key=lambda pair: pair["interaction_loss"])
    interval = worst["intervals"]["interaction_loss"]
    low, _ = interval or (0, 0)
    if len(pairs) > 1 and low > 0:
        most = points(worst["interaction_loss"], interval)
        yield f"They cost most for {quoted_pair(worst)}: {most}."
    if results.get("composition.noise_loss") is not None:
        rest = _loss(results, "composition.noise_loss")
        yield f"Too few rows and combinations account for the rest, {rest}."


def _loss(results: Results, key: str) -> str:
    return points(results.get(key), results.get(key, "intervals"))
