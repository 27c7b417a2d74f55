"""Ways into the nested entries of results.json: by key, and as tables."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from compjax.messages import InputError, listing

Key = str | tuple[str, ...]
"""Dotted, or in parts if a name has a dot in it."""

# The entries that are stored under their names and not in a list, with what those are names of.
_NAMED_ENTRIES = {"per_concept": "concept", "per_domain": "domain"}


class UnknownKey(KeyError):
    """The results have no such key. Its one argument is the key, as for a dict."""

    hint = ""

    def __str__(self) -> str:
        return f"These results have no {self.args[0]!r}. {self.hint}"


def entry_at(summary: Mapping[str, Any], key: Key) -> Any:
    """The entry at a key. Raises `UnknownKey`, with the key that may have been meant."""
    parts = _parts(key)
    entry, depth = _follow(summary, parts)
    if depth < len(parts):
        error = UnknownKey(key)
        error.hint = _hint(summary, parts)
        raise error
    return entry


def has_key(summary: Mapping[str, Any], key: object) -> bool:
    """Whether `entry_at` would find this key."""
    parts = _parts(key)
    _, depth = _follow(summary, parts)
    return depth == len(parts)


def dotted_keys(entries: Mapping[str, Any]) -> Iterator[str]:
    """Every key that can be written with dots, at any depth."""
    for name, entry in entries.items():
        if not isinstance(name, str) or "." in name:
            continue
        yield name
        if isinstance(entry, dict):
            yield from (f"{name}.{below}" for below in dotted_keys(entry))


def table_at(summary: Mapping[str, Any], key: Key) -> pd.DataFrame:
    """The entries at a key, with a row for each."""
    entries = _entries(summary, key)
    if entries is None:
        tables = [known for known in dotted_keys(summary) if _entries(summary, known)]
        raise InputError(f"{key!r} is no list of entries. Choose from: {listing(tables, 40)}.")
    return pd.DataFrame([_row(entry) for entry in entries])


def _parts(key: object) -> list[str]:
    if isinstance(key, str):
        return key.split(".")
    return list(key) if isinstance(key, tuple | list) else [str(key)]


def _follow(summary: Mapping[str, Any], parts: list[str]) -> tuple[Any, int]:
    """The last entry that the parts lead to, and how many of them it took."""
    entry: Any = summary
    for depth, part in enumerate(parts):
        if not isinstance(entry, dict) or part not in entry:
            return entry, depth
        entry = entry[part]
    return entry, len(parts)


def _hint(summary: Mapping[str, Any], parts: list[str]) -> str:
    """Name the nearest key, or else what there is where the key went astray."""
    entry, depth = _follow(summary, parts)
    reached = ".".join(parts[:depth])
    if isinstance(entry, list) and _entries(summary, tuple(parts[:depth])):
        return f"{reached!r} is a list, which `table({reached!r})` gives as a table."
    if not isinstance(entry, dict):
        return f"{reached!r} has no keys below it."

    wanted = ".".join(map(str, parts))
    known = sorted(dotted_keys(summary), key=lambda key: key.count("."))
    lacking_its_start = [key for key in known if key.endswith(f".{wanted}")]
    if lacking_its_start:
        return f"Did you mean {' or '.join(map(repr, lacking_its_start[:3]))}?"
    names = [str(name) for name in entry]
    # Without a like name at this level, a section did not run. Another's figure is no substitute.
    if close := get_close_matches(str(parts[depth]), names, n=1, cutoff=0.7):
        mended = ".".join([*parts[:depth], *close])
        within = [key for key in known if f"{key}.".startswith(f"{mended}.")]
        if nearest := get_close_matches(wanted, within, n=1, cutoff=0):
            return f"Did you mean {nearest[0]!r}?"
    where = f"{reached!r} has" if reached else "They have"
    return f"{where}: {listing(names, 40)}."


def _entries(summary: Mapping[str, Any], key: Key) -> list[dict[str, Any]] | None:
    """What is at a key as a list of entries, or None if it is no such thing."""
    found = entry_at(summary, key)
    if isinstance(found, list):
        return found if all(isinstance(entry, dict) for entry in found) else None
    named_after = _NAMED_ENTRIES.get(_parts(key)[-1])
    if named_after and isinstance(found, dict):
        return [{named_after: name, **entry} for name, entry in found.items()]
    return None


def _row(entry: Mapping[str, Any]) -> dict[str, Any]:
    """An entry with one value in each column, and each interval's ends beside their figure."""
    fields = dict(_flattened(entry))
    row: dict[str, Any] = {}
    for name, value in fields.items():
        if name.startswith("intervals."):
            continue
        if name == "concepts" and len(value) == 2:
            row["concept"], row["other"] = value
        elif name == "causes":
            row[name] = ", ".join(value)
        elif isinstance(value, list):
            row[name] = tuple(value)
        else:
            row[name] = np.nan if value is None else value
        if f"intervals.{name}" in fields:
            low, high = fields[f"intervals.{name}"] or (np.nan, np.nan)
            row[f"{name}.low"], row[f"{name}.high"] = low, high
    return row


def _flattened(entry: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in entry.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{below}", leaf) for below, leaf in _flattened(value))
        else:
            yield str(name), value
