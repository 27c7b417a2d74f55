"""From raw pixels to features, against the PyTorch models of transformers."""

import json
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import compjax
from compjax import datasets, encoders
from compjax.encoders.architecture import read_architecture
from compjax.encoders.checkpoint import match
from compjax.encoders.hub import ModelFiles
from compjax.encoders.initialisation import initial
from compjax.encoders.positions import bicubic
from compjax.encoders.towers import empty_towers, parameters
from tests.encoders.checkpoints import save_tokenizer

pytestmark = pytest.mark.parity

TOLERANCE = 1e-4
PROMPTS = ["a cat", "a red cat on a person", "dog"]
STACK = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = STACK | {"image_size": 40, "patch_size": 8}
WIDE = VISION | {"intermediate_size": 48}
TEXT = STACK | {"intermediate_size": 40, "vocab_size": 16, "max_position_embeddings": 12}
TEXT |= {"bos_token_id": 1, "eos_token_id": 3, "pad_token_id": 0}
BOTH = {"vision_config": WIDE, "text_config": TEXT}
GELU = {tower: config | {"hidden_act": "gelu"} for tower, config in BOTH.items()}
SQUARE = {"size": {"height": 40, "width": 40}}
CROPPED = {"size": {"shortest_edge": 46}, "crop_size": {"height": 40, "width": 40}}
PROCESSORS = {
    "ViT": SQUARE,
    "DeiT": CROPPED | {"size": {"height": 46, "width": 46}},
    "Bit": CROPPED,
    "CLIP": CROPPED | {"size": {"shortest_edge": 40}},
    "Siglip": SQUARE,
}
# The model's class, its config, and its image processor.
SMALL = {
    "vit": ("ViTModel", WIDE, "ViT"),
    "vit-classifier": ("ViTForImageClassification", WIDE | {"qkv_bias": False}, "ViT"),
    "deit": ("DeiTForImageClassificationWithTeacher", WIDE, "DeiT"),
    "dinov2": ("Dinov2Model", VISION | {"image_size": 72}, "Bit"),
    "dinov2-swiglu": ("Dinov2ForImageClassification", VISION | {"use_swiglu_ffn": True}, "Bit"),
    "dinov2-registers": ("Dinov2WithRegistersModel", VISION | {"image_size": 72}, "Bit"),
    "dinov3": ("DINOv3ViTModel", WIDE | {"num_register_tokens": 4}, None),
    "dinov3-gated": (
        "DINOv3ViTModel",
        WIDE | {"use_gated_mlp": True, "hidden_act": "silu", "query_bias": False},
        None,
    ),
    "clip": ("CLIPModel", BOTH | {"projection_dim": 24}, "CLIP"),
    "openclip": ("CLIPModel", GELU | {"projection_dim": 24}, "CLIP"),
    "metaclip2": ("MetaClip2Model", BOTH | {"projection_dim": 24}, "CLIP"),
    "clip-vision": ("CLIPVisionModel", WIDE, "CLIP"),
    "clip-vision-projected": ("CLIPVisionModelWithProjection", WIDE, "CLIP"),
    "siglip": ("SiglipModel", BOTH, "Siglip"),
    # Like SO400M's, its patches leave a margin over.
    "siglip-vision": ("SiglipVisionModel", WIDE | {"patch_size": 6}, "Siglip"),
}


@pytest.fixture(scope="module")
def torch():
    with import_module("torch").no_grad():
        yield import_module("torch")


@pytest.fixture(scope="module")
def hf(torch):
    return import_module("transformers")


@pytest.fixture(scope="module")
def pictures():
    noise = np.random.default_rng(0).integers(0, 256, (61, 97, 3), np.uint8)
    scene = next(datasets.roles(render_size=300).images([20])).crop((20, 0, 277, 300))
    return [Image.fromarray(noise), scene]


def build(hf, name, **changes):
    kind, config, _ = SMALL[name]
    model = getattr(hf, kind)
    return model(model.config_class(**config | changes)).eval()


