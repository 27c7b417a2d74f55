"""Figures and names as they stand in a sentence."""

from typing import Any

from compjax.messages import listing
from compjax.results import Results

MOST_IN_A_COMBINATION = 6


def number(value: float | None, form: str = "z.3f") -> str:
    return "n/a" if value is None else format(value, form)


def span(interval: list[float] | None, form: str) -> str:
    return f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else ""


def estimate(results: Results, key: str, *place: str, form: str = ".1%") -> str:
    """With its interval, where it has one."""
    return number(results.get(key, *place), form) + span(
        results.get(key, *place, "intervals"), form
    )


def points(value: float, interval: list[float] | None) -> str:
    return f"{100 * value:z.1f} points" + span(interval and [100 * end for end in interval], "z.1f")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def combination(cell: dict[str, str]) -> str:
    return listing((f"{concept}={value}" for concept, value in cell.items()), MOST_IN_A_COMBINATION)


def quoted_pair(entry: dict[str, Any]) -> str:
    return " and ".join(f"“{name}”" for name in entry["concepts"])


def leading_accuracy(results: Results) -> str:
    return "balanced_accuracy" if results.warns_of("skewed_labels") else "accuracy"


def penalty(results: Results) -> str:
    if (chosen := results.get("readouts.l2")) is None:
        return f"l2 = {results.get('settings.l2'):g}"
    return f"{'a median ' * (results.get('readouts.supports') > 1)}l2 = {chosen:g}"
