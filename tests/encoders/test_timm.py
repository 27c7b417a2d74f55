"""Checkpoints of timm against timm's own calls, and against the other routes."""

import json
from importlib import import_module

import numpy as np
import pytest

from compjax import InputError, embed, encoders
from tests.encoders.test_cnns import PICTURES, TOLERANCE, check_size_and_crop, error, unsettle

pytestmark = [pytest.mark.parity, pytest.mark.timm]

VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 2, "num_heads": 2}
STAGES = {"depths": [1, 1, 1, 1]}
# The architecture, its arguments, and the layers and poolings that `all` gives by default.
SMALL = {
    "vit": ("vit_tiny_patch16_224", VIT, "1 cls, 2 cls"),
    "registers": ("vit_small_patch14_reg4_dinov2", VIT, "1 cls, 2 cls"),
    "averaged": ("vit_tiny_patch16_224", VIT | {"global_pool": "avg"}, "1 mean, 2 pooled"),
    "attention": ("vit_base_patch16_siglip_224", VIT, "1 mean, 2 pooled"),
    "distilled": ("deit_tiny_distilled_patch16_224", VIT, "1 cls, 2 pooled"),
    "beit": ("beit_base_patch16_224", VIT, "1 mean, 2 pooled"),
    "eva": ("eva02_tiny_patch14_224", VIT, "1 mean, 2 pooled"),
    "relative": ("vit_relpos_small_patch16_224", VIT, "1 mean, 2 pooled"),
    "efficientnet": ("test_efficientnet", {}, "0 mean, 1 mean, 2 mean, 3 mean, 4 pooled"),
    "mobilenet": ("mobilenetv3_small_050", {}, "0 mean, 1 mean, 2 mean, 3 mean, 4 pooled"),
    "convnext": ("convnext_atto", STAGES | {"dims": [8] * 4}, "1 mean, 2 mean, 3 mean, 4 pooled"),
    "swin": (
        "swin_tiny_patch4_window7_224",
        {"img_size": 32, "embed_dim": 6, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4},
        "1 mean, 2 mean",
    ),
}


@pytest.fixture
def timm():
    return import_module("timm")


def save(timm, folder, architecture, arguments):
    settings = {"input_size": [3, 32, 32], "fixed_input_size": "img_size" in arguments}
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    model = unsettle(timm.create_model(f"local-dir:{folder}"))
    import_module("safetensors.torch").save_model(model, folder / "model.safetensors")
    return model


def pixels_for(timm, model):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return import_module("torch").stack([transform(picture) for picture in PICTURES])


def own_features(timm, model):
    """As timm's model cards get a picture's embedding."""
    maps = model.forward_features(pixels_for(timm, model))
    return model.forward_head(maps, pre_logits=True).detach()


@pytest.mark.parametrize("name", SMALL)
def test_the_default_is_the_model_s_own_embedding(timm, tmp_path, name):
    architecture, arguments, expected = SMALL[name]
    model = save(timm, tmp_path, architecture, arguments)
    ((output, features),) = encoders.load(tmp_path).features(PICTURES).items()
    assert error(features, own_features(timm, model)) < TOLERANCE
    by_layer = encoders.load(tmp_path, layer="all").features(PICTURES)
    assert ", ".join(f"{layer} {pool}" for layer, pool in by_layer) == expected
    np.testing.assert_array_equal(by_layer[output], features)


@pytest.mark.parametrize("name", ["vit", "efficientnet", "swin"])
def test_raw_features_are_the_intermediates_before_the_final_norm(timm, tmp_path, name):
    model = save(timm, tmp_path, *SMALL[name][:2])
    _, intermediates = model.forward_intermediates(pixels_for(timm, model))
    features = encoders.load(tmp_path, layer="all", pool="mean", raw=True).features(PICTURES)
    for ours, theirs in zip(features.values(), intermediates, strict=True):
        assert error(ours, theirs.mean((2, 3)).detach()) < TOLERANCE


