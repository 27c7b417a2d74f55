import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

import compjax
from compjax import InputError
from compjax.report import figures
from compjax.results import Results
from tests import analyses
from tests.references import additive, toy

pytestmark = pytest.mark.slow


def drawn_texts(figure, monkeypatch):
    """The box of each text that is really drawn."""
    boxes, draw = {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer).extents
        draw(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record)
        FigureCanvasAgg(figure).draw()
    return [text.get_text() for text in boxes], np.array([*boxes.values()])


def assert_legible(figure, monkeypatch):
    texts, boxes = drawn_texts(figure, monkeypatch)
    low, high = boxes[:, :2], boxes[:, 2:]
    outside = np.any((low < 0) | (high > figure.bbox.size), axis=1)
    assert [text for text, cut in zip(texts, outside, strict=True) if cut] == []
    shared = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    overlaps = np.argwhere(np.triu(np.all(shared > 0.5, axis=2), 1))
    assert [(texts[i], texts[j]) for i, j in overlaps] == []


def results_of_shape(sizes):
    """Enough of an analysis for the figures whose size follows the concepts'."""
    rng = np.random.default_rng(0)
    names = [f"A_Rather_Long_Attribute_Name_{i}" for i in range(len(sizes))]
    labels = rng.integers(0, sizes, (1500, len(sizes)))
    factors = compjax.metrics.fit_factors(additive(labels, 80), labels)
    results = Results()
    concepts = [
        {"name": name, "values": [f"Some long value {v}" for v in range(size)], "ordered": False}
        for name, size in zip(names, sizes, strict=True)
    ]
    results.put("data.concepts", concepts)
    results.put("orthogonality.matrix", compjax.metrics.orthogonality(factors).matrix)
    results.put("rank", dict.fromkeys(names, 1))
    spectra = compjax.metrics.factor_spectra(factors)
    for name, spectrum in zip(names, spectra, strict=True):
        results.put("rank", 1, "per_concept", name)
        results.put("spectrum", spectrum.shares, "per_concept", name)
    planes = [np.pad(spectrum.coordinates, ((0, 0), (0, 1)))[:, :2] for spectrum in spectra]
    results.arrays["factor_coordinates"] = np.concatenate(planes)
    results.arrays["pair_accuracy"] = rng.random((sum(sizes), sum(sizes)))
    return results


@pytest.mark.parametrize("sizes", [(2, 2), (2,) * 40, (68, 64, 3)], ids=["2", "40", "68 values"])
def test_no_text_overlaps_or_is_cut_off_at_any_size(sizes, monkeypatch):
    results = results_of_shape(sizes)
    for name in ("combinations", "orthogonality", "factors", "ranks"):
        assert_legible(figures.draw(results, name), monkeypatch)


@pytest.mark.parametrize("name", figures.KINDS)
def test_each_figure_is_legible(name, monkeypatch):
    analysis = analyses.with_a_split if name in ("split", "null") else analyses.with_everything
    figure = analysis().figure(name)
    assert isinstance(figure, Figure)
    assert_legible(figure, monkeypatch)


def test_a_comparisons_figures_are_legible(monkeypatch):
    comparison = compjax.compare({f"noise {n}": analyses.plain(n) for n in (0.5, 1.5, 3.0)})
    drawn = comparison.figures()
    assert list(drawn) == ["overview", "diagnostics"]
    for figure in drawn.values():
        assert_legible(figure, monkeypatch)


def test_the_map_shows_each_combinations_error_under_its_names():
    analysis = compjax.analyze(*toy(1.5), rule="identifying:12", only="readouts", **analyses.QUICK)
    axes = analysis.figure("combinations", concepts=["color", "shape"]).axes[0]
    cells = analysis.cells
    cells["hits"] = cells["times_held_out"] * (cells["accuracy.color"] + cells["accuracy.shape"])
    sums = cells.groupby(["shape", "color"])[["hits", "times_held_out"]].sum()
    shape, color = (sums["hits"] / sums["times_held_out"]).idxmin()
    brightness = axes.images[0].get_array().sum(axis=2)
    row, column = np.unravel_index(brightness.argmin(), brightness.shape)
    assert axes.get_yticklabels()[row].get_text() == f"shape = {shape}"
    assert axes.get_xticklabels()[column].get_text() == f"color = {color}"


def test_a_figure_saves_for_a_paper_and_shows_in_a_notebook(tmp_path):
    figure = analyses.plain().figure("ranks")
    figure.savefig(tmp_path / "ranks.pdf")
    pdf = (tmp_path / "ranks.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/Type3" not in pdf
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "concepts", "message"),
    [
        ("domains", None, "Unknown figure of this analysis"),
        ("ranks", ["colour"], "Did you mean 'color'"),
        ("combinations", ["color", "color"], "at least two concepts"),
    ],
)
def test_bad_requests_are_refused(name, concepts, message):
    with pytest.raises(InputError, match=message):
        analyses.plain().figure(name, concepts=concepts)
