"""Embeddings and labels that both name their rows."""

import numpy as np
import pandas as pd
import pytest

from compjax import InputError
from tests.inputs.planted import (
    CODES,
    FILES,
    LABELS,
    NUMBERS,
    SHUFFLE,
    VECTORS,
    assert_planted,
    read,
)

NAMED, JOINED = VECTORS.assign(file=FILES), "joined_on_ids"
SHUFFLED = LABELS.assign(path=FILES).iloc[SHUFFLE].reset_index(drop=True)
ROWS = np.arange(24)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (FILES, FILES),
        (ROWS, ROWS),
        (ROWS * 7 + 3, [f"{row * 7 + 3:05}" for row in ROWS]),
        (ROWS + 100.0, ROWS + 100),
        (np.char.add("ü\\", FILES), np.char.add(" u\u0308/", FILES)),
        ([*"abcdefghijklABCDEFGHIJKL"],) * 2,
    ],
)
def test_rows_are_joined_whatever_the_columns_are_called(ours, theirs, tmp_path):
    labels = LABELS.assign(item=theirs).iloc[SHUFFLE]
    labels.to_csv(tmp_path / "labels.csv", index=False)
    VECTORS.assign(sample=ours).to_csv(tmp_path / "x.csv")
    np.savez(tmp_path / "x.npz", features=NUMBERS, names=ours)
    for name in ("x.csv", "x.npz"):
        dataset = read(tmp_path / name, tmp_path / "labels.csv")
        assert_planted(dataset, JOINED)
        assert dataset.left_out["item"] == "it names the rows"
        assert dataset.left_out.keys() <= {"item", "names", "sample", "Unnamed: 0"}
        assert dataset.fingerprint() == read(NUMBERS, LABELS).fingerprint()


def test_an_index_and_an_embeddings_files_row_ids_name_rows(tmp_path):
    assert_planted(read(VECTORS.set_axis(FILES), SHUFFLED.set_index("path")), JOINED)
    np.savez(tmp_path / "x.npz", embeddings=NUMBERS, row_ids=FILES)
    dataset = read(tmp_path / "x.npz", SHUFFLED)
    assert_planted(dataset, JOINED)
    assert np.array_equal(dataset.row_ids, FILES)


def test_spare_labels_are_counted_and_an_id_may_be_embedded_twice():
    rows = [*range(20), 3, 3]
    dataset = read(NAMED.iloc[rows], pd.concat([SHUFFLED, SHUFFLED[SHUFFLED.path == FILES[0]]]))
    assert_planted(dataset, JOINED, "copies", rows=rows)
    assert "4 rows of labels have no embedding" in dataset.notices[0].message


