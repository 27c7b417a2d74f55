"""Small files in the publishers' layouts. Each picture spells out its own row number."""

import tracemalloc
from itertools import product

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from compjax import InputError, datasets
from compjax.datasets import public_folders
from compjax.datasets.sprites import COLORS
from tests.inputs.locks import locked_by_another_process

THINNED_40 = [0, 4, 9, 13, 17, 22, 26, 30, 35, 39]


def numbered(count):
    digits = (np.arange(count)[:, None] >> [0, 8, 16]).astype(np.uint8)
    return np.tile(digits[:, None, None], (1, 2, 2, 1))


def numbers(images):
    return np.array([np.asarray(image)[0, 0] @ [1, 256, 65536] for image in images.images()])


@pytest.fixture(scope="module")
def dsprites(tmp_path_factory):
    path = tmp_path_factory.mktemp("dsprites") / "dsprites.npz"
    classes = np.indices((1, 3, 6, 40, 32, 32)).reshape(6, -1).T
    bits = np.unpackbits(numbered(len(classes))[:, 0, 0], axis=1, bitorder="little")
    metadata = np.array({"description": "a pickle"}, object)
    np.savez(path, imgs=bits.reshape(-1, 4, 6), latents_classes=classes, metadata=metadata)
    return path


def sprite_cell(image):
    row = np.asarray(image).any(axis=2).ravel() @ 2 ** np.arange(24)
    return np.unravel_index(row, (3, 6, 40, 32, 32))


def test_dsprites_for_compositionality(dsprites):
    images = datasets.dsprites(dsprites, subset="compositionality")
    assert len(images) == len(set(images.row_ids)) == 180_000
    assert [len(values) for values in images.concepts.values()] == [10, 3, 6, 10, 10, 10]
    assert images.concepts["x"] == "0 3 7 10 14 17 21 24 28 31".split()  # noqa: SIM905
    some = images.take([11, 12, 40_005, 179_999, 3_000])
    for image, row in zip(some.images(), some.labels.itertuples(index=False), strict=True):
        shape, *rest = sprite_cell(image)
        assert (("square", "ellipse", "heart")[shape], *map(str, rest)) == row[1:]
        assert tuple(np.asarray(image).max(axis=(0, 1))) == COLORS[row.color]


def test_dsprites_for_probes_never_has_the_repeated_orientation(dsprites):
    images = datasets.dsprites(dsprites, subset="linear-probe")
    assert images.labels.shape == (20_000, 5)
    assert len(set(images.row_ids)) == 20_000
    assert 39 not in np.unravel_index(images.row_ids, (3, 6, 40, 32, 32))[2]
    some = images.sample(20)
    _, scale, turn, x, y = np.array([sprite_cell(image) for image in some.images()]).T
    angle = 2 * np.pi * turn / 39
    expected = np.c_[scale / 5, np.sin(angle), np.cos(angle), x / 31, y / 31]
    np.testing.assert_allclose(some.labels, expected)


@pytest.mark.parametrize(("kinds", "rows"), [(6, 64_800), (4, 28_800)])
def test_mpi3d_labels_follow_from_the_row(tmp_path, kinds, rows):
    counts = (kinds, kinds, 2, 3, 3, 40, 40)
    np.savez(tmp_path / "real.npz", images=numbered(np.prod(counts)))
    images = datasets.load("mpi3d", path=tmp_path / "real.npz", subset="compositionality")
    assert len(images) == rows
    assert images.concepts["vertical"] == list(map(str, THINNED_40))
    some = images.sample(30)
    np.testing.assert_array_equal(
        some.labels.astype(int).T, np.unravel_index(numbers(some), counts)
    )
    probes = datasets.mpi3d(tmp_path / "real.npz", subset="linear-probe")
    assert list(probes.labels) == ["size", "camera", "horizontal", "vertical"]


