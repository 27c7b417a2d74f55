"""`roles`: one object on top of another. A cat on a person is no person on a cat."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from PIL import Image

from compjax.datasets.image_set import ImageSet, concept, drawn, grid_codes
from compjax.datasets.options import value_counts, whole
from compjax.datasets.pictures import rasterise
from compjax.datasets.role_art import OBJECTS
from compjax.datasets.svg import hsv, placed, rect
from compjax.limits import MAX_DOMAINS

_CANVAS = 224
_MARGIN = 16


def roles(
    *,
    values: Mapping[str, int] | str | None = None,
    repeats: int = 20,
    seed: int = 0,
    render_size: int = 224,
) -> ImageSet:
    """The full grid of top and bottom, with `repeats` pictures a cell.

    `values` sets how many objects each role has, up to 8. Place, sizes and background vary with
    the repeat, and each cell has the same variations, so they say nothing of the objects. The
    repeat is the domain, or the group where there are too many for that, so that an analysis does
    not take its effect for noise.

    >>> roles(values={"top": 3, "bottom": 3}, repeats=2)
    <ImageSet roles: 18 rows of top, bottom>
    """
    counts = value_counts(values, dict.fromkeys(("top", "bottom"), (len(OBJECTS), len(OBJECTS))))
    repeats = whole(repeats, "repeats", 1, 30_000)
    size, names = whole(render_size, "render-size", 56, 2048), list(OBJECTS)
    variations = np.random.default_rng(whole(seed, "seed", 0)).random((repeats, 6))
    codes = grid_codes([*counts.values(), repeats])
    return ImageSet(
        pd.DataFrame({r: concept(codes[:, i], names[: counts[r]]) for i, r in enumerate(counts)}),
        np.arange(len(codes)),
        {"name": "roles", "seed": int(seed), "render_size": size},
        drawn(lambda key: _draw(names[key[0]], names[key[1]], variations[key[2]], size)),
        keys=codes,
        stamps=codes,
        domain=concept(codes[:, 2], range(repeats)) if 1 < repeats <= MAX_DOMAINS else None,
        groups=codes[:, 2] if repeats > MAX_DOMAINS else None,
        prompts={
            "top": "a picture of a {} on top of something",
            "bottom": "a picture of something on top of a {}",
        },
    )


def _draw(top: str, bottom: str, variation: np.ndarray, size: int) -> Image.Image:
    upper, lower = 0.65 + 0.25 * variation[:2]
    across, down, lean, hue = variation[2:]
    x = 78 + 68 * across
    room = _CANVAS - 2 * _MARGIN - 100 * (upper + lower)
    ground = _CANVAS - _MARGIN - down * room
    parts = (
        rect(0, 0, _CANVAS, _CANVAS, hsv(hue, 0.1, 0.93)),
        rect(0, ground - 2, _CANVAS, _CANVAS, hsv(hue, 0.12, 0.75)),
        placed(x, ground, OBJECTS[bottom], scale=lower),
        placed(x + 8 * (lean - 0.5), ground - 97 * lower, OBJECTS[top], scale=upper),
    )
    return rasterise("".join(parts), _CANVAS, size)
