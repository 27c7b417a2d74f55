"""What an embeddings file keeps, and who may write it."""

import errno
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compjax import InputError, Settings, datasets, metrics
from compjax.campaign.patterns import expand
from compjax.datasets.image_set import drawn
from compjax.embedding import embed, work
from compjax.inputs.dataset import read_dataset
from tests.embedding.test_run import FLAT, IMAGES, LABELS, PIXELS, names, run

EARLIER = Path(__file__).parent / "data/made-by-0.1.0.npz"
TABLE = LABELS | {
    "part": ["train", "train", "test", None] * 10,
    "person": [f"p{row // 5}" for row in range(40)],
    "age": [row / 2 for row in range(40)],
    "essay": ["word " * 100] * 40,
    "price": ["1,250"] * 40,
}


def read(path, **options):
    return read_dataset(path, None, Settings.from_options(options))


def test_other_columns_are_kept_for_picking_and_grouping(tmp_path):
    out = tmp_path / "x.npz"
    run(out, datasets.from_images(PIXELS, TABLE, concepts="animal").take(slice(4, None)))
    assert (list(read(out).targets.names), read(out).continuous) == (["animal"], {})
    picked = read(out, where=["part=train", "age<15"], group="person")
    rows = np.array([row for row in range(4, 30) if row % 4 < 2])
    np.testing.assert_array_equal(picked.embeddings, FLAT[rows])
    np.testing.assert_array_equal(picked.groups, rows // 5)
    assert len(read(out, where="part!=test").rows) == 18
    assert read(out, concepts="animal,color", group="none").targets.names == ("animal", "color")
    assert list(np.load(out)["other_names"]) == ["color", "part", "person", "age"]


def test_the_domain_and_the_group_keep_their_own_names_too(tmp_path):
    table = LABELS | {"domain": ["a", "b", "b", "a"] * 10, "person": TABLE["person"]}
    run(tmp_path / "x.npz", datasets.from_images(PIXELS, table, domain="domain", group="person"))
    assert list(read(tmp_path / "x.npz", where=["person=p1,p4", "domain=a"]).rows) == [
        7,
        8,
        20,
        23,
        24,
    ]


@pytest.mark.parametrize("repeats", [5, 64, 65])
def test_the_repeats_of_roles_are_not_taken_for_noise(tmp_path, repeats):
    """Each cell's mean has a known additive share, and each repeat adds a large vector."""
    random = np.random.default_rng(0)
    means = random.normal(size=(3, 1, 8)) + random.normal(size=(3, 8))
    means += random.normal(size=(3, 3, 8))
    shifts, centred = 30 * random.normal(size=(repeats, 8)), means - means.mean(axis=(0, 1))
    additive = centred.mean(axis=0) + centred.mean(axis=1, keepdims=True)

    def planted(batch):
        top, bottom, repeat = batch[:, 0, 0].T
        return means[top, bottom] + shifts[repeat]

    rows = datasets.roles(values="top=3,bottom=3", repeats=repeats)
    keys_as_pictures = drawn(lambda key: Image.new("RGB", (1, 1), tuple(key)))
    embed(replace(rows, source=keys_as_pictures), planted, out=tmp_path / "x.npz")
    file = read(tmp_path / "x.npz")
    declared = {"domains": file.domain and file.domain.codes, "groups": file.groups}
    split = metrics.variance_split(file.embeddings, file.targets.labels, **declared)
    assert split.r2_cells == pytest.approx(np.sum(additive**2) / np.sum(centred**2), abs=1e-4)


def test_a_single_repeat_of_roles_is_no_domain(tmp_path):
    embed("roles", "pixels", values="top=2,bottom=2", repeats=1, out=tmp_path / "x.npz")
    assert read(tmp_path / "x.npz").notices == []


@pytest.mark.parametrize(
    ("out", "pattern"), [("x.npz", "x-{layer}-function.npz"), ("{layer}.npz", "{layer}.npz")]
)
def test_the_pattern_that_is_reported_finds_the_layers(tmp_path, caplog, out, pattern):
    with caplog.at_level(logging.INFO):
        paths = embed(IMAGES, lambda x: dict.fromkeys([2, 10], x[:, 0, 0]), out=tmp_path / out)
    assert caplog.messages[-1] == f"Saved {tmp_path / pattern}, for 2 layers from 2 to 10."
    found = {match.captures["layer"]: tmp_path / match.name for match in expand(pattern, tmp_path)}
    assert found == {str(layer): path for (layer, _), path in paths.items()}


def test_layers_that_another_model_left_behind_are_named(tmp_path, caplog, monkeypatch):
    def layers(batch):
        return dict.fromkeys(range(4), batch[:, 0, 0])

    monkeypatch.chdir(tmp_path)
    out = "[1]x-{layer}.npz"
    caplog.set_level(logging.WARNING, "compjax")
    for layer in (1, 2):
        embed(IMAGES, layers, layer=layer, revision="deep", out=out)
    assert not caplog.messages
    embed(IMAGES, layers, layer=[0, 1], revision="shallow", out=out)
    (warning,) = caplog.messages
    assert "another model, data set or setting: [1]x-2.npz. Move" in warning


def test_a_run_that_the_first_release_finished_is_not_done_again(tmp_path, monkeypatch):
    monkeypatch.setattr(work, "__version__", "9.0")
    out = Path(shutil.copy(EARLIER, tmp_path / "x.npz"))
    assert run(out, datasets.from_images(PIXELS, {"animal": LABELS["animal"]})) == 0
    assert out.read_bytes() == EARLIER.read_bytes()
    # It gains the column that it had dropped, and nothing else changes.
    assert run(out, datasets.from_images(PIXELS, LABELS, concepts="animal")) == 0
    np.testing.assert_array_equal(read(out).embeddings, FLAT)
    assert read(out).fingerprint() == read(EARLIER).fingerprint()
    assert len(read(out, where="color=red").rows) == 20


def test_mended_labels_cost_no_encoding(tmp_path):
    run(tmp_path / "x.npz")
    assert run(tmp_path / "x.npz", datasets.from_images(PIXELS, {"side": list("lr" * 20)})) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["embeddings"], FLAT)
    assert names(tmp_path) == ["x.npz"]


