"""A results folder on disk, replaced as a whole or not at all.

New files are written to a hidden folder inside it. Renaming that folder to `.compjax-ready` commits
them; they are then moved into place, results.json last. Readers look in `.compjax-ready` first, so
a run killed at any point leaves either all of the old results or all of the new. Other files in the
folder are never touched.
"""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from compjax.files.atomic import replacing, take_lock
from compjax.files.ownership import foreign_files, record
from compjax.files.spreadsheet import count_rows, read_csv, write_csv
from compjax.inputs.formats.arrays import open_npz
from compjax.inputs.formats.reading import Unreadable, reading
from compjax.messages import InputError, listing
from compjax.results import migrations
from compjax.results.store import FORMAT_VERSION, TERMS, Results

_SUMMARY = "results.json"
_ARRAYS = "arrays.npz"
_TABLES = ("supports", "cells")
_TABLE_FILES = tuple(f"{name}.csv" for name in _TABLES)
# In the order in which they are moved into place.
_OWN_FILES = (*_TABLE_FILES, _ARRAYS, "report.html", _SUMMARY)

_LOCK = ".compjax-lock"
_WRITING = ".compjax-writing"
_READY = ".compjax-ready"
# Beside the new files: the names of old ones that have no successor, and so must go.
_OUTDATED = "outdated"

# How the names of the arrays start that a comparison reads.
_ARRAYS_TO_COMPARE = (TERMS, "labels", "other_labels", "row_units", "test_mask")


def check_destination(folder: Path) -> None:
    """Refuse now what would fail, or destroy a user's file, after the work is done."""
    vouched_for = _files_of_results(folder)
    check_replaceable(folder, [name for name in _OWN_FILES if name not in vouched_for])


def check_replaceable(folder: Path, names: Collection[str]) -> None:
    """Refuse a folder that cannot be written, or whose files of these names are someone else's."""
    with _writing(folder):
        upwards = (folder, *folder.absolute().parents)
        nearest = next(path for path in upwards if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"Cannot write results to {folder}: {nearest} is not a folder.")
        # Only a trial shows for certain that a folder can be written.
        with tempfile.TemporaryDirectory(dir=nearest):
            pass
        in_the_way = foreign_files(folder, names)
    if in_the_way:
        raise InputError(
            f"{folder} has files that are not as compjax wrote them, and would be overwritten: "
            f"{listing(in_the_way)}. Move them, or choose another folder."
        )


def save_results(results: Results, folder: Path, pages: Mapping[str, str] | None = None) -> None:
    """Replace the results in a folder, along with `pages`, which are texts by file name."""
    check_destination(folder)
    staging = folder / _WRITING
    with claim(folder), _writing(folder):
        try:
            _move_into_place(folder)  # What an interrupted save had committed.
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            _write(results, pages or {}, staging)
            staging.rename(folder / _READY)
            _move_into_place(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The claim ends with the process, however that ends."""
    refusal = f"Another run is writing to {folder}. Wait, or choose another."
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = take_lock(folder.resolve() / _LOCK, refusal, reentrant=True)
    try:
        yield
    finally:
        lock.release()


def replace_files(folder: Path, contents: Mapping[str, str | Callable[[Path], object]]) -> None:
    """Write single files from texts or by writers. None is replaced until all are whole."""
    check_replaceable(folder, contents)
    with claim(folder), _writing(folder), ExitStack() as files:
        new = {name: files.enter_context(replacing(folder / name)) for name in contents}
        for name, content in contents.items():
            if isinstance(content, str):
                new[name].write_text(content, encoding="utf-8")
            else:
                content(new[name])
        record(folder, new)


def load_results(folder: Path, *, whole: bool = True) -> Results:
    """Read results of any format version as today's.

    Unless `whole`, they have only what a comparison needs: the summary and the intervals' terms.
    """
    if folder.name == _SUMMARY:
        folder = folder.parent
    results = Results(_read_summary(folder))
    for name, stored in open_npz(_current(folder, _ARRAYS)).items():
        if whole or name.startswith(_ARRAYS_TO_COMPARE + migrations.ARRAYS_READ):
            results.arrays[name] = stored.read()
    if whole and "readouts" in results.summary:
        for name in _TABLES:
            results.tables[name] = _read_table(_current(folder, f"{name}.csv"), results)
    with reading(_current(folder, _SUMMARY), "the results of an earlier compjax"):
        migrations.migrate(results)
    return results


def load_summary(folder: Path) -> Results | None:
    """Read results.json alone, as today's. None if the folder has none that can be read."""
    try:
        results = Results(_read_summary(folder))
        with reading(folder, "results"):
            migrations.migrate(results)
    except InputError:
        return None
    return results


def check_complete(folder: Path) -> None:
    """Raise `InputError` if a file of the results is missing or damaged. Needs no memory."""
    results = Results(_read_summary(folder))
    path = _current(folder, _ARRAYS)
    with reading(path, "a .npz file"), zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} has changed")
    if "readouts" not in results.summary:
        return
    for name in _TABLE_FILES:
        path = _current(folder, name)
        with reading(path, "a table of results"):
            _check_length(path, count_rows(path), results)


