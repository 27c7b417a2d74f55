"""What a file is, from its first bytes. Names mislead, and a pickle must never be opened."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from compjax.limits import check_memory
from compjax.messages import InputError

Format = Literal["npy", "npz", "safetensors", "parquet", "xlsx", "text"]

_PICKLE = (
    "a Python pickle, which compjax never opens because it can run code. Load it yourself, and "
    "save arrays with numpy.save and tables with DataFrame.to_csv"
)
_TORCH = (
    "a PyTorch file, which holds a pickle; compjax never opens those because they can run code. "
    "Convert it: numpy.save('embeddings.npy', torch.load(path).float().cpu().numpy())"
)
_PACKED = "a compressed archive. Unpack it first"
_REFUSED = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch them with `git lfs pull`",
    b"\x89HDF": "an HDF5 file. Read it with h5py and save the array with numpy.save",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel file. Save it as a plain .xlsx or as CSV",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"%PDF": "a PDF document, not data",
    b"\x89PNG": "a picture, not embeddings or labels",
    b"\xff\xd8\xff": "a picture, not embeddings or labels",
    b"\x80\x02\x8a\x0a": _TORCH,
    **dict.fromkeys([b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"], _PICKLE),
    **dict.fromkeys([b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"], _PACKED),
}
_BINARY_SUFFIXES = (".npy", ".npz", ".safetensors", ".parquet", ".xlsx")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn a library's failure on a bad file into one message."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} does not fit in this machine's memory.") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot open {path}: {error.strerror}.") from None
    except Exception as error:  # Parsers raise every kind there is on damaged bytes.
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path} is cut off or damaged: it cannot be read as {kind} ({detail}). "
            "Copy or save it again."
        ) from error


def identify(path: Path) -> Format:
    with reading(path, "a file"):
        if path.exists() and not path.is_file():
            raise InputError(
                f"{path} is {'a folder' if path.is_dir() else 'no regular file'}. Name a file."
            )
        with path.open("rb") as file:
            head = file.read(512)
    if not head:
        raise InputError(f"{path} is empty. Copy or save it again.")
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head.startswith(b"PAR1") and b"\0" in head:
        return "parquet"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _inside_zip(path)
    if head[5:9] == b"\0\0\0{":
        return "safetensors"
    _refuse_others(path, head)
    return "text"


def _refuse_others(path: Path, head: bytes) -> None:
    suffix = path.suffix.lower()
    opening = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    known = [what for magic, what in _REFUSED.items() if head.startswith(magic)]
    if opening.startswith((b"<!doctype", b"<html", b"<?xml", b"<head>")):
        known.append("a web page, not the data: a download went wrong. Fetch the raw file")
    if suffix in (".pkl", ".pickle", ".joblib", ".pt", ".pth"):
        known.append(_TORCH if suffix in (".pt", ".pth") else _PICKLE)
    if suffix in (".json", ".jsonl"):
        known.append("JSON. Read it with pandas and save it as Parquet or CSV")
    if suffix in _BINARY_SUFFIXES:
        known.append(f"cut off, or no {suffix} file: it does not begin like one. Save it again")
    if known:
        raise InputError(f"{path} is {known[0]}.")


def _inside_zip(path: Path) -> Format:
    with reading(path, "a .npz or .xlsx archive"), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    names = [member.filename for member in members]
    if any(name.endswith("data.pkl") for name in names):
        raise InputError(f"{path} is {_TORCH}.")
    if "xl/workbook.xml" in names:
        # A cell takes several times its XML once it is a Python object.
        unpacked = 4 * sum(member.file_size for member in members)
        check_memory(unpacked, f"Reading {path}", "Save it as CSV or Parquet.")
        return "xlsx"
    if any(name.endswith(".npy") for name in names):
        return "npz"
    if "content.xml" in names:
        raise InputError(f"{path} is an OpenDocument file. Save it as .xlsx or as CSV.")
    raise InputError(f"{path} is a zip archive with no arrays in it. Unpack it first.")
