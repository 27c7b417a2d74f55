"""Batches of texts against transformers on one unpadded text at a time."""

import json
import logging
from functools import wraps
from importlib import import_module

import numpy as np
import pytest

from compjax import InputError, datasets, embed, encoders
from tests.encoders.checkpoints import WORDS, save_tokenizer

pytestmark = pytest.mark.parity

TOLERANCE = 1e-4
SENTENCES = [
    ("The cat sat on the mat.", "cat"),
    ("The hippopotamus sat on a mat.", "hippopotamus"),
    ("Cat", "Cat"),
    ("A naïve café owner in Zürich 🙂 served tea to the dog, twice.", "Zürich"),
    ("A tired old shopkeeper in New York served tea to the dog, twice, and then left.", "New York"),
    ("A tired old shopkeeper in New York served tea to the dog, twice, and left.", "left"),
    ("A tired old shopkeeper in New York served tea to the dog, twice, and left", "A"),
]
_RANDOM = np.random.default_rng(0)
TEXTS = [" ".join(_RANDOM.choice(WORDS[4:], n)) for n in _RANDOM.integers(1, 29, 24)]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 16, "intermediate_size": 24, "pad_token_id": 0}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 32}
SIZES |= {"bos_token_id": 1, "eos_token_id": 3, "initializer_range": 0.3}
VISION = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 8}
VISION |= {"num_attention_heads": 2, "patch_size": 4}
T5 = {"vocab_size": len(WORDS), "d_model": 16, "d_ff": 8, "d_kv": 4, "num_layers": 2}
# The class, its config and its default pooling.
SMALL = {
    "llama": ("LlamaForCausalLM", SIZES, "last"),
    "gpt2": ("GPT2LMHeadModel", SIZES, "last"),
    "bert": ("BertForMaskedLM", SIZES, "mean"),
    "roberta": ("RobertaModel", SIZES, "mean"),
    "t5": ("T5EncoderModel", T5, "mean"),
    "t5-whole": ("T5ForConditionalGeneration", T5, "mean"),
    "convbert": ("ConvBertModel", SIZES | {"embedding_size": 16}, "mean"),
}


def save(folder, kind, config, **tokenizer):
    torch, transformers = import_module("torch"), import_module("transformers")
    torch.manual_seed(0)
    model = getattr(transformers, kind)
    model = model(model.config_class(**config)).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder)
    edit(folder / "tokenizer_config.json", **tokenizer)
    return model


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def alone(model, ids):
    """(layers, tokens, width)"""
    torch = import_module("torch")
    with torch.no_grad():
        states = model(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states
    return torch.cat(states).numpy()


def pooled(states, pool):
    return {"mean": states.mean(axis=0), "last": states[-1], "cls": states[0]}[pool]


def error(ours, theirs):
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def ids_of(text):
    return [1, *map(WORDS.index, text.split()), 3]


def table(texts, **columns):
    return {"line": list(texts), "kind": ["a"] * len(texts), **columns}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save(folder, *SMALL["llama"][:2])


@pytest.mark.parametrize(
    ("name", "pools"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", ["last", "mean"]),
        ("sentence-transformers/all-MiniLM-L6-v2", ["mean", "last", "cls"]),
    ],
)
def test_real_models(tmp_path, name, pools):
    transformers = import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, dtype="float32")
    texts, words = zip(*SENTENCES, strict=True)
    plain = [alone(model, tokenizer(text).input_ids) for text in texts]
    depth = len(plain[0]) - 1
    after_start = plain
    if pools[0] == "last":
        start = [tokenizer.bos_token_id]
        after_start = [alone(model, start + tokenizer(text).input_ids)[:, 1:] for text in texts]
    assert encoders.load(name, raw=True).outputs == [(depth, pools[0])]

    def tokens_of(text, word):
        """Counted from the tokens of the text before the word, without the tokenizer's offsets."""
        before, lead = text[: text.index(word)], tokenizer.cls_token is not None
        start, end = (len(tokenizer.tokenize(part)) for part in (before.rstrip(), before + word))
        return slice(start + lead, end + lead)

    spans, errors = [tokens_of(*pair) for pair in SENTENCES], []
    for options, read in (
        ({"layer": "all", "pool": pools}, [slice(None)] * len(texts)),
        ({"layer": "0,all", "pool": "mean,last", "span": "word"}, spans),
    ):
        rows, out = table(texts, word=words), tmp_path / "x.npz"
        paths = embed(rows, name, text="line", concepts="kind", out=out, **options)
        assert {layer for layer, _ in paths} >= set(range(1, depth + 1))
        for (layer, pool), path in paths.items():
            states = after_start if pool == "mean" or "span" in options else plain
            expected = [pooled(s[layer, part], pool) for s, part in zip(states, read, strict=True)]
            errors += map(error, np.load(path)["embeddings"], expected)
    print(f"\n{name}: {max(errors):.1e}")
    assert max(errors) < TOLERANCE


