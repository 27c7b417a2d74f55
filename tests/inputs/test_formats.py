"""AnnData, Hugging Face's data sets, sparse matrices, compressed tables and MATLAB's types."""

import gzip
import struct
import sys
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.io import savemat

import compjax
from compjax import InputError, limits
from tests.inputs.planted import CODES, FILES, LABELS, NUMBERS, SHUFFLE, assert_planted, read

USED = [3, 40, 41, 499]
WIDE = np.zeros((24, 500))
WIDE[:, USED] = NUMBERS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("form", ["object", "h5ad", "zarr", "backed"])
def test_anndata(layout, form, tmp_path):
    import anndata

    # This anndata cannot write the strings of pandas 3.
    with pd.option_context("future.infer_string", False):
        obs = pd.DataFrame(
            {
                "leiden": pd.Categorical.from_codes(CODES[:, 0], ["0", "1", "2"]),
                "stage": pd.Categorical.from_codes(CODES[:, 1], ["young", "old"], ordered=True),
            },
            index=FILES,
        )
        given = anndata.AnnData(layout(NUMBERS), obs=obs, obsm={"X_pca": -NUMBERS}, uns={"k": 5})
        if form != "object":
            path = tmp_path / "cells"
            (given.write_zarr if form == "zarr" else given.write_h5ad)(path)
            given = anndata.read_h5ad(path, backed="r") if form == "backed" else path
    dataset = read(given, key="X")
    assert_planted(dataset)
    concepts = [("leiden", ("0", "1", "2"), False), ("stage", ("young", "old"), True)]
    assert list(map(tuple, dataset.targets.concepts)) == concepts
    assert dataset.left_out.keys() == {"obsm/X_pca", "uns/k"}
    assert np.array_equal(read(given, key="obsm/X_pca").embeddings, -NUMBERS)
    assert_planted(read(given, LABELS.assign(cell=FILES).iloc[SHUFFLE], key="X"), "joined_on_ids")
    assert_planted(read(NUMBERS, given))
    with pytest.raises(InputError, match=r"--key: X \(24, 4\), obsm/X_pca"):
        read(given)


def test_hugging_face_data_sets(tmp_path):
    import datasets

    columns = {"embedding": NUMBERS[SHUFFLE].tolist(), "color": CODES[SHUFFLE, 0]}
    shuffled = datasets.Dataset.from_dict(columns | {"shape": LABELS["shape"][SHUFFLE].tolist()})
    shuffled = shuffled.cast_column("color", datasets.ClassLabel(names=["sky", "leaf", "rose"]))
    whole = shuffled.select(np.argsort(SHUFFLE))
    splits = datasets.DatasetDict(train=whole.select(range(18)), test=whole.select(range(18, 24)))
    whole.save_to_disk(tmp_path / "whole")
    splits.save_to_disk(tmp_path / "splits")
    for given in (whole, splits, tmp_path / "whole", tmp_path / "splits"):
        dataset = read(given)
        assert_planted(dataset)
        assert tuple(dataset.targets.concepts[0]) == ("color", ("sky", "leaf", "rose"), False)
    assert read(tmp_path / "splits", split="split").parts.tolist() == [0] * 18 + [2] * 6


@pytest.mark.parametrize(
    ("extra", "file"), [("anndata", ".zgroup"), ("datasets", "dataset_dict.json")]
)
def test_a_missing_extra_is_named(extra, file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    (tmp_path / file).write_text("{}")
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        read(tmp_path)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_matrices_keep_the_columns_in_use(layout, tmp_path):
    sparse.save_npz(tmp_path / "x.npz", layout(WIDE))
    savemat(tmp_path / "x.mat", {"X": layout(WIDE)})
    for part, rows in enumerate(np.split(WIDE, 2)):
        sparse.save_npz(tmp_path / f"part{part}.npz", layout(rows))
    for given in (layout(WIDE), tmp_path / "x.npz", tmp_path / "x.mat", tmp_path / "part*.npz"):
        dataset = read(given, LABELS)
        assert np.array_equal(dataset.embeddings, NUMBERS)
        assert dataset.columns.positions.tolist() == USED
    assert dataset.checksum() != read(layout(np.roll(WIDE, -1, axis=1)), LABELS).checksum()


def test_a_sparse_matrix_is_never_dense():
    repeats = 100
    matrix = sparse.csr_array(np.tile(WIDE, (repeats, 1)))
    matrix.resize(24 * repeats, 100_000)
    tracemalloc.start()
    dataset = read(matrix, pd.concat([LABELS] * repeats))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert dataset.dim == 100_000
    assert peak < 20e6  # of 1.9 GB


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"standardize": True, "unit_norm": True}])
def test_sparse_results_are_the_dense_ones_in_the_users_columns(options):
    options = options | {"supports": 2, "only": "readouts,geometry"}
    ours = compjax.analyze(sparse.csr_array(WIDE), LABELS, **options)
    dense = compjax.analyze(WIDE, LABELS, **options)
    assert ours["data.dim"] == 500
    assert ours["factorization.r2"] == pytest.approx(dense["factorization.r2"], abs=1e-5)
    cell = {"color": "red", "shape": "cube"}
    assert ours.predict_embedding(cell) == pytest.approx(dense.predict_embedding(cell), abs=1e-5)
    posteriors = ours.weights(0).posteriors(WIDE)["color"]
    assert posteriors == pytest.approx(dense.weights(0).posteriors(WIDE)["color"], abs=1e-2)


