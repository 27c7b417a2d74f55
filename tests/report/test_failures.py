"""From planted mistakes to the pictures and texts that the report shows for them."""

import base64
import io
import json
import os
import re
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from compjax import Settings, analyze, datasets, embed, load
from compjax.datasets.finding import find
from compjax.inputs.dataset import read_dataset
from compjax.report import page
from compjax.report.failures import failures
from compjax.results import Results

GRID = {
    "templates": {"short": "a {color} {object}", "long": "the {object} is {color}"},
    "concepts": {"color": ["red", "blue", "<b>"], "object": ["cat", "dog"]},
}


def lengths(texts):
    return [[len(text)] for text in texts]


def planted(file, combination, taken_for, **options):
    """The combination's last row is wrong on the first concept 3 times in 4, and its first once."""
    dataset = read_dataset(file, None, Settings.from_options(options))
    concepts, labels = dataset.targets.concepts, dataset.targets.labels
    codes = [concept.code(combination[concept.name]) for concept in concepts]
    rows = np.flatnonzero((labels == codes).all(axis=1))
    hits, mistaken = np.full(labels.shape, 4, np.float32), np.full(labels.shape, -1)
    hits[rows[0], 0], hits[rows[-1], 0] = 3, 1
    mistaken[rows[[0, -1]], 0] = concepts[0].code(taken_for)
    right = {concept.name: concept.values[-1] for concept in concepts}
    summary = {
        "data": {
            "concepts": [concept._asdict() for concept in concepts],
            "other_concepts": [],
            "provenance": dataset.provenance,
        },
        "transfer": {"worst_pairs": [{"combination": right}, {"combination": combination}]},
    }
    arrays = {"labels": labels, "row_hits": hits, "row_mistaken_for": mistaken}
    arrays |= {"row_times_held_out": np.full(len(labels), 4), "row_positions": dataset.rows}
    return Results(summary, arrays=arrays)


def found(results, file):
    return failures(results, partial(find, file, results.get("data.provenance")))


def provenance(file):
    return json.loads(np.load(file)["provenance"].item())


@pytest.mark.parametrize(
    ("where", "shown", "beside"),
    [([], "the dog is red", "the dog is <b>"), (["domain=short"], "a red dog", "a <b> dog")],
)
def test_the_worst_row_stands_beside_what_it_was_taken_for(tmp_path, where, shown, beside):
    file = tmp_path / "x.npz"
    embed(datasets.text_grid(GRID).take(slice(1, None)), lengths, out=file)
    results = planted(file, {"color": "red", "object": "dog"}, "<b>", where=where)
    (failure,) = found(results, file)
    assert (failure.concept, failure.value, failure.taken_for) == ("color", "red", "<b>")
    assert ("".join(failure.shown.text), "".join(failure.beside.text)) == (shown, beside)
    html = page.render("failures.html", failures=[failure])
    assert beside.replace("<b>", "&lt;b&gt;") in html
    assert "taken for &lt;b&gt;" in html
    assert "Held out 4 times, and wrong in 3." in html
    # On one support, the right value was level with two others.
    results.arrays["row_hits"][results.arrays["row_hits"] == 1] += 1 / 3
    assert "and wrong in 2.67." in page.render("failures.html", failures=found(results, file))
    # Only three of the four supports that held the row out scored this concept.
    results.arrays["row_times_scored"] = np.full(results.arrays["labels"].shape, 3)
    (failure,) = found(results, file)
    assert (failure.held_out, failure.wrong) == (3, 1.67)
    del results.arrays["row_mistaken_for"]
    assert found(results, file) == []


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "photos").mkdir(parents=True)
    table = pd.DataFrame({"shade": ["dark", "light"] * 4, "kind": ["a"] * 4 + ["b"] * 4})
    for row in range(8):
        Image.new("L", (300, 150), 30 * row).save(folder / "photos" / f"{row}.png")
    table.assign(file=[f"{row}.png" for row in range(8)]).to_csv(folder / "photos" / "labels.csv")
    table.assign(line=[f"line {row}" for row in range(8)]).to_csv(folder / "lines.csv")
    return folder


def test_pictures_are_found_after_a_move_and_not_after_a_change(project):
    def grey(sample):
        picture = Image.open(io.BytesIO(base64.b64decode(sample.picture.partition(",")[2])))
        assert picture.size == (224, 112)
        return picture.getpixel((0, 0))[0]

    embed(project / "photos", "pixels", size=1, out=project / "out" / "x.npz")
    assert provenance(project / "out" / "x.npz")["origin"]["path"] == "../photos"
    moved = project.rename(project.with_name("moved"))
    results = planted(file := moved / "out" / "x.npz", {"shade": "dark", "kind": "b"}, "light")
    (failure,) = found(results, file)
    assert (grey(failure.shown), grey(failure.beside)) == (180, 210)
    os.utime(moved / "photos" / "7.png", (2**32, 2**32))
    assert found(results, file)[0].beside is None
    shutil.rmtree(moved / "photos")
    assert found(results, file) == []


def test_changed_texts_and_a_replaced_file_are_not_shown(project):
    file, table = project / "x.npz", project / "lines.csv"
    embed(table, lengths, text="line", out=file)
    before = provenance(file)
    assert find(file, before, [5], 8)[5].text == "line 5"
    table.write_text(table.read_text().replace("line 5", "line five"))
    assert find(file, before, [5], 8) == {}
    embed(table, lengths, text="line", out=file)
    assert find(file, before, [5], 8) == {}
    assert find(file, provenance(file), [5], 8)[5].text == "line five"


def test_a_run_on_a_moved_table_records_its_new_place(project):
    options = {"text": "line", "revision": "1", "out": project / "x.npz"}
    embed(project / "lines.csv", lengths, **options)
    embed((project / "lines.csv").rename(project / "other.csv"), lengths, **options)
    assert provenance(project / "x.npz")["origin"]["path"] == "other.csv"


def test_rendered_pictures_are_drawn_again(tmp_path):
    rows = datasets.roles(values={"top": 2, "bottom": 3}, repeats=2, seed=5, render_size=56)
    embed(sample := rows.sample(6), "pixels", out=tmp_path / "x.npz")
    pictures = find(tmp_path / "x.npz", provenance(tmp_path / "x.npz"), [4, 1], 224)
    for position, expected in zip([4, 1], sample.images([4, 1]), strict=True):
        np.testing.assert_array_equal(pictures[position], expected)


@pytest.mark.slow
def test_the_report_of_an_analysis_shows_a_planted_failure(tmp_path):
    colors, things = ["red", "blue", "green", "pink"], ["cat", "dog", "cup", "box"]
    templates = {name: name + " {color} {object}" for name in ("a", "the", "my")}
    grid = {"templates": templates, "concepts": {"color": colors, "object": things}}

    def sees_red_dogs_as_blue(texts):
        seen = [text.replace("red dog", "blue dog") for text in texts]
        return [[float(word in text) for word in colors + things] for text in seen]

    embed(datasets.text_grid(grid), sees_red_dogs_as_blue, out=tmp_path / "x.npz")
    options = {"where": "domain!=a", "only": "readouts", "controls": 0}
    analyze(tmp_path / "x.npz", rule="holdout:color=red,object=dog", out=tmp_path / "r", **options)
    for html in (tmp_path / "r/report.html").read_text("utf-8"), load(tmp_path / "r").report():
        assert re.findall("<blockquote.*?>(.*?)<", html) == ["my red dog", "my blue dog"]
    (tmp_path / "x.npz").unlink()
    assert "<blockquote" not in load(tmp_path / "r").report()