def save_small(torch, hf, name, folder, **saving):
    """Every parameter is disturbed: zero biases and unit gains would hide mistakes."""
    torch.manual_seed(0)
    model = build(hf, name)
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) * 0.2
    model.save_pretrained(folder, **saving)
    save_tokenizer(folder)
    if kind := SMALL[name][2]:
        processor = getattr(hf, f"{kind}ImageProcessorPil")(**PROCESSORS[kind])
        processor.save_pretrained(folder)
        return model, processor
    settings = {"image_processor_type": "DINOv3ViTImageProcessorFast", **SQUARE}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model, None


def pixel_values(torch, processor, pictures, size=None):
    if processor is not None:
        whole = {"size": {"height": size, "width": size}, "do_center_crop": False} if size else {}
        return processor(pictures, return_tensors="pt", **whole)["pixel_values"]
    # DINOv3's own processor needs torchvision. These are the calls that it comes down to.
    scaled = [torch.tensor(np.asarray(p)).permute(2, 0, 1)[None] / 255 for p in pictures]
    options = {"size": (size or 40,) * 2, "mode": "bilinear", "antialias": True}
    batch = torch.cat([torch.nn.functional.interpolate(x, **options) for x in scaled])
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (batch - mean) / std


def reference(model, pixels, layer):
    """By (layer, pooling): the last layer as the model gives it, and one earlier layer."""
    tower = getattr(model, "vision_model", model)
    tower = tower if hasattr(tower, "embeddings") else tower.base_model
    config = tower.config
    options = {} if "dino" in config.model_type else {"interpolate_pos_encoding": True}
    output = tower(pixel_values=pixels, output_hidden_states=True, **options)
    norm = next(
        getattr(tower, n) for n in ("post_layernorm", "layernorm", "norm") if hasattr(tower, n)
    )
    patches = (pixels.shape[-1] // config.patch_size) ** 2
    last = output.last_hidden_state
    is_clip = hasattr(tower, "pre_layrnorm")
    depth, features = config.num_hidden_layers, {}
    states = {depth: norm(last) if is_clip else last, layer: norm(output.hidden_states[layer])}
    for number, tokens in states.items():
        features[number, "mean"] = tokens[:, -patches:].mean(dim=1)
        if hasattr(tower, "head"):
            features[number, "projected"] = tower.head(tokens)
            continue
        features[number, "cls"] = tokens[:, 0]
        if hasattr(model, "visual_projection"):
            features[number, "projected"] = model.visual_projection(tokens[:, 0])
    if hasattr(tower, "head") or is_clip:
        assert (
            features[depth, "cls" if is_clip else "projected"] - output.pooler_output
        ).abs().max() < 1e-5
    return {key: value.numpy() for key, value in features.items()}


def error(ours, theirs):
    assert ours.shape == theirs.shape
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def check(model_name, expected, pictures, **options):
    layers, pools = (sorted(set(part)) for part in zip(*expected, strict=True))
    encoder = encoders.load(model_name, layer=layers, pool=pools, batch_size=2, **options)
    features = encoder.features(pictures)
    worst = max(error(features[key], expected[key]) for key in expected)
    print(f"{model_name} {options}: {worst:.1e}")
    assert worst < TOLERANCE
    return encoder


def check_text(hf, model, encoder, name, prompts):
    config = model.config.text_config
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(
        prompts,
        padding="max_length",
        max_length=config.max_position_embeddings,
        return_tensors="pt",
    )
    mask = None if "siglip" in config.model_type else inputs["attention_mask"]
    expected = model.get_text_features(inputs["input_ids"], attention_mask=mask).pooler_output
    vectors, scale = encoder.text_features(prompts)
    worst = error(vectors, (expected / expected.norm(dim=1, keepdim=True)).numpy())
    print(f"{name} text: {worst:.1e}")
    assert worst < TOLERANCE
    assert scale == pytest.approx(float(model.logit_scale.exp()), rel=1e-5)


@pytest.mark.parametrize("name", SMALL)
def test_small_random_models(torch, hf, pictures, tmp_path, name):
    model, processor = save_small(torch, hf, name, tmp_path)
    encoder = check(
        tmp_path, reference(model, pixel_values(torch, processor, pictures), 1), pictures
    )
    if hasattr(model, "text_model"):
        check_text(hf, model, encoder, tmp_path, PROMPTS)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("vit", 24),
        ("deit", 56),
        ("dinov2-swiglu", 24),
        ("dinov3", 56),
        ("clip", 56),
        ("siglip", 24),
    ],
)
def test_other_sizes_from_shards_under_the_newer_names(torch, hf, pictures, tmp_path, name, size):
    saving = {"max_shard_size": "30KB", "save_original_format": False}
    model, processor = save_small(torch, hf, name, tmp_path, **saving)
    assert (tmp_path / "model.safetensors.index.json").exists()
    expected = reference(model, pixel_values(torch, processor, pictures, size), 1)
    # With no mean among the poolings, the last block computes the CLS token alone.
    expected = {key: value for key, value in expected.items() if key[1] != "mean"}
    check(tmp_path, expected, pictures, size=size, crop=False)


