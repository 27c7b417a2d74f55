"""Checkpoints of sentence-transformers against `SentenceTransformer.encode`."""

import json
import shutil
import sys
from importlib import import_module

import numpy as np
import pytest

from compjax import InputError, embed, encoders
from tests.encoders.test_language import (
    SENTENCES,
    SMALL,
    TEXTS,
    TOLERANCE,
    alone,
    edit,
    error,
    ids_of,
    save,
    table,
)

pytestmark = pytest.mark.parity

PROMPTED = {"prompts": {"query": "green person "}, "default_prompt_name": "query"}


def library(folder, **options):
    return import_module("sentence_transformers").SentenceTransformer(str(folder), **options)


def save_sentence(
    folder, kind="bert", mode="cls", *, include_prompt=True, reading=None, dense=True, **general
):
    """Save a tiny sentence encoder with the library itself, and return its language model."""
    package = import_module("sentence_transformers")
    modules = import_module("sentence_transformers.sentence_transformer.modules")
    model = save(folder / "base", *SMALL[kind][:2])
    pooling = modules.Pooling(16, mode, include_prompt=include_prompt)
    parts = [modules.Transformer(str(folder / "base"), **reading or {}), pooling]
    if dense:
        projection = modules.Dense(pooling.get_embedding_dimension(), 6)
        parts += [projection, modules.LayerNorm(6), modules.Normalize()]
    package.SentenceTransformer(modules=parts, **general).save(str(folder), create_model_card=False)
    return model


@pytest.mark.parametrize(
    "options",
    [
        {"dense": False},
        {"mode": "mean"},
        {"mode": ["max", "mean_sqrt_len_tokens"], "truncate_dim": 4},
        {"mode": "mean", **PROMPTED},
        {"mode": "mean", "include_prompt": False, **PROMPTED},
        {"mode": "mean", "reading": {"max_seq_length": 8}, **PROMPTED},
        {"kind": "llama", "mode": "lasttoken", **PROMPTED},
        {"kind": "gpt2", "mode": "weightedmean"},
        {"kind": "t5", "mode": "mean"},
    ],
    ids=str,
)
def test_the_default_is_what_encode_gives(tmp_path, options):
    save_sentence(tmp_path, **options)
    texts = [*TEXTS, "cat " * 40]
    theirs = library(tmp_path)
    for prompt in (None, "a red ", ""):
        ((output, ours),) = encoders.load(tmp_path, prompt=prompt).features(texts).items()
        assert output == (2, "pooled")
        assert error(ours, theirs.encode(texts, prompt=prompt)) < TOLERANCE


@pytest.mark.parametrize("prompt", [None, "query: "])
def test_a_real_checkpoint(prompt, caplog):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = [text for text, _ in SENTENCES] + ["a cat and a dog " * 120]
    (ours,) = encoders.load(name, prompt=prompt).features(texts).values()
    assert "Their ends are cut off" in caplog.text
    worst = error(ours, library(name).encode(texts, prompt=prompt))
    print(f"\n{name}: {worst:.1e}")
    assert worst < TOLERANCE


def test_the_settings_of_early_checkpoints_are_followed(tmp_path):
    save_sentence(tmp_path, mode="mean")
    (tmp_path / "sentence_bert_config.json").unlink()
    settings = {"max_seq_length": 5, "do_lower_case": True}
    (tmp_path / "sentence_roberta_config.json").write_text(json.dumps(settings))
    texts = ["A Red CAT on a dog", "Dog"]
    ours = encoders.load(tmp_path).features(texts)[2, "pooled"]
    theirs = library(tmp_path)
    assert error(ours, theirs.encode(texts)) < TOLERANCE
    longer = encoders.load(tmp_path, max_tokens=7).features(texts)[2, "pooled"]
    theirs.max_seq_length = 7
    assert error(longer, theirs.encode(texts)) < TOLERANCE < error(longer, ours)


