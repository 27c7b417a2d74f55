"""Which files compjax wrote itself, and so may replace."""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from compjax.files.atomic import replacing

_RECORD = ".compjax-files"
_HEAD_BYTES = 2048
_TAIL_BYTES = 2**18
_PAGE_TITLE = b"\n<title>compjax: "
# Version 0.1.0 kept no record. Its tables are known by how they begin, beside their page.
_OPENINGS = {
    "comparison.csv": (b"name,rows,dim,", b"name,file,"),
    "differences.csv": (b"name,reference,key,difference,low,high\n",),
    "correlations.csv": (b"diagnostic,outcome,correlation,low,high,analyses,clusters",),
    "comparison-long.csv": (b"kind,name,key,concept,reference,value,low,high,",),
    "comparison.tex": (b"\\begin{tabular}{l",),
}
COMPARISON_FILES = (*_OPENINGS, "comparison.html")


def foreign_files(folder: Path, names: Collection[str]) -> list[str]:
    """Those of these files that exist, and that someone else wrote or changed."""
    recorded = _recorded(folder)
    present = [name for name in names if os.path.lexists(folder / name)]
    # Version 0.1.0's figures are known by their maker, and by coming as a set.
    unrecorded = [name for name in present if name not in recorded]
    figures = [name for name in unrecorded if b"Matplotlib" in _ends(folder / name)]
    if len(figures) < min(len(names), 2):
        figures = []

    def is_own(name: str) -> bool:
        path = folder / name
        if not path.is_file() or path.suffix == ".html":
            return _is_own_page(path)
        if name in recorded:
            return _digest(path) in recorded[name]
        if name in _OPENINGS:
            opening = _ends(path).replace(b"\r\n", b"\n")
            return opening.startswith(_OPENINGS[name]) and _is_own_page(folder / "comparison.html")
        return name in figures

    return [name for name in present if not is_own(name)]


def record(folder: Path, new: Mapping[str, Path]) -> None:
    """Note the checksums of new files, before they replace the folder's files of these names.

    The old files' checksums stay too, so that both count as compjax's if the run is killed.
    """
    recorded = _recorded(folder)
    for name, path in new.items():
        if path.suffix != ".html":
            recorded[name] = [_digest(file) for file in (folder / name, path) if file.is_file()]
    if recorded:
        with replacing(folder / _RECORD) as path:
            path.write_text(json.dumps(recorded, indent=1), encoding="utf-8")


def _recorded(folder: Path) -> dict[str, list[str]]:
    """The checksums that each file may have. A damaged record vouches for none."""
    try:
        stored = json.loads((folder / _RECORD).read_bytes())
        return {name: list(checksums) for name, checksums in stored.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _is_own_page(path: Path) -> bool:
    return _PAGE_TITLE in _ends(path)


def _ends(path: Path) -> bytes:
    """The first and the last bytes of a file. A PDF names its maker near its end."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        first = file.read(_HEAD_BYTES)
        file.seek(max(len(first), path.stat().st_size - _TAIL_BYTES))
        return first + file.read()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
