"""The user's own pictures: a folder with a label table, or arrays in memory."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from compjax.datasets.image_set import ImageSet, drawn
from compjax.datasets.labelling import Labelling, Names, label
from compjax.datasets.pictures import as_picture, opened, read_picture
from compjax.datasets.row_set import stamp
from compjax.inputs.formats.reading import TABLE_FORMATS, identify
from compjax.inputs.formats.tables import Table, is_table, read_table, table_of
from compjax.messages import InputError, check_known, listing

_PICTURE_NAME = re.compile(r"\.(png|jpe?g|webp|bmp|gif|tiff?|p[bgp]m|jp2|avif)$", re.IGNORECASE)
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")


def folder(
    path: str | os.PathLike[str],
    *,
    labels: Any = None,
    file_column: str | None = None,
    concepts: Names = None,
    continuous: Names = None,
    group: str | None = None,
    domain: str | None = None,
    drop_missing: bool = False,
) -> ImageSet:
    """The pictures that a label table names, relative to the folder, in the table's order.

    `labels` is a file, a DataFrame or a dict of columns; by default the folder's only table.
    The column of file names is found by its contents, and the other columns' uses are inferred,
    unless they are named.
    """
    root = Path(path)
    table = label_table(root, labels)
    column = _file_column(table, file_column)
    labelling = label(
        table,
        skip=[column],
        concepts=concepts,
        continuous=continuous,
        group=group,
        domain=domain,
        drop_missing=drop_missing,
    )
    names = file_names(table, column)[labelling.rows]
    return of_files(root, names, labelling, {"name": "folder", "folder": root.resolve().name})


def from_images(images: Sequence[Any], labels: Any, **uses: Any) -> ImageSet:
    """PIL images or channels-last arrays, with a label table row for row.

    `uses` are the options of `folder` from `concepts` to `drop_missing`.

    >>> from_images(np.zeros((4, 8, 8), np.uint8), {"animal": ["cat", "dog", "cat", "dog"]})
    <ImageSet images: 4 rows of animal>
    """
    table = given_table(labels)
    if len(table.frame) != len(images):
        raise InputError(
            f"There are {len(images):,} images, but {len(table.frame):,} rows of labels. "
            "Give one row for each image."
        )
    rows, frame, domains, groups, others = label(table, **uses)
    source = drawn(lambda row: as_picture(images[int(row)]))
    pictures = (load() for load in source(rows))
    stamps = np.array([stamp(repr(p.size).encode() + p.tobytes()) for p in pictures], "S16")
    about = {"name": "images"}
    return ImageSet(frame, rows, about, source, rows, stamps, domains, groups, others=others)


def label_table(root: Path, labels: Any) -> Table:
    if not root.is_dir():
        raise InputError(f"{root} is no folder. Name the folder that holds the pictures.")
    if labels is None:
        found = sorted(p for p in root.iterdir() if p.suffix.lower() in _TABLE_SUFFIXES)
        if len(found) != 1:
            held = f"several tables ({listing(p.name for p in found)})" if found else "no table"
            raise InputError(
                f"{root} holds {held}. Name one with --labels: a row for each picture, with its "
                "file name in one column."
            )
        labels = found[0]
    return given_table(labels)


def file_names(table: Table, column: str) -> np.ndarray:
    # Not through read_column, which merges names that differ in case.
    names = _texts(table.frame[column])
    if (empty := (names == "").to_numpy()).any():
        place = table.place(int(empty.argmax()), column)
        raise InputError(f"{place}: the file name is empty. Fill it in, or remove the row.")
    return names.str.replace("\\", "/").to_numpy(str)


def of_files(
    root: Path, names: np.ndarray, labelling: Labelling, about: dict[str, Any]
) -> ImageSet:
    """Every file is looked for, and its header read, before any work starts."""
    if missing := [name for name in names if not os.path.isfile(root / name)]:  # noqa: PTH113
        raise InputError(
            f"{len(missing):,} of {len(names):,} pictures are missing from {root}: "
            f"{listing(missing)}. Names are relative to that folder. Mend them, or remove their "
            "rows from the label table."
        )
    stamps, newest = [], 0
    for name in names:
        with opened(root / name):
            status = (root / name).stat()
        stamps.append(stamp(ascii((str(name), status.st_size, status.st_mtime_ns)).encode()))
        newest = max(newest, status.st_mtime_ns)
    return ImageSet(
        labelling.labels,
        names,
        about,
        drawn(lambda name: read_picture(root / name)),
        keys=names,
        stamps=np.array(stamps, "S16"),
        domain=labelling.domain,
        groups=labelling.groups,
        others=labelling.others,
        origin={"path": str(root.resolve()), "modified": newest},
    )


def given_table(labels: Any) -> Table:
    if is_table(labels):
        return table_of(labels, "the labels")
    if not isinstance(labels, str | os.PathLike):
        raise InputError("Give the labels as a file, a DataFrame or a dict of columns.")
    kind = identify(Path(labels))
    if kind not in TABLE_FORMATS:
        raise InputError(
            f"{labels} is no table. Give one as CSV, TSV, .xlsx, Parquet, Arrow or JSON Lines."
        )
    return read_table(Path(labels), kind).without_blank_rows()


def _file_column(table: Table, named: str | None) -> str:
    if named is not None:
        check_known(f"column in {table.source}:", named, among=table.frame.columns)
        return named
    found = [
        str(name)
        for name, column in table.frame.items()
        if np.mean([bool(_PICTURE_NAME.search(text)) for text in _texts(column[:100])] or 0) > 0.5
    ]
    if len(found) != 1:
        held = f"several columns ({listing(found)})" if found else "no column"
        raise InputError(
            f"{table.source} has {held} of names such as cat.png. Name one with --file-column."
        )
    return found[0]


def _texts(column: pd.Series) -> pd.Series:
    return column.astype(object).map(str, na_action="ignore").fillna("").astype(str).str.strip()
