"""Functions that read texts or return several layers, and life without PyTorch."""

import json
import subprocess
import sys

import numpy as np
import pytest

from compjax import InputError, datasets, embed, encoders
from compjax.encoders.library import require
from tests.embedding.test_run import FLAT, IMAGES, PIXELS, names

TABLE = {"line": ["a cat", "the dog", "cats", "dog"], "animal": ["cat", "dog"] * 2}


class Layers:
    def __init__(self, stop_after=None):
        self.seen, self.stop_after = 0, stop_after

    def __call__(self, batch):
        if self.seen == self.stop_after:
            raise KeyboardInterrupt
        self.seen += len(batch)
        return {"top/left": batch[:, 0, 0], 7: batch.reshape(len(batch), -1)}


def test_a_dict_of_layers_gives_a_file_each_in_one_pass(tmp_path):
    paths = embed(IMAGES, model := Layers(), out=tmp_path / "x-{layer}.npz", batch_size=16)
    assert model.seen == 40
    assert names(tmp_path) == ["x-7.npz", "x-top_left.npz"]
    np.testing.assert_array_equal(np.load(paths[7, "function"])["embeddings"], FLAT)
    corner = np.load(paths["top/left", "function"])
    np.testing.assert_array_equal(corner["embeddings"], PIXELS[:, 0, 0])
    assert json.loads(corner["provenance"].item())["layer"] == "top/left"
    assert list(encoders.load(Layers()).features(PIXELS)) == list(paths)


@pytest.mark.parametrize(("layer", "to_learn_them"), [(None, 4), (7, 0)])
def test_a_dict_of_layers_resumes(tmp_path, layer, to_learn_them):
    options = {"out": tmp_path / "x{layer}.npz", "revision": "1", "batch_size": 4, "layer": layer}
    with pytest.raises(KeyboardInterrupt):
        embed(IMAGES, Layers(stop_after=12), **options)
    for left in (28, 0):
        embed(IMAGES, model := Layers(), **options)
        assert model.seen == left + to_learn_them
    np.testing.assert_array_equal(np.load(tmp_path / "x7.npz")["embeddings"], FLAT)


def test_a_function_of_texts_gets_lists_of_strings(tmp_path):
    def lengths(texts):
        return [[len(text), text.count(" ")] for text in texts]

    embed(TABLE, lengths, text="line", out=tmp_path / "x.npz", batch_size=3)
    assert np.load(tmp_path / "x.npz")["embeddings"].tolist() == [[5, 1], [7, 1], [4, 0], [3, 0]]
    assert encoders.load(lengths, inputs="texts").features(["a b"])[0, "function"].tolist() == [
        [3, 1]
    ]


@pytest.mark.parametrize(
    ("rows", "model", "options", "message"),
    [
        (IMAGES, Layers(), {"layer": "top/lef"}, "Did you mean 'top/left'"),
        (IMAGES, lambda x: {}, {}, "empty dict"),
        (IMAGES, lambda x: {"map": x}, {}, r"shape \(32, 4, 4, 3\) as 'map'"),
        (IMAGES, Layers(), {"max_tokens": 5}, "--max-tokens does not apply to a function"),
        (TABLE, "pixels", {"text": "line"}, "Texts have no pixels"),
        (TABLE, len, {"text": "line", "size": 8}, "--size does not apply"),
        (TABLE, len, {}, "a table with text="),
        (
            datasets.text_grid({"templates": "{a}", "concepts": {"a": ["x"]}}, span="a"),
            len,
            {},
            "--span needs",
        ),
    ],
)
def test_bad_uses_write_nothing(tmp_path, rows, model, options, message):
    with pytest.raises(InputError, match=message):
        embed(rows, model, out=tmp_path / "x.npz", **options)
    assert not names(tmp_path)


def test_without_pytorch_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    with pytest.raises(
        InputError, match=r'torch, which is not installed.*pip install "\.\[torch\]"'
    ):
        encoders.load(tmp_path)


@pytest.mark.parity
def test_pytorch_stays_unimported_where_it_is_installed(tmp_path):
    script = (
        "import sys, compjax, compjax.cli\n"
        "compjax.embed('roles', 'pixels', repeats=1, max_rows=2, out=sys.argv[1])\n"
        "assert not {'torch', 'timm', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "x.npz"], check=True)


def test_a_library_that_is_there_but_broken_is_named_by_its_first_cause(tmp_path, monkeypatch):
    first = "RuntimeError('operator torchvision::nms does not exist')"
    (tmp_path / "broken.py").write_text(f"raise ImportError('no BertModel') from {first}")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"nms does not exist\)\. Install torch and torchvision"):
        require("broken", "a model")
