from itertools import permutations

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import compjax
from compjax import InputError, datasets, encoders
from compjax.datasets.role_art import OBJECTS
from compjax.datasets.sprites import COLORS


def arrays(images, rows=slice(None)):
    return np.array(list(images.images(rows)))


def centre(mass):
    """Of mass, as x and y."""
    down, across = np.indices(mass.shape) + 0.5
    return np.array([np.average(across, weights=mass), np.average(down, weights=mass)])


def test_the_default_sprites_are_the_grid_of_the_bundled_embeddings():
    sprites, bundled = datasets.sprites(), np.load(compjax.demo_path())
    assert sprites.concepts == {
        name: list(bundled[f"values_{name}"]) for name in bundled["concepts"]
    }
    codes = sprites.labels.apply(lambda column: column.cat.codes)
    np.testing.assert_array_equal(codes, bundled["labels"])


@pytest.mark.parametrize(
    "values",
    [
        "color=1,shape=6,size=10,rotation=12,x=1,y=1",
        "color=10,shape=1,size=1,rotation=1,x=32,y=1",
        "color=1,shape=2,size=2,rotation=6,x=1,y=16",
    ],
)
def test_no_two_sprites_are_alike_at_the_finest_grid_and_smallest_size(values):
    sprites = datasets.sprites(values=values, render_size=56)
    assert len({image.tobytes() for image in sprites.images()}) == len(sprites)


def test_a_sprite_shows_its_labels():
    sprites = datasets.sprites(render_size=112).sample(40)
    areas = {"triangle": 3**1.5 / 4, "square": 2, "cross": 8 * 0.33 - 4 * 0.33**2}
    for image, row in zip(arrays(sprites), sprites.labels.itertuples(), strict=True):
        assert tuple(image[int(row.y), int(row.x)]) == pytest.approx(COLORS[row.color], abs=4)
        mass = image.sum(axis=2) / sum(COLORS[row.color])
        np.testing.assert_allclose(centre(mass), [int(row.x), int(row.y)], atol=0.25)
        assert mass.sum() == pytest.approx(areas[row.shape] * int(row.size) ** 2, rel=0.15)


@pytest.mark.parametrize("name", ["svg-world", "faces", "roles"])
def test_pictures_depend_on_the_seed_alone(name):
    count = "repeats" if name == "roles" else "scenes"
    few, more, other = (
        datasets.load(name, seed=seed, render_size=64, **{count: number})
        for seed, number in ((1, 2), (1, 5), (2, 2))
    )
    np.testing.assert_array_equal(arrays(few, [0, 1]), arrays(more, [0, 1]))
    assert (arrays(few, [0]) != arrays(other, [0])).any()
    assert few.fingerprint(2) == more.fingerprint(2) != other.fingerprint(2)


def test_a_scene_has_both_styles_even_in_a_sample():
    world = datasets.svg_world(scenes=50).sample(21)
    island, desert = (world.take(world.domain == style) for style in ("island", "desert"))
    assert island.labels.shape == (10, 12)
    assert island.labels.equals(desert.labels)
    np.testing.assert_array_equal(island.row_ids, desert.row_ids)
    assert (arrays(island, [0]) != arrays(desert, [0])).mean() > 0.9


@pytest.mark.parametrize("style", ["island", "desert"])
@pytest.mark.slow
def test_raw_pixels_decode_the_positions_in_svg_world(style):
    world = datasets.svg_world(scenes=900, render_size=96)
    world = world.take(world.domain == style)
    pixels = encoders.load("pixels").features(world.images())[0, "pixels"].astype(float)
    probe = Ridge(alpha=0.1).fit(pixels[:700], world.labels[:700])
    scores = r2_score(world.labels[700:], probe.predict(pixels[700:]), multioutput="raw_values")
    assert scores.min() > 0.9


def test_a_face_is_where_and_as_large_as_its_factors_say():
    x, y, size = np.random.default_rng(0).random((3, 5))
    faces = datasets.faces(factors={"x": x, "y": y, "size": size}, others=0.5)
    assert list(faces.labels) == ["x", "y", "size"]
    masks = arrays(faces).min(axis=3) < 200
    np.testing.assert_allclose([centre(m) for m in masks], 70 + 84 * np.c_[x, y], atol=0.3)
    np.testing.assert_allclose(np.sqrt(masks.sum(axis=(1, 2)) / np.pi), 30 + 24 * size, atol=0.5)


def test_every_factor_of_a_face_shows():
    for name in datasets.faces(scenes=1).labels:
        low, high = arrays(datasets.faces(factors={name: [0, 1]}, others=0.5, render_size=64))
        assert (low != high).any(), name


def test_the_top_role_is_drawn_above_the_bottom_one():
    roles = datasets.roles(repeats=1)
    pictures = dict(zip(map(tuple, roles.labels.to_numpy()), arrays(roles), strict=True))
    assert len({picture.tobytes() for picture in pictures.values()}) == len(OBJECTS) ** 2
    for a, b in permutations(OBJECTS, 2):
        top_swapped, bottom_swapped = (
            centre((pictures[a, a] != pictures[cell]).any(axis=2))[1] for cell in ((b, a), (a, b))
        )
        assert top_swapped < bottom_swapped - 40


def test_a_contact_sheet_shows_the_pictures():
    faces = datasets.faces(scenes=3, render_size=64)
    sheet = np.asarray(datasets.contact_sheet(faces, tile=64))
    for place, picture in enumerate(arrays(faces)):
        np.testing.assert_array_equal(sheet[4:68, 4 + 68 * place : 68 * (place + 1)], picture)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sprite", {}, "Did you mean 'sprites'"),
        ("sprites", {"values": "colour=3"}, "Did you mean 'color'"),
        ("sprites", {"values": "shape=7"}, "from 1 to 6"),
        ("sprites", {"values": "x"}, "--values x must be"),
        ("sprites", {"scenes": 5}, "--scenes does not apply to sprites"),
        ("svg-world", {"scenes": 2.5}, "--scenes must be"),
        ("svg-world", {"max_rows": 1}, "No row"),
        ("faces", {"factors": {"x": [0, 2]}}, "from 0 to 1"),
        ("faces", {"factors": {"nose": 0}}, "Unknown factor"),
        ("roles", {"seed": -1}, "--seed must be"),
        ("dsprites", {}, "--path"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(InputError, match=message):
        datasets.load(name, **options)
