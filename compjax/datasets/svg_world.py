"""`svg-world`: four people and two animals in lanes, each scene drawn in two styles."""

import numpy as np
import pandas as pd
from PIL import Image

from compjax import limits
from compjax.datasets.image_set import ImageSet, concept, drawn
from compjax.datasets.options import whole
from compjax.datasets.pictures import rasterise
from compjax.datasets.svg import placed
from compjax.datasets.world_art import CANVAS, STYLES, backdrop, person

# For each figure's feet: the lane's near left corner, its width and its depth. No figure hides
# another, and all stay within the centre crop of DINOv2.
_LANES = {
    "person0": (40, 126, 26, 16),
    "person1": (74, 140, 26, 32),
    "person2": (108, 140, 26, 32),
    "person3": (149, 126, 26, 16),
    "animal0": (26, 207, 56, 32),
    "animal1": (134, 207, 50, 32),
}
_PEOPLE = 4
# The view is oblique: a step away moves a figure up, and this much of it to the right.
_SLANT = 0.4


def svg_world(*, scenes: int = 10_000, seed: int = 0, render_size: int = 224) -> ImageSet:
    """Two rows a scene: all in the island style, then all in the desert style.

    The 12 continuous labels, from 0 to 1, are each figure's x and depth within its lane. Each
    person's facing and skin vary too, unlabelled. More scenes extend the same sequence.

    >>> len(svg_world(scenes=50))
    100
    """
    scenes = whole(scenes, "scenes", 1, limits.MAX_ROWS // len(STYLES))
    size, styles = whole(render_size, "render-size", 56, 2048), list(STYLES)
    random = np.random.default_rng(whole(seed, "seed", 0))
    latents = random.random((scenes, len(_LANES) + _PEOPLE, 2))
    style, scene = np.divmod(np.arange(len(styles) * scenes), scenes)
    names = [f"{figure}_{axis}" for figure in _LANES for axis in ("x", "depth")]
    keys = np.stack([style, scene], axis=1)
    return ImageSet(
        pd.DataFrame(latents[scene, : len(_LANES)].reshape(len(scene), -1), columns=names),
        scene,
        {"name": "svg-world", "seed": int(seed), "render_size": size},
        drawn(lambda key: _draw(styles[key[0]], latents[key[1]], size)),
        keys=keys,
        stamps=keys,
        domain=concept(style, styles),
    )


def _draw(name: str, latents: np.ndarray, size: int) -> Image.Image:
    style, (places, looks) = STYLES[name], np.split(latents, [len(_LANES)])
    people = [person(shirt, *look) for shirt, look in zip(style.shirts, looks, strict=True)]
    figures = [
        placed(left + x * width + _SLANT * away * depth, near - away * depth, figure)
        for (left, near, width, depth), (x, away), figure in zip(
            _LANES.values(), places, [*people, *style.animals], strict=True
        )
    ]
    far_first = np.argsort(-places[:, 1])
    return rasterise(backdrop(name) + "".join(figures[i] for i in far_first), CANVAS, size)
