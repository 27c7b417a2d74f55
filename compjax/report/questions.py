"""In plain words: a given split, shuffled labels, and readouts across domains."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compjax.messages import listing
from compjax.report.words import combination, counted, estimate, number, span
from compjax.results import Results


def split(results: Results) -> Iterator[str]:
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
        joint = (f"{estimate(results, f'split.{s}_joint_accuracy')} of the {s}" for s in sides)
        yield f"All concepts are right on {' and '.join(joint)} rows."


def worst_group(results: Results) -> Iterator[str]:
    yield (
        f"The worst group is {combination(results.get('split.worst_group'))}, where "
        f"“{results.get('split.worst_group_concept')}” is read with accuracy "
        f"{estimate(results, 'split.worst_group_accuracy')} on "
        f"{counted(results.get('split.worst_group_rows'), 'test row')}."
    )


def curve(results: Results) -> Iterator[str]:
    seen, unseen, both = (
        estimate(results, f"split.best_{name}") for name in ("seen", "unseen", "harmonic_mean")
    )
    yield (
        f"Naming the pair in the closed world, the best seen accuracy is {seen}, the best unseen "
        f"one {unseen}, and their best harmonic mean {both}. The area under the curve is "
        f"{estimate(results, 'split.auc', form='.3f')}."
    )


def null(results: Results) -> Iterator[str]:
    found = results.get("null")
    yield (
        f"On {counted(found['supports'], 'support')}, accuracy is "
        f"{found['observed_accuracy']:.1%}. Refitted on "
        f"{counted(found['permutations'], 'shuffle')} of the labels, it is "
        f"{found['accuracy']:.1%}, and 95% of them lie within"
        f"{span(found['range'], '.1%')}. That gives p = {found['p_value']:.3g}."
    )
    doubtful = [n for n in results.concepts if results.get("null.p_value", "per_concept", n) > 0.05]
    if len(results.concepts) > 1 and doubtful:
        yield f"Taken alone, p is above 0.05 for {listing((f'“{name}”' for name in doubtful), 6)}."


def mean_accuracy(entries: list[dict[str, Any]], *, crossing: bool) -> float | None:
    own = [e["accuracy"] for e in entries if (e["source"] != e["target"]) == crossing]
    return float(np.mean(known)) if (known := [a for a in own if a is not None]) else None


def across(results: Results) -> Iterator[str]:
    entries = results.get("across")
    away, home = (number(mean_accuracy(entries, crossing=c), ".1%") for c in (True, False))
    yield f"Readouts reach a mean accuracy of {home} in their own domain, and of {away} in another."

    def named(entry: dict[str, Any], key: str, form: str) -> str:
        figure = format(entry[key], form) + span(entry["intervals"][key], form)
        return f"“{entry['concept']}” from “{entry['source']}” to “{entry['target']}”, at {figure}"

    crossing = [e for e in entries if e["source"] != e["target"] and e["accuracy"] is not None]
    if crossing:
        lowest = min(crossing, key=lambda entry: entry["accuracy"])
        yield f"It is lowest for {named(lowest, 'accuracy', '.1%')}."
    if inverted := [entry for entry in entries if entry["inverted"]]:
        worst = named(min(inverted, key=lambda entry: entry["auroc"]), "auroc", ".2f")
        yield (
            f"In {counted(len(inverted), 'case')} the readout comes out inverted, which is worse "
            f"than chance. The AUROC is lowest for {worst}."
        )
