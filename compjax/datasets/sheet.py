"""A look at a data set before it is embedded."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from compjax.datasets.image_set import ImageSet
from compjax.datasets.options import whole

_GAP = 4
_LINE = 12
_CAPTION_LINES = 3


def contact_sheet(
    images: ImageSet, *, count: int = 24, columns: int = 6, tile: int = 160, seed: int = 0
) -> Image.Image:
    """A seeded sample of pictures above their first labels. A scene's rows lie side by side."""
    count, tile = whole(count, "count", 1, 1024), whole(tile, "tile", 16, 512)
    shown = images.sample(
        max(count, 1 if images.domain is None else len(images.domain.categories)), seed
    )
    columns = min(whole(columns, "columns", 1), len(shown))
    places = np.argsort(np.argsort(shown.row_ids, kind="stable"))
    font = ImageFont.load_default(10)
    captions = [_caption(shown, row, font, tile) for row in range(len(shown))]
    width, height = tile + _GAP, tile + _GAP + _LINE * max(map(len, captions)) + _GAP
    size = _GAP + columns * width, _GAP + math.ceil(len(shown) / columns) * height
    sheet = Image.new("RGB", size, "#eeeeee")
    draw = ImageDraw.Draw(sheet)
    for picture, place, caption in zip(shown.images(), places, captions, strict=True):
        left, top = _GAP + int(place % columns) * width, _GAP + int(place // columns) * height
        sheet.paste(ImageOps.pad(picture, (tile, tile), color="#eeeeee"), (left, top))
        for number, text in enumerate(caption):
            draw.text((left, top + tile + 2 + number * _LINE), text, "black", font)
    return sheet


def _caption(
    images: ImageSet, row: int, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, width: int
) -> list[str]:
    lines = [""] if images.domain is None else [f"{images.domain[row]}  "]
    for name, value in images.labels.iloc[row].items():
        text = f"{name}={value if isinstance(value, str) else format(value, '.2f')}"
        while font.getlength(text := text[:200]) > width:
            text = text[:-1]
        if font.getlength(lines[-1] + text) > width:
            lines.append("")
        lines[-1] += text + "  "
    return lines[:_CAPTION_LINES]
