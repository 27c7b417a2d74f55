"""What a file is, from its first bytes. Names mislead, and a pickle must never be opened."""

import errno
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from compjax.inputs.formats import compressed
from compjax.limits import check_memory
from compjax.messages import InputError

ArrayFormat = Literal["npy", "npz", "safetensors", "hdf5", "matlab", "torch"]
Format = ArrayFormat | Literal["parquet", "arrow", "jsonl", "xlsx", "text"]
TABLE_FORMATS = ("parquet", "arrow", "jsonl", "xlsx", "text")

_SIGNATURES: dict[bytes, Format] = {
    b"\x93NUMPY": "npy",
    b"\x89HDF": "hdf5",
    b"MATLAB 7.3 MAT": "hdf5",
    b"MATLAB 5.0 MAT": "matlab",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\x80\x02\x8a\x0a": "torch",
}
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_PICKLE = (
    "a Python pickle, which compjax never opens because it can run code. Load it yourself, and "
    "save arrays with numpy.save and tables with DataFrame.to_csv"
)
_REFUSED = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch them with `git lfs pull`",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel file. Save it as a plain .xlsx or as CSV",
    b"%PDF": "a PDF document, not data",
    b"\x89PNG": "a picture, not embeddings or labels",
    b"\xff\xd8\xff": "a picture, not embeddings or labels",
    **dict.fromkeys([b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"], _PICKLE),
}
_BINARY_SUFFIXES = (
    *(".npy", ".npz", ".safetensors", ".parquet", ".xlsx"),
    *(".h5", ".hdf5", ".h5ad", ".arrow", ".feather", ".pt", ".pth"),
)
_WEB_PAGE = re.compile(rb"<(!doctype|!--|\?xml|(html|head|body|meta|script|title)[\s>])")
# Libraries written in C and Rust report a failed allocation as any other error.
_NO_MEMORY = re.compile(
    r"out of memory|(can.?t|cannot|unable to|failed to) allocate|alloc\w* (of .* )?failed"
    r"|bad_alloc|not enough memory|insufficient memory|failed to launch worker thread",
    re.IGNORECASE,
)


class Unreadable(InputError):
    """A file that may well be whole, but that this machine or this version cannot read."""


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn a library's failure on a file into one message, which blames the file only if it is."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Parsers raise every kind there is on damaged bytes.
        if lacks_memory(error):
            raise out_of_memory(str(path)) from None
        # A damaged offset makes a seek invalid.
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
            raise InputError(f"Cannot open {path}: {os.strerror(error.errno)}.") from None
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        if "tokenizing" in detail:
            raise InputError(
                f"{path} has a row with too many cells or an unclosed quote: {detail}"
            ) from None
        raise InputError(
            f"{path} is cut off or damaged: it cannot be read as {kind} ({detail}). "
            "Copy or save it again."
        ) from error


def lacks_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)) is not None


def out_of_memory(source: str) -> InputError:
    return Unreadable(
        f"Memory ran out while reading {source}. Free some, ask for more, or save fewer rows. "
        "From a .npy file, --max-rows reads only the rows that it keeps."
    )


def identify(path: Path) -> Format:
    """A file's format, from its first bytes. What compjax does not read is refused by name."""
    with reading(path, "a file"):
        if path.exists() and not path.is_file():
            what = "a folder" if path.is_dir() else "no regular file"
            raise InputError(f"{path} is {what}. Name a file.")
        with path.open("rb") as file:
            head = file.read(512)
    if not head:
        raise InputError(f"{path} is empty. Copy or save it again.")
    if head.startswith(_ZIP):
        zipped = _inside_zip(path)
        if zipped is not None:
            return zipped
    elif not compressed.is_compressed(head):
        return _of_head(path, head)
    with reading(path, "a compressed table"):
        head = compressed.unpacked_head(path, 512)
    if not head:
        raise InputError(f"{path} is empty once it is unpacked. Save it again.")
    is_packed_twice = compressed.is_compressed(head)
    kind = None if is_packed_twice else _of_head(path, head)
    if kind is None or kind not in ("text", "jsonl"):
        raise InputError(f"{path} is compressed, and holds no table of text. Unpack it first.")
    return kind


def _of_head(path: Path, head: bytes) -> Format:
    # Other writers than MATLAB give version 7.3 in this field alone.
    if head.startswith(b"MATLAB") and head[124:128] == b"\0\x02IM":
        return "hdf5"
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    if head.startswith(b"PAR1") and b"\0" in head:
        return "parquet"
    # The last bytes of its header's length, and the start of that header's JSON.
    if head[5:9] == b"\0\0\0{":
        return "safetensors"
    # Without what a byte-order mark and UTF-16 add to ASCII.
    opening = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").lower()
    if re.match(rb'\{\s*"[^"]*"\s*:', opening):
        return "jsonl"
    _refuse_others(path, head, opening)
    return "text"


def _refuse_others(path: Path, head: bytes, opening: bytes) -> None:
    suffix = path.suffix.lower()
    known = [what for magic, what in _REFUSED.items() if head.startswith(magic)]
    if _WEB_PAGE.match(opening):
        known.append("a web page, not the data: a download went wrong. Fetch the raw file")
    if suffix in (".pkl", ".pickle", ".joblib"):
        known.append(_PICKLE)
    if re.match(rb'\[\s*\{\s*"', opening):
        known.append(
            "a JSON list of dicts, and not JSON Lines, which has an object on each line. Save it "
            "with DataFrame.to_json(orient='records', lines=True)"
        )
    if suffix in (".json", ".jsonl"):
        known.append("not JSON Lines, which has an object on each line. Save it as that, or as CSV")
    if suffix in _BINARY_SUFFIXES:
        known.append(f"cut off, or no {suffix} file: it does not begin like one. Save it again")
    if known:
        raise InputError(f"{path} is {known[0]}.")


def _inside_zip(path: Path) -> Format | None:
    """The format that is this zip archive. None if it may be a compressed table."""
    with reading(path, "a .npz, .pt or .xlsx archive"), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    names = [member.filename for member in members]
    if any(name.endswith("data.pkl") for name in names):
        return "torch"
    if "xl/workbook.xml" in names:
        # A cell takes several times its XML once it is a Python object.
        unpacked = 4 * sum(member.file_size for member in members)
        check_memory(unpacked, f"Reading {path}", "Save it as CSV or Parquet.")
        return "xlsx"
    if any(name.endswith(".npy") for name in names):
        return "npz"
    if "content.xml" in names:
        raise InputError(f"{path} is an OpenDocument file. Save it as .xlsx or as CSV.")
    if not names:
        raise InputError(f"{path} is a zip archive with no arrays in it. Save it again.")
    return None
