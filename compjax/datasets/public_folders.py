"""PUG: Animals and CelebA from their publishers' folders, with the papers' subsets."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from compjax.datasets.image_set import ImageSet, concept
from compjax.datasets.labelling import Labelling, label
from compjax.datasets.options import whole
from compjax.datasets.own import file_names, label_table, of_files
from compjax.datasets.public_grids import PROBE_ROWS
from compjax.inputs.formats.reading import identify, reading
from compjax.inputs.formats.text import read_text
from compjax.messages import InputError, check_known, listing
from compjax.seeds import Stream, generator

_PUG_COLUMNS = {
    "world_name": "world",
    "character_name": "character",
    "character_scale": "scale",
    "character_texture": "texture",
    "camera_yaw": "yaw",
}
_PUG_SCALES = {"0.7": "small", "1": "medium-sized", "1.3": "large"}
_CELEBA_TRAINING_IMAGES = 162_770


def pug_animals(
    path: str | os.PathLike[str], *, labels: Any = None, subset: str = "all"
) -> ImageSet:
    """Read PUG: Animals from the folder of its characters' folders.

    `subset` is 'all' or 'compositionality'.
    """
    check_known("--subset of PUG: Animals:", subset, among=("all", "compositionality"))
    root = Path(path)
    table = label_table(root, labels)
    if absent := [name for name in ("filename", *_PUG_COLUMNS) if name not in table.frame]:
        raise InputError(
            f"{table.source} lacks the columns {listing(absent)} of PUG: Animals. Rename its "
            "columns, or embed the folder as one of your own."
        )
    labelling = label(table, concepts=list(_PUG_COLUMNS), missing="")
    frame = labelling.labels.rename(columns=_PUG_COLUMNS)
    folders = np.char.add(file_names(table, "character_name"), "/")
    names = np.char.add(folders, file_names(table, "filename"))
    if subset == "compositionality":
        kept = (
            (frame.pop("yaw") == "0")
            & (frame["texture"].str.casefold() != "default")
            & (frame["character"].str.casefold() != "goldfish")
        ).to_numpy()
        frame, names = frame[kept], names[kept]
    pictures = _of_files(root, names, frame, {"name": "pug-animals", "subset": subset})
    values = pictures.concepts
    prompts: dict[str, Any] = {
        name: {"template": template, "names": {value: _words(value) for value in values[name]}}
        for name, template in (
            ("world", "A picture of a {}"),
            ("character", "A picture of a {}"),
            ("texture", "A picture of an object in {} texture"),
        )
    }
    if set(values["scale"]) <= set(_PUG_SCALES):
        sizes = {value: _PUG_SCALES[value] for value in values["scale"]}
        prompts["scale"] = {"template": "A picture of a {} object", "names": sizes}
    return replace(pictures, prompts=prompts)


def celeba(
    path: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str] | None = None,
    subset: str = "all",
    seed: int = 0,
) -> ImageSet:
    """Read CelebA from the folder with list_attr_celeba.txt or .csv.

    `subset` is 'all' or 'linear-probe'.
    """
    check_known("--subset of CelebA:", subset, among=("all", "linear-probe"))
    root = Path(path)
    listed = Path(labels) if labels else celeba_attributes(root)
    if listed is None:
        raise InputError(f"{root} holds no list_attr_celeba.txt. Name that file with --labels.")
    names, frame = _read_attributes(listed)
    if subset == "linear-probe":
        # The official training split is the pictures with the lowest numbers.
        numbers = pd.to_numeric(pd.Series([Path(name).stem for name in names]), errors="coerce")
        training = np.flatnonzero(numbers <= _CELEBA_TRAINING_IMAGES)
        random = generator(whole(seed, "seed", 0), Stream.ROW_SAMPLE)
        rows = np.sort(random.permutation(training)[:PROBE_ROWS])
        frame, names = frame.iloc[rows], names[rows]
    aligned = "img_align_celeba"
    places = (root / aligned / aligned, root / aligned, root / "Img" / aligned)
    folder = next((place for place in places if place.is_dir()), root)
    return _of_files(folder, names, frame, {"name": "celeba", "subset": subset})


def celeba_attributes(root: Path) -> Path | None:
    places = (
        root / inner / f"list_attr_celeba.{s}" for inner in ("", "Anno") for s in ("txt", "csv")
    )
    return next((place for place in places if place.is_file()), None)


def _read_attributes(path: Path) -> tuple[np.ndarray, pd.DataFrame]:
    names, present = [], []
    header: list[str] = []
    if identify(path) != "text":
        raise InputError(f"{path} is not CelebA's attribute list. Name the original .txt or .csv.")
    with reading(path, "CelebA's attribute list"):
        for number, line in enumerate(read_text(path).splitlines(), start=1):
            cells = line.replace(",", " ").split()
            if not header:
                # The count on the first line is wrong in subsets, so it is passed over.
                header = [cell for cell in cells if cell != "image_id"] if len(cells) > 1 else []
            elif cells:
                if len(cells) != len(header) + 1 or not {"1", "-1"}.issuperset(cells[1:]):
                    raise InputError(
                        f"{path}, line {number}: it needs a file name and {len(header)} values "
                        "of 1 or -1. Mend or remove it."
                    )
                names.append(cells[0])
                present.append(bytes(cell == "1" for cell in cells[1:]))
    if not names:
        raise InputError(f"{path} lists no pictures. Fetch CelebA's attribute list again.")
    codes = np.frombuffer(b"".join(present), np.int8).reshape(len(names), len(header))
    columns = {name: concept(c, ("no", "yes")) for name, c in zip(header, codes.T, strict=True)}
    return np.array(names, str), pd.DataFrame(columns)


def _of_files(root: Path, names: np.ndarray, frame: pd.DataFrame, about: dict) -> ImageSet:
    rows = np.arange(len(names))
    return of_files(root, names, Labelling(rows, frame, None, None), about).take(rows)


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()
