"""A data set by its name or path, as the command line gives it."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compjax.datasets.faces import faces
from compjax.datasets.image_set import ImageSet
from compjax.datasets.own import folder
from compjax.datasets.public_folders import celeba, pug_animals
from compjax.datasets.public_grids import dsprites, mpi3d, shapes3d
from compjax.datasets.roles import roles
from compjax.datasets.sprites import sprites
from compjax.datasets.svg_world import svg_world
from compjax.messages import InputError, listing, unknown

_BY_NAME: dict[str, Callable[..., ImageSet]] = {
    "sprites": sprites,
    "svg-world": svg_world,
    "faces": faces,
    "roles": roles,
    "dsprites": dsprites,
    "mpi3d": mpi3d,
    "3dshapes": shapes3d,
    "pug-animals": pug_animals,
    "celeba": celeba,
}


def load(
    dataset: str | os.PathLike[str], *, max_rows: int | None = None, seed: int = 0, **options: Any
) -> ImageSet:
    """A data set's name, or a folder of pictures, with the options of its own function.

    >>> load("sprites", values="x=2,y=2", max_rows=500)
    <ImageSet sprites: 500 rows of color, shape, size, rotation, x, y>
    """
    name = os.fspath(dataset)
    if isinstance(dataset, str) and name in _BY_NAME:
        make = _BY_NAME[name]
    elif Path(name).is_dir() and "path" not in options:
        make, options = folder, options | {"path": name}
    elif Path(name).exists():
        raise InputError(
            f"Say what {name} is: `dsprites --path FILE`, and likewise mpi3d or 3dshapes. For "
            "pictures of your own, name their folder alone, and a table with --labels."
        )
    else:
        raise unknown("data set or folder", name, _BY_NAME)
    accepted = inspect.signature(make).parameters
    if stray := [option for option in options if option not in accepted]:
        raise InputError(
            f"{_flag(stray[0])} does not apply to {name}, which takes "
            f"{listing(map(_flag, accepted), 12)}."
        )
    if "path" in accepted and "path" not in options:
        raise InputError(f"{name} is read from your own copy. Say where that is with --path.")
    images = make(**options, **({"seed": seed} if "seed" in accepted else {}))
    return images if max_rows is None else images.sample(max_rows, seed)


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")
