"""The colours, markers and dashes that tell the lines of a comparison's curves apart."""

from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from compjax.report import axes, canvas
from compjax.report.canvas import CONTROL, GREY, MAIN, label

# A column of families of rules. No capture can have this name, which starts with no letter.
FAMILY = "_family"

# Okabe and Ito's colours, but for the yellow. With the markers, they survive a grey print.
_COLOURS = (MAIN, CONTROL, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^DvPX"
_DASHES = ("-", "--", ":", "-.")
_MOST_NAMED = 24
# The colours of an ordered axis make a scale, so a few of its values explain the rest.
_MOST_NAMED_OF_A_SCALE = 8


def is_numeric(column: pd.Series) -> bool:
    """Whether every entry is a number."""
    numbers = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
    return bool(numbers and column.notna().all())


def is_ordered(means: pd.DataFrame, axis: str) -> bool:
    """Whether an axis's values have an order. Layers do, even where they have names."""
    return axis == "layer" or is_numeric(means[axis])


def style_of(place: int, count: int, *, ordered: bool = False) -> dict[str, Any]:
    """The keywords with which matplotlib draws one of so many lines."""
    colour: ColorType
    if count > len(_COLOURS) or (ordered and count > 3):
        scale = mpl.colormaps["viridis" if ordered else "turbo"]
        colour = scale(0.9 * place / (count - 1))
    else:
        colour = _COLOURS[place]
    marker = _MARKERS[place % len(_MARKERS)]
    return {"color": colour, "marker": marker, "linestyle": "-", "ms": 3.5, "lw": 1.3}


def shift_of(place: int, count: int) -> float:
    """How far to move one of so many points within a category, so that intervals stand apart."""
    return (place - (count - 1) / 2) * min(0.15, 0.7 / count)


class Styles:
    """A colour for each value of one axis, and a dash for each family of rules.

    Without a `coloured` axis, all lines have the `lone` colour.
    """

    def __init__(self, means: pd.DataFrame, coloured: str | None, lone: str = MAIN) -> None:
        self._coloured = coloured
        self._lone = lone
        self._ordered = coloured is not None and is_ordered(means, coloured)
        values = means[coloured].drop_duplicates() if coloured else pd.Series([None])
        self._values = list(values.sort_values() if is_numeric(values) else values)
        self._texts = [axes.text_of(value) for value in self._values]
        self._families = []
        if FAMILY in means and coloured != FAMILY and means[FAMILY].nunique() > 1:
            self._families = list(means[FAMILY].unique())

    def lines(self, facet: pd.DataFrame) -> list[pd.DataFrame]:
        """Split a panel's rows into those of each line."""
        by = [] if self._coloured is None else [self._coloured]
        if self._families:
            by.append(FAMILY)
        return [line for _, line in facet.groupby(axes.codes(facet, by))]

    def shift(self, line: pd.DataFrame) -> float:
        """How far to move this line's points within their category."""
        return shift_of(self._place(line), len(self._values))

    def of(self, line: pd.DataFrame) -> dict[str, Any]:
        """The keywords with which matplotlib draws this line."""
        style = self._colour(self._place(line))
        if self._families:
            style |= self._dash(line[FAMILY].iloc[0])
        return style

    def legend(self) -> dict[str, Line2D]:
        """A sample of each style, by its name."""
        entries = {}
        if self._coloured is not None:
            most = _MOST_NAMED_OF_A_SCALE if self._ordered else _MOST_NAMED
            for place in canvas.spaced(len(self._values), most):
                entries[axes.described(self._coloured, self._values[place])] = self._colour(place)
        for family in self._families:
            entries[f"rule {family}"] = self._colour(0) | self._dash(family) | {"color": GREY}
        return {label(text, 40): Line2D([], [], **style) for text, style in entries.items()}

    def _place(self, line: pd.DataFrame) -> int:
        if self._coloured is None:
            return 0
        return self._texts.index(axes.text_of(line[self._coloured].iloc[0]))

    def _colour(self, place: int) -> dict[str, Any]:
        style = style_of(place, len(self._values), ordered=self._ordered)
        if len(self._values) == 1:
            style["color"] = self._lone
        if self._families:
            style["marker"] = "o"
        return style

    def _dash(self, family: str) -> dict[str, Any]:
        place = self._families.index(family)
        return {
            "marker": _MARKERS[place % len(_MARKERS)],
            "linestyle": _DASHES[place % len(_DASHES)],
        }
