"""What compjax tells its user: errors for bad input, and notices that travel with results."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

OTHER_WORDS = {"recipe": "readout"}
"""Names that people try for an option, and that no likeness of spelling would lead them from."""


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the fix."""


class Occupied(InputError):
    """The results folder belongs to another run, which is going on or unfinished."""


class Notice(NamedTuple):
    """An entry of `warnings` in the results. `key` is the result that it bears on, if any."""

    code: str
    key: str | None
    message: str


def listing(items: Iterable[object], most: int = 8) -> str:
    """Items for a message: the first few, each cut to a readable length."""
    texts = [str(item) for item in islice(items, most + 1)]
    shown = [text if len(text) <= 60 else text[:57] + "..." for text in texts[:most]]
    return ", ".join(shown) + (", ..." if len(texts) > most else "")


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    known = list(choices)
    close = get_close_matches(OTHER_WORDS.get(name, name), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listing(known, 40)}.")


def check_known(kind: str, *names: object, among: Collection[str]) -> None:
    for name in names:
        if name not in among:
            raise unknown(kind, str(name), among)


def byte_size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"
