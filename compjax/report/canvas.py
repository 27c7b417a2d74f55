"""What all figures share: their style, users' text as text, and ways out of matplotlib."""

import io
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from compjax.messages import unknown
from compjax.report.terminal import printable

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
MAIN, CONTROL, GREY = "#0072b2", "#d55e00", "#6b7280"
ROW_INCHES = 0.26
_FORMATS = ("pdf", "svg", "png")
_FONT = "DejaVu Sans"


def _installed_fonts() -> list[font_manager.FontEntry]:
    """Plain sans-serif ones first. Matplotlib's own list dates from its first run."""
    manager = font_manager.fontManager
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    # The last resort has a box for every letter.
    upright = [f for f in manager.ttflist if f.style == "normal" and "Last Resort" not in f.name]
    return sorted(upright, key=lambda f: ("Serif" in f.name, "Mono" in f.name, f.name))


def _families(letters: set[int]) -> list[str]:
    """Fonts that together draw these letters, as far as any that is installed does."""

    def lacking(path: str) -> set[int]:
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            return letters
        return {code for code in letters if not (font.scalable and font.get_char_index(code))}

    families = [_FONT]
    letters = lacking(font_manager.findfont(_FONT))
    for font in _installed_fonts() if letters else ():
        if letters and font.name not in families and (left := lacking(font.fname)) != letters:
            families.append(font.name)
            letters = left
    return families


def style() -> AbstractContextManager[None]:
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
        """For users' names in scripts that the usual font lacks."""
        texts = [text for text in self.findobj(Text) if not text.get_text().isascii()]
        families = _families({ord(c) for text in texts for c in text.get_text() if not c.isascii()})
        for text in texts if len(families) > 1 else ():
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
    figure = _Drawing((width, height))
    # Wider gaps than the default, so that the end ticks of two panels keep apart.
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.06, wspace=0.04)
    return figure


def shortened(text: object, most: int) -> str:
    """In the middle, where names that share a prefix differ least."""
    plain = printable(str(text)).replace("\n", " ")
    return plain if len(plain) <= most else f"{plain[: most // 2]}…{plain[1 - most // 2 :]}"


def label(text: object, most: int = 28) -> str:
    """A user's text, which matplotlib must not read as mathematics."""
    return shortened(text, most).replace("$", r"\$")


def inches(texts: Iterable[str], size: float = 9) -> float:
    """The width of the widest, at this font size."""
    font = FontProperties(family=_FONT, size=size)
    widths = [0.0]
    for text in texts:
        # Letters that the font may lack are counted as square, as Chinese ones are.
        narrow = "".join(letter for letter in text if ord(letter) < 0x500)
        measured = text_to_path.get_text_width_height_descent(narrow, font, ismath=False)[0]
        widths.append(measured + size * (len(text) - len(narrow)))
    return max(widths) / 72


def numbers(values: Any) -> np.ndarray:
    """Results hold None where a figure is undefined."""
    return np.array(values, float)


def name_rows(axes: Axes, names: Sequence[str], most: int = 28) -> None:
    """One row for each name, the first on top."""
    axes.set_yticks(range(len(names)), [label(name, most) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#e5e7eb")
    axes.set_axisbelow(True)


def legend_below(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
    columns = min(len(entries), 4)
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def heat_map(
    matrix: np.ndarray, names: Sequence[str], title: str, *, colours: str, low: float = 0
) -> Figure:
    count = len(names)
    pitch = 0.5 if count <= 12 else min(0.2, 9 / count)
    margin = inches(map(label, names))
    side = max(2.4, pitch * count)
    upright = margin + 0.1 > side / count
    figure = new_figure(side + margin + 1.6, side + margin * upright + 0.6)
    axes = figure.subplots()
    palette = mpl.colormaps[colours].with_extremes(bad="#e5e7eb")
    image = axes.imshow(matrix, palette, vmin=low, vmax=1, interpolation="none", aspect="auto")
    shown = range(0, count, int(np.ceil(0.16 / pitch)))
    texts = [label(names[i]) for i in shown]
    axes.set_xticks(shown, texts, rotation=90 * upright)
    axes.set_yticks(shown, texts)
    for (i, j), value in np.ndenumerate(matrix if count <= 12 else np.empty((0, 0))):
        if not np.isnan(value):
            ink = "white" if abs(value) > 0.6 else "black"
            axes.text(j, i, f"{value:z.2f}", ha="center", va="center", color=ink, size=8)
    figure.colorbar(image, label=title, shrink=min(1, 3 / side))
    return figure


def check_format(suffix: str) -> None:
    if suffix not in _FORMATS:
        raise unknown("figure format", suffix, _FORMATS)


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=200)


def inline_svg(figure: Figure, name: str) -> str:
    """For a page. Text stays text, so the browser's fonts draw what matplotlib's lack."""
    file = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        nothing = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=nothing, dpi=96)
    svg = file.getvalue()
    # Each figure numbers its groups from 1, and ids must differ within a page.
    return re.sub(r'<g id="', f'<g id="{name}-', svg[svg.index("<svg") :])
