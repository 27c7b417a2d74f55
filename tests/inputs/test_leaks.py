"""Copies and subjects: how they are found, and what is refused."""

import tracemalloc

import numpy as np
import pytest

import compjax
from compjax import InputError, Settings
from compjax.campaign.layers import layer_jobs
from compjax.concepts.shuffles import permutation_of_groups
from compjax.inputs.copies import find_copies, first_equal
from compjax.inputs.scenes import units_of
from tests.inputs.planted import read
from tests.references import additive, full_grid, named, toy

ROWS = np.arange(96)
NOISE = np.random.default_rng(0).normal(size=(96, 10))
TWICE = NOISE[ROWS // 2]
CODES = full_grid((4, 2), repeats=12)
LABELS = named(CODES)
PATIENT = ROWS // 3
PATIENT_NAMES = np.char.add("p", PATIENT.astype(str))


def same_partition(codes, others):
    return np.array_equal(codes[:, None] == codes, others[:, None] == others)


def codes_of(dataset):
    return [notice.code for notice in dataset.notices]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", np.longdouble])
@pytest.mark.parametrize("order", "CF")
def test_copies_are_those_that_comparing_all_pairs_finds(dtype, order):
    rng = np.random.default_rng(1)
    rows = np.array(rng.choice([-1, -0.0, 0.0, 1], (300, 3)), dtype, order=order)
    labels = rng.integers(2, size=300)
    equal = (rows[:, None] == rows).all(axis=2) & (labels[:, None] == labels)
    assert np.array_equal(find_copies(rows, labels, labels).originals, equal.argmax(axis=1))


def test_rows_whose_hashes_collide_are_told_apart():
    assert np.array_equal(first_equal(TWICE, np.zeros(96, int)), ROWS // 2 * 2)


def test_finding_copies_holds_no_copy_of_the_embeddings():
    rows = np.random.default_rng(0).random((4000, 2048), np.float32)
    rows[2000:] = rows[:2000]
    labels = np.arange(4000) % 2
    tracemalloc.start()
    copies = find_copies(rows, labels, labels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert copies.count == 2000
    assert peak < rows.nbytes / 8


def test_copies_are_one_group_and_are_counted():
    dataset = read(TWICE, LABELS)
    assert same_partition(dataset.groups, ROWS // 2)
    assert "48 of the 96 rows are copies" in dataset.notices[0].message
    ignored = read(TWICE, LABELS, copies="ignore")
    assert ignored.groups is None
    assert ignored.fingerprint() == read(NOISE, LABELS).fingerprint() != dataset.fingerprint()


def test_copies_of_continuous_factors_alone():
    dataset = read(TWICE, {"depth": TWICE[:, 0]}, continuous="depth")
    assert same_partition(dataset.groups, ROWS // 2)


def test_equal_rows_with_other_labels_are_no_copies():
    assert read(TWICE, {"side": ROWS % 2}).groups is None


@pytest.mark.parametrize("rounding", [0, 1e-7])
def test_noise_free_rows_are_not_merged(rounding):
    embeddings = additive(CODES, 10) + rounding * NOISE * (ROWS % 5 == 0)[:, None]
    dataset = read(embeddings, LABELS)
    assert dataset.groups is None
    assert dataset.copies.count > 48
    in_domains = read(embeddings + ROWS[:, None] % 2, LABELS | {"style": ROWS % 2}, domain="style")
    assert in_domains.groups is None


def test_copies_join_groups_unless_that_leaves_one():
    halves = (ROWS + 1) // 2 % 48
    with pytest.raises(InputError, match=r"link all the groups of 'person'.*--copies ignore"):
        read(TWICE, LABELS | {"person": halves}, group="person")
    dataset = read(TWICE, LABELS | {"person": ROWS % 8}, group="person")
    assert same_partition(dataset.groups, ROWS % 8 // 2)
    assert "the 8 groups of 'person' into 4" in dataset.notices[0].message


def test_copies_in_any_order_do_not_chain_the_scenes_of_two_domains():
    order = np.random.default_rng(0).permutation(96)
    labels = named(CODES[order]) | {"style": (ROWS // 2 % 2)[order]}
    dataset = read(TWICE[order], labels, domain="style")
    assert set(np.bincount(units_of(dataset.row_ids, dataset.groups))) == {4}


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"patient_id": PATIENT}, {}),
        ({"who": PATIENT_NAMES}, {}),
        ({"who": PATIENT_NAMES}, {"concepts": "color,shape"}),
        ({"who": PATIENT, "name": PATIENT_NAMES}, {"concepts": "color,shape"}),
        ({"patient": PATIENT, "view": ROWS % 3}, {}),
        ({"patient": PATIENT, "site": PATIENT % 2}, {"domain": "site"}),
    ],
)
def test_a_column_that_fixes_the_labels_is_the_group(columns, options):
    dataset = read(NOISE, LABELS | columns, **options)
    name = next(iter(columns))
    assert same_partition(units_of(dataset.row_ids, dataset.groups), PATIENT)
    assert name not in (*dataset.left_out, *dataset.grid.names)
    assert f"{name!r} has 32 values" in dataset.notices[-1].message
    assert "--group none" in dataset.notices[-1].message
    given = read(NOISE, LABELS | columns, group=name, **options)
    assert given.fingerprint() == dataset.fingerprint()
    turned_off = read(NOISE, LABELS | columns, group="none", **options)
    assert turned_off.groups is None
    assert name in turned_off.left_out


def test_subjects_that_seldom_repeat_are_no_measurement():
    patient = 7 * np.where(ROWS % 3 == 2, ROWS - 1, ROWS)
    dataset = read(NOISE, LABELS | {"mrn": patient})
    assert not dataset.continuous
    assert codes_of(dataset) == ["found_group"]
    assert same_partition(dataset.groups, patient)


def test_a_row_without_a_subject_is_a_group_of_its_own():
    dataset = read(NOISE, LABELS | {"patient_id": np.where(ROWS < 3, "", PATIENT_NAMES)})
    assert same_partition(dataset.groups, np.where(ROWS < 3, -1 - ROWS, PATIENT))


@pytest.mark.parametrize(
    "column",
    [
        np.char.add(CODES[:, 0].astype(str), np.array([" dog", " cat"])[CODES[:, 1]]),
        np.array(list("abcd"))[CODES[:, 0]],
        ROWS % 12,
        np.char.add("x", ROWS.clip(1).astype(str)),
        TWICE[:, 0],
    ],
    ids=["the cell", "a concept", "crossed", "one repeat", "a measurement"],
)
def test_columns_that_are_no_group(column):
    dataset = read(NOISE, LABELS | {"extra": column}, concepts="color,shape")
    assert dataset.groups is None
    assert "extra" in dataset.left_out


def test_a_column_that_only_names_the_cell_is_left_out():
    dataset = read(NOISE, LABELS | {"pair": np.char.add("pair ", (ROWS // 12).astype(str))})
    assert dataset.groups is None
    assert dataset.left_out == {"pair": "it only names the cell"}


@pytest.mark.parametrize(
    ("labels", "concepts", "message"),
    [
        (LABELS | {"patient": PATIENT, "family": ROWS // 6}, None, "several.*'patient'.*'family'"),
        ({"ill": ROWS // 48, "patient": ROWS // 24}, "ill", "too few.*--group patient"),
    ],
)
def test_a_message_asks_which_group(labels, concepts, message):
    with pytest.raises(InputError, match=f"{message}.*--group none"):
        read(NOISE, labels, concepts=concepts)
    assert read(NOISE, labels, concepts=concepts, group="patient").groups is not None


@pytest.mark.parametrize(
    ("embeddings", "columns", "options", "message", "code"),
    [
        (TWICE, {}, {}, "24 of the 24 test rows are copies", "copied_test_rows"),
        (NOISE, {"who": ROWS % 5}, {"group": "who"}, "24 of the 24 .* in 'who'", "shared_groups"),
        (NOISE, {"who": PATIENT}, {}, "24 of the 24 .* in 'who'", "shared_groups"),
    ],
)
def test_test_rows_that_training_gives_away(embeddings, columns, options, message, code):
    labels = LABELS | columns | {"part": np.where(ROWS % 4 == 0, "test", "train")}
    with pytest.raises(InputError, match=f"{message}.*--allow-overlap"):
        read(embeddings, labels, split="part", **options)
    assert code in codes_of(read(embeddings, labels, split="part", allow_overlap=True, **options))


def test_a_split_that_keeps_copies_together_or_has_no_noise_is_taken():
    parts = np.where(ROWS // 2 % 3 == 0, "test", "train")
    assert codes_of(read(TWICE, LABELS | {"part": parts}, split="part")) == ["copies"]
    assert not read(additive(CODES, 10), LABELS | {"part": parts}, split="part").notices


def test_options_that_would_do_nothing_are_refused():
    with pytest.raises(InputError, match=r"--allow-overlap needs.*--split"):
        compjax.analyze(*toy(), allow_overlap=True)
    with pytest.raises(InputError, match="--deals needs --group"):
        compjax.analyze(TWICE, LABELS, deals=2)


def test_layers_share_the_copies_that_all_of_them_have():
    layers = {"by token": NOISE[ROWS // 6], "by cell": NOISE[ROWS // 12], "last": TWICE}
    studies = [job.study() for job in layer_jobs(layers, LABELS, None, Settings(rule="folds:3"))]
    assert all(same_partition(study.dataset.groups, ROWS // 2) for study in studies)
    assert len({(study.identity.labels, study.identity.supports) for study in studies}) == 1


def test_shuffled_baselines_move_whole_groups():
    groups = np.repeat(np.arange(42), [1, 2] * 20 + [5, 7])
    sources = permutation_of_groups(groups, np.random.default_rng(0))
    assert sorted(sources) == list(range(72))
    assert same_partition(groups[sources][:60], groups[:60])
    assert np.mean(groups[sources] == groups) < 0.3
