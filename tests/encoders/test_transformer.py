import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import expit, softmax

from compjax import InputError, encoders
from tests.encoders import checkpoints
from tests.encoders.checkpoints import clip_tensors, save_clip

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 12, 12, 3), np.uint8)
MEAN, STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
W = {name: tensor.astype(float) for name, tensor in clip_tensors().items()}


def norm(x, name):
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return standard * W[f"{name}.weight"] + W[f"{name}.bias"]


def linear(x, name):
    return x @ W[f"{name}.weight"].T + W.get(f"{name}.bias", 0)


def blocks(x, tower, depth, mask=0):
    """CLIP in float64, one sequence and one head at a time."""
    for at in (f"{tower}.encoder.layers.{number}" for number in range(depth)):
        normed = norm(x, f"{at}.layer_norm1")
        parts = [np.hsplit(linear(normed, f"{at}.self_attn.{p}_proj"), 2) for p in "qkv"]
        heads = [
            softmax(q @ k.T / 8**0.5 + mask, axis=1) @ v for q, k, v in zip(*parts, strict=True)
        ]
        x = x + linear(np.hstack(heads), f"{at}.self_attn.out_proj")
        hidden = linear(norm(x, f"{at}.layer_norm2"), f"{at}.mlp.fc1")
        x = x + linear(hidden * expit(1.702 * hidden), f"{at}.mlp.fc2")
    return x


def image_feature(image, layer, pool):
    pixels, at = ((image / 255 - MEAN) / STD).transpose(2, 0, 1), "vision_model.embeddings"
    patches = [
        np.tensordot(W[f"{at}.patch_embedding.weight"], pixels[:, y : y + 4, x : x + 4], 3)
        for y in (0, 4, 8)
        for x in (0, 4, 8)
    ]
    x = np.array([W[f"{at}.class_embedding"], *patches]) + W[f"{at}.position_embedding.weight"]
    x = blocks(norm(x, "vision_model.pre_layrnorm"), "vision_model", layer)
    x = norm(x, "vision_model.post_layernorm")
    return {"cls": x[0], "mean": x[1:].mean(0), "projected": linear(x[0], "visual_projection")}[
        pool
    ]


def text_feature(prompt):
    ids = [checkpoints.WORDS.index(word) for word in f"<s> {prompt} </s>".split()]
    x = W["text_model.embeddings.token_embedding.weight"][ids]
    x = x + W["text_model.embeddings.position_embedding.weight"][: len(ids)]
    x = blocks(x, "text_model", 2, mask=-1e9 * (1 - np.tri(len(ids))))
    vector = linear(norm(x[-1], "text_model.final_layer_norm"), "text_projection")
    return vector / np.linalg.norm(vector)


def expected(layer=2, pool="cls"):
    return np.array([image_feature(image, layer, pool) for image in IMAGES])


def cls(model, **options):
    return encoders.load(model, batch_size=5, **options).features(IMAGES)[2, "cls"]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return save_clip(tmp_path_factory.mktemp("clip"))


def test_every_layer_and_pooling_in_one_pass_matches_numpy(clip):
    encoder = encoders.load(clip, layer="all", pool="cls,mean,projected", batch_size=2)
    features = encoder.features(IMAGES)
    assert len(features) == 6
    for key, array in features.items():
        np.testing.assert_allclose(array, expected(*key), atol=2e-5)


def test_prompts_of_any_length_and_number_match_numpy(clip):
    prompts = ["a red cat on a person", "dog", "a cat"] * 6
    vectors, scale = encoders.load(clip).text_features(prompts)
    np.testing.assert_allclose(vectors, [text_feature(p) for p in prompts], atol=1e-5)
    assert scale == pytest.approx(np.exp(W["logit_scale"]))


