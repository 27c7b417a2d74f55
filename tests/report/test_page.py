import re
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pytest

import compjax
from tests import analyses
from tests.references import toy

HOSTILE = ["<script>alert(1)</script>", r"$\frac{1$", '"><img src=x>', "=SUM(A1)\x1b[31m"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    embeddings, labels = toy()
    columns = {
        "<b>a.b</b>": np.array(HOSTILE)[labels["color"]],
        "$x$": labels["shape"],
        "@size": labels["size"],
        "style": np.where(analyses.STYLE == "day", "<i>day", "$night$"),
    }
    folder = tmp_path_factory.mktemp("hostile")
    compjax.analyze(embeddings, columns, domain="style", out=folder, **analyses.QUICK)
    return folder


def test_the_report_is_one_file_in_which_every_figure_has_a_reading(hostile):
    text = (hostile / "report.html").read_text("utf-8")
    page = Page(text)
    assert page.tags.count("svg") == page.tags.count("figcaption") == 12
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not re.search(r"url\((?!#)|@import", text)
    assert "A low D1 does not mean a bad encoder" in text


def test_users_text_stays_text(hostile):
    page = Page((hostile / "report.html").read_text("utf-8"))
    assert not {"script", "img", "i"} & set(page.tags)
    # Each is a whole text element of a figure, so none was set as mathematics.
    assert {"<b>a.b</b>", "$x$", "$night$", "<i>day", r"$x$ = 1", HOSTILE[1]} <= set(page.texts)
    cells = (hostile / "cells.csv").read_text("utf-8")
    assert "'@size" in cells
    assert "'=SUM" in cells
    assert "\x1b" not in compjax.load(hostile).summary(verbose=True)


def test_the_sentences_give_the_results_numbers_and_baselines():
    analysis = compjax.analyze(*toy(1.5), rule="identifying:12", **analyses.QUICK)
    text = unescape(analysis.report())
    each = {name: part["transfer"]["accuracy"] for name, part in analysis["per_concept"].items()}
    matrix, names = np.triu(analysis["orthogonality.matrix"], 1), list(each)
    i, j = np.unravel_index(matrix.argmax(), matrix.shape)
    worst = min(each, key=each.get)
    guessing = analysis[f"per_concept.{worst}.baselines.transfer.accuracy"]
    hardest = analysis["transfer.worst_pairs"][0]["combination"]
    for expected in (
        f"with a mean of {analysis['composition.unseen_accuracy']:.1%} [",
        f"The mean is {analysis['transfer.accuracy']:.1%} [",
        f"reach accuracy from {each[worst]:.1%} [",
        f"for “{worst}” (guessing: {guessing:.1%})",
        f"disagree on {analysis['stability.heldout_disagreement']:.1%}",
        f"“{names[i]}” and “{names[j]}” interfere most",
        "hardest combination is " + ", ".join(f"{k}={v}" for k, v in hardest.items()),
        f"D1 {analysis['linearity.reverse_r2']:.2f}",
    ):
        assert expected in text


def test_a_report_has_only_the_sections_that_ran():
    text = compjax.analyze(toy()[0], {"depth": analyses.DEPTH}).report()
    assert "Forward against reverse" in text
    assert "Orthogonality" not in text
    assert "Accuracy over supports" not in text