def test_other_layers_and_poolings_are_hidden_states(tmp_path):
    model = save_sentence(tmp_path / "m", **PROMPTED)
    prompted = alone(model, ids_of("green person a cat"))

    def embedded(**options):
        rows = table(["a cat"], word=["cat"])
        options |= {"text": "line", "concepts": "kind", "out": tmp_path / "x.npz"}
        files = {key: np.load(path) for key, path in embed(rows, tmp_path / "m", **options).items()}
        conventions = [json.loads(f["provenance"].item())["convention"] for f in files.values()]
        return {key: file["embeddings"][0] for key, file in files.items()}, conventions

    features, conventions = embedded(layer="all")
    assert list(features) == [(1, "cls"), (2, "pooled")]
    assert conventions == ["named", "makers"]
    assert error(features[1, "cls"], prompted[1, 0]) < TOLERANCE
    features, conventions = embedded(pool="mean")
    assert error(features[2, "mean"], prompted[2].mean(0)) < TOLERANCE
    assert conventions == ["named"]
    features, _ = embedded(span="word")
    assert error(features[2, "mean"], prompted[2, 4]) < TOLERANCE
    features, conventions = embedded(raw=True)
    assert error(features[2, "mean"], alone(model, ids_of("a cat"))[2].mean(0)) < TOLERANCE
    assert conventions == ["raw"]
    with pytest.raises(InputError, match="With --span, use --pool mean or last"):
        embedded(span="word", pool="pooled")


def test_a_changed_module_is_no_longer_up_to_date(tmp_path):
    save_sentence(tmp_path / "m")
    options = {"text": "line", "out": tmp_path / "x.npz"}
    embed(table(TEXTS), tmp_path / "m", **options)
    edit(tmp_path / "m/1_Pooling/config.json", pooling_mode="mean")
    embed(table(TEXTS), tmp_path / "m", **options)
    expected = library(tmp_path / "m").encode(TEXTS)
    assert error(np.load(tmp_path / "x.npz")["embeddings"], expected) < TOLERANCE


def test_modules_are_never_pickles_and_a_control_needs_no_weights(tmp_path):
    save_sentence(tmp_path)
    weights = import_module("safetensors.torch").load_file(tmp_path / "2_Dense/model.safetensors")
    import_module("torch").save(weights, tmp_path / "2_Dense/pytorch_model.bin")
    for file in tmp_path.rglob("model.safetensors"):
        if file.parent != tmp_path:
            file.unlink()
    with pytest.raises(InputError, match="never opens PyTorch's pickles"):
        encoders.load(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    first, again, other = (
        encoders.load(tmp_path, random_init=seed).features(TEXTS)[2, "pooled"] for seed in (0, 0, 1)
    )
    assert first.shape == (len(TEXTS), 6)
    np.testing.assert_array_equal(first, again)
    assert error(first, other) > 0.1


def test_what_is_not_followed_is_refused(tmp_path):
    save_sentence(tmp_path / "m")
    shutil.copytree(tmp_path / "m", tmp_path / "own")
    edit(tmp_path / "m/sentence_bert_config.json", processing_kwargs={"text": {"max_length": 4}})
    with pytest.raises(InputError, match=r"declares processing_kwargs.*--raw"):
        encoders.load(tmp_path / "m")
    listed = tmp_path / "own/modules.json"
    modules = json.loads(listed.read_text())
    modules[1]["type"] = "own.Pooling"
    listed.write_text(json.dumps(modules))
    with pytest.raises(InputError, match=r"declares own\.Pooling"):
        encoders.load(tmp_path / "own")
    assert encoders.load(tmp_path / "own", raw=True).features(TEXTS)


def test_only_the_makers_pooling_needs_their_library(tmp_path, monkeypatch):
    save_sentence(tmp_path)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert encoders.load(tmp_path, pool="mean").features(TEXTS)
    with pytest.raises(InputError, match=r"sentence_transformers, which is not installed.*torch"):
        encoders.load(tmp_path)