def test_shards_of_half_precision_load(tmp_path):
    tensors = {name: tensor.astype(np.float16) for name, tensor in clip_tensors().items()}
    (save_clip(tmp_path) / "model.safetensors").unlink()
    shards = {name: f"{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({n: t for n, t in tensors.items() if shards[n] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    np.testing.assert_allclose(cls(tmp_path), expected(), atol=0.01)
    (tmp_path / "1.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks the shard 1\.safetensors"):
        encoders.load(tmp_path)


def test_bfloat16_is_close_and_comes_out_as_float32(clip):
    features = cls(clip, dtype="bfloat16")
    assert features.dtype == np.float32
    assert 1e-4 < np.abs(features - expected()).max() < 0.03 * np.abs(expected()).max()


def test_a_random_control_depends_on_its_seed_and_needs_no_weights(tmp_path):
    (save_clip(tmp_path) / "model.safetensors").unlink()
    first, again, other = (cls(tmp_path, random_init=seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 0.1
    # The final LayerNorm starts with unit gains.
    np.testing.assert_allclose(np.linalg.norm(first, axis=1), 4, rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "extra"),
    [
        ("deit", {}),
        ("dinov2_with_registers", {"use_swiglu_ffn": True}),
        ("dinov3_vit", {"num_register_tokens": 2}),
        ("siglip_vision_model", {}),
    ],
)
def test_each_family_runs_at_another_size_and_keeps_rows_apart(tmp_path, kind, extra):
    config = {"model_type": kind, "hidden_size": 16, "intermediate_size": 8, "patch_size": 4}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16}
    (tmp_path / "config.json").write_text(json.dumps(config | extra))
    (tmp_path / "preprocessor_config.json").write_text("{}")
    encoder = encoders.load(tmp_path, random_init=0, size=8, batch_size=3)
    (forwards,), (backwards,) = (encoder.features(x).values() for x in (IMAGES, IMAGES[::-1]))
    assert len(np.unique(forwards, axis=0)) == 5
    np.testing.assert_allclose(forwards, backwards[::-1], atol=1e-5)


def test_a_folder_s_revision_follows_its_weights(clip, tmp_path):
    same, other = save_clip(tmp_path / "a"), save_clip(tmp_path / "b", clip_tensors(seed=1))
    revisions = [encoders.load(folder).about["revision"] for folder in (clip, same, other)]
    assert revisions[0] == revisions[1] != revisions[2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text_projection.weight": None}, r"no tensor for text\.projection\.kernel"),
        ({"vision_model.adapter.weight": np.ones(3)}, r"no layer uses: vision_model\.adapter"),
        ({"post_layernorm.bias": np.ones(16)}, "no layer uses"),
        ({"visual_projection.weight": np.ones((16, 8))}, r"wrong shape: visual_projection"),
    ],
)
def test_every_key_is_accounted_for(tmp_path, changes, message):
    tensors = {k: v for k, v in (clip_tensors() | changes).items() if v is not None}
    with pytest.raises(InputError, match=message):
        encoders.load(save_clip(tmp_path, tensors))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 3}, "no layer 3"),
        ({"layer": -4}, "no layer -4"),
        ({"layer": "last"}, "whole numbers"),
        ({"layer": 0}, "same for every picture"),
        ({"pool": "max"}, "Choose from: cls, projected, mean"),
        ({"size": 13}, "multiple, such as 12"),
        ({"size": 0}, "--size must be"),
        ({"dtype": "float16"}, "Unknown --dtype"),
        ({"random_init": -1}, "--random-init must be"),
        ({"revision": "v2"}, "is for hub names"),
    ],
)
def test_bad_options(clip, options, message):
    with pytest.raises(InputError, match=message):
        encoders.load(clip, **options)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", '{"model_type": "vit", "hidden_size": "wide"}', "invalid"),
        ("config.json", '{"model_type": "vit", "hidden_act": "mish"}', "Unknown hidden_act"),
        ("config.json", "{", "cannot be read as JSON"),
        ("config.json", None, r"no config\.json"),
        ("preprocessor_config.json", None, "image processor"),
        ("preprocessor_config.json", '{"image_processor_type": "DonutImageProcessor"}', "Donut"),
        ("model.safetensors", None, "never opens PyTorch's pickles"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("tokenizer.json", None, "tokenizer of .* cannot be loaded"),
    ],
)
def test_bad_files(tmp_path, file, content, message):
    (save_clip(tmp_path) / file).unlink()
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(InputError, match=message):
        encoders.load(tmp_path).text_features(["a cat"])


def test_a_long_prompt_is_refused_not_cut(clip):
    with pytest.raises(InputError, match=r"has 11 tokens.*reads 10"):
        encoders.load(clip).text_features(["cat " * 9])
