"""Curves of a comparison's measures against each of its axes, with their intervals."""

import math
from functools import partial
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from compjax.messages import unknown
from compjax.report import axes, canvas
from compjax.report.canvas import GREY, label
from compjax.report.comparison_tables import Tables
from compjax.report.figures import curve_panels
from compjax.report.figures.curve_overlays import overlaid
from compjax.report.figures.curve_panels import ROWS, Chance, XAxis, wrapped
from compjax.report.figures.curve_styles import FAMILY, Styles, is_ordered
from compjax.report.measures import Measure, Scope
from compjax.results.keys import DIAGNOSTICS, OUTCOMES

_MOST_OUTCOMES = 3
_FEW_PANELS = 12
_MOST_PANELS = 36


class _Panel(NamedTuple):
    facet: pd.DataFrame
    """The rows that share a value of each axis that makes panels."""
    measure: Measure


def all_curves(
    tables: Tables, chosen: list[Measure] | None, lines: str | None
) -> dict[str, Figure]:
    """Draw a figure against each axis but the seed.

    Args:
        tables: The comparison.
        chosen: The measures to draw, in place of the usual ones.
        lines: The axis whose values are the lines of a panel, if the user chose one.
    """
    varied = [axis for axis in axes.varied(tables.table, tables.axes) if axis != "seed"]
    if lines is not None and lines not in varied:
        raise unknown("axis for the lines", lines, varied or ["(none varies)"])
    further = {} if chosen else _further_figures(tables)
    needed = chosen or [*tables.usual, *(one for own in further.values() for one in own)]
    needed = list(dict.fromkeys(needed))
    table = tables.frame(needed)
    means = axes.over_seeds(table, varied, [measure.column for measure in needed])

    figures = {}
    for x in varied:
        others = [axis for axis in varied if axis != x]
        measures = chosen or _usual_measures(tables, means, x, others)
        if not measures:
            continue
        draw = partial(_curves, others=others, settings=tables.settings, lines=lines)
        if x == "rule" and "train_rows" in table:
            sized = _with_sizes(table, means, varied)
            # Where no two rules make a line, their names say more than their sizes.
            apart = sized[FAMILY].nunique() == means["rule"].nunique()
            figure = draw(means, x, measures) if apart else draw(sized, ROWS, measures)
            figures["support size"] = figure
        else:
            figures[x] = draw(means, x, measures)
        if x not in tables.settings and (is_ordered(means, x) or not others):
            for ending, own in further.items():
                if own and own != measures:
                    figures[f"{x} {ending}"] = draw(means, x, own)
    return figures


def _further_figures(tables: Tables) -> dict[str, list[Measure]]:
    """The measures that get figures of their own, by how the figures' names end."""
    return {
        Scope.DIRECTIONS: tables.details(Scope.DIRECTIONS),
        Scope.DOMAINS: tables.details(Scope.DOMAINS),
        "geometry": [measure for measure in tables.usual if measure.key in DIAGNOSTICS],
    }


def _usual_measures(
    tables: Tables, means: pd.DataFrame, x: str, others: list[str]
) -> list[Measure]:
    """The measures to draw against an axis: the first outcomes, or else whatever there is."""
    shown = tables.usual
    outcomes = [measure for key in OUTCOMES for measure in shown if measure.key == key]
    geometry = [measure for measure in shown if measure.key in DIAGNOSTICS]
    if x in tables.settings:
        # A setting leaves whole sections as they are: the penalty does not touch linearity.
        moved_outcomes = [one for one in outcomes if _moves(means, one.column, others)]
        moved_geometry = [one for one in geometry if _moves(means, one.column, others)]
        if moved_outcomes or moved_geometry:
            outcomes, geometry = moved_outcomes, moved_geometry
    elif x == "layer" and outcomes and len(others) < 2:
        # So few panels leave room for more.
        return [measure for measure in shown if measure not in geometry]
    return tables.with_worst_parts(outcomes[:_MOST_OUTCOMES]) or geometry or shown


def _moves(means: pd.DataFrame, column: str, fixed: list[str]) -> bool:
    """Whether the column differs between any rows that agree in the `fixed` axes."""
    return bool(means.groupby(axes.codes(means, fixed))[column].nunique(dropna=False).max() > 1)


def _with_sizes(table: pd.DataFrame, means: pd.DataFrame, varied: list[str]) -> pd.DataFrame:
    """Add the supports' size, and the rule's family: fraction:0.1 and fraction:0.5 share one."""
    rows = table["train_rows"].groupby(axes.codes(table, varied)).mean()
    families = means["rule"].astype(str).str.replace(r"\s*:[\s\d.eE+-]+$", "", regex=True)
    return means.assign(**{ROWS: rows, FAMILY: families})


