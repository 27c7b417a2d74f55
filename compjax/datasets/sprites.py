"""`sprites`: one coloured polygon on black, for every cell of a grid."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from compjax import limits
from compjax.datasets.image_set import ImageSet, concept, drawn, grid_codes
from compjax.datasets.options import value_counts, whole

COLORS = {
    "red": (230, 40, 40),
    "green": (40, 200, 60),
    "blue": (60, 90, 240),
    "yellow": (240, 220, 40),
    "purple": (170, 60, 220),
    "white": (240, 240, 240),
    "orange": (250, 140, 20),
    "cyan": (40, 220, 230),
    "pink": (250, 150, 190),
    "brown": (140, 85, 40),
}
_CANVAS = 112
_SUPERSAMPLING = 4


def _ring(radii: list[float], start: float) -> np.ndarray:
    angles = [math.radians(start + corner * 360 / len(radii)) for corner in range(len(radii))]
    return np.array(radii)[:, None] * [(math.cos(angle), math.sin(angle)) for angle in angles]


def _mirrored(right_half: list[tuple[float, float]]) -> np.ndarray:
    return np.array([*right_half, *((-x, y) for x, y in reversed(right_half))])


# Outlines of radius 1. The bundled embeddings depend on every digit of the first three.
_SHAPES = {
    "triangle": _ring([1] * 3, -90),
    "square": _ring([1] * 4, 45),
    "cross": _mirrored([(0.33, -1), (0.33, -0.33), (1, -0.33), (1, 0.33), (0.33, 0.33), (0.33, 1)]),
    "star": _ring([1, 0.45] * 5, -90),
    "arrow": _mirrored([(0, -1), (0.8, 0), (0.3, 0), (0.3, 0.95)]),
    "hourglass": _mirrored([(0.6, -0.8), (0.1, 0), (0.6, 0.8)]),
}
# The default count, and the largest.
_COUNTS = {
    "color": (6, len(COLORS)),
    "shape": (3, len(_SHAPES)),
    "size": (4, 10),
    "rotation": (3, 12),
    "x": (5, 32),
    "y": (5, 32),
}
# The star repeats soonest, so no two rotations below this look alike.
_SMALLEST_SYMMETRY = 72


def sprites(*, values: Mapping[str, int] | str | None = None, render_size: int = 224) -> ImageSet:
    """The full grid of color, shape, size, rotation, x and y, with no two cells alike.

    `values` sets how many each concept has; one with a single value is no column. Size (the
    radius), x and y are in 112ths of the picture's side, and rotation is in degrees, clockwise.

    >>> sprites(values={"color": 2, "rotation": 1})
    <ImageSet sprites: 600 rows of color, shape, size, x, y>
    """
    counts = value_counts(values, _COUNTS)
    size = whole(render_size, "render-size", 56, 2048)
    cells = math.prod(counts.values())
    limits.check_limit(cells, limits.MAX_ROWS, "Sprites", "Give smaller counts to --values.")
    turns = counts["rotation"]
    levels: dict[str, list] = {
        "color": list(COLORS)[: counts["color"]],
        "shape": list(_SHAPES)[: counts["shape"]],
        "size": _spread(9, 15, counts["size"]),
        "rotation": [turn * min(15, _SMALLEST_SYMMETRY // turns) for turn in range(turns)],
        "x": _spread(22, 90, counts["x"]),
        "y": _spread(22, 90, counts["y"]),
    }
    codes = grid_codes(list(counts.values()))

    def draw(row: int) -> Image.Image:
        color, shape, radius, angle, x, y = (
            level[code] for level, code in zip(levels.values(), codes[row], strict=True)
        )
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        # Pillow truncates corners, so their last bits count: no matrix product, whose rounding
        # differs between machines.
        across, down = _SHAPES[shape].T
        turned = np.stack([across * cos - down * sin, across * sin + down * cos], axis=1)
        return _polygon(turned * radius + (x, y), COLORS[color], size)

    labels = {
        name: concept(column, level, ordered=name not in ("color", "shape"))
        for (name, level), column in zip(levels.items(), codes.T, strict=True)
        if len(level) > 1
    }
    prompts = {"color": "a picture of a {} shape", "shape": "a picture of a {}"}
    rows = np.arange(cells)
    return ImageSet(
        pd.DataFrame(labels, index=pd.RangeIndex(cells)),
        rows,
        {"name": "sprites", "values": counts, "render_size": size},
        drawn(draw),
        keys=rows,
        stamps=rows,
        prompts={name: template for name, template in prompts.items() if name in labels},
    )


def _polygon(outline: np.ndarray, color: tuple[int, int, int], size: int) -> Image.Image:
    side = _SUPERSAMPLING * size
    corners = outline * (side / _CANVAS)
    large = Image.new("RGB", (side, side))
    ImageDraw.Draw(large).polygon(corners.ravel().tolist(), color)
    return large.resize((size, size), Image.Resampling.LANCZOS)


def _spread(low: float, high: float, count: int) -> list[float]:
    return np.linspace(low, high, count).round(2).tolist() if count > 1 else [(low + high) / 2]