@pytest.mark.parametrize("name", SMALL)
def test_neither_the_batch_nor_the_padding_side_matters(tmp_path, name):
    kind, config, default = SMALL[name]
    model = save(tmp_path, kind, config, padding_side="left", pad_token=None)
    model = model.encoder if name.startswith("t5") else model
    states = [alone(model, ids_of(text)) for text in TEXTS]
    if default == "last":
        states = [state[:, 1:] for state in states]  # A decoder's start token is not pooled.
    assert encoders.load(tmp_path).outputs == [(2, default)]
    for batch_size in (None, 2):
        encoder = encoders.load(tmp_path, layer="0,all", pool="mean,last", batch_size=batch_size)
        for (layer, pool), features in encoder.features(TEXTS).items():
            assert error(features, np.array([pooled(s[layer], pool) for s in states])) < TOLERANCE
    assert encoder._ignores_padding == (name != "convbert")


def test_a_start_token_takes_position_0_of_gpt2(tmp_path, caplog):
    name = "distilbert/distilgpt2"
    transformers = import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name)
    texts = ["Cats sit on mats", "Dogs bark", "Go"]
    plain = [alone(model, tokenizer(text).input_ids)[3] for text in texts]
    started = [alone(model, tokenizer("<|endoftext|>" + text).input_ids)[3] for text in texts]
    first, *others = np.linalg.norm(plain[0], axis=1)
    assert first > 10 * max(others)

    def embedded(**options):
        rows = table(texts, word=["Cats", "bark", "Go"])
        options |= {"text": "line", "concepts": "kind", "layer": 3, "out": tmp_path / "x.npz"}
        paths = embed(rows, name, **options)
        return {pool: np.load(path)["embeddings"] for (_, pool), path in paths.items()}

    both = embedded(pool="mean,last")
    assert error(both["mean"], np.array([state[1:].mean(0) for state in started])) < TOLERANCE
    assert max(map(error, both["last"], [state[-1] for state in plain])) < TOLERANCE
    assert "position 0, where a decoder's state can dwarf all others: row 2" in caplog.text
    ends = [len(tokenizer.tokenize(text)) for text in ("Cats", "Dogs bark", "Go")]
    words = np.array([state[end] for state, end in zip(started, ends, strict=True)])
    assert error(embedded(span="word")["last"], words) < TOLERANCE
    raw = embedded(pool="mean", raw=True)["mean"]
    assert error(raw, np.array([state.mean(0) for state in plain])) < TOLERANCE


def test_a_start_token_needs_room(tmp_path):
    model = save(tmp_path, *SMALL["gpt2"][:2])
    edit(tmp_path / "tokenizer.json", post_processor=None)
    full = ["cat " * 32]
    assert encoders.load(tmp_path).features(full)
    for max_tokens in (None, 32):
        with pytest.raises(InputError, match=r"beside its start token.*--max-tokens 31"):
            encoders.load(tmp_path, pool="mean", max_tokens=max_tokens).features(full)
    features = encoders.load(tmp_path, pool="mean", max_tokens=31).features(full)[2, "mean"]
    expected = alone(model, [1] + [WORDS.index("cat")] * 31)[2, 1:].mean(0)
    assert error(features[0], expected) < TOLERANCE


