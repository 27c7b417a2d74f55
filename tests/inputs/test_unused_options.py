"""An option that has nothing to act on in the input is refused."""

import numpy as np
import pytest

import compjax
from compjax import InputError, datasets
from tests.inputs.planted import CODES, LABELS, NUMBERS, read


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (LABELS, {"token_pool": "mean"}, r"--token-pool needs .* is \(24, 4\)"),
        (LABELS, {"key": "features"}, "--key picks among named arrays"),
        ({"x": np.arange(24) / 7}, {"min_cell_rows": 2}, "--min-cell-rows needs concepts"),
    ],
)
def test_in_an_analysis(labels, options, message):
    with pytest.raises(InputError, match=message):
        compjax.analyze(NUMBERS, labels, **options)


def test_ids_need_a_table(tmp_path):
    np.savez(tmp_path / "x.npz", embeddings=NUMBERS, labels=CODES)
    with pytest.raises(InputError, match="--id names a column of a label table"):
        compjax.analyze(tmp_path / "x.npz", id="file")
    with pytest.raises(InputError, match="--pair-by needs a table"):
        compjax.analyze(tmp_path / "x.npz", pair_by="position")


def test_options_that_do_act_are_not_refused(tmp_path):
    np.savez(tmp_path / "x.npz", features=NUMBERS[:, None])
    options = {"key": "features", "token_pool": "mean", "min_cell_rows": 2, "id": "row"}
    options["pair_by"] = "position"
    assert read(tmp_path / "x.npz", LABELS.assign(row=range(24)), **options).unused == {}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((LABELS,), {"pair_by": "position"}, "--pair-by needs embeddings"),
        ((LABELS,), {"l2": 0.1}, "--l2 needs embeddings"),
        ((LABELS,), {"token_pool": "mean"}, "--token-pool needs embeddings"),
        ((), {"values": "a=2,b=2", "supports": 5}, "--supports needs embeddings"),
        ((), {"values": "a=2,b=2", "where": "a=0"}, "--where needs a label table"),
        ((), {"pool": LABELS, "max_rows": 9}, "--max-rows needs a label table"),
        ((NUMBERS, LABELS), {"key": "x"}, "--key picks among"),
        ((NUMBERS, LABELS), {"epochs": 3}, "--epochs needs --readout paper or mlp"),
    ],
)
def test_in_a_plan(data, options, message):
    with pytest.raises(InputError, match=message):
        compjax.plan(*data, add=1, **options)


def test_a_seed_needs_something_to_draw(tmp_path):
    for name, options in [("sprites", {}), ("dsprites", {"path": tmp_path / "x.npz"})]:
        with pytest.raises(InputError, match=f"--seed does not apply to {name}"):
            compjax.embed(name, "pixels", out=tmp_path / "out.npz", seed=1, **options)
    assert len(datasets.load("sprites", seed=1, max_rows=5)) == 5
