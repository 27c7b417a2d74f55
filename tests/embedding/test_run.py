import json
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from compjax import InputError, datasets, encoders
from compjax.embedding import embed
from tests.encoders.checkpoints import save_clip

pytestmark = pytest.mark.slow

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 4, 4, 3), np.uint8)
LABELS = {"animal": ["cat", "dog"] * 20, "color": ["red"] * 20 + ["green"] * 20}
IMAGES = datasets.from_images(PIXELS, LABELS)
FLAT = PIXELS.reshape(40, -1)


class Flatten:
    def __init__(self, stop_after=None):
        self.seen, self.stop_after = 0, stop_after

    def __call__(self, batch):
        if self.seen == self.stop_after:
            raise KeyboardInterrupt
        self.seen += len(batch)
        return batch.reshape(len(batch), -1)


def run(out, images=IMAGES, stop_after=None, **options):
    function = Flatten(stop_after)
    embed(images, function, out=out, **{"revision": "1", "batch_size": 4} | options)
    return function.seen


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return save_clip(tmp_path_factory.mktemp("clip"))


def test_the_file_holds_features_labels_and_provenance(tmp_path):
    run(tmp_path / "new" / "x.npz", store="float16")
    file = np.load(tmp_path / "new" / "x.npz")
    np.testing.assert_array_equal(file["embeddings"], FLAT.astype(np.float16), strict=True)
    for name, codes in zip(file["concepts"], file["labels"].T, strict=True):
        assert list(file[f"values_{name}"][codes]) == LABELS[name]
    assert json.loads(file["provenance"].item())["model"] == "function Flatten"
    assert names(tmp_path / "new") == ["x.npz"]


def test_two_styles_go_into_one_file(tmp_path):
    embed("svg-world", "pixels", scenes=3, out=tmp_path / "x.npz")
    file = np.load(tmp_path / "x.npz")
    assert list(file["row_ids"]) == [0, 1, 2, 0, 1, 2]
    assert list(file["domain_names"][file["domain"]]) == ["island"] * 3 + ["desert"] * 3
    assert file["continuous"].shape == (6, len(file["continuous_names"])) == (6, 12)
    assert "labels" not in file


def test_an_interrupted_run_resumes_and_a_finished_one_does_nothing(tmp_path):
    out = tmp_path / "x.npz"
    with pytest.raises(KeyboardInterrupt):
        run(out, stop_after=12)
    assert not out.exists()
    assert run(out, batch_size=5) == 28
    np.testing.assert_array_equal(np.load(out)["embeddings"], FLAT)
    assert run(out) == 0
    assert names(tmp_path) == ["x.npz"]


@pytest.mark.parametrize(("damage", "left"), [(b"half a row", 28), (None, 40)])
def test_damaged_work_is_not_trusted(tmp_path, damage, left):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "x.npz", stop_after=12)
    (rows,) = tmp_path.glob("*.partial/*.rows")
    rows.write_bytes(rows.read_bytes() + damage if damage else rows.read_bytes()[:-1])
    assert run(tmp_path / "x.npz") == left
    np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["embeddings"], FLAT)


@pytest.mark.parametrize(
    "change",
    [
        {"revision": "2"},
        {"revision": None},
        {"size": 3},
        {"store": "float16"},
        {"images": datasets.from_images(PIXELS[::-1], LABELS)},
    ],
)
@pytest.mark.parametrize("finished", [False, True])
def test_other_settings_or_pictures_start_afresh(tmp_path, change, finished):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "x.npz", stop_after=12)
    if finished:
        run(tmp_path / "x.npz")
    assert run(tmp_path / "x.npz", **change) == 40


def test_new_labels_reach_a_finished_file(tmp_path):
    run(tmp_path / "x.npz")
    run(tmp_path / "x.npz", datasets.from_images(PIXELS, {"side": ["left", "right"] * 20}))
    assert list(np.load(tmp_path / "x.npz")["concepts"]) == ["side"]


def test_replacing_a_broken_picture_keeps_the_work_before_it(tmp_path):
    files = [f"{row}.bmp" for row in range(40)]
    for name, pixels in zip(files, PIXELS, strict=True):
        Image.fromarray(pixels).save(tmp_path / name)
    whole, options = (tmp_path / "39.bmp").read_bytes(), {"labels": LABELS | {"file": files}}
    (tmp_path / "39.bmp").write_bytes(whole[:-20])
    with pytest.raises(InputError, match=r"39\.bmp"):
        run(tmp_path / "x.npz", tmp_path, **options)
    (tmp_path / "39.bmp").write_bytes(whole)
    assert run(tmp_path / "x.npz", tmp_path, **options) == 4
    np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["embeddings"], FLAT)


def test_decoding_runs_ahead_of_the_model_but_not_far(tmp_path):
    taken, decoded_ahead = [], threading.Event()

    def load(row):
        if row == 1:
            decoded_ahead.set()
        return Image.fromarray(PIXELS[row])

    def source(rows):
        for row in rows:
            taken.append(row)
            yield lambda row=row: load(row)

    def model(batch):
        assert threading.current_thread() is caller
        assert decoded_ahead.wait(600)
        leads.append(len(taken) - len(leads))
        return batch[:, 0, 0]

    caller, leads = threading.current_thread(), []
    embed(replace(IMAGES, source=source), model, out=tmp_path / "x.npz", batch_size=1)
    assert 1 < max(leads) <= 32


