"""Options as they come from the command line or from Python."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from compjax.messages import InputError, check_known


def whole(value: Any, option: str, least: int, most: int | None = None) -> int:
    valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
    if not valid or (most is not None and value > most):
        span = f"from {least:,}" + ("" if most is None else f" to {most:,}")
        raise InputError(f"--{option} must be a whole number {span}, not {value!r}.")
    return int(value)


def items(value: Any) -> list[str]:
    """From one value, several, or text with commas."""
    if value is None:
        return []
    several = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [part.strip() for item in several for part in str(item).split(",") if part.strip()]


def value_counts(
    values: Mapping[str, int] | str | None, ranges: Mapping[str, tuple[int, int]]
) -> dict[str, int]:
    """From {'x': 3} or 'x=3'. `ranges` gives each concept's default and largest count."""
    given: dict[str, Any] = dict(values) if isinstance(values, Mapping) else {}
    for entry in items(None if isinstance(values, Mapping) else values):
        name, _, count = (part.strip() for part in entry.partition("="))
        given[name] = int(count) if count.isdecimal() else count
    check_known("concept in --values:", *given, among=ranges)
    return {
        name: whole(given.get(name, default), f"values {name}", 1, most)
        for name, (default, most) in ranges.items()
    }