@pytest.mark.parametrize("size", [112, 518])
def test_dinov2_is_the_same_through_flax_and_timm(size):
    # The two checkpoints declare different sizes and crops. Only 518 resizes no positions.
    options = {"layer": "1,6,12", "pool": "cls,mean", "size": size, "crop": False}
    names = ["facebook/dinov2-small", "timm/vit_small_patch14_dinov2.lvd142m"]
    flax, timm = (encoders.load(name, **options).features(PICTURES[:1]) for name in names)
    assert list(flax) == list(timm)
    errors = [np.abs(flax[key] - timm[key]).max() / np.abs(flax[key]).max() for key in flax]
    print(f"\nDINOv2 in Flax and timm: {max(errors):.1e}")
    assert max(errors) < TOLERANCE
    assert [encoders.load(name).outputs for name in names] == [[(12, "cls")]] * 2


def test_layer_0_of_a_vit_is_its_first_block_s_input(timm, tmp_path):
    model = save(timm, tmp_path, *SMALL["vit"][:2])
    tokens = model.patch_embed(pixels_for(timm, model)) + model.pos_embed[:, 1:]
    features = encoders.load(tmp_path, layer=0, pool="mean").features(PICTURES)
    assert error(features[0, "mean"], model.norm(tokens).mean(1).detach()) < TOLERANCE
    assert encoders.load(tmp_path, size=48).features(PICTURES)[2, "cls"].shape == (3, 24)


def test_a_stem_that_timm_does_not_return_is_no_layer(timm, tmp_path):
    save(timm, tmp_path, *SMALL["convnext"][:2])
    with pytest.raises(InputError, match=r"no layer 0. Choose from 1 to 4"):
        encoders.load(tmp_path, layer=0)


def test_layers_of_two_default_poolings_share_a_pattern(timm, tmp_path):
    save(timm, tmp_path, *SMALL["efficientnet"][:2])
    paths = embed("roles", tmp_path, repeats=1, max_rows=2, layer="3,4", out=tmp_path / "x.npz")
    assert [path.name for path in paths.values()] == ["x-3-default.npz", "x-4-default.npz"]
    records = [json.loads(np.load(path)["provenance"].item()) for path in paths.values()]
    assert [record["pool"] for record in records] == ["mean", "pooled"]
    assert [record["convention"] for record in records] == ["named", "makers"]


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_resnet_of_timm(timm, name):
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
    stages = timm.create_model(f"hf-hub:{name}", pretrained=True, features_only=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert encoders.load(name).outputs == [(4, "mean")]
    features, errors = encoders.load(name, layer="all", pool="mean,pooled").features(PICTURES), []
    with import_module("torch").no_grad():
        for row, picture in enumerate(PICTURES):
            pixels = transform(picture)[None]
            errors += [
                error(features[4, pool][row], model(pixels)[0]) for pool in ("mean", "pooled")
            ]
            for layer, stage in enumerate(stages(pixels)):
                errors.append(error(features[layer, "mean"][row], stage.mean((0, 2, 3))))
    print(f"\n{name}: {max(errors):.1e}")
    assert max(errors) < TOLERANCE


def test_a_random_control_of_timm_uses_its_residual_branches(timm, tmp_path):
    config = {"architecture": "resnet10t", "pretrained_cfg": {"input_size": [3, 32, 32]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    first, again, other = (encoders.load(tmp_path, random_init=seed) for seed in (0, 0, 1))
    one, same, different = (e.features(PICTURES)[4, "mean"] for e in (first, again, other))
    np.testing.assert_array_equal(one, same)
    assert np.abs(one - different).max() > 0.1 * np.abs(one).max()
    # timm's own initial weights, from the same seed, have shortcuts alone.
    import_module("torch").manual_seed(0)
    model = timm.create_model(f"local-dir:{tmp_path}").eval()
    assert not model.layer1[0].bn2.weight.any()
    assert error(one, own_features(timm, model)) > 0.1
    for name, weight in model.named_parameters():
        if name.endswith("bn2.weight"):
            weight.data.fill_(1)
    assert error(one, own_features(timm, model)) < TOLERANCE
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match="never opens PyTorch's pickles"):
        encoders.load(tmp_path)


def test_size_and_crop_with_timm(tmp_path):
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.8}
    config = {"architecture": "resnet10t", "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    check_size_and_crop(tmp_path)
