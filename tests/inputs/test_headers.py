"""Text tables without a header, between spaces, and with printed vectors."""

import csv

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

BARE = {"header": False, "index": False}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delimiter": ","},
        {"delimiter": "\t", "fmt": "%g"},
        {"fmt": "%9.3f", "header": "made by a script"},
        {"header": "e0 e1 e2 e3"},
        {"delimiter": ",", "header": "e0,e1,e2,e3"},
    ],
)
@pytest.mark.parametrize("name", ["x.txt", "x.csv"])
def test_savetxt(options, name, tmp_path):
    np.savetxt(tmp_path / name, NUMBERS, **options)
    assert_planted(read(tmp_path / name, LABELS))


def test_whole_numbers_are_data_unless_they_count_the_columns(saved):
    whole = pd.DataFrame((NUMBERS * 8 + 40).astype(int))
    for text in (whole.to_csv(**BARE), whole.to_csv(index=False), whole.to_csv()):
        assert np.array_equal(read(saved(text), LABELS).embeddings, whole)


def test_an_index_and_labels_beside_bare_numbers_are_no_embeddings(saved):
    assert_planted(read(saved(VECTORS.to_csv(header=False)), LABELS), "no_header")
    assert_planted(read(saved(LABELS.join(VECTORS).to_csv(**BARE))), "no_header")


@pytest.mark.parametrize("counts", ["24 4\n", ""])
def test_word_vectors(counts, saved):
    words = ["the", ",", '"', "The", "#", "7", ";", "[", "]", "|", *(f"w{i}" for i in range(14))]
    lines = (" ".join([word, *map(str, row)]) for word, row in zip(words, NUMBERS, strict=True))
    labels = LABELS.assign(word=words).iloc[SHUFFLE]
    doubts = [] if counts else ["no_header"]
    assert_planted(read(saved(counts + " \n".join(lines)), labels), *doubts, "joined_on_ids")


def test_numbered_nodes_in_word2vecs_format_are_ids(saved):
    vectors = saved("24 4\n" + VECTORS.iloc[SHUFFLE].to_csv(sep=" ", header=False), "x.emb")
    labels = saved(LABELS.to_csv(sep=" ", header=False))
    assert_planted(read(vectors, labels), "no_header", "joined_on_ids", rows=SHUFFLE)


R = {"index_label": False, "quoting": csv.QUOTE_ALL}
SIGNS = pd.DataFrame({"color": CODES[:, 0], "shape": 2 * CODES[:, 1] - 1}, FILES)


@pytest.mark.parametrize(
    "text",
    [
        LABELS.to_csv(sep=" ", index=False),
        LABELS.to_string(),
        *(LABELS.to_csv(sep=sep, **R) for sep in " \t,"),
        LABELS.replace("red", "red, or pink").to_csv(sep=" ", **R),
        "24\n" + SIGNS.to_csv(sep=" ", index_label=False).replace(" 1", "  1"),
    ],
    ids=["spaces", "printed", "r", "r with tabs", "r with commas", "r with phrases", "celeba"],
)
def test_label_tables_with_a_header(text, saved):
    dataset = read(NUMBERS, saved(text))
    assert_planted(dataset)
    assert dataset.targets.names == ("color", "shape")


@pytest.mark.parametrize("sep", " \t,")
@pytest.mark.parametrize("table", [LABELS, pd.DataFrame(CODES), SIGNS.reset_index()])
def test_the_row_count_tells_that_there_is_no_header(sep, table, saved):
    assert_planted(read(NUMBERS, saved(table.to_csv(sep=sep, **BARE))), "no_header")


def test_ids_join_a_longer_list_without_a_header(saved):
    path = saved(LABELS.set_axis(FILES).to_csv(sep=" ", header=False))
    dataset = read(VECTORS.assign(file=FILES)[:18], path)
    assert_planted(dataset, "no_header", "joined_on_ids", rows=slice(18))


@pytest.mark.parametrize("table", [LABELS, SIGNS])
def test_a_header_never_stands_in_for_a_lost_row(table, saved):
    with pytest.raises(InputError, match=r"24 rows.*but 23"):
        read(NUMBERS, saved(table[1:].to_csv(index=False)))


