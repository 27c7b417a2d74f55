"""The four parts of the error on unseen combinations, and where they would mislead.

Each loss is a difference of two accuracies. Below chance, accuracies show only how far a readout
follows the other concept's hint, so a difference between them is no cost of anything.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from compjax.results.store import Results

CAUSES = ("readout", "interaction", "overlap", "noise")
"""In the order in which accuracy climbs."""
LEAST_LOSS = 0.03
"""A twin can be off by nearly this much, so a smaller loss is never a cause."""
_MISLEADING_MEAN = (
    "Some directions have no such loss, since their concept is unreadable or is read no better "
    "than by chance. See those of the other directions."
)

Entry = Mapping[str, Any]
"""A direction of the results, or a pair of the first method."""


def misleading(entry: Entry) -> frozenset[str]:
    """The causes that a direction's losses cannot be put down to."""
    if entry["verdict"] == "unreadable":
        return frozenset(CAUSES)
    causes = set()
    lowest, _ = entry["intervals"]["factor_accuracy"] or (entry["factor_accuracy"], None)
    # A readout that only climbs to chance has recovered nothing.
    if lowest is None or lowest <= entry["chance"]:
        causes.add("readout")
    if entry.get("has_own_effect") is False:
        causes.add("noise")
    return frozenset(causes)


def misleading_in_mean(entries: Sequence[Entry]) -> frozenset[str]:
    """The causes whose mean loss owes more than `LEAST_LOSS`, or all, to misleading ones."""
    causes = set()
    for cause in CAUSES:
        doubted = [entry.get(f"{cause}_loss") for entry in entries if cause in misleading(entry)]
        if not doubted:
            continue
        part_of_mean = sum(abs(loss or 0) for loss in doubted) / len(entries)
        if part_of_mean > LEAST_LOSS or len(doubted) == len(entries):
            causes.add(cause)
    return frozenset(causes)


def withhold_misleading(results: Results) -> None:
    """Take the misleading losses out of a finished test of composition. Its accuracies stay."""
    section = results.get("composition")
    directions = section["directions"]
    if directions:
        for cause in sorted(misleading_in_mean(directions)):
            key = f"composition.{cause}_loss"
            if results.get(key) is not None:
                results.put(key, None, undefined=_MISLEADING_MEAN)
                results.get("composition", "intervals").pop(f"{cause}_loss")
    for pair in section["pairs"]:
        concepts = set(pair["concepts"])
        own = [entry for entry in directions if {entry["concept"], entry["other"]} == concepts]
        _withhold(pair, misleading_in_mean(own))
    # These come last, since the means above are judged by them.
    for entry in (*directions, *section["screened"]):
        _withhold(entry, misleading(entry))


def _withhold(entry: dict[str, Any], causes: frozenset[str]) -> None:
    for cause in causes:
        entry[f"{cause}_loss"] = None
        entry["intervals"][f"{cause}_loss"] = None
