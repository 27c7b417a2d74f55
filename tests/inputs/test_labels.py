"""Label tables as people, Windows and spreadsheets save them."""

import numpy as np
import pandas as pd
import pytest

from compjax import InputError, Settings
from compjax.inputs.dataset import read_dataset

ROWS = [
    [color, size, shape]
    for color in ("blue", "grün")
    for size in ("0.5", "2", "10")
    for shape in ("cube", "flat, round")
]
HEADER = ["color", "size", "shape"]
TABLE = pd.DataFrame(ROWS, columns=HEADER)


def read(labels, rows=12, **options):
    embeddings = np.arange(2.0 * rows).reshape(rows, 2)
    return read_dataset(embeddings, labels, Settings(**options))


def text(delimiter=",", end="\n", cell="{}", rows=(HEADER, *ROWS)):
    def written(value):
        return cell.format(f'"{value}"' if delimiter in value else value)

    return "".join(delimiter.join(map(written, row)) + end for row in rows)


def assert_clean(dataset):
    assert [tuple(concept) for concept in dataset.targets.concepts] == [
        ("color", ("blue", "grün"), False),
        ("size", ("0.5", "2", "10"), True),
        ("shape", ("cube", "flat, round"), False),
    ]
    assert dataset.targets.labels.tolist() == list(map(list, np.ndindex(2, 3, 2)))


SAVED = {
    "clean": text().encode(),
    "semicolons": text(";").encode(),
    "tabs": text("\t").encode(),
    "bom": text().encode("utf-8-sig"),
    "crlf": text(end="\r\n").encode(),
    "cr": text(end="\r").encode(),
    "no last newline": text().rstrip().encode(),
    "utf-16": text("\t", "\r\n").encode("utf-16"),
    "utf-16 without a bom": text().encode("utf-16-be"),
    "windows-1252": text(";").encode("cp1252"),
    "decomposed letters": text().replace("ü", "u\u0308", 2).encode(),
    "decimal commas": text(";").replace("0.5", "0,5").encode(),
    "quoted decimal commas": text().replace("0.5", '"0,5"').encode(),
    "blank rows": ("\n" + text(end="\n\n") + ",,\n,,\n").encode(),
    "title": ("Labels of study 2\n\n" + text()).encode(),
    "padded title": ("Labels;;\nExported today;;\n;;\n" + text(";")).encode(),
    "comment": ("# made by a script, version 2\n" + text()).encode(),
    "spaces": text(cell=" {} ").encode(),
    "trailing delimiter": text(end=",\n").encode(),
    "excel's hint": ("sep=;\n" + text(";")).encode(),
    "joined files": text(rows=[HEADER, *ROWS[:5], HEADER, *ROWS[5:]]).encode(),
    "pandas index": TABLE.to_csv().encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_table(way, tmp_path):
    (tmp_path / "labels.csv").write_bytes(SAVED[way])
    assert_clean(read(tmp_path / "labels.csv"))


def test_workbooks_parquet_and_python_tables(tmp_path):
    typed = TABLE.astype({"size": float})
    typed.to_parquet(tmp_path / "labels.parquet")
    with pd.ExcelWriter(tmp_path / "labels.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="cover")
        typed.to_excel(book, sheet_name="labels", startrow=2, startcol=1, index=False)
        book.sheets["labels"]["A1"] = "A title"
    reindexed = typed.set_axis(range(12, 0, -1))
    files = (tmp_path / "labels.parquet", tmp_path / "labels.xlsx")
    for given in (*files, reindexed, dict(reindexed.items()), typed.to_records(index=False)):
        assert_clean(read(given))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (text(";").replace("0.5", "1.250"), "could be 1250 or 1.250"),
        (text().replace("size", "color"), "more than one column named 'color'"),
        (text().replace("blue,2,cube", "blue,2,cube,big"), "row 4: cell 4 has no header"),
        (text().replace("blue,2,cube", "blue,,cube"), "row 4, column 'size'.*--drop-missing"),
        (text(rows=ROWS[1:]), "12 rows in the embeddings, but 1[01] in"),
    ],
)
def test_what_is_ambiguous_or_broken_names_the_cause(contents, message, tmp_path):
    (tmp_path / "labels.csv").write_text(contents, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "labels.csv")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_short_names_full_of_symbols_keep_their_encoding(encoding, tmp_path):
    (tmp_path / "x.tsv").write_text("a\tb\r\n" + "€5\t½\r\n…\t±\r\n" * 6, encoding, newline="")
    assert read(tmp_path / "x.tsv").targets.concepts[0].values == ("…", "€5")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_table_may_begin_as_a_bitmap_does(encoding, tmp_path):
    (tmp_path / "x.csv").write_text("BMI,x\n" + "é,1\nè,2\n" * 6, encoding)
    assert tuple(read(tmp_path / "x.csv").targets.concepts[0]) == ("BMI", ("è", "é"), False)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (text().encode().replace("ü".encode(), b"\xfc", 2), "mixes UTF-8 with another"),
        ("色,形\n赤、,丸\n青,四角\n".encode("shift-jis"), "not text in UTF-8"),
        (bytes(range(256)), "not text in UTF-8"),
    ],
)
def test_other_encodings_are_refused(contents, message, tmp_path):
    (tmp_path / "labels.csv").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "labels.csv")


