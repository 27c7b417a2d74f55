import numpy as np
import pytest
from PIL import Image

from compjax import InputError, datasets

GREYS = np.array([[0, 60, 120], [180, 240, 255]], np.uint8)
RGB = np.dstack([GREYS] * 3)


def read(folder, name):
    images = datasets.folder(folder, labels={"file": [name], "kind": ["a"]})
    return np.asarray(next(images.images()))


def palette():
    image = Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3))
    image.putpalette(RGB.ravel().tolist())
    return image


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREYS)),
        ("palette.png", palette()),
        ("palette.gif", palette()),
        ("deep.png", Image.fromarray(GREYS.astype(np.uint16) * 257)),
        ("deep.tif", Image.fromarray((GREYS.astype(np.uint16) * 257).astype(">u2"))),
        ("float.tif", Image.fromarray(GREYS / np.float32(255))),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK")),
        ("black_on_clear.png", Image.fromarray(np.dstack([0 * RGB, 255 - GREYS]))),
        ("grey_alpha.png", Image.fromarray(np.dstack([0 * GREYS, 255 - GREYS]))),
    ],
)
def test_every_kind_of_picture_gives_the_same_rgb(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path, name), RGB)


def test_a_palette_s_transparent_colour_is_white(tmp_path):
    palette().save(tmp_path / "a.png", transparency=0)
    np.testing.assert_array_equal(read(tmp_path, "a.png"), np.where(RGB == 0, 255, RGB))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown a quarter turn clockwise.
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read(tmp_path, "a.png"), RGB)


@pytest.mark.parametrize(
    "image", [RGB, GREYS, GREYS[..., None], RGB / 255, RGB.astype(int), RGB.astype("u2") * 257]
)
def test_arrays_of_any_usual_type(image):
    np.testing.assert_array_equal(next(datasets.from_images([image], {"a": ["b"]}).images()), RGB)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([np.zeros((3, 8, 8))], "channels last"),
        ([RGB - 0.5], "from 0 to 1"),
        ([RGB, RGB], "2 images, but 1 rows"),
    ],
)
def test_bad_arrays(images, message):
    with pytest.raises(InputError, match=message):
        datasets.from_images(images, {"a": ["b"]})


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in").mkdir()
    lines = ["animal;size;weight;camera;photo"]
    for row in range(8):
        Image.new("L", (4, 4), row).save(tmp_path / "in" / f"{row}.png")
        animal, size, camera = ("Cat", "dog")[row % 2], (10, 2)[row // 4], "ab"[row // 2 % 2]
        lines.append(f"{animal};{size};{row},5;{camera};in\\{7 - row}.png")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    return tmp_path


def test_a_folder_follows_its_table(photos):
    images = datasets.load(photos, domain="camera")
    assert images.concepts == {"animal": ["Cat", "dog"], "size": ["2", "10"]}
    assert list(images.labels["weight"]) == [row + 0.5 for row in range(8)]
    assert list(images.domain) == list("aabbaabb")
    assert [image.getpixel((0, 0))[0] for image in images.images()] == list(range(7, -1, -1))
    assert images.row_ids[0] == "in/7.png"
    chosen = datasets.folder(photos, concepts="animal", group="camera")
    assert (list(chosen.labels), list(chosen.groups[:4])) == (["animal"], [0, 0, 1, 1])


def test_a_column_of_remarks_is_no_concept(photos):
    table = photos / "labels.csv"
    header, first, *rest = table.read_text().splitlines()
    table.write_text(
        "\n".join([f"{header};flag", f"{first};blurred", *(f"{row};" for row in rest)])
    )
    images = datasets.load(photos, domain="camera")
    assert (list(images.concepts), len(images.labels)) == (["animal", "size"], 8)


def test_an_empty_label_is_placed_or_dropped(photos):
    table = photos / "labels.csv"
    table.write_text(table.read_text().replace("dog;10;1,5", ";10;1,5"))
    with pytest.raises(InputError, match="row 3, column 'animal'"):
        datasets.folder(photos)
    assert "in/6.png" not in datasets.folder(photos, drop_missing=True).row_ids


def test_missing_and_broken_pictures_are_named(photos):
    picture = photos / "in" / "3.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)).save(picture)
    picture.write_bytes(picture.read_bytes()[:200])
    with pytest.raises(InputError, match=r"3\.png cannot be read"):
        list(datasets.folder(photos).images())
    picture.write_text("<html>")
    with pytest.raises(InputError, match=r"3\.png is no picture"):
        datasets.folder(photos)
    picture.unlink()
    with pytest.raises(InputError, match=r"1 of 8 pictures are missing.*in/3\.png"):
        datasets.folder(photos)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concepts": "animals"}, "Did you mean 'animal'"),
        ({"continuous": "animal"}, "no continuous label"),
        ({"concepts": "size", "group": "size"}, "can be only one of"),
        ({"labels": {"a": ["x"]}}, "--file-column"),
        ({"labels": {"file": ["in/1.png"]}}, "No column .* is a concept"),
        ({"labels": {"file": ["in/1.png", "in/2.png", None], "a": list("xyx")}}, "name is empty"),
    ],
)
def test_bad_tables(photos, options, message):
    with pytest.raises(InputError, match=message):
        datasets.folder(photos, **options)