@pytest.mark.parametrize("second", [{}, {"size": 3}, {"revision": None}])
def test_a_second_run_on_the_same_file_is_refused(tmp_path, second):
    def flatten(batch):
        with pytest.raises(InputError, match=r"Another run is writing .*x\.npz"):
            embed(IMAGES, flatten, out=tmp_path / "x.npz", **{"revision": "1"} | second)
        run(tmp_path / "y.npz")
        return batch.reshape(len(batch), -1)

    embed(IMAGES, flatten, out=tmp_path / "x.npz", revision="1", batch_size=20)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["embeddings"], FLAT)
    assert names(tmp_path) == ["x.npz", "y.npz"]


@pytest.mark.parametrize("code", [errno.ENOLCK, 524])
def test_a_run_resumes_where_the_file_system_has_no_locks(code, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", no_locks)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "x.npz", stop_after=12)
    assert run(tmp_path / "x.npz") == 40 - 12
    np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["embeddings"], FLAT)
    assert names(tmp_path) == ["x.npz"]


def test_another_process_holds_each_of_its_files_until_it_dies(tmp_path):
    script = (
        "import sys, filelock\n"
        "with filelock.FileLock(sys.argv[1]): print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", script, tmp_path / ".x-b.npz.lock"]
    options = {"out": tmp_path / "x-{layer}.npz", "layer": "a,b"}

    def model(batch):
        return dict.fromkeys("ab", batch[:, 0, 0])

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(InputError, match=r"Another run is writing .*x-b\.npz"):
            embed(IMAGES, model, **options)
        other.kill()
    embed(IMAGES, model, **options)
    assert names(tmp_path) == ["x-a.npz", "x-b.npz"]
