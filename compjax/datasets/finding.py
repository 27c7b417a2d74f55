"""The pictures or texts behind rows of an embeddings file, if they are still as they were."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from compjax.datasets.loading import REMAKERS
from compjax.datasets.pictures import read_picture
from compjax.datasets.row_set import RowSet
from compjax.datasets.text_set import Passage
from compjax.inputs import labels
from compjax.inputs.formats.arrays import open_npz

log = logging.getLogger(__name__)
Original = Image.Image | Passage


def origin_for(rows: RowSet, file: Path) -> dict[str, Any]:
    """The rows' origin, with a path from the embeddings file, so that the two can move together."""
    origin = dict(rows.origin)
    if "path" in origin:
        with suppress(ValueError):  # On Windows, no such path leads to another drive.
            origin["path"] = Path(os.path.relpath(origin["path"], file.resolve().parent)).as_posix()
    return origin


def find(file: Path, provenance: Any, positions: list[int], side: int) -> dict[int, Original]:
    """Find the pictures or texts at these positions of a file, or none if anything has changed.

    The file must still have this provenance. Pictures are shrunk to fit into `side`.
    """
    if not positions or not isinstance(provenance, dict) or "origin" not in provenance:
        return {}
    try:
        arrays = open_npz(file)
        origin = provenance["origin"]
        if json.loads(arrays["provenance"].read().item())["key"] != provenance["key"]:
            return {}
        ids = arrays["row_ids"].read()[positions]
        path = [file.resolve().parent / origin["path"]] if "path" in origin else []
        if "modified" in origin:
            originals = _files(path[0], ids, origin["modified"], origin.get("pixel_max"))
        else:
            domains = None
            if "domain" in arrays:
                domains = arrays["domain_names"].read()[arrays["domain"].read()[positions]]
            with _unlogged():
                rows = REMAKERS[origin["function"]](*path, **json.loads(origin["options"]))
            if rows.fingerprint() != origin["fingerprint"]:
                return {}
            originals = _rows(rows, ids, domains)
        return {positions[index]: _small(original, side) for index, original in originals}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        # The file says where to look, and anyone may have written or moved it.
        log.debug("The inputs of %s were not found: %s", file, error)
        return {}


def _files(
    folder: Path, names: np.ndarray, newest: int, pixel_max: int | None
) -> Iterator[tuple[int, Original]]:
    for index, name in enumerate(names):
        path = folder / str(name)
        if path.is_file() and path.stat().st_mtime_ns <= newest:
            yield index, read_picture(path, pixel_max)


def _rows(
    rows: RowSet, ids: np.ndarray, domains: np.ndarray | None
) -> Iterator[tuple[int, Original]]:
    places = []
    for index, row_id in enumerate(ids):
        same = np.flatnonzero(rows.row_ids == row_id)
        if len(same) > 1 and domains is not None and rows.domain is not None:
            same = same[np.asarray(rows.domain[same]) == domains[index]]
        places.append(same.item())
    order = np.argsort(places)  # A packed file is read forwards.
    loaders = rows.source(rows.keys[np.array(places)[order]])
    return ((index, load()) for index, load in zip(order.tolist(), loaders, strict=True))


def _small(original: Original, side: int) -> Original:
    if isinstance(original, Image.Image):
        original.thumbnail((side, side))
    return original


@contextmanager
def _unlogged() -> Iterator[None]:
    """What there is to say of the label table was said when it was embedded."""
    was_disabled = labels.log.disabled
    labels.log.disabled = True
    try:
        yield
    finally:
        labels.log.disabled = was_disabled
