"""dSprites, MPI3D and 3D Shapes from their publishers' files, with the papers' subsets."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from compjax.datasets.image_set import ImageSet, Loader, Source, concept, grid_codes
from compjax.datasets.packed import file_identity, hdf5_rows, npz_rows
from compjax.datasets.pictures import as_picture
from compjax.datasets.sprites import COLORS
from compjax.inputs.formats.arrays import StoredArray, open_npz
from compjax.inputs.formats.containers import hdf5_file
from compjax.inputs.formats.reading import identify
from compjax.messages import InputError, check_known, listing

PROBE_ROWS = 20_000
_THINNED_VALUES = 10
_DSPRITES = ("color", "shape", "scale", "orientation", "x", "y")
_DSPRITES_SHAPES = ("square", "ellipse", "heart")
# Orientation 39 is a full turn, and so repeats 0.
_DSPRITES_PERIOD = 39
_MPI3D = ("color", "shape", "size", "camera", "background", "horizontal", "vertical")
_MPI3D_COUNTS = {math.prod(c): c for c in ((6, 6, 2, 3, 3, 40, 40), (4, 4, 2, 3, 3, 40, 40))}
_HUES = ("floor_hue", "wall_hue", "object_hue")
_SHAPES3D = (*_HUES, "scale", "shape", "orientation")
_UNORDERED = ("color", "shape", "background", *_HUES)


def dsprites(path: str | os.PathLike[str], *, subset: str = "all", seed: int = 0) -> ImageSet:
    """Read dSprites from its publisher's .npz.

    `subset` is 'all', 'compositionality' or 'linear-probe'.
    """
    check_known("--subset of dSprites:", subset, among=("all", "compositionality", "linear-probe"))
    path = Path(path)
    arrays = _npz(path, "dSprites", "imgs", "latents_classes")
    codes, images = arrays["latents_classes"].read(), arrays["imgs"].shape
    valid = codes.dtype.kind in "iu" and len(images) == 3 and codes.shape == (images[0], 6)
    if not valid or not 0 <= codes[:, 1].min() <= codes[:, 1].max() < len(_DSPRITES_SHAPES):
        raise _misshapen(path, "dSprites", "imgs (N, 64, 64) and latents_classes (N, 6)")
    labels = _levelled(_DSPRITES, codes).drop(columns="color")
    labels["shape"] = concept(codes[:, 1], _DSPRITES_SHAPES)
    palette = np.array([(255, 255, 255), *COLORS.values()], np.uint8)

    def source(keys: np.ndarray) -> Iterator[Loader]:
        for mask, color in zip(npz_rows(path, "imgs", keys[:, 0]), keys[:, 1], strict=True):
            yield partial(as_picture, (mask[..., None] > 0) * palette[color])

    keys = np.stack([np.arange(len(codes)), np.zeros(len(codes), int)], axis=1)
    full = _image_set("dsprites", path, subset, labels, source, keys)
    if subset == "compositionality":
        below_right_angle = 4 * codes[:, 3] < _DSPRITES_PERIOD
        return _colored(full.take(below_right_angle & _thinned(codes[:, 4:])))
    full = full.take(codes[:, 3] != _DSPRITES_PERIOD)
    return _for_probes(full, seed, {"orientation": _DSPRITES_PERIOD}) if subset != "all" else full


def mpi3d(path: str | os.PathLike[str], *, subset: str = "all", seed: int = 0) -> ImageSet:
    """Read any variant of MPI3D from its .npz.

    `subset` is 'all', 'compositionality' or 'linear-probe'.
    """
    check_known("--subset of MPI3D:", subset, among=("all", "compositionality", "linear-probe"))
    path = Path(path)
    shape = _npz(path, "MPI3D", "images")["images"].shape
    if shape[3:] != (3,) or shape[0] not in _MPI3D_COUNTS:
        # The file has no labels: they follow from a row's place in the full grid.
        raise _misshapen(path, "MPI3D", f"1,036,800 or 460,800 RGB images, not {shape}")
    codes = grid_codes(_MPI3D_COUNTS[shape[0]])
    labels = _levelled(_MPI3D, codes)
    source = _whole_pictures(partial(npz_rows, path, "images"))
    full = _image_set("mpi3d", path, subset, labels, source, np.arange(len(codes)))
    if subset == "compositionality":
        return full.take(_thinned(codes[:, 5:]))
    return _for_probes(full, seed, {}) if subset != "all" else full


def shapes3d(path: str | os.PathLike[str], *, subset: str = "all", seed: int = 0) -> ImageSet:
    """Read 3D Shapes from its publisher's .h5. `subset` is 'all' or 'linear-probe'."""
    check_known("--subset of 3D Shapes:", subset, among=("all", "linear-probe"))
    path = Path(path)
    layout = "an HDF5 file with images (N, 64, 64, 3) and labels (N, 6)"
    if identify(path) != "hdf5":
        raise _misshapen(path, "3D Shapes", layout)
    with hdf5_file(path) as file:
        images, values = file.get("images"), file.get("labels")
        shape: tuple[int, ...] = getattr(images, "shape", ())
        if shape[3:] != (3,) or getattr(values, "shape", ()) != (shape[0], 6):
            raise _misshapen(path, "3D Shapes", layout)
        # The labels are values, such as a hue of 0.3, and not indices.
        labels = _levelled(_SHAPES3D, values[...])
    source = _whole_pictures(partial(hdf5_rows, path, "images"))
    full = _image_set("3dshapes", path, subset, labels, source, np.arange(shape[0]))
    if subset == "all":
        return full
    return _for_probes(full, seed, {name: len(full.concepts[name]) for name in _HUES})


