"""Embeddings in every type, shape and file that people bring."""

import io
import pickle
import zipfile

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from compjax import InputError, Settings, limits
from compjax.inputs.dataset import read_dataset
from tests.references import full_grid, named

LABELS = full_grid((3, 2), repeats=2)
COLUMNS = named(LABELS)
# Small whole numbers are exact in every type.
NUMBERS = np.random.default_rng(0).integers(-50, 50, (12, 5)).astype(np.float32)


def read(embeddings, labels=COLUMNS, **options):
    return read_dataset(embeddings, labels, Settings(**options))


class Tripwire:
    """Unpickling this leaves a file behind."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    "convert",
    [
        *(
            pytest.param(lambda x, kind=kind: x.astype(kind), id=str(np.dtype(kind)))
            for kind in (np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.int64, ">f4")
        ),
        np.asfortranarray,
        jnp.asarray,
        np.ndarray.tolist,
        pd.DataFrame,
        pytest.param(lambda x: x[:, None, :], id="one token"),
    ],
)
@pytest.mark.parametrize("saved", [False, True])
def test_types_and_layouts_read_as_float32_does(convert, saved, tmp_path):
    given = convert(NUMBERS)
    if saved:
        np.save(tmp_path / "x.npy", given)
    assert np.array_equal(read(tmp_path / "x.npy" if saved else given).embeddings, NUMBERS)


@pytest.mark.parity
@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16"])
def test_torch_tensors_and_files(kind, tmp_path):
    import torch

    tensor = torch.tensor(NUMBERS, dtype=getattr(torch, kind), requires_grad=True)
    dataset = read(tensor, {name: torch.tensor(codes) for name, codes in COLUMNS.items()})
    assert np.array_equal(dataset.embeddings, NUMBERS)
    assert np.array_equal(dataset.targets.labels, LABELS)
    torch.save(tensor, tmp_path / "x.npy")
    assert np.array_equal(read(tmp_path / "x.npy").embeddings, NUMBERS)


def test_bfloat16_that_lost_its_type_is_named(tmp_path):
    np.save(tmp_path / "x.npy", NUMBERS.astype(ml_dtypes.bfloat16))
    assert [notice.code for notice in read(tmp_path / "x.npy").notices] == ["bfloat16"]


@pytest.mark.parametrize("kind", [np.float32, ml_dtypes.bfloat16])
def test_safetensors(kind, tmp_path):
    save_file({"features": NUMBERS.astype(kind)}, tmp_path / "x.safetensors")
    assert np.array_equal(read(tmp_path / "x.safetensors").embeddings, NUMBERS)


def test_tokens_are_pooled_only_on_request():
    tokens = np.stack([NUMBERS, NUMBERS + 2], axis=1)
    with pytest.raises(InputError, match=r"--token-pool mean.*layers, pick one"):
        read(tokens)
    assert np.array_equal(read(tokens, token_pool="mean").embeddings, NUMBERS + 1)
    assert np.array_equal(read(tokens, token_pool=1).embeddings, NUMBERS + 2)


def test_nan_and_infinity_name_their_rows():
    broken = NUMBERS.copy()
    broken[3, 1], broken[7, 0] = np.nan, -np.inf
    with pytest.raises(InputError, match="2 of its rows: 3, 7"):
        read(broken)


def test_a_row_count_that_differs_gives_both():
    with pytest.raises(InputError, match=r"11 rows in the embeddings, but 12 in the labels"):
        read(NUMBERS[1:])


def test_the_first_papers_file_is_read_without_its_pickles(tmp_path):
    extra = np.array([Tripwire(tmp_path / "ran")])
    keys = {f"y_{name}": codes for name, codes in COLUMNS.items()}
    np.savez(tmp_path / "x.npz", image_embeds=NUMBERS, meta=extra, captions=extra, **keys)
    dataset = read(tmp_path / "x.npz", None)
    assert dataset.targets.names == ("color", "shape")
    assert np.array_equal(dataset.targets.labels, LABELS)
    assert np.array_equal(dataset.embeddings, NUMBERS)
    assert not (tmp_path / "ran").exists()


def saved(save, *arrays, **named_arrays):
    file = io.BytesIO()
    save(file, *arrays, **named_arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("x.pkl", pickle.dumps, "a Python pickle"),
        ("x.npy", pickle.dumps, "a Python pickle"),
        ("x.pkl", lambda wire: pickle.dumps(wire, 0), "a Python pickle"),
        ("x.pt", pickle.dumps, "a Python pickle"),
        ("x.npy", lambda wire: saved(np.save, np.full((12, 2), wire)), "pickled Python objects"),
        ("x.npy", lambda wire: saved(np.save, {"x": wire}), "pickled Python objects"),
        ("x.npz", lambda wire: saved(np.savez, np.full((12, 2), wire)), "pickled Python objects"),
        ("x.npy", lambda _: saved(np.save, NUMBERS)[:-9], "cut off"),
        ("x.npz", lambda _: saved(np.savez, NUMBERS)[:-9], "cut off"),
        ("x.npz", lambda _: b"\n<!DOCTYPE html><html>Sign in", "a web page"),
        ("x.npy", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("x.npy", lambda _: b"", "empty"),
    ],
)
def test_other_files_are_named_for_what_they_are(name, contents, message, tmp_path):
    (tmp_path / name).write_bytes(contents(Tripwire(tmp_path / "ran")))
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", ["parquet", "csv", "xlsx"])
@pytest.mark.parametrize("layout", ["list", "numbered"])
def test_one_table_holds_labels_and_embeddings(suffix, layout, tmp_path):
    numbers, table = np.tile(NUMBERS, 3) / 4, pd.DataFrame(COLUMNS)
    if layout == "list":
        table["embedding"] = numbers.tolist()
    else:
        table = table.assign(**{f"e{i}": numbers[:, i] for i in sorted(range(15), key=str)})
    path = tmp_path / f"x.{suffix}"
    getattr(table, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
    for given in (path, table):
        dataset = read(given, None)
        assert np.array_equal(dataset.embeddings, numbers)
        assert dataset.targets.names == ("color", "shape")


def test_vectors_that_numpy_shortened_are_refused(tmp_path):
    table = pd.DataFrame(COLUMNS | {"embedding": list(np.tile(NUMBERS, 300))})
    table.to_csv(tmp_path / "x.csv")
    with pytest.raises(InputError, match="was shortened"):
        read(tmp_path / "x.csv", None)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((limits.MAX_ROWS + 1, 2), "Rows.*over the limit"),
        ((12, limits.MAX_DIM + 1), "Columns.*over the limit"),
        ((10**7, 10**5), "header promises"),
    ],
)
def test_a_huge_header_is_refused_before_anything_is_allocated(shape, message, tmp_path):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    (tmp_path / "x.npy").write_bytes(saved(np.lib.format.write_array_header_1_0, header))
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "embeddings.npy")
    for name in ("x.npy", "x.npz"):
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


def test_input_beyond_memory_values_or_setting_length_is_refused(monkeypatch):
    many = {"id": np.arange(limits.MAX_VALUES + 1)}
    with pytest.raises(InputError, match="Values of 'id': 4,097 is over"):
        read(np.ones((4097, 2)), many, concepts="id")
    with pytest.raises(InputError, match="Length of --rule"):
        read(NUMBERS, rule="x" * 10**5)
    monkeypatch.setattr(limits, "host_memory", lambda: 1000)
    with pytest.raises(InputError, match=r"would take.*--max-rows"):
        read(NUMBERS)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    np.savez(tmp_path / "x.npz", embeddings=NUMBERS, labels=LABELS, format_version=2)
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        read(tmp_path / "x.npz", None)