def result_files(folder: Path) -> list[Path]:
    """List what stands in a folder under the names of results, whole or not."""
    return [folder / name for name in (_READY, *_OWN_FILES) if os.path.lexists(folder / name)]


def set_aside(folder: Path) -> Path:
    """Move the results into a new subfolder. They may hold someone's edits, so they are kept."""
    with claim(folder), _writing(folder):
        names = (folder / f"damaged-{number}" for number in count(1))
        aside = next(path for path in names if not os.path.lexists(path))
        aside.mkdir()
        for path in result_files(folder):
            path.rename(aside / path.name)
    return aside


def _write(results: Results, pages: Mapping[str, str], staging: Path) -> None:
    """Write every file into the staging folder, and wait until they are on the disk."""
    for name, table in results.tables.items():
        write_csv(table, staging / f"{name}.csv")
    np.savez_compressed(staging / _ARRAYS, allow_pickle=False, **results.arrays)
    for name, page in pages.items():
        (staging / name).write_text(page, encoding="utf-8")
    text = json.dumps(results.summary, indent=2, allow_nan=False)
    (staging / _SUMMARY).write_text(text + "\n", encoding="utf-8")
    outdated = [name for name in _OWN_FILES if not (staging / name).exists()]
    (staging / _OUTDATED).write_text("\n".join(outdated), encoding="utf-8")
    for path in staging.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _move_into_place(folder: Path) -> None:
    """Finish a committed save. It can be interrupted at any step, and run again."""
    ready = folder / _READY
    if (ready / _SUMMARY).exists():
        # First, so that no program takes a mix of old and new files for finished results.
        (folder / _SUMMARY).unlink(missing_ok=True)
        if (ready / _OUTDATED).exists():
            outdated = (ready / _OUTDATED).read_text("utf-8").split()
            for name in set(outdated).intersection(_OWN_FILES):
                (folder / name).unlink(missing_ok=True)
            (ready / _OUTDATED).unlink()
        for name in _OWN_FILES:
            if (ready / name).exists():
                (ready / name).replace(folder / name)
    if ready.exists():
        ready.rmdir()


def _current(folder: Path, name: str) -> Path:
    """Where the newest version of a file is, even if its save was interrupted."""
    committed = folder / _READY / name
    return committed if committed.exists() else folder / name


def _read_summary(folder: Path) -> dict[str, Any]:
    """Read results.json as it was stored, and refuse what this version cannot open."""
    path = _current(folder, _SUMMARY)
    if not path.is_file():
        raise InputError(f"{folder} holds no {_SUMMARY}. Name the folder that an analysis wrote.")
    with reading(path, "JSON"):
        summary = json.loads(path.read_bytes())
    version = summary.get("format_version") if isinstance(summary, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Unreadable(
            f"{path} has format version {version}, and this compjax reads up to {FORMAT_VERSION}. "
            "Upgrade compjax."
        )
    is_known_version = isinstance(version, int) and version >= 1
    if not is_known_version or not {"data", "settings", "warnings"} <= summary.keys():
        raise InputError(f"{path} was not written by compjax.")
    return dict(summary)


def _files_of_results(folder: Path) -> tuple[str, ...]:
    """Name the files that the folder's summary vouches for. A page vouches for itself."""
    try:
        # After an interrupted save, the tables may be those of the summary before this one.
        has_tables = "readouts" in _read_summary(folder) or (folder / _READY).exists()
    except (InputError, OSError):
        return ()
    return (_SUMMARY, _ARRAYS, *_TABLE_FILES) if has_tables else (_SUMMARY, _ARRAYS)


def _read_table(path: Path, results: Results) -> pd.DataFrame:
    def is_text(position: int, column: str) -> bool:
        """Names stay text, even where they all look like numbers."""
        if path.stem == "supports":
            return column in ("concept", "held_out", "pair")
        other_concepts = results.get("data.other_concepts") or []
        return position < len(results.concepts) + len(other_concepts)

    with reading(path, "a table of results"):
        table = read_csv(path, is_text)
        _check_length(path, len(table), results)
    return table


def _check_length(path: Path, rows: int, results: Results) -> None:
    """Raise `ValueError` for a table that was cut off."""
    expected = results.get("data.cells" if path.stem == "cells" else "readouts.fits")
    if path.stem == "supports" and results.get("settings.keep_weights"):
        # Each support then has rows for the concepts that it does not score too.
        expected = results.get("readouts.supports") * len(results.concepts)
    if rows != expected:
        raise ValueError(f"it has {rows:,} rows, not {expected:,}")
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() not in (b"\n", b"\r"):
            raise ValueError("its last row does not end")


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    """Turn the system's errors into advice."""
    try:
        yield
    except OSError as error:
        raise unwritable(folder, error) from None


def unwritable(folder: Path, error: Exception) -> InputError:
    """The error to raise where writing to a folder has failed."""
    cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:300]
    return InputError(
        f"Cannot write results to {folder}: {cause}. Mend that and run the command again, or "
        "choose another folder."
    )