def _npz(path: Path, name: str, *keys: str) -> dict[str, StoredArray]:
    arrays = open_npz(path) if identify(path) == "npz" else {}
    if any(key not in arrays for key in keys):
        raise _misshapen(path, name, f"a .npz with {listing(keys)}")
    return arrays


def _misshapen(path: Path, name: str, layout: str) -> InputError:
    return InputError(f"{path} is not laid out as {name}: that is {layout}. Use the original file.")


def _levelled(names: tuple[str, ...], numbers: np.ndarray) -> pd.DataFrame:
    """A concept for each column, whose values are named by their numbers in the file."""
    labels = {}
    for name, column in zip(names, numbers.T, strict=True):
        levels, codes = np.unique(column, return_inverse=True)
        labels[name] = concept(codes, levels, ordered=name not in _UNORDERED)
    return pd.DataFrame(labels)


def _whole_pictures(read: Any) -> Source:
    return lambda rows: (partial(as_picture, array) for array in read(rows))


def _image_set(
    name: str, path: Path, subset: str, labels: pd.DataFrame, source: Source, keys: np.ndarray
) -> ImageSet:
    about = {"name": name, "subset": subset, **file_identity(path)}
    return ImageSet(labels, np.arange(len(labels)), about, source, keys=keys, stamps=keys)


def _thinned(columns: np.ndarray) -> np.ndarray:
    """The rows in which each column is at one of ten evenly spread values."""
    kept = np.rint(np.linspace(0, columns.max(), _THINNED_VALUES))
    return np.asarray(np.isin(columns, kept).all(axis=1))


def _colored(white: ImageSet) -> ImageSet:
    """Each sprite in every colour. Colour runs fastest, so the file is read once."""
    row, color = np.divmod(np.arange(len(white) * len(COLORS)), len(COLORS))
    repeated = white.take(row)
    repeated.labels.insert(0, "color", pd.Series(concept(color, COLORS)))
    keys = np.stack([repeated.keys[:, 0], 1 + color], axis=1)
    row_ids = repeated.row_ids * len(COLORS) + color
    return replace(repeated, keys=keys, stamps=keys, row_ids=row_ids)


def _for_probes(full: ImageSet, seed: int, periods: dict[str, int]) -> ImageSet:
    """A sample, with ordered factors from 0 to 1, cyclic ones as sine and cosine, and no others."""
    factors: dict[str, np.ndarray] = {}
    for name, values in full.concepts.items():
        index = full.labels[name].cat.codes.to_numpy(float)
        if name in periods:
            angle = 2 * np.pi * index / periods[name]
            factors |= {f"{name}_sin": np.sin(angle), f"{name}_cos": np.cos(angle)}
        elif full.labels[name].cat.ordered and len(values) > 1:
            factors[name] = index / (len(values) - 1)
    return replace(full, labels=pd.DataFrame(factors)).sample(PROBE_ROWS, seed)
