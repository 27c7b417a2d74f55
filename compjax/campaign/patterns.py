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
    return bool(_CAPTURE.search(text))


def expand(pattern: str, base: Path) -> list[Match]:
    """In natural order: layer2 comes before layer10. `*` matches without capturing."""
    pattern = Path(pattern).expanduser().as_posix()
    if not is_pattern(pattern):
        return [Match(pattern, {})]
    first, *rest = _CAPTURE.split(pattern)
    wildcard, expression = glob.escape(first), re.escape(first)
    for name, literal in zip(rest[::2], rest[1::2], strict=True):
        wildcard += "*" + glob.escape(literal)
        capture = f"(?P={name})" if f"(?P<{name}>" in expression else f"(?P<{name}>[^/]+?)"
        expression += (capture if name else "[^/]*") + re.escape(literal)
    # Path.glob takes no absolute patterns.
    found = (Path(name).as_posix() for name in glob.glob(wildcard, root_dir=base))  # noqa: PTH207
    matches = [Match(n, match.groupdict()) for n in found if (match := re.fullmatch(expression, n))]
    if not matches:
        raise InputError(f"No file matches {pattern!r}, looking from {base}.")
    return sorted(matches, key=lambda match: _natural(match.name))


def _natural(name: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]