def _curves(
    means: pd.DataFrame,
    x: str,
    measures: list[Measure],
    others: list[str],
    settings: list[str],
    lines: str | None,
) -> Figure:
    """Draw measures against x. One of the other axes colours the lines; the rest make panels."""
    along = "rule" if x == ROWS else x
    # A setting that moves none of the measures would only repeat the same panels.
    for axis in [axis for axis in others if axis in settings and axis != lines]:
        rest = [other for other in others if other != axis]
        if not any(_moves(means, measure.column, [*rest, along]) for measure in measures):
            means = means.drop_duplicates([*rest, along])
            others = rest
    x_axis = XAxis.of(means, x)
    # A setting moves accuracy little, and that would be lost on a scale that reaches to chance.
    shows_chance = along not in settings
    if shows_chance and not others:
        return overlaid(means, x_axis, measures)

    coloured = lines if lines in others else _coloured(means, others, len(measures))
    if coloured is None and x == ROWS and means[FAMILY].nunique() > 1:
        coloured = FAMILY
    split = [axis for axis in others if axis != coloured]
    all_facets = [facet for _, facet in means.groupby(axes.codes(means, split))]
    facets = all_facets[: max(1, _MOST_PANELS // len(measures))]

    styles = Styles(means, coloured)
    legend = styles.legend() | curve_panels.hollow_legend(means, [one.column for one in measures])
    panels, columns = _arranged(facets, measures)
    titles = [_title(facet, split, measure) for facet, measure in panels]
    rows = math.ceil(len(panels) / columns)
    width = 0.6 + 2.8 * columns if columns < 4 else 10.4
    title_lines = max(len(title.splitlines()) for title in titles)
    panel_height = 2.2 + 0.25 * title_lines + x_axis.extra_height
    legend_columns = max(1, int(width / (0.55 + canvas.inches([*legend, "chance"]))))
    legend_rows = math.ceil((len(legend) + shows_chance) / legend_columns)
    figure = canvas.new_figure(width, 0.2 + panel_height * rows + 0.22 * legend_rows)

    first_of_key: dict[str, Axes] = {}
    of_chance: dict[str, Line2D] = {}
    for place, ((facet, measure), title) in enumerate(zip(panels, titles, strict=True), 1):
        panel = figure.add_subplot(rows, columns, place, sharey=first_of_key.get(measure.key))
        first_of_key.setdefault(measure.key, panel)
        column = measure.column
        is_full = facet[column].notna().all()
        if coloured in settings and is_full and not _moves(facet, column, [along]):
            # Lines on top of each other would look like the last one alone.
            lone = Styles(means, None, GREY)
            chances = _draw(panel, facet.drop_duplicates(along), x_axis, column, lone)
            note = label(f"the same for each {coloured}")
            panel.annotate(note, (0.98, 0.03), xycoords="axes fraction", ha="right", color=GREY)
        else:
            chances = _draw(panel, facet, x_axis, column, styles)
        if shows_chance:
            of_chance |= curve_panels.draw_chance(panel, chances, x_axis)
        curve_panels.mark_x(panel, x_axis)
        curve_panels.mark_y(panel, measure.label, whole_range=shows_chance and measure.is_score)
        panel.set_title(title, size=9)
    legend |= of_chance
    if legend:
        figure.legend(
            list(legend.values()),
            legend,
            loc="outside lower center",
            ncols=min(legend_columns, len(legend)),
            columnspacing=1.2,
            handletextpad=0.5,
        )
    if len(facets) < len(all_facets):
        count = f"The first {len(facets)} of {len(all_facets)} sets of panels."
        figure.suptitle(f"{count} Pick others with --where.", size=9, color=GREY)
    return figure


def _coloured(means: pd.DataFrame, others: list[str], measure_count: int) -> str | None:
    """Pick the first axis, as a model usually is, unless another one saves a wall of panels."""

    def panel_count(axis: str) -> int:
        split = [other for other in others if other != axis]
        return measure_count * axes.codes(means, split).nunique()

    fitting = [axis for axis in others if panel_count(axis) <= _FEW_PANELS]
    return fitting[0] if fitting else min(others, key=panel_count, default=None)


def _arranged(facets: list[pd.DataFrame], measures: list[Measure]) -> tuple[list[_Panel], int]:
    """The panels in reading order, and how many stand in a row.

    With several facets and measures, each measure has a column, or a row if that fits better.
    """
    if len(facets) > 1 and (len(measures) > 4 or len(measures) == 1):
        panels = [_Panel(facet, measure) for measure in measures for facet in facets]
        run = len(facets)
    else:
        panels = [_Panel(facet, measure) for facet in facets for measure in measures]
        run = len(measures)
    if (run == 2 and len(panels) > 4) or run % 4 == 0:
        return panels, 4
    return panels, min(run, 3)


def _title(facet: pd.DataFrame, split: list[str], measure: Measure) -> str:
    parts = [label(axes.described(axis, facet[axis].iloc[0]), 30) for axis in split]
    if measure.about:
        parts.append(wrapped(measure.about, 30))
    fits_one_line = sum(map(len, parts)) <= 26
    return ", ".join(parts) if fits_one_line else "\n".join(parts)


def _draw(
    panel: Axes, facet: pd.DataFrame, x_axis: XAxis, column: str, styles: Styles
) -> list[Chance]:
    """Draw one measure's lines, and return what chance is for each."""
    chances = []
    for line in styles.lines(facet):
        style = styles.of(line)
        curve_panels.draw_line(panel, line, x_axis, column, style, styles.shift(line))
        chances.append(Chance.of(line, x_axis, column, style["color"]))
    return chances
