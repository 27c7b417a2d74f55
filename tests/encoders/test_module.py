"""The user's own torch.nn.Module."""

from collections import OrderedDict
from importlib import import_module

import numpy as np
import pytest

from compjax import InputError, embed, encoders
from tests.embedding.test_run import IMAGES, PIXELS
from tests.encoders.test_language import SMALL, TEXTS, alone, ids_of, save

pytestmark = pytest.mark.parity


@pytest.fixture
def torch():
    return import_module("torch")


@pytest.fixture
def net(torch):
    torch.manual_seed(0)
    nn = torch.nn
    layers = {"conv": nn.Conv2d(3, 5, 2), "relu": nn.ReLU(inplace=True), "norm": nn.BatchNorm2d(5)}
    layers |= {"flat": nn.Flatten(), "drop": nn.Dropout(), "head": nn.Linear(45, 6)}
    return nn.Sequential(OrderedDict(layers | {"last": nn.ReLU(inplace=True)}))


def test_named_layers_take_one_pass_and_leave_the_module_as_it_was(torch, net, tmp_path):
    seen = []
    net.conv.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    net.flat.eval()
    paths = embed(IMAGES, net, layer=["conv", "head"], out=tmp_path / "x-{layer}.npz")
    assert sum(seen) == 40
    assert (net.training, net.drop.training, net.flat.training) == (True, True, False)
    assert not net.head._forward_hooks
    assert not net.norm.running_mean.any()
    pixels = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        expected = {"conv": net.conv(pixels).mean((2, 3)), "head": net.eval()[:-1](pixels)}
    for name, features in expected.items():
        assert features.min() < 0
        np.testing.assert_allclose(np.load(paths[name, "mean"])["embeddings"], features, atol=1e-6)
    assert [name for name, _ in encoders.load(net, layer="all").outputs] == list(net._modules)


def test_preprocess_alone_gives_the_output(torch, net):
    def preprocess(picture):
        return np.asarray(picture).transpose(2, 0, 1) / 128 - 1

    features = encoders.load(net, preprocess=preprocess).features(PIXELS)
    with torch.no_grad():
        expected = net.eval()(torch.tensor(PIXELS).permute(0, 3, 1, 2) / 128 - 1)
    np.testing.assert_allclose(features["output", "mean"], expected, atol=1e-6)


def test_without_layers_a_module_is_called_as_a_function(torch):
    class Corner(torch.nn.Module):
        def forward(self, batch):
            return torch.from_numpy(batch)[:, 0, 0]

    features = encoders.load(Corner()).features(PIXELS)
    np.testing.assert_array_equal(features[0, "function"], PIXELS[:, 0, 0])


def test_finished_work_is_kept_until_the_weights_change(torch, net, tmp_path):
    def written():
        embed(IMAGES, net, layer="head", revision="1", out=tmp_path / "x.npz")
        return (tmp_path / "x.npz").stat().st_mtime_ns, np.load(tmp_path / "x.npz")["embeddings"]

    when, before = written()
    assert written()[0] == when
    with torch.no_grad():
        net.head.bias += 1
    np.testing.assert_allclose(written()[1], before + 1, atol=1e-6)


@pytest.mark.parametrize("tensors", [None, "pt"])
def test_texts_of_any_length_with_a_tokenizer(tmp_path, tensors):
    model = save(tmp_path, *SMALL["llama"][:2])
    tokenizer = import_module("transformers").AutoTokenizer.from_pretrained(tmp_path)
    encoder = encoders.load(
        model,
        layer="model.layers.0",
        pool="last,mean",
        preprocess=lambda text: tokenizer(text, return_tensors=tensors),
        inputs="texts",
    )
    last, mean = encoder.features(TEXTS).values()
    states = [alone(model, ids_of(text))[1] for text in TEXTS]
    np.testing.assert_allclose(last, [tokens[-1] for tokens in states], atol=1e-4)
    np.testing.assert_allclose(mean, [tokens.mean(axis=0) for tokens in states], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "heads"}, "Did you mean 'head'"),
        ({"layer": "conv", "pool": "cls"}, r"needs \(batch, tokens, width\)"),
        ({"layer": "last"}, "runs twice"),
        ({"layer": "head.idle"}, "does not run"),
        ({"layer": "conv", "random_init": 0}, "does not apply to a module"),
        ({"layer": "conv", "inputs": "texts"}, "needs preprocess="),
        ({"preprocess": str}, "preprocess returned str"),
    ],
)
def test_bad_uses(torch, net, options, message):
    net.relu, net.head.idle = net.last, torch.nn.Identity()
    with pytest.raises(InputError, match=message):
        encoders.load(net, **options).features(PIXELS)
    assert net.training