@pytest.mark.parametrize(
    "name",
    [
        "facebook/dinov2-small",
        "facebook/dinov2-with-registers-small",
        "google/vit-base-patch16-224",
        "google/siglip-base-patch16-224",
        "google/siglip2-base-patch16-224",
    ],
)
def test_real_weights(torch, hf, pictures, name):
    model = hf.AutoModel.from_pretrained(name).eval()
    processor = hf.AutoImageProcessor.from_pretrained(name, backend="pil")
    encoder = check(name, reference(model, pixel_values(torch, processor, pictures), 5), pictures)
    if "siglip" in name:
        check_text(hf, model, encoder, name, PROMPTS)


def test_the_documented_command_makes_the_bundled_embeddings(command, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "encoders.md").read_text(encoding="utf-8")
    name = compjax.demo_path().name
    (documented,) = re.findall(rf"`compjax (embed .* --out {name})`", page)
    monkeypatch.chdir(tmp_path)
    assert not command(*documented.split(), "--max-rows", 48)[0]
    made, bundled = np.load(name), np.load(compjax.demo_path())
    rows = made["row_ids"]
    assert len(rows) == 48
    np.testing.assert_allclose(made["embeddings"], bundled["embeddings"][rows], 2**-10, 1e-4)
    np.testing.assert_array_equal(made["labels"], bundled["labels"][rows])
    for key in ("concepts", *(f"values_{concept}" for concept in bundled["concepts"])):
        np.testing.assert_array_equal(made[key], bundled[key])


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(("source", "target"), [(37, 16), (14, 24), (5, 2), (3, 7), (4, 1)])
def test_bicubic_weights(torch, source, target, antialias):
    options = {"size": (source, target), "mode": "bicubic", "antialias": antialias}
    expected = torch.nn.functional.interpolate(torch.eye(source)[None, None], **options)[0, 0].T
    np.testing.assert_allclose(bicubic(source, target, antialias), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["vit", "dinov2", "dinov3", "clip", "siglip"])
def test_random_controls_have_the_scale_of_the_family_s_initialiser(torch, hf, tmp_path, name):
    torch.manual_seed(0)
    wide = {"hidden_size": 256}
    changes = {k: v | wide for k, v in BOTH.items()} if name in ("clip", "siglip") else wide
    build(hf, name, **changes).save_pretrained(tmp_path)
    files = ModelFiles(str(tmp_path))
    architecture = read_architecture(files.config, name)
    towers = empty_towers(architecture).items()
    shapes = {n: v.shape for part, tower in towers for n, v in parameters(part, tower).items()}
    for parameter, read in match(files.tensors(), shapes, name).items():
        ours, theirs = (
            np.sqrt(np.mean(np.square(values)))
            for values in (initial(architecture, 0, parameter, shapes[parameter]), read())
        )
        # Four standard errors of the ratio of two sample deviations.
        sampling = 4 / np.sqrt(max(256, np.prod(shapes[parameter])))
        assert ours == pytest.approx(theirs, rel=sampling, abs=1e-5), parameter