def test_the_bar_counts_the_rows_that_are_left(tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "x.npz", stop_after=12)
    run(tmp_path / "x.npz", progress=True)
    assert "28/28" in capsys.readouterr().err


def test_layers_poolings_and_prompts_fill_several_files(tmp_path, clip):
    prompts = tmp_path / "prompts.toml"
    prompts.write_text(
        'color = ["a {} cat", "{}"]\n[animal]\ntemplate = "a {}"\nnames = { dog = "orange dog" }'
    )
    options = {"layer": [1, -1], "pool": ["mean", "projected"], "batch_size": 8}
    paths = embed(IMAGES, clip, out=tmp_path / "x.npz", prompts=prompts, **options)
    encoder = encoders.load(clip, **options)
    for (layer, pool), features in encoder.features(PIXELS).items():
        assert paths[layer, pool] == tmp_path / f"x-{layer}-{pool}.npz"
        file = np.load(paths[layer, pool])
        np.testing.assert_array_equal(file["embeddings"], features)
        about = json.loads(file["provenance"].item())
        assert (about["layer"], about["pool"], about["model"]) == (layer, pool, str(clip))
        assert about["revision"].startswith("sha256:")
        assert about["preprocessing"]["size"] == [12, 12]
        assert ("text_color" in file) == ((layer, pool) == (2, "projected"))
    assert list(file["prompts_animal"]) == ["a cat", "an orange dog"]
    assert list(file["values_color"]) == ["green", "red"]
    vectors, scale = encoder.text_features(["a red cat", "red"])
    both = vectors.sum(axis=0)
    np.testing.assert_allclose(file["text_color"][1], both / np.linalg.norm(both), atol=1e-5)
    assert file["logit_scale"] == scale


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "x.npy"}, r"\.npz file"),
        ({"out": "x-{layer}.npz", "pool": "cls,mean"}, "named alike"),
        ({"store": "int8"}, "Unknown --store"),
        ({"scenes": 3}, "'scenes' is no option"),
        ({"prompts": {"animal": "a {}"}, "pool": "cls"}, "projected features of the last layer"),
        ({"prompts": {"animals": "a {}"}}, "Did you mean 'animal'"),
        ({"prompts": {"animal": "a cat"}}, "for the value"),
        ({"prompts": {"animal": {"templates": "a {}"}}}, "Did you mean 'template'"),
        ({"prompts": "builtin"}, "nothing in the built-in prompts"),
        ({"prompts": "absent.toml"}, "Cannot open"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(
    tmp_path, monkeypatch, clip, options, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        embed(IMAGES, clip, **{"out": "x.npz"} | options)
    assert not names(tmp_path)


@pytest.mark.parametrize(("value", "store"), [(np.nan, "float32"), (1e6, "float16")])
def test_features_that_cannot_be_stored_are_refused(tmp_path, value, store):
    with pytest.raises(InputError, match=f"picture 0 are NaN, or too large for {store}"):
        embed(IMAGES, lambda x: np.full((len(x), 2), value), out=tmp_path / "x.npz", store=store)
    assert not names(tmp_path)


def test_a_file_that_embed_did_not_make_is_never_replaced(tmp_path):
    np.savez(tmp_path / "x.npz", imgs=PIXELS)
    with pytest.raises(InputError, match="did not make it"):
        run(tmp_path / "x.npz")
    assert list(np.load(tmp_path / "x.npz")) == ["imgs"]


def test_a_full_disk_keeps_the_old_file_and_the_new_work(tmp_path, monkeypatch):
    def fail(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    run(tmp_path / "x.npz")
    before = (tmp_path / "x.npz").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fail)
        with pytest.raises(InputError, match="No space left"):
            run(tmp_path / "x.npz", revision="2")
    assert (tmp_path / "x.npz").read_bytes() == before
    assert run(tmp_path / "x.npz", revision="2") == 0
    assert names(tmp_path) == ["x.npz"]


def test_a_killed_process_resumes(tmp_path):
    script = """
import os, sys
from compjax.embedding import embed, journal
journal.SECONDS_BETWEEN_SAVES = 0
calls = iter(range(3))
def dying(batch):
    return batch[:, 32, 32] if next(calls, None) is not None else os._exit(9)
embed("faces", dying, scenes=10, render_size=64, batch_size=2, revision="1", out=sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "x.npz"]).returncode == 9
    seen, faces = [], datasets.faces(scenes=10, render_size=64)

    def dying(batch):
        seen.extend(batch)
        return batch[:, 32, 32]

    embed(faces, dying, revision="1", out=tmp_path / "x.npz")
    assert len(seen) == 4
    expected = np.array(list(faces.images()))[:, 32, 32]
    np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["embeddings"], expected)
