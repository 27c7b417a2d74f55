"""File patterns such as acts/{checkpoint}/layer{layer}.npy, whose captures become columns."""

import glob
import re
from pathlib import Path
from typing import NamedTuple

from compjax.messages import InputError

_CAPTURE = re.compile(r"\{([A-Za-z]\w*)\}|\*")


class Match(NamedTuple):
    name: str
    """The file as the configuration would write it."""
    captures: dict[str, str]


def is_pattern(text: str) -> bool:
    """Whether a path has a capture or a `*`."""
    return _CAPTURE.search(text) is not None


def expand(pattern: str, base: Path) -> list[Match]:
    """The files that a pattern matches, in natural order: layer2 comes before layer10.

    `*` matches without capturing. A name that is no pattern is its own match, found or not.
    """
    pattern = Path(pattern).expanduser().as_posix()
    if not is_pattern(pattern):
        return [Match(pattern, {})]
    wildcard, expression = _translated(pattern)
    matches = []
    # Path.glob takes no absolute patterns.
    for found in glob.glob(wildcard, root_dir=base):  # noqa: PTH207
        name = Path(found).as_posix()
        if match := re.fullmatch(expression, name):
            matches.append(Match(name, match.groupdict()))
    if not matches:
        raise InputError(f"No file matches {pattern!r}, looking from {base}.")
    return sorted(matches, key=lambda match: _natural(match.name))


def _translated(pattern: str) -> tuple[str, str]:
    """A wildcard that finds the files, and a regular expression that takes their names apart."""
    # After the first literal, names and literals take turns. The name of a `*` is None.
    first, *rest = _CAPTURE.split(pattern)
    wildcard = glob.escape(first)
    expression = re.escape(first)
    seen = set()
    for name, literal in zip(rest[::2], rest[1::2], strict=True):
        if name is None:
            part = "[^/]*"
        elif name in seen:
            part = f"(?P={name})"
        else:
            part = f"(?P<{name}>[^/]+?)"
        seen.add(name)
        wildcard += "*" + glob.escape(literal)
        expression += part + re.escape(literal)
    return wildcard, expression


def _natural(name: str) -> list[int | str]:
    """A sort key in which each run of digits counts as a number."""
    parts = re.split("([0-9]+)", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]
