import numpy as np

from compjax.packing import pack, unpack


def test_every_kind_of_array_comes_back_exactly():
    rng = np.random.default_rng(0)
    arrays = {
        "noise": rng.normal(size=(50, 200)),
        "per_support.counts": rng.integers(3, size=(5000, 2)),
        "strided": rng.normal(size=(9, 8)).astype(np.float32).T[::2],
        "large": rng.integers(9, size=(1024, 1024)).T / 3,
        "empty": np.zeros((0, 3)),
        "text": np.array("größe"),
        "flag": np.array(True),
    }
    back = unpack(pack(arrays))
    assert list(back) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(back[name], array, strict=True)


def test_repetitive_columns_pack_small():
    column = np.full((100_000, 6), np.nan)
    assert pack({"auroc": column}).nbytes < column.nbytes / 20