def test_index_file_name_and_caption_columns_are_left_out(tmp_path):
    extra = {"file": [f"{i}.png" for i in range(12)], "caption": "a " + TABLE["color"] + " thing"}
    TABLE.assign(**extra).to_csv(tmp_path / "labels.csv")
    dataset = read(tmp_path / "labels.csv")
    assert_clean(dataset)
    assert dataset.left_out == {
        "Unnamed: 0": "it is a row index",
        "file": "it holds file names",
        "caption": "it holds captions",
    }


@pytest.mark.parametrize(
    ("cells", "values", "codes"),
    [
        (["None", "NA", "null", "True"], ("NA", "None", "null", "True"), [1, 0, 2, 3]),
        (["1", "1.0", "10", "2"], ("1", "2", "10"), [0, 0, 2, 1]),
        (["7", "0", "300", "7"], ("0", "7", "300"), [1, 0, 2, 1]),
        (["1", "-1", "-1", "1"], ("-1", "1"), [1, 0, 0, 1]),
        (["Red", "red", "red", "blue"], ("blue", "red"), [1, 1, 1, 0]),
        (["\uff11", "1", "\uff12", "2"], ("1", "2"), [0, 0, 1, 1]),
        (["red", "red.", "red", "blue"], ("blue", "red", "red."), [1, 2, 1, 0]),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_names_of_values(cells, values, codes, suffix, tmp_path):
    table, path = pd.DataFrame({"x": cells * 3, "y": np.arange(12) // 4}), tmp_path / f"x.{suffix}"
    (table.to_csv if suffix == "csv" else table.to_excel)(path, index=False)
    if {"NA", "red."} & set(cells):
        with pytest.raises(InputError, match="--missing ''"):
            read(path)
    dataset = read(path, missing="")
    assert dataset.targets.concepts[0].values == values
    assert dataset.targets.labels[:4, 0].tolist() == codes
    assert [notice.code for notice in dataset.notices] == ["merged_values"] * ("Red" in cells)


def test_constant_and_continuous_columns():
    angle = np.random.default_rng(0).random(12)
    dataset = read(TABLE.assign(lab="north", angle=angle))
    assert_clean(dataset)
    assert np.array_equal(dataset.continuous["angle"], angle)
    assert {notice.code for notice in dataset.notices} == {"one_value", "continuous_column"}


def test_nested_columns_ask_for_concepts():
    table = {"city": ["Lyon", "Nice", "Bern"] * 4, "country": ["FR", "FR", "CH"] * 4, **TABLE}
    with pytest.raises(InputError, match=r"'city' is nested in 'country'.*--concepts.*--group"):
        read(table)
    dataset = read(table, concepts="country,color", group="city")
    assert dataset.groups.tolist() == [1, 2, 0] * 4


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"where": "color=BLUE"}, [0, 1, 2, 3, 4, 5]),
        ({"where": ["size>=2", "shape!=cube"]}, [3, 5, 9, 11]),
        ({"where": "size=0.50,10"}, [0, 1, 4, 5, 6, 7, 10, 11]),
    ],
)
def test_where(options, rows):
    dataset = read(TABLE, **options)
    assert dataset.row_ids.tolist() == rows
    assert dataset.embeddings[:, 0].tolist() == [2 * row for row in rows]
    assert dataset.dropped == {"where": 12 - len(rows)}