@pytest.mark.parametrize("ids", [FILES, FILES[ROWS // 2]])
def test_ids_that_agree_row_for_row_change_nothing(ids):
    dataset = read(VECTORS.assign(file=ids), LABELS.assign(path=ids))
    assert_planted(dataset)
    assert dataset.row_ids.tolist() == ROWS.tolist()


def test_rows_without_a_label_are_named_or_dropped():
    labels = SHUFFLED[~SHUFFLED.path.isin(FILES[[0, 5]])]
    with pytest.raises(InputError, match=r"2 of 24 .*'img_0.png', 'img_5.png'.*--drop-missing"):
        read(NAMED, labels)
    dataset = read(NAMED, labels, drop_missing=True)
    assert_planted(dataset, JOINED, rows=np.delete(ROWS, [0, 5]))
    assert dataset.dropped == {"drop_missing": 2}


def test_an_id_with_two_labels_is_refused():
    other = pd.DataFrame({"color": ["pink"], "shape": LABELS["shape"][7], "path": FILES[7]})
    with pytest.raises(InputError, match=r"differ in 'color': 'img_7.png'"):
        read(NAMED, pd.concat([SHUFFLED, other]), drop_missing=True)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("data/img_{0}.png", "img_{0}.png"),
        ("img_{0}", "C:\\photos\\img_{0}.png"),
        ("clips/take{0}.wav", "take{0}.flac"),
        ("scans/s{0}.nii.gz", "s{0}"),
        ("val2017/{0:012}.jpg", "{0}"),
        ("/mnt/a/class{1}/{2}.png", "b/class{1}/{2}.png"),
        ("v1.a{0}.png", "v1.a{0}"),
    ],
)
def test_ids_that_differ_by_a_folder_or_a_suffix_are_joined(ours, theirs):
    def spelt(pattern):
        return [pattern.format(row, row % 2, row // 2) for row in ROWS]

    labels = LABELS.assign(clip=spelt(theirs)).iloc[SHUFFLE].reset_index(drop=True)
    dataset = read(VECTORS.assign(file=spelt(ours)), labels)
    assert_planted(dataset, JOINED)
    assert "without their folders or suffixes" in dataset.notices[0].message


def test_shortened_ids_that_are_not_one_to_one_are_refused():
    paths = [f"class{row % 2}/{row // 2}.png" for row in ROWS]
    names = LABELS.assign(name=[f"{row}.png" for row in ROWS])
    with pytest.raises(InputError, match=r"one to one.*--pair-by position"):
        read(VECTORS.assign(file=paths), names)


@pytest.mark.parametrize("shared", [{}, {"lab": "north"}, {"color": LABELS["color"]}])
def test_ids_with_nothing_in_common_are_refused(shared):
    vectors = NAMED.assign(**shared)
    labels = LABELS.assign(path=np.char.add("photo_", FILES), **shared)
    with pytest.raises(InputError, match=r"nothing in common.*--pair-by position"):
        read(vectors, labels)
    assert_planted(read(vectors, labels, pair_by="position", concepts="color,shape"))
    with pytest.raises(InputError, match=r"24 rows.*but 23.*nothing in common"):
        read(vectors, labels[1:])


def test_position_overrules_ids():
    assert_planted(read(NAMED, LABELS.assign(path=FILES[SHUFFLE]), pair_by="position"))


@pytest.mark.parametrize("name", ["index", "sample_ids"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_permuted_index_has_two_readings(name, first, tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, features=NUMBERS[SHUFFLE], **{name: SHUFFLE + first})
    for labels in (LABELS, CODES):
        with pytest.raises(InputError, match=rf"'{name}'.*--pair-by index.*--pair-by position"):
            read(path, labels)
    assert_planted(read(path, LABELS, pair_by="index"), JOINED, rows=SHUFFLE)
    assert_planted(read(path, CODES[SHUFFLE], pair_by="position"), rows=SHUFFLE)


def test_an_index_may_pick_some_rows_and_repeat_others():
    rows = [*SHUFFLE[:20], 3]
    with pytest.raises(InputError, match=r"21 rows.*but 24.*--pair-by index\.$"):
        read(VECTORS.iloc[rows], CODES)
    assert_planted(read(VECTORS.iloc[rows], CODES, pair_by="index"), JOINED, "copies", rows=rows)
    with pytest.raises(InputError, match=r"--pair-by index needs one column.*there is none"):
        read(NUMBERS, LABELS, pair_by="index")


def test_the_index_of_a_filtered_table_leaves_one_reading():
    assert_planted(read(VECTORS, LABELS.set_axis(ROWS * 3)))
    assert_planted(read(VECTORS.set_axis(ROWS * 3), LABELS.assign(path=FILES)))
    assert_planted(read(VECTORS.set_axis(ROWS % 12), LABELS))


def test_id_settles_which_column_names_the_rows():
    labels = SHUFFLED.assign(neighbour=np.roll(SHUFFLED.path, 1))
    with pytest.raises(InputError, match=r"several ways.*--id"):
        read(NAMED, labels)
    assert_planted(read(NAMED, labels, id="path"), JOINED)
    assert_planted(read(NAMED, labels.rename(columns={"path": "file"})), JOINED)
    with pytest.raises(InputError, match="Did you mean 'path'"):
        read(NAMED, labels, id="paht")
    with pytest.raises(InputError, match=r"Nothing beside the embeddings.*--pair-by position"):
        read(NUMBERS, LABELS.assign(n=ROWS * 3), id="n")
    assert_planted(read(NUMBERS, LABELS.assign(n=ROWS * 3), id="n", pair_by="position"))


def test_row_numbers_join_only_on_request():
    """A shuffled table keeps its old index, whether it was embedded before or after."""
    for labels in (LABELS.assign(index=SHUFFLE), LABELS.set_axis(SHUFFLE + 1)):
        with pytest.raises(InputError, match=r"disagree.*--id 'index'.*--pair-by position"):
            read(VECTORS, labels)
        assert_planted(read(VECTORS, labels, pair_by="position"))
    assert_planted(read(VECTORS, LABELS.reset_index().iloc[SHUFFLE], id="index"), JOINED)


def test_indices_that_hold_the_same_pick_of_a_longer_table_are_joined():
    vectors, labels = VECTORS.set_axis(ROWS * 3), LABELS.set_axis(ROWS * 3)
    assert_planted(read(vectors, labels.iloc[SHUFFLE]), JOINED)
    for ours, theirs in [(ROWS[::-1], SHUFFLE), (ROWS * 2, ROWS * 2 + 1)]:
        with pytest.raises(InputError, match="row numbers disagree"):
            read(VECTORS.set_axis(ours), LABELS.set_axis(theirs))


def test_numbered_ids_need_not_all_have_labels_or_be_called_ids():
    vectors, labels = VECTORS.assign(id=ROWS * 7), LABELS.assign(image_id=ROWS * 7)
    assert_planted(read(vectors, labels[:10], drop_missing=True), JOINED, rows=slice(10))
    apart = VECTORS.assign(sample=ROWS + 100), LABELS.assign(item=ROWS + 500)
    with pytest.raises(InputError, match="nothing in common"):
        read(*apart)


def test_columns_that_agree_by_chance_hide_no_ids():
    shared = {"id": ROWS, "batch_id": ROWS // 24}
    assert_planted(read(NAMED.assign(**shared), SHUFFLED.assign(id=ROWS)), JOINED)


def test_codes_are_not_taken_for_ids():
    assert_planted(read(VECTORS.assign(y=ROWS % 3, person_id=ROWS // 4), LABELS.assign(id=ROWS)))


def test_pickled_ids_are_named_as_left_out(tmp_path):
    np.savez(tmp_path / "x.npz", features=NUMBERS, paths=FILES.astype(object))
    dataset = read(tmp_path / "x.npz", LABELS)
    assert_planted(dataset)
    assert "pickled" in dataset.left_out["paths"]
