"""Figures and names as they stand in a sentence."""

from collections.abc import Mapping, Sequence
from typing import Any

from compjax.messages import listing
from compjax.results import Results

MOST_IN_A_COMBINATION = 6


def number(value: float | None, form: str = "z.3f") -> str:
    """Format a figure that may be undefined."""
    return "n/a" if value is None else format(value, form)


def span(interval: Sequence[float] | None, form: str) -> str:
    """An interval in brackets, to follow its figure. Empty where there is none."""
    if not interval:
        return ""
    low, high = interval
    return f" [{low:{form}}, {high:{form}}]"


def estimate(results: Results, key: str, *place: str, form: str = ".1%") -> str:
    """A stored figure, with its interval where it has one."""
    value = results.get(key, *place)
    interval = results.get(key, *place, "intervals")
    return number(value, form) + span(interval, form)


def in_points(loss: float | None) -> str:
    """A difference of two shares in percentage points, or a dash where none is to be shown."""
    return "-" if loss is None else f"{100 * loss:z.1f}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def combination(cell: Mapping[str, str]) -> str:
    """Values with their concepts, as "color=red, shape=cube"."""
    return listing((f"{concept}={value}" for concept, value in cell.items()), MOST_IN_A_COMBINATION)


def quoted_pair(entry: Mapping[str, Any]) -> str:
    """The two concepts of an entry in a list of pairs."""
    return " and ".join(f"“{name}”" for name in entry["concepts"])


def leading_accuracy(results: Results) -> str:
    """The name of the accuracy to quote first. Skewed labels flatter the plain one."""
    return "balanced_accuracy" if results.warns_of("skewed_labels") else "accuracy"


def leading_disagreement(results: Results) -> str:
    """The name of the disagreement to quote first: on held-out rows, where that is known."""
    if results.get("stability.heldout_disagreement") is None:
        return "disagreement"
    return "heldout_disagreement"


def penalty(results: Results) -> str:
    """The penalty that the supports chose, or that the logistic readout was given. Else empty."""
    chosen = results.get("readouts.l2")
    if chosen is not None:
        several = results.get("readouts.supports") > 1
        return f"a median l2 = {chosen:g}" if several else f"l2 = {chosen:g}"
    if results.get("settings.readout") == "logistic":
        return f"l2 = {results.get('settings.used_l2'):g}"
    return ""