def test_a_prompt_goes_before_the_text_and_its_span(tmp_path, llama):
    folder, model = llama
    rows = table(["a cat on a dog"], word=["cat"])
    embed(rows, folder, text="line", span="word", prompt="green person ", out=tmp_path / "x.npz")
    file = np.load(tmp_path / "x.npz")
    expected = alone(model, ids_of("green person a cat on a dog"))[-1, 4]
    assert error(file["embeddings"][0], expected) < TOLERANCE
    record = json.loads(file["provenance"].item())
    assert (record["preprocessing"]["prompt"], record["convention"]) == ("green person ", "named")


def test_a_tokenizer_needs_its_vocabulary_but_no_config(tmp_path):
    model = save(tmp_path, "BertModel", SIZES)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="it has no vocabulary"):
        encoders.load(tmp_path)
    (tmp_path / "vocab.txt").write_text("[PAD]\n[CLS]\n[UNK]\n[SEP]\na\ncat\n[MASK]\n")
    features = encoders.load(tmp_path).features(["a cat"])[2, "mean"]
    assert error(features[0], alone(model, ids_of("a cat"))[2].mean(0)) < TOLERANCE


def test_a_tokenizer_that_the_library_makes_up_is_refused(tmp_path):
    save(tmp_path, *SMALL["t5"][:2])
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="it has no vocabulary"):
        encoders.load(tmp_path)


@pytest.mark.parametrize("kind", ["CLIPModel", "SiglipModel"])
def test_the_text_tower_of_a_picture_model(tmp_path, kind):
    torch = import_module("torch")
    model = save(tmp_path, kind, {"text_config": SIZES, "vision_config": VISION})
    rows = [ids_of(text) for text in TEXTS]
    if kind == "SiglipModel":
        rows = [ids + [0] * (32 - len(ids)) for ids in rows]
    with torch.no_grad():
        expected = torch.cat(
            [model.get_text_features(torch.tensor([r])).pooler_output for r in rows]
        )
    features = encoders.load(tmp_path, inputs="texts").features(TEXTS)
    assert error(features[2, "projected"], expected.numpy()) < TOLERANCE


