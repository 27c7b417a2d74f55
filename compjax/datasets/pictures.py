"""Any picture as upright 8-bit RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from compjax.inputs.formats.arrays import as_array
from compjax.inputs.formats.reading import lacks_memory
from compjax.messages import InputError

# Pillow would otherwise hand PostScript, under any file name, to Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_MEND = "Replace it, or remove its row from the label table."


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Reads the header only. A failure while the picture is in use names the file too."""
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            yield image
    except UnidentifiedImageError:
        raise InputError(f"{path} is no picture, or in a format that isn't read. {_MEND}") from None
    except Exception as error:  # Decoders raise every kind there is on damaged bytes.
        if lacks_memory(error):
            raise InputError(f"Memory ran out while reading {path}. Free some.") from None
        raise InputError(f"The picture {path} cannot be read ({error}). {_MEND}") from error


def read_picture(path: Path) -> Image.Image:
    with opened(path) as image:
        return _rgb(image)


def as_picture(image: Any) -> Image.Image:
    """From a PIL image, or an array of (height, width) or (height, width, 1 to 4 channels)."""
    if isinstance(image, Image.Image):
        return _rgb(image)
    array = as_array(image, "an image")
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(
            f"An image has shape {array.shape}. It needs (height, width) or (height, width, "
            "channels), with the channels last."
        )
    array = array[..., 0] if array.shape[2:] == (1,) else array
    return _rgb(Image.fromarray(_eight_bits(array)))


def rasterise(shapes: str, canvas: int, size: int) -> Image.Image:
    """SVG elements on a square canvas, antialiased at `size` pixels."""
    import resvg_py

    document = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {canvas} {canvas}" '
        f'width="{size}" height="{size}">{shapes}</svg>'
    )
    png = resvg_py.svg_to_bytes(svg_string=document, skip_system_fonts=True)
    return Image.open(io.BytesIO(bytes(png))).convert("RGB")


def _rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    # Pillow's own conversion clips these modes at 255, which turns most pictures white.
    if image.mode.startswith("I"):
        image = Image.fromarray(_eight_bits(np.asarray(image), white=65_535))
    elif image.mode == "F":
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _eight_bits(array: np.ndarray, white: int | None = None) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if white is None:
        sixteen_bits = array.dtype.kind == "u" and array.dtype.itemsize == 2
        white = 65_535 if sixteen_bits else 255 if array.dtype.kind in "iu" else 1
    if not np.can_cast(array.dtype, np.float64) or not 0 <= array.min() <= array.max() <= white:
        raise InputError(f"An image of {array.dtype} needs values from 0 to {white:,}. Rescale it.")
    return np.rint(array.astype(np.float64) * (255 / white)).astype(np.uint8)
