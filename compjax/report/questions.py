"""In plain words: a given split, shuffled labels, and readouts across domains."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compjax.messages import listing
from compjax.report.words import combination, counted, estimate, number, span
from compjax.results import Results

_SIGNIFICANT = 0.05


def split(results: Results) -> Iterator[str]:
    """Say how the test rows of seen and of unseen combinations fare."""

    def on(side: str) -> str:
        rows = counted(results.get(f"split.{side}_rows"), "test row")
        return f"{estimate(results, f'split.{side}_accuracy')} on the {rows} of {side} combinations"

    sides = [side for side in ("seen", "unseen") if results.get(f"split.{side}_rows")]
    yield f"With the given split, readouts reach accuracy {', and '.join(map(on, sides))}."
    if len(sides) == 1:
        yield "There are no others."
    else:
        yield f"Pooled, that is {estimate(results, 'transfer.accuracy')}."
    if len(results.concepts) > 1:
        joint = [
            f"{estimate(results, f'split.{side}_joint_accuracy')} of the {side}" for side in sides
        ]
        yield f"All concepts are right on {' and '.join(joint)} rows."


def worst_group(results: Results) -> Iterator[str]:
    """Name the cell whose test rows are read worst."""
    yield (
        f"The worst group is {combination(results.get('split.worst_group'))}, where "
        f"“{results.get('split.worst_group_concept')}” is read with accuracy "
        f"{estimate(results, 'split.worst_group_accuracy')} on "
        f"{counted(results.get('split.worst_group_rows'), 'test row')}."
    )


def curve(results: Results) -> Iterator[str]:
    """Give the figures of compositional zero-shot learning."""
    seen = estimate(results, "split.best_seen")
    unseen = estimate(results, "split.best_unseen")
    both = estimate(results, "split.best_harmonic_mean")
    yield (
        f"Naming the pair in the closed world, the best seen accuracy is {seen}, the best unseen "
        f"one {unseen}, and their best harmonic mean {both}. The area under the curve is "
        f"{estimate(results, 'split.auc', form='.3f')}."
    )


def null(results: Results) -> Iterator[str]:
    """Set the accuracy against that on shuffled labels."""
    found = results.get("null")
    yield (
        f"On {counted(found['supports'], 'support')}, accuracy is "
        f"{found['observed_accuracy']:.1%}. Refitted on "
        f"{counted(found['permutations'], 'shuffle')} of the labels, it is "
        f"{found['accuracy']:.1%}, and 95% of them lie within"
        f"{span(found['range'], '.1%')}. That gives p = {found['p_value']:.3g}."
    )
    doubtful = [
        f"“{name}”"
        for name in results.concepts
        if (results.get("null.p_value", "per_concept", name) or 0) > _SIGNIFICANT
    ]
    if len(results.concepts) > 1 and doubtful:
        yield f"Taken alone, p is above {_SIGNIFICANT} for {listing(doubtful, 6)}."


def across(results: Results) -> Iterator[str]:
    """Say how readouts fare in another domain than their own."""
    entries = results.get("across")
    home = number(mean_accuracy(entries, crossing=False), ".1%")
    away = number(mean_accuracy(entries, crossing=True), ".1%")
    yield f"Readouts reach a mean accuracy of {home} in their own domain, and of {away} in another."

    crossing = _scored(entries, crossing=True)
    if crossing:
        lowest = min(crossing, key=lambda entry: entry["accuracy"])
        yield f"It is lowest for {_named(lowest, 'accuracy', '.1%')}."
    inverted = [entry for entry in entries if entry["inverted"]]
    if inverted:
        lowest = min(inverted, key=lambda entry: entry["auroc"])
        yield (
            f"In {counted(len(inverted), 'case')} the readout comes out inverted, which is worse "
            f"than chance. The AUROC is lowest for {_named(lowest, 'auroc', '.2f')}."
        )


def mean_accuracy(entries: list[dict[str, Any]], *, crossing: bool) -> float | None:
    """The mean over the entries of `across` between two domains, or else within one."""
    accuracies = [entry["accuracy"] for entry in _scored(entries, crossing=crossing)]
    return float(np.mean(accuracies)) if accuracies else None


def _scored(entries: list[dict[str, Any]], *, crossing: bool) -> list[dict[str, Any]]:
    return [
        entry
        for entry in entries
        if (entry["source"] != entry["target"]) == crossing and entry["accuracy"] is not None
    ]


def _named(entry: dict[str, Any], key: str, form: str) -> str:
    figure = format(entry[key], form) + span(entry["intervals"][key], form)
    return f"“{entry['concept']}” from “{entry['source']}” to “{entry['target']}”, at {figure}"