@pytest.mark.parametrize(("title", "name"), [("look", "x.txt"), ("sep=,\nits look", "x.csv")])
def test_names_of_two_words_stay_one_column(title, name, saved):
    looks = LABELS["color"] + " " + LABELS["shape"]
    dataset = read(NUMBERS, saved("\n".join([title, *looks]), name))
    assert [(c.name, len(c.values)) for c in dataset.targets.concepts] == [
        (title.split("\n")[-1], 6)
    ]
    assert not dataset.notices


def test_words_that_may_be_one_label_or_two_are_refused(saved):
    text = LABELS.to_csv(sep=" ", index=False)
    with pytest.raises(InputError, match=r"one label or several.*'sep=,'.*'sep= '"):
        read(NUMBERS, saved(text, "x.csv"))
    assert_planted(read(NUMBERS, saved("sep= \n" + text, "x.csv")))
    phrases = "cell type\n" + "T cell\nB cell\n" * 12
    assert read(NUMBERS, saved(phrases, "x.csv")).targets.names == ("cell type",)
    with pytest.raises(InputError, match="one label or several"):
        read(NUMBERS, saved(phrases, "x.txt"))


def test_numbers_with_spaces_stay_one_column_under_one_name(saved):
    dataset = read(NUMBERS, saved("price\n" + "1 000\n2 500\n" * 12))
    assert [tuple(c) for c in dataset.targets.concepts] == [("price", ("1000", "2500"), True)]


@pytest.mark.parametrize("sep", "\t;|")
@pytest.mark.parametrize("title", ["", "My study\n\n", "# exported today, by a script\n"])
def test_commas_in_every_row_are_not_taken_for_the_delimiter(sep, title, saved):
    labels = LABELS.replace({"blue": "(0, 1]", "green": "(1, 2]", "red": "(2, 3]"})
    labels["caption"] = [f"a photo, blurred, number {row}" for row in range(24)]
    assert_planted(read(NUMBERS, saved(title + labels.to_csv(sep=sep, index=False))))


@pytest.mark.parametrize(("sep", "tags"), [(",", "a|b|c|d"), (",", "a;b;c"), ("\t", "a,b,c")])
@pytest.mark.parametrize("title", ["", "My study\n\n"])
def test_lists_of_tags_in_every_row_are_not_split(sep, tags, title, saved):
    text = title + LABELS.assign(tags=tags).to_csv(sep=sep, index=False)
    assert_planted(read(NUMBERS, saved(text)), "one_value")


def test_a_mark_in_a_few_rows_separates_nothing(saved):
    dataset = read(NUMBERS, saved("genre\n" + "jazz\nrock|pop\nfolk\njazz\n" * 6))
    assert dataset.targets.concepts[0].values == ("folk", "jazz", "rock|pop")


def test_a_faulty_first_vector_is_named(saved):
    for first, message in [("lost", "row 1.*no list"), ([None, 1, 2, 3], "row 1.*a null")]:
        table = LABELS.assign(embedding=[first, *NUMBERS.tolist()[1:]])
        with pytest.raises(InputError, match=message):
            read(saved(table.to_json(lines=True, orient="records")))


def test_a_row_with_another_number_of_words_is_named(saved):
    lines = LABELS.to_csv(sep=" ", **BARE).splitlines()
    lines[9] = "dark " + lines[9]
    with pytest.raises(InputError, match="row 10: it has 3 cells between spaces"):
        read(NUMBERS, saved("\n".join(lines)))


@pytest.mark.parametrize(
    "printed",
    [
        lambda row: str(list(row.astype(np.float32))),
        lambda row: repr(row.astype(np.float32)),
        lambda row: str(row[None]),
        lambda row: f"tensor({row.tolist()}, device='cuda:0')",
    ],
)
def test_printed_vectors(printed, saved):
    table = LABELS.assign(embedding=list(map(printed, NUMBERS)))
    assert_planted(read(saved(table.to_csv(index=False))))
    table.loc[5, "embedding"] = "[np.float32(0.5), ..., np.float32(1.0)]"
    with pytest.raises(InputError, match=r"row 7, .* was shortened"):
        read(saved(table.to_csv(index=False)))
