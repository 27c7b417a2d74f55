"""Picture models without a Flax tower, against their own library on one picture at a time."""

import json
from contextlib import ExitStack
from importlib import import_module

import numpy as np
import pytest
from PIL import Image

from compjax import InputError, datasets, embed, encoders

pytestmark = pytest.mark.parity

TOLERANCE = 1e-4
_RANDOM = np.random.default_rng(0)
PICTURES = [
    *datasets.roles().sample(1).images(),
    *(Image.fromarray(_RANDOM.integers(0, 256, s, np.uint8)) for s in [(90, 151, 3), (301, 64, 3)]),
]
FRAMED = np.pad(np.zeros((60, 60, 3), np.uint8), [(2, 2), (2, 2), (0, 0)], constant_values=255)
RESNET = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]}
TOKENS = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "image_size": 32}
TOKENS |= {"num_attention_heads": 2, "patch_size": 8}
SWIN = {"image_size": 32, "embed_dim": 6, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}


def error(ours, theirs):
    return np.abs(ours - theirs.numpy()).max() / theirs.abs().max().item()


def unsettle(model):
    """Move every weight off its initial value, at which a norm's scale and shift do nothing."""
    torch = import_module("torch")
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def save(folder, kind, config, processor="ConvNext", **settings):
    torch, transformers = import_module("torch"), import_module("transformers")
    torch.manual_seed(0)
    model = getattr(transformers, kind)
    model = unsettle(model(model.config_class(**config)))
    model.save_pretrained(folder)
    processor = getattr(transformers, f"{processor}ImageProcessorPil")(**settings)
    processor.save_pretrained(folder)
    return model, processor


def outputs_of(model, processor):
    with import_module("torch").no_grad():
        return [
            model(**processor(picture, return_tensors="pt"), output_hidden_states=True)
            for picture in PICTURES
        ]


def test_resnet_of_transformers():
    name, transformers = "microsoft/resnet-50", import_module("transformers")
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    expected = outputs_of(transformers.AutoModel.from_pretrained(name), processor)
    features = encoders.load(name, layer="all", pool="mean,pooled").features(PICTURES)
    assert list(features) == [*((layer, "mean") for layer in range(5)), (4, "pooled")]
    errors = [
        error(ours, (e.hidden_states[layer] if pool == "mean" else e.pooler_output).mean((0, 2, 3)))
        for (layer, pool), rows in features.items()
        for ours, e in zip(rows, expected, strict=True)
    ]
    print(f"\n{name}: {max(errors):.1e}")
    assert max(errors) < TOLERANCE


def test_size_and_crop_with_transformers(tmp_path):
    save(tmp_path, "ResNetModel", RESNET, size={"shortest_edge": 32}, crop_pct=0.8)
    check_size_and_crop(tmp_path)


def check_size_and_crop(folder):
    for size, crop in ((None, True), (48, True), (None, False), (48, False)):
        encoder = encoders.load(folder, random_init=0, size=size, crop=crop)
        pixels = encoder.prepare(Image.fromarray(FRAMED))
        assert pixels.shape == encoder.prepare(PICTURES[1]).shape == (size or 32, size or 32, 3)
        assert encoder.about["preprocessing"]["size"] == [size or 32] * 2
        assert (np.ptp(pixels[..., 0]) == 0) == crop


def test_a_model_of_tokens(tmp_path):
    size = {"height": 32, "width": 32}
    config = TOKENS | {"use_mean_pooling": True}
    expected = outputs_of(*save(tmp_path, "BeitModel", config, "Beit", size=size))
    features = encoders.load(tmp_path, layer="all", pool="cls,mean,pooled").features(PICTURES)
    for row, result in enumerate(expected):
        assert error(features[1, "cls"][row], result.hidden_states[1][0, 0]) < TOLERANCE
        assert error(features[2, "mean"][row], result.hidden_states[2][0, 1:].mean(0)) < TOLERANCE
        assert error(features[2, "pooled"][row], result.pooler_output[0]) < TOLERANCE


def test_a_masked_autoencoder_sees_every_patch(tmp_path):
    model, processor = save(
        tmp_path, "ViTMAEModel", TOKENS, "ViT", size={"height": 32, "width": 32}
    )
    model.config.mask_ratio = 0.0
    features = encoders.load(tmp_path, pool="mean").features(PICTURES)[2, "mean"]
    raw = encoders.load(tmp_path, pool="mean", raw=True).features(PICTURES)[2, "mean"]
    for row, result in enumerate(outputs_of(model, processor)):
        assert error(features[row], result.last_hidden_state[0, 1:].mean(0)) < TOLERANCE
        assert error(raw[row], result.hidden_states[2][0, 1:].mean(0)) < TOLERANCE


