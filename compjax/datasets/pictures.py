"""Any picture as upright 8-bit RGB."""

import io
from collections.abc import Iterable, Iterator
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
SIXTEEN_BITS = 65_535
# Pictures that all stay within this were probably taken with fewer bits than their files have.
_FOURTEEN_BITS = 16_383


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a picture by its header. A failure while it is in use names the file too."""
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            yield image
    except UnidentifiedImageError:
        raise InputError(f"{path} is no picture, or in a format that isn't read. {_MEND}") from None
    except Exception as error:  # Decoders raise every kind there is on damaged bytes.
        if isinstance(error, InputError):
            raise InputError(f"{path}: {error}") from None
        if lacks_memory(error):
            raise InputError(f"Memory ran out while reading {path}. Free some.") from None
        raise InputError(f"The picture {path} cannot be read ({error}). {_MEND}") from error


def read_picture(path: Path, pixel_max: int | None = None) -> Image.Image:
    """Read a file. If it has over 8 bits, `pixel_max` is the value of white."""
    with opened(path) as image:
        return _rgb(image, pixel_max)


def as_picture(image: Any, pixel_max: int | None = None) -> Image.Image:
    """Convert a PIL image, or an array of (height, width) or (height, width, 1 to 4 channels)."""
    if isinstance(image, Image.Image):
        return _rgb(image, pixel_max)
    array = as_array(image, "an image")
    has_channels = array.ndim == 3 and array.shape[2] <= 4
    if not array.size or not (array.ndim == 2 or has_channels):
        raise InputError(
            f"An image has shape {array.shape}. It needs (height, width) or (height, width, "
            "channels), with the channels last."
        )
    if has_channels and array.shape[2] == 1:
        array = array[..., 0]
    return _rgb(Image.fromarray(_eight_bits(array, pixel_max)), None)


def as_pictures(images: Iterable[Any]) -> Iterator[Image.Image]:
    """Convert images that can be gone through only once, and then check their range."""
    peaks = []
    for image in images:
        peaks.append(sixteen_bit_peak(image))
        yield as_picture(image)
    check_range(peaks)


def has_eight_bits(image: Any) -> bool:
    """Whether an array, or a PIL image that is not yet loaded, has no range to choose."""
    if isinstance(image, Image.Image):
        return not image.mode.startswith(("I", "F")) and not _is_deep_colour(image)
    return as_array(image, "an image").dtype == np.uint8


def sixteen_bit_peak(image: Any) -> int | None:
    """The highest value in a picture that is scaled from 16 bits. Other pictures have none."""
    if not isinstance(image, Image.Image):
        array = as_array(image, "an image")
        if not _is_sixteen_bits(array):
            return None
        has_alpha = array.ndim == 3 and array.shape[2] in (2, 4)
        colours = array[..., :-1] if has_alpha else array
        return int(colours.max(initial=0))
    if image.mode.startswith("I"):
        return int(np.asarray(image).max())
    if _is_deep_colour(image):
        upper_byte = int(np.asarray(image.convert("RGB")).max())
        return 256 * upper_byte + 255
    return None


def check_range(peaks: Iterable[int | None]) -> None:
    """Refuse 16-bit pictures that would all be nearly black. A bright one ends the search."""
    highest = 0
    for peak in peaks:
        highest = max(highest, peak or 0)
        if highest > _FOURTEEN_BITS:
            return
    if highest:
        bits = max(8, highest.bit_length())
        bits += bits % 2  # Sensors have 8, 10, 12 or 14.
        raise InputError(
            f"The 16-bit pictures have no value above {highest:,}, so they would be nearly black. "
            f"Give the value of white with --pixel-max, such as {2**bits - 1} for {bits} bits, or "
            f"{SIXTEEN_BITS} if they are that dark. In Python, it is pixel_max= of "
            "compjax.datasets.folder and from_images."
        )


def rasterise(shapes: str, canvas: int, size: int) -> Image.Image:
    """SVG elements on a square canvas, antialiased at `size` pixels."""
    import resvg_py

    document = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {canvas} {canvas}" '
        f'width="{size}" height="{size}">{shapes}</svg>'
    )
    png = resvg_py.svg_to_bytes(svg_string=document, skip_system_fonts=True)
    return Image.open(io.BytesIO(bytes(png))).convert("RGB")


def _rgb(image: Image.Image, pixel_max: int | None) -> Image.Image:
    if pixel_max not in (None, SIXTEEN_BITS) and _is_deep_colour(image):
        raise InputError(
            "Pillow reads only the upper 8 bits of a 16-bit colour file, so --pixel-max cannot "
            "rescale it. Convert it to 8 bits, or give its array to compjax.datasets.from_images."
        )
    image = ImageOps.exif_transpose(image)
    # Pillow's own conversion clips these modes at 255, which turns most pictures white.
    if image.mode.startswith("I"):
        image = Image.fromarray(_eight_bits(np.asarray(image), pixel_max or SIXTEEN_BITS))
    elif image.mode == "F":
        image = Image.fromarray(_eight_bits(np.asarray(image), pixel_max))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _is_deep_colour(image: Image.Image) -> bool:
    """Whether a file that is not yet loaded has several channels of 16 bits."""
    # Only the decoder's raw mode, such as 'RGB;16B', tells. Pillow keeps 8 bits of each.
    layouts = [str(tile.args) for tile in getattr(image, "tile", ())]
    is_deep = any(f";16{order}" in layout for layout in layouts for order in "BLN")
    return is_deep and image.mode.startswith("RGB")


def _is_sixteen_bits(array: np.ndarray) -> bool:
    return array.dtype.kind == "u" and array.dtype.itemsize == 2


def _eight_bits(array: np.ndarray, white: int | None) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if white is None:
        white = _usual_white(array)
    if not np.can_cast(array.dtype, np.float64) or not 0 <= array.min() <= array.max() <= white:
        raise InputError(
            f"An image of {array.dtype} needs values from 0 to {white:,}. Rescale it, or give the "
            "value of white with --pixel-max."
        )
    return np.rint(array.astype(np.float64) * (255 / white)).astype(np.uint8)


def _usual_white(array: np.ndarray) -> int:
    if _is_sixteen_bits(array):
        return SIXTEEN_BITS
    return 255 if array.dtype.kind in "iu" else 1
