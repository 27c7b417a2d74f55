"""From a model's name and options to an encoder."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compjax.datasets.options import items, whole
from compjax.encoders.encoder import Encoder, Function, Pixels
from compjax.messages import InputError, unknown

Model = str | os.PathLike[str] | Callable[[np.ndarray], Any]
_DTYPES = ("float32", "bfloat16")
_LARGEST_SIZE = 2048


def load(
    model: Model,
    *,
    layer: int | str | Sequence[int] | None = None,
    pool: str | Sequence[str] | None = None,
    size: int | None = None,
    crop: bool = True,
    dtype: str = "float32",
    random_init: int | None = None,
    revision: str | None = None,
    batch_size: int | None = None,
) -> Encoder:
    """An encoder from a hub name, a local folder, 'pixels', or a function.

    Args:
        model: A function takes uint8 (batch, height, width, 3) and returns (batch, width).
        layer: Blocks to read after: one, several or 'all'. Default: the last, which is also -1.
        pool: One or more of 'cls', 'mean' and 'projected'. Default: 'cls'; for SigLIP, 'projected'.
        size: The input's side in pixels. Default: the checkpoint's; for 'pixels', 32.
        crop: False resizes the whole picture where the checkpoint would crop its centre.
        dtype: 'bfloat16' multiplies matrices in that type. Features are float32 either way.
        random_init: A seed. The architecture gets random weights, and none are downloaded.
        revision: A branch, tag or commit on the hub. For a function, your own name for its version.
        batch_size: Pictures a call. Default: chosen for the device.

    >>> white = np.full((64, 64, 3), 255, np.uint8)
    >>> load("pixels", size=1).features([white])
    {(0, 'pixels'): array([[1., 1., 1.]], dtype=float32)}
    """
    if dtype not in _DTYPES:
        raise unknown("--dtype", str(dtype), _DTYPES)
    size = None if size is None else whole(size, "size", 1, _LARGEST_SIZE)
    encoder: Encoder
    if callable(model) or model == "pixels":
        for_towers = {
            "layer": layer,
            "pool": pool,
            "random-init": random_init,
            "dtype": None if dtype == "float32" else dtype,
            "revision": None if callable(model) else revision,
        }
        if given := [name for name, value in for_towers.items() if value is not None]:
            kind = "a function" if callable(model) else "pixels"
            raise InputError(f"--{given[0]} does not apply to {kind}. Leave it out.")
        encoder = Function(model, size, revision) if callable(model) else Pixels(size or 32)
    else:
        # Flax and the hub's client take a second to import, and only towers need them.
        from compjax.encoders.hub import ModelFiles
        from compjax.encoders.transformer import Transformer

        layers = _layers(layer)
        seed = None if random_init is None else whole(random_init, "random-init", 0)
        encoder = Transformer(
            ModelFiles(os.fspath(model), revision),
            layers=layers,
            pools=items(pool),
            size=size,
            crop=crop,
            dtype=dtype,
            random_init=seed,
        )
    if batch_size is not None:
        encoder.batch_size = whole(batch_size, "batch-size", 1, 65_536)
    return encoder


def _layers(layer: Any) -> list[int] | None:
    """None stands for all."""
    named = items(layer) or ["-1"]
    try:
        return None if named == ["all"] else [int(text) for text in named]
    except ValueError:
        raise InputError(
            f"--layer takes whole numbers, such as 6,12, or 'all', not {','.join(named)!r}."
        ) from None
