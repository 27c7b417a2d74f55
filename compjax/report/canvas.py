"""What all figures share: their style, users' text as text, and ways out of matplotlib."""

import io
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from compjax.messages import unknown
from compjax.report.terminal import printable

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
MAIN = "#0072b2"
CONTROL = "#d55e00"
GREY = "#6b7280"
LIGHT_GREY = "#e5e7eb"
ROW_INCHES = 0.26
_FORMATS = ("pdf", "svg", "png")
_FONT = "DejaVu Sans"
# A heat map of up to this many rows has room for a number in each square.
_MOST_NUMBERED = 12


def _installed_fonts() -> list[font_manager.FontEntry]:
    """List the upright fonts, with plain sans-serif ones first."""
    manager = font_manager.fontManager
    # Matplotlib's own list dates from its first run.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    # The last resort has a box for every letter.
    upright = [
        font
        for font in manager.ttflist
        if font.style == "normal" and "Last Resort" not in font.name
    ]
    return sorted(upright, key=lambda font: ("Serif" in font.name, "Mono" in font.name, font.name))


def _families(letters: set[int]) -> list[str]:
    """Fonts that together draw these letters, as far as any that is installed does."""
    families = [_FONT]
    lacking = _lacking(font_manager.findfont(_FONT), letters)
    if not lacking:
        return families
    for font in _installed_fonts():
        if lacking and font.name not in families:
            still_lacking = _lacking(font.fname, lacking)
            if still_lacking != lacking:
                families.append(font.name)
                lacking = still_lacking
    return families


def _lacking(path: str, letters: set[int]) -> set[int]:
    """Those of the letters that the font in this file cannot draw."""
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return letters
    return {code for code in letters if not (font.scalable and font.get_char_index(code))}


def style() -> AbstractContextManager[None]:
    """The context in which all figures are drawn and saved."""
    settings: Any = {
        "font.family": [_FONT],
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.usetex": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "compjax",
        "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    }
    return mpl.rc_context(settings)


class _Drawing(Figure):
    """Keeps its style however it is saved, and shows in a notebook without pyplot."""

    def _add_fonts(self) -> None:
        """Find fonts for users' names in scripts that the usual font lacks."""
        texts = [text for text in self.findobj(Text) if not text.get_text().isascii()]
        letters = "".join(text.get_text() for text in texts)
        families = _families({ord(letter) for letter in letters if not letter.isascii()})
        if len(families) > 1:
            for text in texts:
                text.set_fontfamily(families)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with style():
            self._add_fonts()
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=110)
        return file.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of this size in inches."""
    figure = _Drawing((width, height))
    # Wider gaps than the default, so that the end ticks of two panels keep apart.
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.06, wspace=0.04)
    return figure


def shortened(text: object, most: int) -> str:
    """Cut a long text in the middle, where names that share a prefix differ least."""
    plain = printable(str(text)).replace("\n", " ")
    return plain if len(plain) <= most else f"{plain[: most // 2]}…{plain[1 - most // 2 :]}"


def label(text: object, most: int = 28) -> str:
    """Shorten a user's text, and keep matplotlib from reading it as mathematics."""
    return shortened(text, most).replace("$", r"\$")


def pair_title(concepts: Sequence[str]) -> str:
    """Two concepts' names, short enough to name a row."""
    return " & ".join(shortened(name, 20) for name in concepts)


def inches(texts: Iterable[str], size: float = 9) -> float:
    """The width of the widest text, at this font size."""
    font = FontProperties(family=_FONT, size=size)
    widths = [0.0]
    for text in texts:
        # Letters that the font may lack are counted as square, as Chinese ones are.
        narrow = "".join(letter for letter in text if ord(letter) < 0x500)
        measured, _, _ = text_to_path.get_text_width_height_descent(narrow, font, ismath=False)
        widths.append(measured + size * (len(text) - len(narrow)))
    return max(widths) / 72


def numbers(values: Any) -> np.ndarray:
    """Stored figures as floats, with NaN for those that are undefined."""
    return np.array(values, float)


def interval_ends(intervals: Iterable[list[float] | None]) -> np.ndarray:
    """Stored intervals as (2, intervals) floats: their lower ends, and their upper ends."""
    return numbers([interval or [None, None] for interval in intervals]).T


def spaced(count: int, most: int) -> range:
    """Evenly spaced places below `count`, for an axis that has room to name only so many."""
    return range(0, count, math.ceil(count / most))


def name_rows(axes: Axes, names: Sequence[str], most: int = 28) -> None:
    """Give the axes one row for each name, the first on top."""
    axes.set_yticks(range(len(names)), [label(name, most) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color=LIGHT_GREY)
    axes.set_axisbelow(True)


def note_rows(axes: Axes, notes: Sequence[str], *, framed: bool = False) -> None:
    """Write a note to the right of each row."""
    right = axes.secondary_yaxis("right")
    right.set_ticks(range(len(notes)), notes)
    right.tick_params(length=0)
    right.spines["right"].set_visible(framed)


def legend_below(figure: Figure) -> None:
    """Add one legend for all panels, in which each name stands once."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
    columns = min(len(entries), 4)
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def heat_map(
    matrix: np.ndarray, names: Sequence[str], title: str, *, colours: str, low: float = 0
) -> Figure:
    """Draw a square matrix of figures up to 1, whose rows and columns have these names."""
    count = len(names)
    pitch = 0.5 if count <= _MOST_NUMBERED else min(0.2, 9 / count)
    margin = inches(map(label, names))
    side = max(2.4, pitch * count)
    upright = margin + 0.1 > side / count
    below = margin if upright else 0
    figure = new_figure(side + margin + 1.6, side + below + 0.6)
    axes = figure.subplots()
    palette = mpl.colormaps[colours].with_extremes(bad=LIGHT_GREY)
    image = axes.imshow(matrix, palette, vmin=low, vmax=1, interpolation="none", aspect="auto")
    shown = range(0, count, math.ceil(0.16 / pitch))
    texts = [label(names[i]) for i in shown]
    axes.set_xticks(shown, texts, rotation=90 if upright else 0)
    axes.set_yticks(shown, texts)
    if count <= _MOST_NUMBERED:
        number_squares(axes, matrix, is_dark=np.abs(matrix) > 0.6)
    figure.colorbar(image, label=title, shrink=min(1, 3 / side))
    return figure


def number_squares(axes: Axes, matrix: np.ndarray, *, is_dark: np.ndarray) -> None:
    """Write each defined figure into its square of an image."""
    for row, column in np.argwhere(np.isfinite(matrix)):
        text = f"{matrix[row, column]:z.2f}"
        ink = "white" if is_dark[row, column] else "black"
        axes.text(column, row, text, ha="center", va="center", color=ink, size=8)


def check_format(suffix: str) -> None:
    """Refuse a format in which figures are not saved."""
    if suffix not in _FORMATS:
        raise unknown("figure format", suffix, _FORMATS)


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=200)


def inline_svg(figure: Figure, name: str) -> str:
    """Save a figure for a page. Text stays text, so the browser draws what matplotlib cannot."""
    file = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        nothing = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=nothing, dpi=96)
    svg = file.getvalue()
    # Each figure numbers its groups from 1, and ids must differ within a page.
    return re.sub(r'<g id="', f'<g id="{name}-', svg[svg.index("<svg") :])
