"""The values that `--values` and `--exclude` name for each concept."""

import shlex
from collections.abc import Iterable, Mapping
from numbers import Integral

from compjax import limits
from compjax.datasets.options import whole
from compjax.messages import InputError, listing

Entries = str | Mapping[str, object]
"""As `color=red,green,shape=3`, or as a dict from a concept to its values."""

_EXAMPLES = {
    "values": "color=6,shape=3 or color=red,green,shape=cube,ball",
    "exclude": "color=red,shape=cube",
}


def read_entries(given: Entries, option: str) -> dict[str, object]:
    """For each concept, its one entry or its several."""
    pairs: list[tuple[str, object]] = []
    if isinstance(given, Mapping):
        pairs = [(str(name), values) for name, values in given.items()]
    elif isinstance(given, str):
        what = f"Length of --{option}"
        limits.check_limit(len(given), limits.MAX_SETTING_LENGTH, what, "Cut it.")
        pairs = _pairs_in_text(given)
    names = {name.casefold() for name, _ in pairs}
    if not pairs or "" in names or len(names) < len(pairs):
        raise InputError(
            f"Cannot read --{option} {listing([repr(given)])}. Write it like {_EXAMPLES[option]}, "
            "with each concept once."
        )
    return dict(pairs)


def as_list(entry: object) -> list[object]:
    """The values of an entry that names one or several."""
    if isinstance(entry, Iterable) and not isinstance(entry, str):
        return list(entry)
    return [entry]


def as_count(name: str, entry: object) -> int | None:
    """How many values a concept has, if its entry is a lone number."""
    if isinstance(entry, str) and entry.removeprefix("-").isdecimal() and len(entry) < 100:
        entry = int(entry)
    if not isinstance(entry, Integral | float):
        return None
    return whole(entry, f"values {name}", 2, limits.MAX_VALUES)


def _pairs_in_text(text: str) -> list[tuple[str, object]]:
    """Each concept with its entry, or nothing for a text that cannot be read.

    A field without `=` is a further value of the concept before it.
    """
    if text.count('"') % 2:
        return []
    # Double quotes can protect a comma in a name.
    fields = shlex.shlex(text, posix=True)
    fields.whitespace = ","
    fields.whitespace_split = True
    fields.quotes = '"'
    fields.escape = ""
    fields.commenters = ""
    concepts: list[tuple[str, list[str]]] = []
    for field in fields:
        if "=" in field:
            name, value = field.split("=", 1)
            concepts.append((name.strip(), [value.strip()]))
        elif field.strip():
            if not concepts:
                return []
            _, values = concepts[-1]
            values.append(field.strip())
    return [(name, values if len(values) > 1 else values[0]) for name, values in concepts]
