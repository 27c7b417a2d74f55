"""Pictures that have fewer bits than their files."""

import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from compjax import InputError, datasets, embed, encoders
from compjax.datasets.finding import find

GREYS = np.array([[0, 51], [204, 255]], np.uint8)
TWELVE_BITS = np.rint(GREYS * (4095 / 255)).astype(np.uint16)
LABELS = {"file": ["a.png", "b.png"], "kind": ["a", "a"]}


def save(folder, *arrays):
    for name, array in zip(LABELS["file"], arrays, strict=True):
        Image.fromarray(array).save(folder / name)


def colour_png(greys):
    """Pillow writes no colours of 16 bits."""

    def chunk(content):
        size = struct.pack(">I", len(content) - 4)
        return size + content + struct.pack(">I", zlib.crc32(content))

    lines = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in greys)
    header = struct.pack(">IIBBBBB", 2, 2, 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def test_the_command_names_the_option_and_then_uses_the_range(tmp_path, command):
    save(tmp_path, TWELVE_BITS, TWELVE_BITS // 4)
    (tmp_path / "labels.csv").write_text("file,kind\na.png,a\nb.png,a\n")
    out = tmp_path / "x.npz"
    arguments = ["embed", tmp_path, "--model", "pixels", "--size", 2, "--out", out]
    code, _, message = command(*arguments)
    assert code == 2
    assert "--pixel-max, such as 4095 for 12 bits" in " ".join(message.split())
    assert command(*arguments, "--pixel-max", 4095)[0] == 0
    file = np.load(out)
    np.testing.assert_allclose(file["embeddings"][0, ::3] * 255, GREYS.ravel(), atol=1e-4)
    shown = find(out, json.loads(file["provenance"].item()), [0], 2)[0]
    np.testing.assert_array_equal(np.asarray(shown)[..., 0], GREYS)


def test_another_range_is_embedded_afresh(tmp_path):
    save(tmp_path, TWELVE_BITS, TWELVE_BITS)
    for pixel_max, brightest in ((4095, 255), (65_535, 16)):
        embed(tmp_path, "pixels", labels=LABELS, pixel_max=pixel_max, out=tmp_path / "x.npz")
        assert np.load(tmp_path / "x.npz")["embeddings"].max() * 255 == pytest.approx(brightest)


def test_a_dark_picture_among_bright_ones_is_read_as_it_is(tmp_path):
    save(tmp_path, TWELVE_BITS, GREYS.astype(np.uint16) * 257)
    dark, bright = datasets.folder(tmp_path, labels=LABELS).images()
    assert (np.max(dark), np.max(bright)) == (16, 255)


def test_arrays_have_the_same_check_and_option():
    labels = {"kind": ["a"]}
    with pytest.raises(InputError, match=r"no value above 4,095.*pixel_max="):
        datasets.from_images([TWELVE_BITS], labels)
    with pytest.raises(InputError, match=r"no value above 4,095.*pixel_max="):
        encoders.load("pixels").features([TWELVE_BITS])
    (picture,) = datasets.from_images([TWELVE_BITS], labels, pixel_max=4095).images()
    np.testing.assert_array_equal(np.asarray(picture)[..., 0], GREYS)


def test_colour_files_are_not_rescaled_from_their_upper_bits(tmp_path):
    for name in LABELS["file"]:
        (tmp_path / name).write_bytes(colour_png(TWELVE_BITS))
    with pytest.raises(InputError, match="nearly black"):
        datasets.folder(tmp_path, labels=LABELS)
    with pytest.raises(InputError, match=r"a\.png: Pillow reads only the upper 8 bits"):
        next(datasets.folder(tmp_path, labels=LABELS, pixel_max=4095).images())


@pytest.mark.parametrize(
    ("array", "pixel_max", "message"),
    [
        (GREYS, 4095, "does not apply to pictures of 8 bits"),
        (TWELVE_BITS, 1023, r"a\.png: .* from 0 to 1,023"),
        (TWELVE_BITS, 0, "must be a whole number"),
    ],
)
def test_a_range_that_does_not_fit_is_refused(tmp_path, array, pixel_max, message):
    save(tmp_path, array, array)
    with pytest.raises(InputError, match=message):
        next(datasets.folder(tmp_path, labels=LABELS, pixel_max=pixel_max).images())
