"""The results of an analysis as plain data: what is saved, and all that reports draw on."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from compjax.messages import InputError, Notice
from compjax.results.keys import checked

FORMAT_VERSION = 2
UNDEFINED = "undefined"
TERMS = "terms."
"""How the names of the arrays begin that hold the terms of intervals."""


@dataclass(eq=False)
class Results:
    summary: dict[str, Any] = field(default_factory=dict)
    """The contents of results.json."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def concepts(self) -> list[str]:
        return [concept["name"] for concept in self.summary["data"]["concepts"]]

    @property
    def cell_labels(self) -> np.ndarray:
        """Each row's codes of the reported concepts, and then of any others."""
        stored = [name for name in ("labels", "other_labels") if name in self.arrays]
        return np.hstack([self.arrays[name] for name in stored])

    def value_places(self) -> dict[str, np.ndarray]:
        """Where each concept's values lie along an axis that stacks all."""
        places, start = {}, 0
        for concept in self.summary["data"]["concepts"]:
            places[concept["name"]] = start + np.arange(len(concept["values"]))
            start += len(concept["values"])
        return places

    def get(self, key: str, *prefix: str) -> Any:
        """The entry at a dotted key, below `prefix`; None where there is none."""
        entry: Any = self.summary
        for part in (*prefix, *checked(key)):
            entry = entry.get(part) if isinstance(entry, dict) else None
        return entry

    def put(self, key: str, value: Any, *prefix: str, undefined: str = "") -> None:
        """Store a value as strict JSON. Where it is NaN, `undefined` gives the reason."""
        *path, last = (*prefix, *checked(key))
        entry = self.summary
        for part in path:
            entry = entry.setdefault(part, {})
        entry[last] = plain(value)
        if entry[last] is None and undefined:
            self.note(Notice(UNDEFINED, ".".join([*path, last]), undefined))

    def put_own(self, name: str, value: Any) -> None:
        """Store the result of a user's tally."""
        self.put(f"tallies.{name}", value._asdict() if hasattr(value, "_asdict") else value)
        try:
            json.dumps(self.summary["tallies"])
        except TypeError as error:
            raise InputError(
                f"The tally {name!r} must finish as numbers, arrays or dicts: {error}."
            ) from None

    def merge(self, section: "Results") -> None:
        """Add a section's results. They stay as they are, so that other results can have them."""
        _merge(self.summary, section.summary)
        self.tables |= section.tables
        self.arrays |= section.arrays

    def note(self, *notices: Notice) -> None:
        self.summary.setdefault("warnings", []).extend(notice._asdict() for notice in notices)

    def warns_of(self, code: str, key: str = "") -> bool:
        """Whether there is a warning of this code, about this key or about any."""
        return any(
            warning["code"] == code and key in ("", warning["key"])
            for warning in self.summary.get("warnings", ())
        )


def _merge(held: dict[str, Any], new: dict[str, Any]) -> None:
    for key, value in new.items():
        if key == "warnings" and isinstance(value, list):
            held.setdefault(key, []).extend(value)
        elif isinstance(value, dict):
            _merge(held.setdefault(key, {}), value)
        else:
            held[key] = value


def plain(value: Any) -> Any:
    """Python's own types, with None for what is not finite."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
