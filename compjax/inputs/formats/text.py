"""A file's bytes as text."""

import io
import re
from pathlib import Path

from compjax.messages import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_CONTROL_CHARACTER = re.compile("[\x00-\x08]")


def read_text(path: Path) -> str:
    """The file's text, with each line ended by a line feed alone."""
    return decoded(path.read_bytes(), path)


def decoded(raw: bytes, path: Path) -> str:
    """Like `read_text`, for the bytes of a file that were read already."""
    import chardet  # Only text files need it.

    refusal = InputError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252, nor another format that compjax "
        "reads. Save all of it as UTF-8."
    )
    found = chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=max(len(raw), 1))
    if found["encoding"] is None:
        raise refusal
    try:
        text = io.TextIOWrapper(io.BytesIO(raw), found["encoding"]).read()
    except UnicodeError:
        raise refusal from None
    if _CONTROL_CHARACTER.search(text):
        raise refusal
    # Some programs write two byte-order marks, and DOS ends a file with Ctrl-Z.
    return text.lstrip("\ufeff").rstrip("\x1a")