def test_options_that_drop_rows_count_them():
    table = pd.concat([TABLE, TABLE[:8]], ignore_index=True)
    table.loc[0, "color"] = None
    dataset = read(table, 20, drop_missing=True, min_cell_rows=2)
    assert dataset.dropped == {"drop_missing": 1, "min_cell_rows": 5}
    assert dataset.rows.tolist() == [*range(1, 8), *range(13, 20)]
    samples = [read(TABLE, max_rows=9, concepts="size", seed=seed) for seed in (0, 0, 1)]
    assert samples[0].dropped == {"max_rows": 3}
    assert samples[0].rows.tolist() == samples[1].rows.tolist() != samples[2].rows.tolist()


def test_scenes_that_each_domain_repeats_make_no_concepts():
    scenes = {"scene": np.arange(60), "x": np.random.default_rng(0).random(60)}
    table = pd.concat(pd.DataFrame(scenes).assign(style=style) for style in ("day", "night"))
    dataset = read_dataset(np.eye(120), table, Settings(domain="style"))
    assert (dataset.targets.names, list(dataset.continuous)) == ((), ["x"])
    assert dataset.groups.tolist() == [*range(60)] * 2


@pytest.mark.parametrize(
    ("cells", "values", "code"),
    [
        ("AA Aa aa", "AA Aa aa", "cased_values"),
        ("A a B b", "A B a b", "cased_values"),
        ("A a B other", "A B a other", "cased_values"),
        ("AaBb AABB aabb", "AABB AaBb aabb", "cased_values"),
        ("AA " * 21 + "Aa aa untyped", "AA Aa aa untyped", "cased_values"),
        ("S s XL xl", "S XL", "merged_values"),
        ("Red red Blue blue", "Blue Red", "merged_values"),
        ("M m F f", "F M", "merged_values"),
        ("US us UK uk", "UK US", "merged_values"),
        ("A " * 11 + "a " + "B " * 12, "A B", "merged_values"),
    ],
)
def test_case_tells_symbols_apart_but_no_words_or_slips(cells, values, code):
    dataset = read({"x": np.resize(cells.split(), 24)}, 24)
    assert dataset.targets.concepts[0].values == tuple(values.split())
    assert [notice.code for notice in dataset.notices] == [code]


@pytest.mark.parametrize(
    ("cells", "markers", "values", "code"),
    [
        ("A a X x", "x", "A X a", "cased_values"),
        ("M m F f NA ?", "na,?", "F M", "merged_values"),
    ],
)
def test_markers_follow_the_case_of_their_column(cells, markers, values, code):
    dataset = read({"x": np.resize(cells.split(), 24)}, 24, missing=markers, drop_missing=True)
    assert dataset.targets.concepts[0].values == tuple(values.split())
    assert [notice.code for notice in dataset.notices] == [code]


def test_a_condition_tells_of_the_spellings_that_it_merges():
    labels = {"gas": ["CO", "Co", "Ne"] * 4, "shape": ["cube", "ball"] * 6}
    dataset = read(labels, concepts="shape", where="gas=CO")
    assert ["CO = Co" in notice.message for notice in dataset.notices] == [True]


def test_a_found_group_tells_of_the_spellings_that_it_merges():
    patients = np.repeat(["p0", *(f"P{number}" for number in range(23))], 2)
    labels = {"ill": np.arange(48) // 24, "patient": patients}
    assert [notice.code for notice in read(labels, 48).notices] == ["found_group", "merged_values"]