@pytest.mark.parametrize(
    ("family", "config", "output"),
    [
        ("ViTMSN", TOKENS, (2, "cls")),
        ("IJepa", TOKENS, (2, "mean")),
        ("Swin", SWIN, (2, "mean")),
        ("Beit", TOKENS | {"use_mean_pooling": True}, (2, "pooled")),
        ("Beit", TOKENS | {"use_mean_pooling": False}, (2, "cls")),
        ("Data2VecVision", TOKENS | {"use_mean_pooling": True}, (2, "pooled")),
        ("ConvNext", {"num_stages": 2, "hidden_sizes": [4, 8], "depths": [1, 1]}, (2, "pooled")),
        ("MobileNetV2", {"depth_multiplier": 0.25}, (15, "pooled")),
        ("ResNet", RESNET, (2, "mean")),
    ],
)
def test_the_default_is_what_the_model_s_classifier_reads(tmp_path, family, config, output):
    kind = f"{family}ForImageClassification"
    model, processor = save(tmp_path, kind, config, "ViT", size={"height": 32, "width": 32})
    read = []
    model.classifier.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].flatten()))
    outputs_of(model, processor)
    features = encoders.load(tmp_path).features(PICTURES)
    assert list(features) == [output]
    assert max(map(error, features[output], read)) < TOLERANCE


def test_a_masked_autoencoder_s_default_is_its_cls_token_after_the_final_norm(tmp_path):
    config = TOKENS | {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1}
    size = {"height": 32, "width": 32}
    model, processor = save(tmp_path, "ViTMAEForPreTraining", config, "ViT", size=size)
    model.config.mask_ratio = 0.0
    features = encoders.load(tmp_path).features(PICTURES)[2, "cls"]
    for ours, result in zip(features, outputs_of(model.vit, processor), strict=True):
        assert error(ours, result.last_hidden_state[0, 0]) < TOLERANCE


@pytest.mark.parametrize("chosen", [["tf32", "ieee"], ["ieee", "tf32"]])
def test_pytorch_s_newer_tf32_option_is_overridden_and_put_back(chosen):
    torch = import_module("torch")
    device = import_module("compjax.encoders.pytorch.device")
    operations = [torch.backends.cudnn.conv, torch.backends.cudnn.rnn]
    with ExitStack() as restore:
        for operation, precision in zip(operations, chosen, strict=True):
            restore.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
            operation.fp32_precision = precision
        with pytest.raises(RuntimeError, match="legacy"):
            torch.backends.cudnn.allow_tf32  # noqa: B018 - reading the older switch is the error
        with device.inference(torch.device("cuda"), 1):
            assert [operation.fp32_precision for operation in operations] == ["ieee", "ieee"]
        assert [operation.fp32_precision for operation in operations] == chosen


def test_stages_go_into_files_with_their_provenance(tmp_path):
    save(tmp_path / "m", "ResNetForImageClassification", RESNET, size={"shortest_edge": 32})
    options = {"repeats": 1, "max_rows": 3, "layer": "all", "out": tmp_path / "x-{layer}.npz"}
    paths = embed("roles", tmp_path / "m", **options)
    assert [np.load(path)["embeddings"].shape for path in paths.values()] == [
        (3, 4),
        (3, 4),
        (3, 8),
    ]
    about = json.loads(np.load(paths[2, "mean"])["provenance"].item())
    assert (about["library"], about["revision"][:7]) == ("transformers", "sha256:")
    written = paths[2, "mean"].stat().st_mtime_ns
    assert embed("roles", tmp_path / "m", **options)[2, "mean"].stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "cls"}, "Choose from: mean, pooled"),
        ({"pool": "pooled", "layer": 1}, "belongs to the last layer, 2"),
        ({"inputs": "texts"}, "reads pictures, not texts"),
        ({"max_tokens": 8}, "--max-tokens does not apply"),
        ({"prompt": "query: "}, "--prompt does not apply"),
    ],
)
def test_bad_options(tmp_path, options, message):
    save(tmp_path, "ResNetModel", RESNET, size={"shortest_edge": 32})
    with pytest.raises(InputError, match=message):
        encoders.load(tmp_path, **options)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("siglip2", "NaFlex"),
        ("whisper", "reads input_features"),
        ("new", "does not know"),
        (None, "no model_type"),
    ],
)
def test_unsupported_models(tmp_path, kind, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(InputError, match=message):
        encoders.load(tmp_path)
