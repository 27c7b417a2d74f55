import pandas as pd
import pytest

from compjax import InputError, datasets

GRID = {
    "templates": ["a {color} {object}", "the {object} is {color}."],
    "concepts": {"color": ["red", "orange"], "object": ["cat", "egg cup", "box"]},
}


def spans(rows):
    passages = (load() for load in rows.source(rows.keys))
    return [passage.span for passage in passages]


def test_a_table_s_texts_stay_as_they_were_typed(tmp_path):
    lines = ["The  Cat, asleep ", 'a "dog"\nbarks', "NA", "猫が寝る", "007", "a cat"]
    frame = pd.DataFrame({"line": lines, "animal": ["cat", "dog"] * 3, "id": range(6)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.arrow")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    for table in (frame, *tmp_path.iterdir()):
        rows = datasets.load(table, text="line")
        assert list(rows.texts()) == lines
        assert rows.concepts == {"animal": ["cat", "dog"]}
    assert list(rows.take([3, 0]).texts()) == [lines[3], lines[0]]


@pytest.mark.parametrize("quoted", [False, True])
def test_quotes_in_a_tsv_file_stay_in_their_texts(tmp_path, quoted):
    lines = ["plain", '"Hello," he said', '"an open quote', "a cat", 'ends here"', "a dog"]
    frame = pd.DataFrame({"line": lines, "kind": ["a", "b"] * 3})
    bare = "".join(f"{line}\t{kind}\n" for line, kind in [list(frame), *frame.to_numpy()])
    (tmp_path / "t.tsv").write_text(frame.to_csv(sep="\t", index=False) if quoted else bare)
    assert list(datasets.texts(tmp_path / "t.tsv", text="line").texts()) == lines


@pytest.mark.parametrize("empty", ["", "  "])
def test_an_empty_text_is_named_by_its_row(tmp_path, empty):
    (tmp_path / "t.csv").write_text(f"line,animal\na cat,cat\n{empty},dog\na dog,dog\n,cat\n")
    with pytest.raises(InputError, match=r"row 3, column 'line': the text is empty.*rows 5"):
        datasets.texts(tmp_path / "t.csv", text="line", drop_missing=True)


@pytest.mark.parametrize(
    ("text", "word", "span"),
    [
        ("concatenate a cat", "cat", (14, 17)),
        ("Cats like a cat.", "cat", (12, 15)),
        ("Red is red", "red", (7, 10)),
        ("Red cat", "red", (0, 3)),
        ("in New York, at last", " New York", (3, 11)),
        ("I like c++!", "c++", (7, 10)),
        ("黒い猫が寝る", "猫", (2, 3)),
        ("a cat and a cat", "12:15", (12, 15)),
        ("at 1:4 sharp", "1:4", (3, 6)),
    ],
)
def test_a_span_is_a_whole_word_or_offsets(text, word, span):
    table = {"line": [text], "word": [word], "kind": ["a"]}
    assert spans(datasets.texts(table, text="line", span="word")) == [span]


@pytest.mark.parametrize(
    ("options", "word", "message"),
    [
        ({"span": "word"}, "cat", "row 0 .* in the text 2 times.*2:5, 13:16"),
        ({"span": "word"}, "ca", "no whole word"),
        ({"span": "word"}, None, "span is empty"),
        ({"span": "word"}, "14:17", "picks no word of a text of 16"),
        ({"span": "word"}, "1:2", "picks no word"),
        ({"span": "words"}, "cat", "Did you mean 'word'"),
        ({"text": None}, "cat", "with --text: line, word"),
        ({"text": "word"}, ["a", "cat"], "holds lists"),
    ],
)
def test_bad_tables(options, word, message):
    table = {"line": ["a cat on the cat"], "word": [word], "kind": ["a"]}
    with pytest.raises(InputError, match=message):
        datasets.texts(table, **{"text": "line"} | options)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_grid_has_every_cell_in_every_template(tmp_path, encoding):
    (tmp_path / "grid.toml").write_text(
        'templates = ["a {color} {object}", "the {object} is {color}."]\n[concepts]\n'
        'color = ["red", "orange"]\nobject = ["cat", "egg cup", "box"]\n',
        encoding,
    )
    rows = datasets.load(tmp_path / "grid.toml", span="object")
    texts = list(rows.texts())
    assert (texts[0], texts[4]) == ("a red cat", "an orange egg cup")
    assert texts[6:] == [f"the {o} is {c}." for c, o in rows.labels[6:].to_numpy()]
    assert len(set(texts)) == 12
    assert list(rows.domain) == [GRID["templates"][0]] * 6 + [GRID["templates"][1]] * 6
    words = [text[start:end] for text, (start, end) in zip(texts, spans(rows), strict=True)]
    assert words == list(rows.labels["object"])


@pytest.mark.parametrize(("sizes", "scenes"), [(["big"], 24), (["big", "small"], 12)])
def test_templates_repeat_a_scene_only_where_a_third_concept_varies(sizes, scenes):
    templates = [f"{template} {{size}}" for template in GRID["templates"]]
    rows = datasets.text_grid(
        {"templates": templates, "concepts": GRID["concepts"] | {"size": sizes}}
    )
    assert list(rows.row_ids) == [row % scenes for row in range(12 * len(sizes))]


def test_templates_can_have_names_and_braces():
    templates = {"set": "{{a {n}}}", "plain": "{n}"}
    rows = datasets.text_grid({"templates": templates, "concepts": {"n": [1, "egg"]}})
    assert list(rows.texts()) == ["{a 1}", "{an egg}", "1", "egg"]
    assert list(rows.domain.categories) == ["set", "plain"]


def test_a_grid_can_have_a_letter_in_both_cases():
    rows = datasets.text_grid({"templates": "{letter}", "concepts": {"letter": ["A", "a", "B"]}})
    assert rows.concepts == {"letter": ["A", "a", "B"]}


def test_merged_spellings_are_named_in_a_column_that_is_kept_for_later(caplog):
    table = {"line": list("wxyz"), "kind": [0, 1, 0, 1], "gas": ["CO", "Co", "Ne", "Ne"]}
    datasets.texts(table, text="line", concepts="kind")
    assert caplog.text.count("CO = Co") == 1


def test_the_order_of_the_concepts_is_part_of_the_fingerprint():
    concepts = {"a": ["x", "y"], "b": ["x", "y"]}
    one, other = (
        datasets.text_grid({"templates": "{a} {b}", "concepts": dict(order(concepts.items()))})
        for order in (list, reversed)
    )
    assert list(one.texts()) != list(other.texts())
    assert one.fingerprint() != other.fingerprint()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"template": "a"}, "unknown key 'template'"),
        ({"templates": []}, "no templates"),
        ({"templates": ["a {colour} {object}"]}, "Did you mean 'color'"),
        ({"templates": ["a {color} thing"]}, r"Add \{object\}"),
        ({"templates": ["a {color {object}"]}, "Cannot read the template"),
        ({"templates": ["{color!r} {object}"]}, "Cannot read the template"),
        ({"templates": ["{color} {object}"] * 2}, "twice"),
        ({"templates": ["{color}, {color} {object}"]}, "--span needs one"),
        ({"concepts": {"color": "red"}}, "needs a list"),
        ({"concepts": {"color": ["red", "Red"]}}, "'red' twice"),
        ({"concepts": {"color": ["red"], "templates": ["a"]}}, "above"),
        ({"concepts": {"hue": ["red"]}}, "concept for --span"),
        ({"concepts": dict.fromkeys(["color", "object"], (*range(4000),))}, "over the limit"),
    ],
)
def test_bad_grids(change, message):
    with pytest.raises(InputError, match=message):
        datasets.text_grid(GRID | change, span="color")
