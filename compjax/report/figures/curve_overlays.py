"""Curves against a comparison's only axis, where measures of one kind share a panel."""

import math
from collections import defaultdict
from itertools import chain
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from compjax.report import canvas
from compjax.report.canvas import label
from compjax.report.figures import curve_panels
from compjax.report.figures.curve_panels import Chance, XAxis, wrapped
from compjax.report.figures.curve_styles import shift_of, style_of
from compjax.report.measures import KEYS, Measure, Scope

_PANEL_INCHES = 3.4
_MOST_IN_A_ROW = 3
_LEGEND_SIZE = 8


class _Heading(NamedTuple):
    """What the lines of a panel have in common."""

    quantity: str
    title: str


def overlaid(means: pd.DataFrame, x_axis: XAxis, measures: list[Measure]) -> Figure:
    """Draw each measure as a line, with a legend below each panel."""
    panels = defaultdict(list)
    for measure in measures:
        panels[_Heading(_quantity(measure), _title(measure))].append(measure)
    columns = 2 if len(panels) == 4 else min(len(panels), _MOST_IN_A_ROW)
    rows = math.ceil(len(panels) / columns)

    names = {heading: _names(own) for heading, own in panels.items()}
    hollow = curve_panels.hollow_legend(means, [measure.column for measure in measures])
    widest = canvas.inches([*chain.from_iterable(names.values()), *hollow], _LEGEND_SIZE)
    legend_columns = 2 if 2 * (widest + 0.5) < _PANEL_INCHES - 0.5 else 1
    legend_rows = math.ceil((max(map(len, names.values())) + 1) / legend_columns)
    below = 0.45 + x_axis.extra_height
    height = 2.3 + below + 0.18 * legend_rows
    figure = canvas.new_figure(0.3 + _PANEL_INCHES * columns, height * rows)

    for place, (heading, own) in enumerate(panels.items(), 1):
        panel = figure.add_subplot(rows, columns, place)
        # A name has one colour in all panels of a quantity.
        of_quantity = [names[other] for other in panels if other.quantity == heading.quantity]
        palette = list(dict.fromkeys(chain.from_iterable(of_quantity)))
        legend = _draw(panel, means, x_axis, dict(zip(own, names[heading], strict=True)), palette)
        is_alone = len(own) == 1
        quantity = own[0].label if len({one.label for one in own}) == 1 else heading.quantity
        curve_panels.mark_x(panel, x_axis)
        curve_panels.mark_y(panel, quantity, whole_range=own[0].is_score)
        panel.set_title(wrapped(own[0].about if is_alone else heading.title, 36), size=9)
        if is_alone:
            del legend[0]  # The axis and the title name it.
        if legend:
            panel.legend(
                handles=legend,
                loc="upper center",
                bbox_to_anchor=(0.5, 0),
                borderaxespad=72 * below / _LEGEND_SIZE,
                ncols=legend_columns,
                fontsize=_LEGEND_SIZE,
                columnspacing=1.2,
                handletextpad=0.5,
            )
    return figure


def _draw(
    panel: Axes, means: pd.DataFrame, x_axis: XAxis, names: dict[Measure, str], palette: list[str]
) -> list[Line2D]:
    """Draw the measures and chance, and return a named sample of each line."""
    samples, chances = [], []
    for place, (measure, name) in enumerate(names.items()):
        style = style_of(palette.index(name), len(palette))
        style["zorder"] = 3 - place / len(names)  # The first measure matters most.
        shift = shift_of(place, len(names))
        curve_panels.draw_line(panel, means, x_axis, measure.column, style, shift)
        chances.append(Chance.of(means, x_axis, measure.column, style["color"]))
        samples.append(Line2D([], [], label=name, **style))
    marks = curve_panels.draw_chance(panel, chances, x_axis)
    marks |= curve_panels.hollow_legend(means, [measure.column for measure in names])
    for name, sample in marks.items():
        sample.set_label(name)
        samples.append(sample)
    return samples


def _quantity(measure: Measure) -> str:
    """What its y axis shows."""
    if measure.is_accuracy:
        return "Accuracy"
    if measure.is_loss:
        return "Accuracy lost"
    return KEYS[measure.key].label


def _title(measure: Measure) -> str:
    """The part of its subject that it shares with the other lines of its panel."""
    concept, _, source, _ = measure.subject
    match measure.scope:
        case Scope.DOMAINS:
            return f"{concept}, trained on {source}" if concept else f"trained on {source}"
        case Scope.DIRECTIONS:
            return str(concept)
        case _:
            return ""


def _names(measures: list[Measure]) -> list[str]:
    """What tells the lines of one panel apart."""
    keys_differ = len({measure.short for measure in measures}) > 1
    names = []
    for measure in measures:
        concept, other, _, target = measure.subject
        words = {
            Scope.WHOLE: "",
            Scope.CONCEPTS: f"of {concept}",
            Scope.DIRECTIONS: f"across {other}",
            Scope.DOMAINS: f"tested on {target}",
        }[measure.scope]
        if keys_differ or measure.method or measure.scope in (Scope.WHOLE, Scope.CONCEPTS):
            words = f"{measure.short} {words}".strip()
        names.append(label(words, 44))
    return names
