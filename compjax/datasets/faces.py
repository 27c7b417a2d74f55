"""`faces`: one cartoon face on white, with continuous position, size and looks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from compjax import limits
from compjax.datasets.image_set import ImageSet, drawn
from compjax.datasets.options import whole
from compjax.datasets.pictures import rasterise
from compjax.datasets.svg import disc, hsv, line, placed, rect
from compjax.messages import InputError, check_known

_CANVAS = 224
# What 0 and 1 stand for. Place and radius are in canvas units, and independent of each other;
# the other lengths are hundredths of the radius.
_RANGES = {
    "x": (70, 154),
    "y": (70, 154),
    "size": (30, 54),
    "eye_size": (7, 16),
    "eye_spacing": (24, 46),
    "eye_height": (15, 38),
    "mouth_width": (40, 80),
    "mouth_drop": (25, 46),
    "smile": (-30, 30),
    "skin_hue": (0, 0.85),
    "skin_saturation": (0.4, 1),
    "skin_value": (0.7, 1),
    "eye_hue": (0, 0.85),
    "eye_saturation": (0.5, 1),
    "eye_value": (0.2, 0.55),
}


def faces(
    *,
    scenes: int | None = None,
    seed: int = 0,
    factors: Mapping[str, Any] | None = None,
    others: float | None = None,
    render_size: int = 224,
) -> ImageSet:
    """Faces with 15 continuous labels from 0 to 1, the first three being x, y and size.

    `factors` fixes some, each to a number or to one number a face. The rest are uniform at random,
    or all equal to `others`. A factor fixed to a single number is no column. `scenes` defaults to
    the length of the given factors, or else to 10,000.

    >>> faces(factors={"x": [0, 0.5, 1], "size": [1, 0.5, 0]}, others=0.5)
    <ImageSet faces: 3 rows of x, size>
    """
    fixed: dict[str, Any] = {} if others is None else dict.fromkeys(_RANGES, others)
    fixed |= factors or {}
    if scenes is None:
        scenes = max((len(given) for given in fixed.values() if np.ndim(given)), default=10_000)
    scenes = whole(scenes, "scenes", 1, limits.MAX_ROWS)
    size = whole(render_size, "render-size", 56, 2048)
    random = np.random.default_rng(whole(seed, "seed", 0))
    labels = pd.DataFrame(random.random((scenes, len(_RANGES))), columns=list(_RANGES))
    for name, given in fixed.items():
        labels[name] = _checked(name, given, scenes)
    latents = labels.to_numpy()
    return ImageSet(
        labels.drop(columns=[name for name, given in fixed.items() if not np.ndim(given)]),
        np.arange(scenes),
        {"name": "faces", "seed": int(seed), "render_size": size},
        drawn(lambda row: _draw(row, size)),
        keys=latents,
        stamps=latents,
    )


def _checked(name: str, given: Any, scenes: int) -> np.ndarray:
    check_known("factor of faces:", name, among=_RANGES)
    numbers = np.asarray(given)
    numeric = numbers.dtype.kind in "fiu" and numbers.shape in ((), (scenes,))
    if not numeric or not 0 <= numbers.min() <= numbers.max() <= 1:
        raise InputError(
            f"The factor {name!r} needs one number from 0 to 1, or {scenes:,} of them."
        )
    return np.broadcast_to(numbers.astype(float), scenes)


def _draw(latents: np.ndarray, size: int) -> Image.Image:
    low, high = np.array(list(_RANGES.values())).T
    x, y, radius, eye, apart, up, mouth, down, smile, *colors = low + latents * (high - low)
    face = placed(
        x,
        y,
        disc(0, 0, 100, "#222"),
        disc(0, 0, 96, hsv(*colors[:3])),
        *(disc(side * apart, -up, eye, hsv(*colors[3:])) for side in (-1, 1)),
        line(f"M{-mouth / 2:.3f} {down:.3f}q{mouth / 2:.3f} {smile:.3f} {mouth:.3f} 0", "#222", 5),
        scale=radius / 100,
    )
    return rasterise(rect(0, 0, _CANVAS, _CANVAS, "#fff") + face, _CANVAS, size)
