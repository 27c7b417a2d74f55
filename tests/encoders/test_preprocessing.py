import numpy as np
import pytest
from PIL import Image

from compjax import InputError, encoders
from compjax.encoders.architecture import read_architecture
from compjax.encoders.library import transformers
from compjax.encoders.preprocessing import read_preprocessing

DINOV2 = {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}


def preprocessing(kind, settings):
    named = settings | {"image_processor_type": f"{kind}ImageProcessor"}
    return read_preprocessing(named, read_architecture({"model_type": "vit"}, "test"), "test")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Bit", DINOV2),
        ("CLIP", {"size": 30, "crop_size": 30}),
        ("CLIP", {"size": 21, "crop_size": 32}),
        ("DeiT", {"size": 37, "crop_size": 32}),
        ("ViT", {"size": {"height": 20, "width": 30}, "do_normalize": False}),
        ("Siglip", {}),
    ],
)
def test_pictures_of_any_shape_come_out_as_from_the_checkpoint_s_processor(kind, settings):
    processor = getattr(transformers(), f"{kind}ImageProcessorPil")(**settings)
    steps, random = preprocessing(kind, settings), np.random.default_rng(0)
    for height, width in random.integers(20, 150, (6, 2)):
        picture = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
        ours = (steps.fit(picture) * steps.scale - steps.mean) / steps.std
        theirs = processor(picture)["pixel_values"][0].transpose(1, 2, 0)
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_the_crop_keeps_its_share_at_other_sizes_and_can_be_turned_off():
    framed = np.pad(
        np.zeros((216, 216, 3), np.uint8), [(4, 4), (4, 4), (0, 0)], constant_values=255
    )
    picture, steps = Image.fromarray(framed), preprocessing("Bit", DINOV2)
    assert steps.adjusted(112, crop=True).resize == 128
    assert not steps.adjusted(112, crop=True).fit(picture).any()
    np.testing.assert_array_equal(steps.adjusted(None, crop=False).fit(picture), framed)


def test_pixels_are_block_means():
    images = np.random.default_rng(0).integers(0, 256, (3, 224, 224, 3), np.uint8)
    means = images.reshape(3, 32, 7, 32, 7, 3).mean(axis=(2, 4)).reshape(3, -1) / 255
    np.testing.assert_allclose(
        encoders.load("pixels").features(images)[0, "pixels"], means, atol=1e-6
    )


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("pixels", {"random_init": 0}, "--random-init does not apply to pixels"),
        (np.ravel, {"layer": 3, "size": 4}, "--layer does not apply to a function"),
        (np.ravel, {}, "differ in size.*Give size="),
        (np.ravel, {"size": 4}, r"shape \(96,\).*shape \(2, width\)"),
    ],
)
def test_bad_uses_of_pixels_and_functions(model, options, message):
    with pytest.raises(InputError, match=message):
        encoders.load(model, **options).features([np.zeros((4, 4)), np.zeros((4, 6))])