def test_a_packed_file_is_streamed(tmp_path):
    count = 30_000
    classes = np.zeros((count, 6), np.int8)
    np.savez_compressed(
        tmp_path / "d.npz", imgs=np.ones((count, 64, 64), "u1"), latents_classes=classes
    )
    tracemalloc.start()
    last = next(datasets.dsprites(tmp_path / "d.npz").images([count - 1]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.asarray(last).min() == 255
    assert peak < count * 64 * 64 / 2


@pytest.mark.parametrize("chunks", [None, (100, 1, 2, 1)])
def test_3d_shapes_labels_are_values(tmp_path, chunks):
    hues = np.arange(10) / 10
    labels = np.array(list(product(hues, hues[:2], hues[:2], [0.75, 1, 1.25], range(4), [-30, 30])))
    with h5py.File(tmp_path / "3dshapes.h5", "w") as file:
        file.create_dataset("images", data=numbered(len(labels)), chunks=chunks)
        file["labels"] = labels
    with locked_by_another_process(tmp_path / "3dshapes.h5"):
        some = datasets.load("3dshapes", path=tmp_path / "3dshapes.h5", max_rows=50)
        np.testing.assert_allclose(some.labels.astype(float), labels[numbers(some)])
    probes = datasets.shapes3d(tmp_path / "3dshapes.h5", subset="linear-probe")
    assert probes.labels.shape == (len(labels), 8)
    expected = np.cos(2 * np.pi * labels[:, 0])
    np.testing.assert_allclose(probes.labels["floor_hue_cos"], expected, atol=1e-12)


def test_pug_is_read_by_header(tmp_path):
    names = ["camera_yaw", "character_texture", "character_name", "world_name", "character_scale"]
    cells = product([0, 45], ["Default", "Sky"], ["PolarBear", "Goldfish"], ["Egypt"], [0.7, 1.0])
    table = pd.DataFrame(cells, columns=names).assign(
        filename=lambda t: t.index.astype(str) + ".png"
    )
    table.to_csv(tmp_path / "labels.csv", index=False)
    for picture, row in zip(numbered(len(table)), table.itertuples(), strict=True):
        (tmp_path / row.character_name).mkdir(exist_ok=True)
        Image.fromarray(picture).save(tmp_path / row.character_name / row.filename)
    assert len(datasets.pug_animals(tmp_path)) == 16
    subset = datasets.load("pug-animals", path=tmp_path, subset="compositionality")
    assert list(numbers(subset)) == [4, 5]
    assert subset.concepts == {
        "world": ["Egypt"],
        "character": ["PolarBear"],
        "scale": ["0.7", "1"],
        "texture": ["Sky"],
    }
    assert subset.prompts["character"]["names"] == {"PolarBear": "polar bear"}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            "txt",
            "202599\r\nBald Young \r\n000001.png -1  1\r\n000002.png  1  1\r\n162771.png 1 -1\r\n",
        ),
        ("csv", "image_id,Bald,Young\n000001.png,-1,1\n000002.png,1,1\n162771.png,1,-1\n\n"),
    ],
)
def test_celeba(tmp_path, monkeypatch, file, text):
    (tmp_path / f"list_attr_celeba.{file}").write_bytes(text.encode())
    (tmp_path / "img_align_celeba").mkdir()
    for picture, name in zip(numbered(3), ("000001", "000002", "162771"), strict=True):
        Image.fromarray(picture).save(tmp_path / "img_align_celeba" / f"{name}.png")
    images = datasets.load("celeba", path=tmp_path)
    assert images.labels.to_dict("list") == {
        "Bald": ["no", "yes", "yes"],
        "Young": ["yes", "yes", "no"],
    }
    assert list(numbers(datasets.celeba(tmp_path, subset="linear-probe"))) == [0, 1]
    monkeypatch.setattr(public_folders, "PROBE_ROWS", 1)
    assert len(datasets.celeba(tmp_path, subset="linear-probe")) == 1
    (tmp_path / f"list_attr_celeba.{file}").write_bytes(text.encode() + b"000003.png 1\n")
    with pytest.raises(InputError, match="line 6: it needs a file name and 2 values"):
        datasets.celeba(tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mpi3d", {}, r"1,036,800 or 460,800 RGB images, not \(5, 2, 2, 3\)"),
        ("dsprites", {}, "not laid out as dSprites"),
        ("3dshapes", {}, "not laid out as 3D Shapes"),
        ("3dshapes", {"subset": "compositionality"}, "Choose from: all, linear-probe"),
        ("celeba", {}, "holds no list_attr_celeba"),
    ],
)
def test_the_wrong_file(tmp_path, name, options, message):
    np.savez(tmp_path / "other.npz", images=numbered(5))
    with pytest.raises(InputError, match=message):
        datasets.load(name, path=tmp_path / "other.npz", **options)


@pytest.mark.parametrize("page", ["<!DOCTYPE html>\n<html>Quota exceeded", "\n<!-- x -->\n<body>"])
@pytest.mark.parametrize(
    ("name", "file"),
    [
        *(("celeba", "list_attr_celeba.txt"), ("pug-animals", "labels.csv")),
        *(("3dshapes", "3dshapes.h5"), ("dsprites", "dsprites.npz"), ("mpi3d", "real.npz")),
    ],
)
def test_a_saved_web_page_is_named_for_what_it_is(tmp_path, name, file, page):
    (tmp_path / file).write_text(page)
    with pytest.raises(InputError, match="is a web page, not the data"):
        datasets.load(name, path=tmp_path if name in ("celeba", "pug-animals") else tmp_path / file)
