"""Tables survive being written and read, whatever their text."""

import csv
import string

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import compjax
from compjax.files.spreadsheet import count_rows, read_csv, write_csv
from tests.inputs.planted import CODES, NUMBERS, read

AWKWARD = [
    *("=1+1", "+1", "-x", "-1", "@sum", "'", "''", "'=", '"', 'a "b"', "a,b", "a;b", "a\tb"),
    *("a\nb", "a\rb", "a\r\nb", "\r", " a ", "", "NA", "nan", "null", "True", "1.0", "007", "\\"),
]
TEXTS = st.sampled_from(AWKWARD) | st.text(
    "".join(AWKWARD) + "é색😀\ufeff\u2028\x1a\x1b", max_size=6
)
ROWS = st.tuples(TEXTS, st.floats(), st.integers(-(2**63), 2**63 - 1), TEXTS)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


@given(
    names=st.lists(TEXTS, min_size=4, max_size=4, unique=True),
    rows=st.lists(ROWS, min_size=1, max_size=5),
)
@example(names=["\ufeffa", "a\rb", "=c", "'d"], rows=[(text, 0.1, 1, text) for text in AWKWARD])
def test_what_compjax_writes_is_read_back_exactly(path, names, rows):
    table = pd.DataFrame(rows, columns=names)
    write_csv(table, path)
    found = read_csv(path, lambda position, _: position in (0, 3))
    assert count_rows(path) == len(rows)
    assert list(found) == names
    for name in names:
        np.testing.assert_array_equal(found[name].to_numpy(), table[name].to_numpy())


@given(texts=st.lists(TEXTS, min_size=1))
def test_no_written_text_is_a_formula(path, texts):
    write_csv(pd.DataFrame({"text": texts, "row": 0}), path)
    for cell in pd.read_csv(path, dtype=str, na_filter=False)["text"]:
        assert not cell.startswith(tuple("=+-@\t\r")) or float(cell) <= 0


def five_labels(marks):
    """In their normal form: lower case and single spaces, and with a letter, so no numbers."""
    around = st.text(string.digits + "\"'=+-@#.:()/\\%é€ß" + marks, max_size=3)
    words = st.builds("{}{}{}".format, around, st.text("abxyz", min_size=1, max_size=3), around)
    labels = st.lists(words, min_size=1, max_size=3).map(" ".join)
    return st.lists(labels, min_size=5, max_size=5, unique=True)


def label_table(names):
    colors, shapes = np.array(names[:3]), np.array(names[3:])
    return pd.DataFrame({"color": colors[CODES[:, 0]], "shape": shapes[CODES[:, 1]]})


def read_back(path):
    grid = read(NUMBERS, path, concepts="color,shape", missing="").targets
    columns = zip(grid.concepts, grid.labels.T, strict=True)
    return {concept.name: [concept.values[code] for code in codes] for concept, codes in columns}


@pytest.mark.parametrize("way", ["quoted", "declared", "plain"])
@given(
    data=st.data(),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_labels_survive_any_dialect(path, way, data, delimiter, encoding, line_end):
    names = data.draw(five_labels(",;|"))
    # A first apostrophe may be taken for a spreadsheet's escape.
    table = label_table([f"x{name}" if name[0] == "'" else name for name in names])
    quoting = csv.QUOTE_ALL if way == "quoted" else csv.QUOTE_MINIMAL
    text = table.to_csv(sep=delimiter, quoting=quoting, lineterminator=line_end, index=False)
    declaration = f"sep={delimiter}{line_end}" if way == "declared" else ""
    path.write_text(declaration + text, encoding, newline="")
    assert read_back(path) == table.to_dict("list")


@given(names=five_labels(","))
@example(names=["=a", "-b", "'s", "+x", "@y"])
def test_labels_that_compjax_wrote_survive(path, names):
    table = label_table(names)
    write_csv(table, path)
    assert read_back(path) == table.to_dict("list")


def test_a_plan_goes_on_from_a_plan_whose_names_look_like_formulas(tmp_path):
    values = {"+side": ["-x", "+x"], "shape": ["cube", "ball"]}
    compjax.plan(values=values, add=3, out=tmp_path / "first.csv")
    later = compjax.plan(tmp_path / "first.csv", values=values, add=1)
    assert later.after.cells == later.after.determined == 4


def test_the_apostrophe_of_a_plan_is_gone_when_it_is_read(tmp_path):
    path = tmp_path / "plan.csv"
    cells = compjax.plan(values="test=+ve,-ve,site=a,b,c", add=5, out=path).cells
    assert "'+ve" in path.read_text()
    dataset = read(NUMBERS[:5], path)
    assert dataset.grid.concepts[0].values == ("+ve", "-ve")
    positive = read(NUMBERS[:5], path, where="test=+ve", concepts="site")
    assert len(positive.rows) == sum(cells["test"] == "+ve")
    assert compjax.plan(path, add=1).cells["test"].item() in ("+ve", "-ve")
