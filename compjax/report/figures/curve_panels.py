"""One panel of a comparison's curves: its lines, its line for chance, and its axes."""

import textwrap
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from compjax.report import axes, canvas
from compjax.report.canvas import GREY, label
from compjax.report.figures.curve_styles import is_numeric

# A column of supports' sizes. No capture can have this name, which starts with no letter.
ROWS = "_rows"
_MOST_TICKS = 16
_MOST_LAYER_TICKS = 12
_MOST_LETTERS = 80
_CHANCE_STYLE: dict[str, Any] = {"linestyle": (0, (4, 2)), "lw": 1, "zorder": 1}
_HOLLOW_STYLE: dict[str, Any] = {"linestyle": "none", "mfc": "white", "ms": 5, "zorder": 4}
# Levels of chance this close to their median share one line, at the highest.
_SAME_CHANCE = 0.02


class XAxis(NamedTuple):
    column: str
    values: pd.Series
    names: list[str]
    """Of its ticks, unless its values are numbers."""

    @classmethod
    def of(cls, means: pd.DataFrame, column: str) -> Self:
        values = means[column]
        names = [] if is_numeric(values) else list(dict.fromkeys(map(axes.text_of, values)))
        return cls(column, values, names)

    def places(self, rows: pd.DataFrame) -> np.ndarray:
        """Where these rows lie along it."""
        if not self.names:
            return rows[self.column].to_numpy()
        return np.array([self.names.index(axes.text_of(x)) for x in rows[self.column]])

    @property
    def is_joined(self) -> bool:
        """Nothing lies between two models or two rules, so no line joins them."""
        return not self.names or self.column == "layer"

    @property
    def extra_height(self) -> float:
        """The inches that its names take below a panel."""
        return self.name_inches if self.upright else 0

    @property
    def name_inches(self) -> float:
        return canvas.inches(map(label, self.names))

    @property
    def upright(self) -> bool:
        """Whether the names are too wide to stand side by side."""
        return min(len(self.names), _MOST_TICKS) * (0.12 + self.name_inches) > 2


def wrapped(text: str, width: int) -> str:
    """A user's text in lines of this many letters, safe for matplotlib."""
    lines = textwrap.wrap(canvas.shortened(text, _MOST_LETTERS), width)
    return "\n".join(label(line, _MOST_LETTERS) for line in lines)


def draw_line(
    panel: Axes, rows: pd.DataFrame, x_axis: XAxis, column: str, style: dict[str, Any], shift: float
) -> None:
    """Draw one measure, with a band or with bars for its intervals. `shift` moves the bars."""
    places = x_axis.places(rows)
    order = np.argsort(places, kind="stable")
    places = places[order] if x_axis.is_joined else places[order] + shift
    values, low, high = rows[[column, f"{column}.low", f"{column}.high"]].to_numpy()[order].T
    if x_axis.is_joined and np.isfinite(values).sum() > 1:
        panel.fill_between(places, low, high, color=style["color"], alpha=0.18, lw=0)
    else:
        panel.vlines(places, low, high, style["color"], lw=1)
        style = style | {"linestyle": "none"}
    panel.plot(places, values, **style)
    is_unread = rows[f"{column}.unread"].to_numpy()[order] > 0
    draw_hollow(panel, places[is_unread], values[is_unread], style)


def draw_hollow(panel: Axes, x: np.ndarray, y: np.ndarray, style: dict[str, Any]) -> None:
    """Cover these points with hollow ones: they may be low because nothing is read."""
    if len(x):
        panel.plot(x, y, **style | _HOLLOW_STYLE)


def hollow_legend(rows: pd.DataFrame, columns: list[str]) -> dict[str, Line2D]:
    """A named sample of a hollow point, if any of these measures has one."""
    if not any((rows[f"{column}.unread"] > 0).any() for column in columns):
        return {}
    return {"a concept may be at chance": Line2D([], [], color=GREY, marker="o", **_HOLLOW_STYLE)}


class Chance(NamedTuple):
    """What guessing reaches, for one line of a panel."""

    places: np.ndarray
    levels: np.ndarray
    colour: ColorType

    @classmethod
    def of(cls, rows: pd.DataFrame, x_axis: XAxis, column: str, colour: ColorType) -> Self:
        return cls(x_axis.places(rows), rows[f"{column}.chance"].to_numpy(), colour)


def draw_chance(panel: Axes, chances: list[Chance], x_axis: XAxis) -> dict[str, Line2D]:
    """Draw the usual chance in grey, and any other in its line's colour. Returns the legend."""
    known = [chance for chance in chances if np.isfinite(chance.levels).any()]
    if not known:
        return {}
    middle = np.nanmedian(np.concatenate([chance.levels for chance in known]))
    usual = []
    for places, levels, colour in known:
        if np.nanmax(np.abs(levels - middle)) <= _SAME_CHANCE:
            usual.append(np.nanmax(levels))
        elif x_axis.is_joined:
            order = np.argsort(places)
            panel.plot(places[order], levels[order], color=colour, **_CHANCE_STYLE)
        else:
            panel.hlines(levels, places - 0.4, places + 0.4, colour, **_CHANCE_STYLE)
    if usual:
        panel.axhline(max(usual), color=GREY, **_CHANCE_STYLE)
    return {"chance": Line2D([], [], color=GREY, **_CHANCE_STYLE)}


def mark_y(panel: Axes, title: str, *, whole_range: bool) -> None:
    """Give a panel's y axis its ticks and title, and perhaps the whole range of an accuracy."""
    if whole_range:
        panel.set_ylim(-0.03, 1.03)
    panel.ticklabel_format(axis="y", useOffset=False)
    panel.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    panel.grid(axis="y", color=canvas.LIGHT_GREY)
    panel.set_axisbelow(True)
    panel.set_ylabel(wrapped(title, 20))


def mark_x(panel: Axes, x_axis: XAxis) -> None:
    """Give a panel's x axis its scale, ticks and title."""
    names, values = x_axis.names, x_axis.values
    of_layers = x_axis.column == "layer"
    of_sizes = x_axis.column == ROWS
    if not names:
        # All panels span the same values, also where their measure is undefined.
        panel.update_datalim([(values.min(), 0), (values.max(), 0)], updatey=False)
    if names:
        ticks = canvas.spaced(len(names), _MOST_LAYER_TICKS if of_layers else _MOST_TICKS)
        texts = [label(names[tick]) for tick in ticks]
        panel.set_xticks(ticks, texts, rotation=90 if x_axis.upright else 0)
        panel.set_xlim(-0.5, len(names) - 0.5)
    elif not of_layers and values.min() > 0 and values.max() >= 20 * values.min():
        panel.set_xscale("log")
        panel.xaxis.set_minor_formatter(ticker.NullFormatter())
        if of_sizes:
            panel.xaxis.set_major_formatter("{x:,.0f}")
    else:
        whole = of_sizes or pd.api.types.is_integer_dtype(values)
        steps = [1, 2, 3, 4, 5, 10] if of_layers else [1, 2, 5, 10]
        panel.locator_params(axis="x", nbins=5, integer=whole, steps=steps)
    panel.set_xlabel("rows in a support" if of_sizes else label(x_axis.column))
