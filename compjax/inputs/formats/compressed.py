"""Tables of text that are compressed, in any of the ways that pandas reads."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from compjax import limits
from compjax.limits import check_limit, check_memory
from compjax.messages import InputError

SMALLER = "Save it as Parquet or .npy."
# Titles and comments may add this many lines to a table that has the most rows allowed.
SPARE_LINES = 100
_BLOCK_BYTES = 2**22


@contextmanager
def _only_member(path: Path) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds a hidden twin of each file.
        names = [name for name in archive.namelist() if not re.match(r"__MACOSX/|.*/$", name)]
        if len(names) != 1:
            raise _not_one_file(path)
        with archive.open(names[0]) as stream:
            yield stream


_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, compression="zstd"),
    rb"PK\x03\x04": _only_member,
}


def is_compressed(head: bytes) -> bool:
    """Whether a file that begins with these bytes is compressed, or an archive."""
    return _unpacker(head) is not None or _is_tar(head)


def unpacked_head(path: Path, length: int) -> bytes:
    """The first bytes of what a compressed file holds."""
    with _unpacked(path, whole=False) as stream:
        return stream.read(length)


def table_bytes(path: Path, copies: int) -> bytes:
    """A table's file, unpacked if need be. Memory must hold it so many times."""
    with path.open("rb") as file:
        head = file.read(512)
    if not is_compressed(head):
        check_memory(copies * path.stat().st_size, f"Reading {path}", SMALLER)
        return path.read_bytes()
    _check_unpacked_size(path, copies)
    with _unpacked(path, whole=True) as stream:
        return stream.read()


def _check_unpacked_size(path: Path, copies: int) -> None:
    """Unpack without keeping anything, and stop at the first limit that is passed."""
    size = 0
    lines = 0
    line_length = 0
    with _unpacked(path, whole=False) as stream:
        for block in iter(lambda: stream.read(_BLOCK_BYTES), b""):
            size += len(block)
            ends = block.count(b"\n") or block.count(b"\r")
            lines += ends
            line_length = 0 if ends else line_length + len(block)
            check_limit(lines - SPARE_LINES, limits.MAX_ROWS, f"Rows in {path}", "Save a sample.")
            check_limit(line_length, limits.MAX_UNPACKED_LINE, f"Bytes in a row of {path}", SMALLER)
            check_limit(size, limits.MAX_UNPACKED_BYTES, f"Bytes that {path} unpacks to", SMALLER)
            check_memory(copies * size, f"Reading {path}", SMALLER)


@contextmanager
def _unpacked(path: Path, *, whole: bool) -> Iterator[IO[bytes]]:
    """The contents as a stream. Only once it is read `whole` can a tar archive show other files."""
    with path.open("rb") as file:
        unpacker = _unpacker(file.read(512)) or (lambda plain: plain.open("rb"))
    with unpacker(path) as stream:
        is_tar = _is_tar(stream.read(512))
    with ExitStack() as stack:
        stream = stack.enter_context(unpacker(path))
        if not is_tar:
            yield stream
            return
        archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r|"))
        member = archive.next()
        contents = archive.extractfile(member) if member and member.isfile() else None
        if contents is None:
            raise _not_one_file(path)
        yield contents
        if whole and archive.next() is not None:
            raise _not_one_file(path)


def _unpacker(head: bytes) -> Callable[[Path], Any] | None:
    return next((unpack for magic, unpack in _UNPACKERS.items() if re.match(magic, head)), None)


def _is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]


def _not_one_file(path: Path) -> InputError:
    return InputError(f"{path} is an archive that holds no single table. Unpack it first.")