def test_a_sparse_file_with_indices_out_of_range_is_refused(tmp_path):
    parts = {"data": [1.0, 2.0], "indices": [0, 10**6], "indptr": [0, 1, 2]}
    np.savez(tmp_path / "x.npz", format="csr", shape=[2, 3], **parts)
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path / "x.npz", LABELS)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar", "tar.gz"])
def test_compressed_tables(suffix, tmp_path):
    both = LABELS.assign(embedding=NUMBERS.tolist())
    both.to_json(tmp_path / f"x.jsonl.{suffix}", orient="records", lines=True)
    assert_planted(read(tmp_path / f"x.jsonl.{suffix}"))
    path = tmp_path / f"labels.csv.{suffix}"
    LABELS.to_csv(path, index=False)
    assert_planted(read(NUMBERS, path))
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError):
        read(NUMBERS, path)


def test_zstandard(tmp_path):
    with pa.output_stream(tmp_path / "labels.csv.zst", compression="zstd") as stream:
        stream.write(LABELS.to_csv(index=False).encode())
    assert_planted(read(NUMBERS, tmp_path / "labels.csv.zst"))


@pytest.mark.parametrize(("filling", "message"), [(b"a\n", "Rows in"), (b"a,", "Bytes in a row")])
def test_unpacking_stops_at_the_first_limit(filling, message, tmp_path):
    # Had it gone on, it would have come to the damaged end.
    members = gzip.compress(filling * 500_000) * 200
    (tmp_path / "x.csv.gz").write_bytes(members + b"damaged")
    with pytest.raises(InputError, match=f"{message}.*over the limit"):
        read(NUMBERS, tmp_path / "x.csv.gz")


def test_unpacking_stops_at_the_limit_on_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    LABELS.to_csv(tmp_path / "labels.csv.gz")
    with pytest.raises(InputError, match=r"unpacks to.*over the limit"):
        read(NUMBERS, tmp_path / "labels.csv.gz")


def test_shards_named_by_their_first_row(tmp_path):
    for start, stop in [(0, 5), (5, 10), (10, 20), (20, 24)]:
        np.save(tmp_path / f"layer_3_{start}.npy", NUMBERS[start:stop])
    assert_planted(read(tmp_path, LABELS), "shards")
    (tmp_path / "layer_3_5.npy").unlink()
    with pytest.raises(InputError, match=r"layer_3_10\.npy .* would begin at row 5"):
        read(tmp_path, LABELS)


def test_hdf5_with_a_vector_under_each_id(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for name, vector in zip(FILES, NUMBERS, strict=True):
            file[name] = vector
    dataset = read(tmp_path / "x.h5", LABELS.assign(name=FILES))
    assert_planted(dataset, "joined_on_ids", rows=np.argsort(FILES))
    for options in ({}, {"pair_by": "position"}):
        with pytest.raises(InputError, match=r"in no order|--pair-by"):
            read(tmp_path / "x.h5", LABELS, **options)


def test_matlabs_structs(tmp_path):
    fields = {"X": NUMBERS, "color": LABELS["color"].to_numpy(str), "shape": CODES[:, 1]}
    trials = np.array(list(zip(*fields.values(), strict=True)), [(name, "O") for name in fields])
    for data in (fields, trials):
        savemat(tmp_path / "x.mat", {"data": data, "about": {"rate": 5}})
        dataset = read(tmp_path / "x.mat")
        assert_planted(dataset)
        assert dataset.targets.names == ("data/color", "data/shape")
        assert list(dataset.left_out) == ["about/rate"]


def matlab_object(name, kind):
    """A variable as MATLAB writes a string or a categorical: a reference to data elsewhere."""

    def element(code, data):
        return struct.pack("<II", code, len(data)) + data + b"\0" * (-len(data) % 8)

    def matrix(matlab_class, *parts):
        return element(14, element(6, struct.pack("<II", matlab_class, 0)) + b"".join(parts))

    shape = element(5, struct.pack("<ii", 1, 1))
    reference = matrix(13, shape, element(1, b""), element(6, bytes(4)))
    return matrix(17, element(1, name), element(1, b"MCOS"), element(1, kind), reference)


def test_matlabs_objects_are_named(tmp_path):
    path = tmp_path / "x.mat"
    savemat(path, {"X": NUMBERS, "shape": CODES[:, 1]})
    objects = matlab_object(b"color", b"string") + matlab_object(b"size", b"categorical")
    path.write_bytes(path.read_bytes() + objects)
    with pytest.raises(InputError, match=r"'color'.*MATLAB string.*cellstr.*'size'.*categorical"):
        read(path)
    assert read(path, concepts="shape").left_out.keys() == {"color", "size"}


def test_char_matrices_and_objects_of_matlab_7_3(tmp_path):
    letters = np.array([list(map(ord, color.ljust(5))) for color in LABELS["color"]], np.uint16)
    variables = {
        "data/X": (NUMBERS.T, "double"),
        "color": (letters.T, "char"),
        "shape": (np.zeros((1, 6), np.uint32), "string"),
    }
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
        for name, (array, kind) in variables.items():
            file[name] = array
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
        file["shape"].attrs["MATLAB_object_decode"] = 3
    with (tmp_path / "x.mat").open("r+b") as file:
        file.write(b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\x02IM")
    with pytest.raises(InputError, match=r"'shape'.*MATLAB string"):
        read(tmp_path / "x.mat")
    dataset = read(tmp_path / "x.mat", concepts="color")
    assert dataset.targets.concepts[0].values == ("blue", "green", "red")
    assert np.array_equal(dataset.embeddings, NUMBERS)
