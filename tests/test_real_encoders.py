"""The test of composition on a real encoder, where it is known who is to blame."""

from importlib import import_module

import numpy as np
import pytest

import compjax
from compjax import datasets
from experiments.config import SHIPPED, read_config
from experiments.lab import Lab

pytestmark = pytest.mark.parity

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def config():
    return read_config(SHIPPED / "default.toml")


def mean_word_vectors(texts):
    """MiniLM's own vectors of the tokens, without their positions."""
    transformers = import_module("transformers")
    table = transformers.AutoModel.from_pretrained(MINILM).get_input_embeddings().weight
    tokens = transformers.AutoTokenizer.from_pretrained(MINILM)(list(texts))["input_ids"]
    return np.array([table.detach().numpy()[ids].mean(axis=0) for ids in tokens])


def agent_across_patient(model, config, folder):
    sentences = datasets.text_grid(config.data["sentences"].options)
    (file,) = compjax.embed(sentences, model, out=folder / "sentences.npz").values()
    analysis = compjax.analyze(file, only="composition", supports=48)
    directions = {
        (entry["concept"], entry["other"]): entry for entry in analysis["composition.directions"]
    }
    return directions["agent", "patient"]


def test_minilm_loses_the_roles_to_interaction(config, tmp_path):
    direction = agent_across_patient(MINILM, config, tmp_path)
    assert direction["verdict"] == "interaction"


def test_its_mean_word_vectors_lose_them_to_overlap(config, tmp_path):
    direction = agent_across_patient(mean_word_vectors, config, tmp_path)
    assert direction["verdict"] == "overlap"
    assert abs(direction["interaction_loss"]) < 0.1


def test_the_surveys_word_vectors_are_blind_to_order(config, tmp_path):
    lab = Lab(config, tmp_path, ["*-words"])
    (features,) = lab.outputs("sentences")
    assert features.kind == "word vectors"
    texts = ["The dog chased the cat.", "The cat chased the dog.", "The cat chased the cat."]
    sentence, swapped, other = lab.encode(features, texts)
    np.testing.assert_allclose(sentence, swapped, atol=1e-4)
    assert np.abs(sentence - other).max() > 0.1


def test_a_sentence_encoders_last_layer_is_its_makers_embedding(config, tmp_path):
    layers = Lab(config, tmp_path, ["MiniLM"]).layers("sentences")
    found = [(features.layer, features.pool) for features in layers]
    assert found == [(2, "mean"), (3, "mean"), (5, "mean"), (6, "pooled")]