def test_long_texts_are_counted_and_named_or_cut_on_request(tmp_path, llama, caplog):
    folder, model = llama
    texts = ["cat", "dog " + "a " * 40, "a " * 30, "red " + "cat " * 30]
    (tmp_path / "t.csv").write_text("line,kind\n" + "".join(f"{text},a\n" for text in texts))
    options = {"text": "line", "out": tmp_path / "x.npz"}
    named = r"2 texts have over 32 tokens: row 3 \(43\), row 5 \(33\)"
    with pytest.raises(InputError, match=named + ".*--max-tokens 32"):
        embed(tmp_path / "t.csv", folder, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
    with caplog.at_level(logging.WARNING):
        embed(tmp_path / "t.csv", folder, max_tokens=5, **options)
    assert "3 texts have over 5 tokens: row 3 (43), row 4 (32), row 5 (33)" in caplog.text
    file = np.load(tmp_path / "x.npz")
    assert error(file["embeddings"][1], alone(model, ids_of("dog a a"))[-1, -1]) < TOLERANCE
    assert json.loads(file["provenance"].item())["preprocessing"]["max_tokens"] == 5


def test_a_run_resumes_and_reads_few_rows_ahead(tmp_path, llama, monkeypatch):
    backbone = import_module("transformers").LlamaModel
    rows = datasets.texts(table(TEXTS * 200), text="line")
    forward, seen = backbone.forward, []

    @wraps(forward)
    def counted(self, input_ids, **options):
        seen.extend(input_ids)
        if len(seen) > limit:
            raise KeyboardInterrupt
        return forward(self, input_ids, **options)

    monkeypatch.setattr(backbone, "forward", counted)
    limit = 2500
    with pytest.raises(KeyboardInterrupt):
        embed(rows, llama[0], out=tmp_path / "x.npz")
    limit, seen = np.inf, []
    embed(rows, llama[0], out=tmp_path / "x.npz")
    assert 0 < len(seen) <= len(rows) - 2000
    embed(rows, llama[0], out=tmp_path / "y.npz")
    resumed, whole = (np.load(tmp_path / name)["embeddings"] for name in ("x.npz", "y.npz"))
    np.testing.assert_array_equal(resumed, whole)
    loaders, done = rows.source(rows.keys), []
    (window,) = next(encoders.load(llama[0]).stream(loaders, done.append))
    assert len(list(loaders)) > len(rows) - 1500
    # The bar moves with each batch, not only with each window.
    assert len(done) > 10
    assert sum(done) == len(window)


def test_a_random_control_needs_no_weights_and_leaves_the_random_state(tmp_path):
    torch = import_module("torch")
    save(tmp_path, *SMALL["llama"][:2])
    (tmp_path / "model.safetensors").unlink()
    state = torch.get_rng_state()
    first, again, other = (
        encoders.load(tmp_path, random_init=seed).features(TEXTS)[2, "last"] for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert error(first, other) > 0.1
    assert torch.equal(state, torch.get_rng_state())


def test_bfloat16_is_close_and_comes_out_as_float32(llama):
    exact, rounded = (
        encoders.load(llama[0], dtype=dtype, pool="mean").features(TEXTS)[2, "mean"]
        for dtype in ("float32", "bfloat16")
    )
    assert rounded.dtype == np.float32
    assert TOLERANCE < error(rounded, exact) < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "cls"}, "Choose from: last, mean"),
        ({"layer": 3}, "no layer 3"),
        ({"size": 8}, "--size does not apply"),
        ({"max_tokens": 33}, "from 3 to 32"),
        ({"max_tokens": 4, "span": "word"}, "span of row 0 is not among the tokens"),
        ({"max_tokens": 5, "span": "word"}, "span of row 0 is not among the tokens"),
        ({"prompts": {"kind": "a {}"}}, "Prompts need pictures"),
    ],
)
def test_bad_options(tmp_path, llama, options, message):
    rows = table(["a red cat on a dog"], word=["cat on"])
    with pytest.raises(InputError, match=message):
        embed(rows, llama[0], text="line", out=tmp_path / "x.npz", **options)


def test_bad_uses_of_an_encoder(tmp_path):
    name, out = "sentence-transformers/all-MiniLM-L6-v2", tmp_path / "x.npz"
    with pytest.raises(InputError, match="row 1 is empty to"):
        embed(table(["cat", "\u200b"]), name, text="line", out=out)
    with pytest.raises(InputError, match="With --span, use --pool mean or last"):
        embed(table(["a cat"]), name, text="line", span="kind", pool="cls", out=out)
    with pytest.raises(InputError, match="reads texts, not pictures"):
        embed("roles", name, out=out)
    with pytest.raises(InputError, match="list of strings"):
        encoders.load(name).features("a cat")


def test_no_code_of_a_model_s_own_is_run(tmp_path):
    save(tmp_path, *SMALL["llama"][:2], auto_map={"AutoTokenizer": ["own.Own", "own.Own"]})
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(tmp_path / "config.json", auto_map={"AutoModel": "own.Own", "AutoConfig": "own.Own"})
    assert encoders.load(tmp_path).features(["a cat"])[2, "last"].shape == (1, 16)
    edit(tmp_path / "config.json", model_type="own")
    with pytest.raises(InputError, match="code of its own from the hub, which compjax never runs"):
        encoders.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_weights_are_whole_and_never_a_pickle(tmp_path):
    torch = import_module("torch")
    model = save(tmp_path, *SMALL["llama"][:2])
    edit(tmp_path / "config.json", num_hidden_layers=3)
    with pytest.raises(InputError, match=r"no tensor for layers\.2"):
        encoders.load(tmp_path).features(["a cat"])
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="never opens PyTorch's pickles"):
        encoders.load(tmp_path)
