"""JSON Lines, Arrow, HDF5, MATLAB and PyTorch files, named arrays, and shards."""

import errno
import json
import sys

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from scipy.io import savemat

from compjax import InputError
from compjax.datasets import pictures
from compjax.inputs import dataset
from tests.inputs.locks import locked_by_another_process
from tests.inputs.planted import CODES, FILES, LABELS, NUMBERS, SHUFFLE, assert_planted, read

BOTH = LABELS.assign(embedding=NUMBERS.tolist())
TEXTS = {name: LABELS[name].to_numpy(str) for name in LABELS}


def arrow_stream(path, table=BOTH):
    table = pa.table(table)
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table)


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["model/features"], file["color"] = NUMBERS, LABELS["color"].tolist()
        file["shape"] = TEXTS["shape"].astype("S")


def matlab_7_3(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        cells = [
            file.create_dataset(f"#refs#/{i}", data=np.uint16([[ord(c)] for c in text])).ref
            for i, text in enumerate(TEXTS["color"])
        ]
        file.create_dataset("color", data=[cells], dtype=h5py.ref_dtype)
        file["X"], file["shape"] = NUMBERS.T, CODES[:, 1:].T
        for name, kind in {"color": "cell", "X": "double", "shape": "int64"}.items():
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


WRITERS = {
    "json lines": lambda path: BOTH.to_json(path, lines=True, orient="records"),
    "feather": BOTH.to_feather,
    "arrow stream": arrow_stream,
    "hdf5": hdf5,
    "matlab": lambda path: savemat(path, {"X": NUMBERS, **TEXTS}),
    "matlab's cells": lambda path: savemat(
        path, {"X": NUMBERS, "color": TEXTS["color"].astype(object), "shape": CODES[:, 1]}
    ),
    "matlab 7.3": matlab_7_3,
    "named arrays": lambda path: np.savez(path, X=NUMBERS, **TEXTS, steps=[1, 2], model="vit"),
}


@pytest.mark.parametrize("way", WRITERS)
def test_containers_whole_and_cut_off(way, tmp_path):
    WRITERS[way](path := tmp_path / "contents-decide.npz")
    assert_planted(read(path))
    assert_planted(read(path, LABELS))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut off"):
        read(path)


@pytest.mark.parametrize("write", [hdf5, matlab_7_3])
def test_hdf5_is_read_without_a_lock(write, tmp_path):
    write(path := tmp_path / "x.h5")
    with locked_by_another_process(path):
        assert_planted(read(path))


def test_hdf5_may_be_open_in_the_notebook_and_may_draw_on_other_files(tmp_path):
    hdf5(tmp_path / "x.h5")
    with h5py.File(tmp_path / "x.h5") as file:
        assert_planted(read(tmp_path / "x.h5"))
        layout = h5py.VirtualLayout(NUMBERS.shape, float)
        layout[:] = h5py.VirtualSource(file["model/features"])
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("embeddings", layout)
    assert_planted(read(tmp_path / "virtual.h5", LABELS))


def test_key_picks_among_arrays_and_labels_may_be_arrays_too(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["layers/1"], file["layers/2"] = -NUMBERS, NUMBERS
    np.savez(tmp_path / "labels.npz", **TEXTS)
    with pytest.raises(InputError, match=r"--key: layers/1 \(24, 4\), layers/2"):
        read(tmp_path / "x.h5", LABELS)
    assert_planted(read(tmp_path / "x.h5", tmp_path / "labels.npz", key="layers/2"))


def test_json_lines_as_python_writes_them(tmp_path):
    rows = [
        {"vector": vector, "meta": {"color": color, "shape": shape}}
        for color, shape, vector in BOTH.to_numpy()
    ]
    rows[0]["meta"]["color"] = float("nan")
    (tmp_path / "x.jsonl").write_text("\r\n\r\n".join(map(json.dumps, rows)), "utf-16", newline="")
    with pytest.raises(InputError, match=r"row 1, column 'meta\.color': the label is empty"):
        read(tmp_path / "x.jsonl")
    assert_planted(read(tmp_path / "x.jsonl", drop_missing=True), rows=slice(1, None))


def test_a_pytorch_file_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "x.pt").write_bytes(b"\x80\x02\x8a\x0a")
    with pytest.raises(InputError, match=r'pip install "\.\[torch\]"'):
        read(tmp_path / "x.pt")


class Tripwire:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parity
@pytest.mark.parametrize("zipped", [True, False])
def test_pytorch_files_give_tensors_and_nothing_else(zipped, tmp_path):
    import torch

    def saved(contents):
        torch.save(contents, tmp_path / "x.pt", _use_new_zipfile_serialization=zipped)
        return tmp_path / "x.pt"

    tensor = torch.tensor(NUMBERS, dtype=torch.bfloat16, requires_grad=True)
    for contents in (tensor, list(tensor.detach())):
        assert_planted(read(saved(contents), LABELS))
    assert_planted(read(NUMBERS, saved(torch.tensor(CODES))))
    assert_planted(read(saved({"features": tensor, "labels": torch.tensor(CODES)})))
    layers = saved({"layers": {0: -tensor, 1: tensor}, "paths": FILES.tolist()})
    labels = LABELS.assign(file=FILES).iloc[SHUFFLE]
    assert_planted(read(layers, labels, key="layers/1"), "joined_on_ids")
    with pytest.raises(InputError, match="pickled objects other than tensors"):
        read(saved({"features": tensor, "extra": Tripwire(tmp_path / "ran")}), LABELS)
    assert not (tmp_path / "ran").exists()


def write_shards(folder, name, write, count=12):
    for number, rows in enumerate(np.array_split(np.arange(24), count)):
        write(folder / name.format(number), rows)


def test_shards_join_in_numeric_order_and_a_gap_is_named(tmp_path):
    write_shards(tmp_path, "vit16_{}.npy", lambda path, rows: np.save(path, NUMBERS[rows]))
    LABELS.to_csv(tmp_path / "labels.csv", index=False)
    for given in (tmp_path, tmp_path / "vit16_*.npy"):
        assert_planted(read(given, tmp_path / "labels.csv"), "shards")
    write_shards(tmp_path, "y{}.csv", lambda path, rows: LABELS.iloc[rows].to_csv(path), 3)
    assert_planted(read(tmp_path / "*.npy", tmp_path / "y*.csv"), "shards", "shards")
    with pytest.raises(InputError, match="not one numbered series"):
        read(tmp_path, LABELS)
    (tmp_path / "vit16_7.npy").unlink()
    with pytest.raises(InputError, match="a gap, at 7"):
        read(tmp_path / "*.npy", LABELS)
    np.save(tmp_path / "vit16_7.npy", NUMBERS[:2, :3])
    with pytest.raises(InputError, match=r"vit16_7\.npy are no shards.*\(2, 3\)"):
        read(tmp_path / "*.npy", LABELS)


def test_shards_that_hold_their_labels(tmp_path):
    def archive(path, rows):
        np.savez(path, embeddings=NUMBERS[rows], labels=CODES[rows], concepts=["color", "shape"])

    write_shards(tmp_path, "{}.npz", archive)
    assert_planted(read(tmp_path / "*.npz"), "shards")
    name = "data-{:05}-of-00003.arrow"
    write_shards(tmp_path, name, lambda path, rows: arrow_stream(path, BOTH.iloc[rows]), 3)
    assert_planted(read(tmp_path / "*.arrow"), "shards")
    (tmp_path / name.format(2)).unlink()
    with pytest.raises(InputError, match="a gap, at 2"):
        read(tmp_path / "*.arrow")


@pytest.mark.parametrize("extra", [lambda _: {"files": FILES}, lambda n: {"provenance": str(n)}])
def test_layers_are_not_taken_for_shards(extra, tmp_path):
    for layer in range(2):
        np.savez(tmp_path / f"{layer}.npz", embeddings=NUMBERS, **TEXTS, **extra(layer))
    with pytest.raises(InputError, match=r"no shards.*compjax sweep"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("owner", "function", "error"),
    [
        (np, "load", OSError(errno.ENOMEM, "Cannot allocate memory")),
        (pd, "read_csv", pd.errors.ParserError("Error tokenizing data. C error: out of memory")),
        (pd, "read_csv", RuntimeError("malloc of size 64 failed")),
        (dataset, "take_rows", MemoryError()),
    ],
)
def test_a_lack_of_memory_is_not_called_damage(owner, function, error, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise error

    np.save(tmp_path / "x.npy", NUMBERS)
    LABELS.to_csv(tmp_path / "labels.csv")
    monkeypatch.setattr(owner, function, fail)
    with pytest.raises(InputError, match="Memory ran out while reading"):
        read(tmp_path / "x.npy", tmp_path / "labels.csv")


def test_a_lack_of_memory_is_not_blamed_on_a_picture(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "x.png")
    with pytest.raises(InputError, match="Memory ran out"), pictures.opened(tmp_path / "x.png"):
        raise MemoryError
