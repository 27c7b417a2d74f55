"""Names in scripts that the usual font lacks."""

import io

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from compjax.report import canvas


@pytest.mark.filterwarnings("error:Glyph")
def test_any_installed_font_that_has_the_letters_draws_them(tmp_path, monkeypatch):
    pen, font = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    names = [".notdef", "letter"]
    font.setupGlyphOrder(names)
    font.setupCharacterMap({ord("色"): "letter"})
    font.setupGlyf(dict.fromkeys(names, pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "A New Font", "styleName": "Regular"})
    font.setupPost()
    font.save(tmp_path / "new.ttf")
    # It is installed after matplotlib made its list, which holds no other font for this letter.
    usual = [entry for entry in font_manager.fontManager.ttflist if "DejaVu" in entry.name]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", usual)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "new.ttf")])
    with canvas.style():
        figure = canvas.new_figure(2, 1)
        canvas.name_rows(axes := figure.subplots(), ["色 a"])
    figure.savefig(io.BytesIO(), format="png")
    assert axes.get_yticklabels()[0].get_fontfamily() == ["DejaVu Sans", "A New Font"]
