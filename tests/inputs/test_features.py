"""Tokens with padding, features with names, and what else a file holds."""

import numpy as np
import pandas as pd
import pytest

from compjax import InputError
from tests.inputs.planted import CODES, FILES, LABELS, NUMBERS, SHUFFLE, assert_planted, read

NAMES = ["tempo", "loudness", "mfcc1", "mfcc2"]
LENGTHS = np.arange(24) % 3 * 2 + 1


def padded(side):
    """Real tokens that rise by 1, and whose mean is planted. The padding is NaN."""
    tokens = np.full((24, 6, 4), np.nan)
    for row, length in enumerate(LENGTHS):
        real = slice(length) if side == "right" else slice(-length, None)
        tokens[row, real] = NUMBERS[row] + (np.arange(length) - length // 2)[:, None]
    return tokens, (~np.isnan(tokens[:, :, 0])).astype(int)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("pool", "sign"), [("mean", 0), (0, -1), (-1, 1)])
def test_padding_is_left_out(side, pool, sign, tmp_path):
    tokens, mask = padded(side)
    np.savez(tmp_path / "x.npz", hidden=tokens, attention_mask=mask)
    table = pd.DataFrame({"hidden": list(tokens), "attention_mask": list(mask)})
    expected = NUMBERS + sign * (LENGTHS // 2)[:, None]
    for given in (tmp_path / "x.npz", table):
        dataset = read(given, LABELS, token_pool=pool, where="color!=red")
        assert np.array_equal(dataset.embeddings, expected[LABELS["color"] != "red"])
        assert dataset.left_out == {}


def test_a_mask_of_another_name_or_too_few_tokens_is_refused(tmp_path):
    tokens, mask = padded("right")
    path = tmp_path / "x.npz"
    np.savez(path, embeddings=np.nan_to_num(tokens), mask=mask)
    with pytest.raises(InputError, match=r"--token-mask mask.*--token-mask none"):
        read(path, LABELS, token_pool="mean")
    assert_planted(read(path, LABELS, token_pool="mean", token_mask="mask"))
    assert "mask" in read(path, LABELS, token_pool="mean", token_mask="none").left_out
    with pytest.raises(InputError, match=r"2 or more real tokens.*: 0, 3, 6"):
        read(path, LABELS, token_pool=1, token_mask="mask")
    assert "token_mask" in read(NUMBERS, LABELS, token_mask="mask").unused


@pytest.mark.parametrize("names", [NAMES, ["tempo", "loudness", "pitch", "flux"]])
def test_named_features_are_all_numbers_but_ids_and_labels(names, tmp_path):
    onsets = SHUFFLE % 5
    table = pd.DataFrame(NUMBERS, columns=names).assign(
        onsets=onsets, take=SHUFFLE * 7, shape=CODES[:, 1], hue=CODES[:, 0] * 5, note="fine"
    )
    table.to_csv(tmp_path / "x.csv")
    labels = LABELS.assign(item=SHUFFLE * 7).iloc[::-1].reset_index(drop=True)
    for given in (table, tmp_path / "x.csv"):
        dataset = read(given, labels)
        assert np.array_equal(dataset.embeddings, np.column_stack([NUMBERS, onsets]))
        assert np.array_equal(dataset.targets.labels, CODES)
        assert {"take", "hue", "note", "shape beside the embeddings"} <= dataset.left_out.keys()


def test_key_takes_any_prefixes():
    names = ["Cells_Area", "Cells_1", "Cells_2", "Nuclei_Area"]
    table = LABELS.add_prefix("Metadata_").join(pd.DataFrame(NUMBERS, columns=names))
    assert_planted(read(table, key="Cells_,Nuclei_"))
    assert np.array_equal(
        read(table, key="Cells_", concepts="Metadata_color").embeddings, NUMBERS[:, :3]
    )
    with pytest.raises(InputError, match="Did you mean 'Cells_'"):
        read(table, key="Cell_")


@pytest.mark.parametrize("rows", [slice(None), 5])
def test_an_empty_column_or_cell_is_named(rows, tmp_path):
    table = pd.DataFrame(NUMBERS, columns=NAMES)
    table.loc[rows, "loudness"] = np.nan
    table.to_csv(tmp_path / "x.csv", index=False)
    with pytest.raises(InputError, match="the columns 'loudness',"):
        read(tmp_path / "x.csv", LABELS)
    with pytest.raises(InputError, match="1 of its columns: 1"):
        read(table.to_numpy(), LABELS)


def test_a_list_of_dicts_is_named(tmp_path):
    table = LABELS.assign(embedding=NUMBERS.tolist())
    table.to_json(tmp_path / "x.json", orient="records")
    np.save(tmp_path / "x.npy", table.to_dict("records"))
    for given in (tmp_path / "x.json", tmp_path / "x.npy", table.to_dict("records")):
        with pytest.raises(InputError, match="list of dicts"):
            read(given)


def test_every_array_is_used_or_named(tmp_path):
    path = tmp_path / "x.npz"
    others = {"logits": NUMBERS[:, :2], "steps": [1, 2], "model": "vit"}
    np.savez(path, embeddings=NUMBERS, labels=CODES, age=CODES[:, 0], **others)
    assert read(path).left_out.keys() == {"age", *others}
    assert read(path, LABELS).left_out.keys() == {"age", "labels", *others}
    np.savez(path, embeddings=NUMBERS, color=CODES[:, 0], **others)
    assert read(path).left_out.keys() == others.keys()
    assert read(NUMBERS, path).left_out.keys() == {"embeddings", *others}


def test_pickled_arrays_that_may_be_ids_or_labels_are_refused(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, features=NUMBERS, color=CODES[:, 0], paths=FILES.astype(object))
    with pytest.raises(InputError, match=r"'paths'.*pickled.*--concepts"):
        read(path)
    assert "pickled" in read(path, concepts="color").left_out["paths"]
    with pytest.raises(InputError, match=r"'paths'.*pickled.*--pair-by position"):
        read(path, LABELS.assign(file=FILES))
    assert_planted(read(path, LABELS.assign(file=FILES), pair_by="position"))


def test_two_sheets_that_could_be_the_table_are_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "labels.xlsx") as book:
        LABELS.to_excel(book, sheet_name="old", index=False)
        LABELS[::-1].to_excel(book, sheet_name="new", index=False)
    with pytest.raises(InputError, match=r"several sheets.*'old', 'new'"):
        read(NUMBERS, tmp_path / "labels.xlsx")
