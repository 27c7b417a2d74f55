"""The user's own pictures: a folder with a label table, or arrays in memory."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from compjax.datasets import pictures
from compjax.datasets.image_set import ImageSet, drawn
from compjax.datasets.labelling import Labelling, Names, label
from compjax.datasets.options import whole
from compjax.datasets.row_set import stamp
from compjax.inputs.columns import resolve_name
from compjax.inputs.formats.table import Table
from compjax.inputs.formats.table_files import read_label_table
from compjax.messages import InputError, listing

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
    missing: Names = None,
    drop_missing: bool = False,
    pixel_max: int | None = None,
) -> ImageSet:
    """The pictures that a label table names, relative to the folder, in the table's order.

    `labels` is a file, a DataFrame or a dict of columns; by default the folder's only table.
    The column of file names is found by its contents, and the other columns' uses are inferred,
    unless they are named. `pixel_max` is the value of white in pictures of over 8 bits.
    """
    root = Path(path)
    table = label_table(root, labels)
    column = _file_column(table, file_column)
    labelling = label(
        table,
        set_aside={column: "it holds the pictures' names"},
        concepts=concepts,
        continuous=continuous,
        group=group,
        domain=domain,
        missing=missing,
        drop_missing=drop_missing,
    )
    names = file_names(table, column)[labelling.rows]
    about = {"name": "folder", "folder": root.resolve().name}
    return of_files(root, names, labelling, about, pixel_max)


def from_images(
    images: Sequence[Any], labels: Any, *, pixel_max: int | None = None, **uses: Any
) -> ImageSet:
    """PIL images or channels-last arrays, with a label table row for row.

    `pixel_max` and `uses` are the options of `folder` from `concepts` on.

    >>> from_images(np.zeros((4, 8, 8), np.uint8), {"animal": ["cat", "dog", "cat", "dog"]})
    <ImageSet images: 4 rows of animal>
    """
    table = read_label_table(labels)
    if len(table.frame) != len(images):
        raise InputError(
            f"There are {len(images):,} images, but {len(table.frame):,} rows of labels. "
            "Give one row for each image."
        )
    labelling = label(table, **uses)
    rows = labelling.rows
    used = (images[int(row)] for row in rows)
    if pixel_max is None:
        pictures.check_range(map(pictures.sixteen_bit_peak, used))
    else:
        pixel_max = _given_white(pixel_max, applies=not all(map(pictures.has_eight_bits, used)))
    source = drawn(lambda row: pictures.as_picture(images[int(row)], pixel_max))
    converted = (load() for load in source(rows))
    stamps = [stamp(repr(picture.size).encode() + picture.tobytes()) for picture in converted]
    return ImageSet(
        labels=labelling.labels,
        row_ids=rows,
        about={"name": "images"},
        source=source,
        keys=rows,
        stamps=np.array(stamps, "S16"),
        domain=labelling.domain,
        groups=labelling.groups,
        others=labelling.others,
    )


def label_table(root: Path, labels: object) -> Table:
    """The labels of a folder of pictures: those given, or else the folder's only table."""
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
    return read_label_table(labels)


def file_names(table: Table, column: str) -> np.ndarray:
    """A column's entries as paths. Unlike labels, two that differ in case stay apart."""
    names = _texts(table.frame[column])
    empty = (names == "").to_numpy()
    if empty.any():
        place = table.place(int(empty.argmax()), column)
        raise InputError(f"{place}: the file name is empty. Fill it in, or remove the row.")
    return names.str.replace("\\", "/").to_numpy(str)


def of_files(
    root: Path,
    names: np.ndarray,
    labelling: Labelling,
    about: dict[str, Any],
    pixel_max: int | None = None,
) -> ImageSet:
    """Make a set of these files. Each is looked for, and its header read, before work starts."""
    missing = [name for name in names if not os.path.isfile(root / name)]  # noqa: PTH113
    if missing:
        raise InputError(
            f"{len(missing):,} of {len(names):,} pictures are missing from {root}: "
            f"{listing(missing)}. Names are relative to that folder. Mend them, or remove their "
            "rows from the label table."
        )
    stamps = []
    newest = 0
    deep = []
    for name in names:
        with pictures.opened(root / name) as image:
            status = (root / name).stat()
            if not pictures.has_eight_bits(image):
                deep.append(root / name)
        stamps.append(stamp(ascii((str(name), status.st_size, status.st_mtime_ns)).encode()))
        newest = max(newest, status.st_mtime_ns)

    origin: dict[str, Any] = {"path": str(root.resolve()), "modified": newest}
    if pixel_max is None:
        pictures.check_range(map(_peak_of_file, deep))
    else:
        pixel_max = _given_white(pixel_max, applies=bool(deep))
        origin["pixel_max"] = pixel_max
        # The whole range gives the pictures that no option gives, so stored work stays valid.
        if pixel_max != pictures.SIXTEEN_BITS:
            about = about | {"pixel_max": pixel_max}
    return ImageSet(
        labels=labelling.labels,
        row_ids=names,
        about=about,
        source=drawn(lambda name: pictures.read_picture(root / name, pixel_max)),
        keys=names,
        stamps=np.array(stamps, "S16"),
        domain=labelling.domain,
        groups=labelling.groups,
        others=labelling.others,
        origin=origin,
    )


def _given_white(pixel_max: int, *, applies: bool) -> int:
    if not applies:
        raise InputError("--pixel-max does not apply to pictures of 8 bits. Leave it out.")
    return whole(pixel_max, "pixel-max", 1)


def _peak_of_file(path: Path) -> int | None:
    with pictures.opened(path) as image:
        return pictures.sixteen_bit_peak(image)


def _file_column(table: Table, named: str | None) -> str:
    if named is not None:
        return resolve_name(named, list(table.frame.columns), table.source)
    found = [str(name) for name, column in table.frame.items() if _names_pictures(column)]
    if len(found) != 1:
        held = f"several columns ({listing(found)})" if found else "no column"
        raise InputError(
            f"{table.source} has {held} of names such as cat.png. Name one with --file-column."
        )
    return found[0]


def _names_pictures(column: pd.Series) -> bool:
    sample = _texts(column.head(100))
    matches = sum(_PICTURE_NAME.search(text) is not None for text in sample)
    return 2 * matches > len(sample)


def _texts(column: pd.Series) -> pd.Series:
    return column.astype(object).map(str, na_action="ignore").fillna("").astype(str).str.strip()
