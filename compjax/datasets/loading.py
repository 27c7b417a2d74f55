"""A data set by its name or path, as the command line gives it."""

import inspect
import json
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from compjax.datasets import public_grids
from compjax.datasets.faces import faces
from compjax.datasets.own import folder
from compjax.datasets.public_folders import celeba, pug_animals
from compjax.datasets.roles import roles as _roles
from compjax.datasets.row_set import RowSet
from compjax.datasets.sprites import sprites as _sprites
from compjax.datasets.svg_world import svg_world
from compjax.datasets.text_grid import text_grid as _text_grid
from compjax.datasets.text_set import texts as _texts
from compjax.inputs.formats.table import is_table
from compjax.messages import InputError, listing, unknown
from compjax.options import flag_of

_Options = ParamSpec("_Options")
_Rows = TypeVar("_Rows", bound=RowSet)
REMAKERS: dict[str, Callable[..., RowSet]] = {}
"""The functions that an `origin` may name."""


def _findable(make: Callable[_Options, _Rows]) -> Callable[_Options, _Rows]:
    """Let the set's `origin` record the call, unless its arguments are data in memory."""
    REMAKERS[make.__name__] = make

    @wraps(make)
    def recorded(*arguments: _Options.args, **keywords: _Options.kwargs) -> _Rows:
        rows = make(*arguments, **keywords)
        options = inspect.signature(make).bind(*arguments, **keywords).arguments
        origin = {"function": make.__name__, "fingerprint": rows.fingerprint(), "options": ""}
        for name in ("path", "table", "grid"):
            if isinstance(options.get(name), str | os.PathLike):
                origin["path"] = str(Path(options.pop(name)).resolve())
        if "table" in options:
            return rows
        try:
            # As text: the order of a grid's concepts must outlast any sorting of keys.
            origin["options"] = json.dumps(options)
        except TypeError:
            return rows
        return replace(rows, origin=origin)

    return recorded


sprites = _findable(_sprites)
roles = _findable(_roles)
texts = _findable(_texts)
text_grid = _findable(_text_grid)
dsprites = _findable(public_grids.dsprites)
mpi3d = _findable(public_grids.mpi3d)
shapes3d = _findable(public_grids.shapes3d)
_BY_NAME: dict[str, Callable[..., RowSet]] = {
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


def load(dataset: Any, *, max_rows: int | None = None, seed: int = 0, **options: Any) -> Any:
    """An `ImageSet` by its name or folder, or a `TextSet` from a table or a .toml grid.

    The options are those of the data set's own function.

    >>> load("sprites", values="x=2,y=2", max_rows=500)
    <ImageSet sprites: 500 rows of color, shape, size, rotation, x, y>
    """
    if isinstance(dataset, str) and dataset in _BY_NAME:
        name = dataset
        make = _BY_NAME[name]
    elif is_table(dataset):
        name = "a table of texts"
        make = partial(texts, dataset)
    else:
        name = os.fspath(dataset)
        make = partial(_reader_of(name, options), dataset)

    accepted = list(inspect.signature(make).parameters)
    for option in options:
        if option not in accepted:
            raise InputError(
                f"{flag_of(option)} does not apply to {name}, which takes "
                f"{listing(map(flag_of, accepted), 12)}."
            )
    if "path" in accepted and "path" not in options:
        raise InputError(f"{name} is read from your own copy. Say where that is with --path.")

    # Of a public data set, only this subset is a sample.
    is_whole = "subset" in accepted and options.get("subset") != "linear-probe"
    is_random = max_rows is not None or ("seed" in accepted and not is_whole)
    if seed != 0 and not is_random:
        raise InputError(
            f"--seed does not apply to {name}: nothing in it is drawn at random, unless --max-rows "
            "takes a sample. Leave it out. For a model with random weights, use --random-init."
        )
    if "seed" in accepted:
        options["seed"] = seed
    rows = make(**options)
    return rows if max_rows is None else rows.sample(max_rows, seed)


def _reader_of(name: str, options: Collection[str]) -> Callable[..., RowSet]:
    """The function that reads the user's own folder or file."""
    path = Path(name)
    if not path.exists():
        raise unknown("data set, folder or file", name, _BY_NAME)
    if "path" in options or path.suffix.lower() in (".npz", ".h5"):
        raise InputError(
            f"Say what {name} is: `dsprites --path FILE`, and likewise mpi3d or 3dshapes. For "
            "pictures of your own, name their folder alone, and a table with --labels."
        )
    if path.is_dir():
        return folder
    return text_grid if path.suffix.lower() == ".toml" else texts
