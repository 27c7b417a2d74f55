"""Runs that the first release began are continued only where their features are the same."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

from compjax import datasets, embed
from tests.encoders.checkpoints import save_clip

STORED = Path(__file__).parent / "data/interrupted"
RUNS = json.loads((STORED / "runs.json").read_text())
BEGUN = 2
PIXELS = np.arange(4 * 16 * 16 * 3).reshape(4, 16, 16, 3) ** 2 % 251
TEXTS = {
    "line": ["cat on a dog", "a red cat", "green person", "dog on a person"],
    "word": ["cat", "red", "green", "dog"],
    "kind": list("abab"),
}


def run(name, **changes):
    options = RUNS[name] | changes
    if "text" in options:
        rows = TEXTS
        options["concepts"] = "kind"
    else:
        rows = datasets.from_images(PIXELS, {"kind": list("abab")})
    (path,) = embed(rows, out=f"begun/{name}.npz", **options).values()
    return np.load(path)


def stored_rows(name):
    (file,) = STORED.glob(f"begun/{name}.npz.*.partial/0.rows")
    return np.fromfile(file, np.float32).reshape(BEGUN, -1)


def are_close(ours, stored):
    same_shape = ours.shape == stored.shape
    return same_shape and np.abs(ours - stored).max() < 1e-4 * np.abs(stored).max()


def needs(name, changes, *marks):
    return pytest.param(name, changes, marks=[getattr(pytest.mark, mark) for mark in marks])


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch, caplog):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    save_clip(tmp_path / "clip")
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "compjax")


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        needs("flax", {}, "slow"),
        needs("resnet", {}, "parity"),
        needs("mae", {"raw": True}, "parity"),
        needs("mae-early", {}, "parity"),
        needs("timm-resnet", {}, "parity", "timm"),
        needs("gpt2", {}, "parity"),
        needs("gpt2-mean", {"raw": True}, "parity"),
        needs("gpt2-span", {"raw": True}, "parity"),
        needs("sentence", {"raw": True}, "parity"),
    ],
)
def test_the_same_convention_is_continued(name, changes, caplog):
    resumed = run(name, **changes)["embeddings"]
    assert f"resuming after {BEGUN}" in caplog.text
    np.testing.assert_array_equal(resumed[:BEGUN], stored_rows(name))
    shutil.rmtree("begun")
    assert are_close(run(name, **changes)["embeddings"], resumed)


@pytest.mark.parametrize(
    ("name", "earlier"),
    [
        needs("mae", {"raw": True}, "parity"),
        needs("timm-vit", {"raw": True, "layer": 2}, "parity", "timm"),
        needs("gpt2-mean", {"raw": True}, "parity"),
        needs("gpt2-span", {"raw": True}, "parity"),
        needs("sentence", {"raw": True}, "parity"),
        needs("sentence-mean", {"raw": True}, "parity"),
    ],
)
def test_another_convention_starts_afresh(name, earlier, caplog):
    assert not are_close(run(name)["embeddings"][:BEGUN], stored_rows(name))
    assert "resuming" not in caplog.text
    assert f"Not continuing {name}.npz." in caplog.text
    # The changelog's options give the earlier features, and are not taken for the above.
    shutil.rmtree(next(Path("begun").glob(f"{name}.npz.*.partial")))
    assert are_close(run(name, **earlier)["embeddings"][:BEGUN], stored_rows(name))


@pytest.mark.parity
@pytest.mark.timm
def test_a_layer_that_was_renumbered_is_not_continued_raw_either(caplog):
    features = run("timm-vit", raw=True)["embeddings"]
    assert "resuming" not in caplog.text
    assert not are_close(features[:BEGUN], stored_rows("timm-vit"))


@pytest.mark.parity
def test_the_file_records_its_convention_in_format_1():
    files = {name: dict(run(name)) for name in ("mae", "mae-early", "gpt2-mean", "sentence")}
    records = {name: json.loads(file["provenance"].item()) for name, file in files.items()}
    assert {int(file["format_version"]) for file in files.values()} == {1}
    conventions = [record["convention"] for record in records.values()]
    assert conventions == ["makers", "named", "named", "makers"]
    assert records["mae"]["steps"] == {"final_norm": True}
    assert records["mae-early"]["steps"] == {}
    assert records["gpt2-mean"]["steps"] == {"start_token": 1}
    assert records["sentence"]["steps"]["sentence_transformers"]["pooling"] == ["cls"]


@pytest.mark.parity
def test_a_layer_of_another_convention_is_named_as_a_stray(caplog):
    rows = datasets.from_images(PIXELS, {"kind": list("abab")})
    embed(rows, "mae", out="x-{layer}.npz")
    embed(rows, "mae", layer=1, out="x-{layer}.npz")
    assert "further layers" not in caplog.text
    embed(rows, "mae", layer=1, raw=True, out="x-{layer}.npz")
    assert "or setting: x-2.npz" in caplog.text
