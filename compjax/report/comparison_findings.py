"""What a comparison finds, in sentences."""

from collections.abc import Iterator

from compjax.messages import listing
from compjax.report import axes
from compjax.report.comparison_tables import Best, Tables
from compjax.report.findings import Finding
from compjax.report.measures import (
    ACCURACY,
    BALANCED,
    KEYS,
    NEGLIGIBLE,
    UNSEEN,
    WORST_PARTS,
    Measure,
)

_TOPICS = {
    "split.unseen_accuracy": "Unseen test rows",
    "split.worst_group_accuracy": "Worst group",
    UNSEEN: "Composition",
    "composition.interaction_loss": "Interactions",
    "composition.overlap_loss": "Overlap",
    ACCURACY: "Held-out rows",
    BALANCED: "Held-out rows",
    "stability.heldout_disagreement": "Stability",
    "stability.disagreement": "Stability",
    "linearity.reverse_r2": "Linearity",
}


def findings(tables: Tables) -> list[Finding]:
    """Those that open the page."""
    # Of many layers, the first two are mostly level, and luck decides which leads.
    ranking = best_layers(tables) if "layer" in tables.axes else _leaders(tables)
    return [*ranking, *_closest_diagnostic(tables)]


def best_layers(tables: Tables) -> Iterator[Finding]:
    """For each accuracy, where it is highest, or why no layer is named."""
    for best in tables.best:
        measure = best.measure
        if measure.key == ACCURACY and tables.transfer_repeats_composition:
            continue
        about = ", ".join(filter(None, [measure.about, *_shared_by(tables, best.among)]))
        what = f"{measure.label} ({about})" if about else measure.label
        if best.name is not None:
            text = f"{what} {_where_highest(tables, best)}"
            yield Finding("Best layer", f"{best.corrected:.3f}", "expected accuracy", text)
        elif best.beats_chance:
            text = f"{what} does not clearly differ between the layers, so none is the best."
            yield Finding("Best layer", "none", "all are level", text)
        else:
            on_average = ", on average," if measure.key in WORST_PARTS else ""
            text = f"{what} is{on_average} not clearly above chance in any layer."
            yield Finding("Best layer", "none", "beats chance", text)


def _shared_by(tables: Tables, names: list[str]) -> list[str]:
    """What sets these analyses apart from the others, such as their data set."""
    table = tables.table
    own = table[table["name"].isin(names)]
    shared = [axis for axis in axes.varied(table, tables.axes) if not axes.varied(own, [axis])]
    return [axes.described(axis, own[axis].iloc[0]) for axis in shared]


def _where_highest(tables: Tables, best: Best) -> str:
    assert best.name is not None
    level = listing(f"“{tables.short_names[name]}”" for name in best.level_with)
    text = f"is highest for “{tables.short_names[best.name]}”, at {best.value:.3f}."
    if level:
        text += f" Allowing for the number of layers, it is not clearly lower for {level}."
    return (
        f"{text} The best of {len(best.among)} is optimistic by about {best.optimism:z.3f}, so "
        f"expect {best.corrected:.3f} on new data."
    )


def _leaders(tables: Tables) -> Iterator[Finding]:
    """For each main figure, the best analysis and the next."""
    is_skewed = any(measure.key == BALANCED for measure in tables.headlines)
    for measure in tables.headlines:
        readings = {name: own[measure] for name, own in tables.readings.items() if measure in own}
        values = {name: found.value for name, found in readings.items() if not found.is_unread}
        is_superseded = measure.key == ACCURACY and is_skewed
        if measure.key not in _TOPICS or is_superseded or len(values) < 2:
            continue
        higher_is_better = KEYS[measure.key].better > 0
        best, second = sorted(values, key=values.__getitem__, reverse=higher_is_better)[:2]
        unit = KEYS[measure.key].short + (" accuracy" if measure.key.endswith("_accuracy") else "")
        rank = f"the {'highest' if higher_is_better else 'lowest'} {unit}"
        if measure.method:
            rank += f" of those measured by {measure.method}"
        if len(values) < len(readings):
            rank += " of those that clearly beat chance on every concept"
        first, following = tables.short_names[best], tables.short_names[second]
        if abs(values[best] - values[second]) < NEGLIGIBLE:
            text = f"“{first}” and “{following}” share {rank}."
        else:
            text = f"“{first}” has {rank}; “{following}” comes next, at {values[second]:z.3f}."
            text += _whether_clear(tables, measure, {best, second})
        yield Finding(_TOPICS[measure.key], f"{values[best]:z.3f}", unit, text)


def _whether_clear(tables: Tables, measure: Measure, names: set[str]) -> str:
    """A further sentence on whether two analyses clearly differ, if that is known."""
    for found in tables.differences:
        if found.measure == measure and {found.name, found.reference} == names:
            kind = "paired" if found.paired else "unpaired"
            verb = "excludes" if found.is_clear else "includes"
            return f" The {kind} interval of their difference {verb} 0."
    return ""


def _closest_diagnostic(tables: Tables) -> Iterator[Finding]:
    """The diagnostic that ranks the analyses most as their accuracy does, if any is known."""
    known = tables.correlations.dropna(subset="correlation")
    outcome = UNSEEN if UNSEEN in set(known["outcome"]) else ACCURACY
    known = known[known["outcome"] == outcome]
    if not len(known):
        return
    top = known.iloc[int(known["correlation"].abs().argmax())]
    text = (
        f"Over {top['analyses']} analyses of one rule, no diagnostic goes with "
        f"{KEYS[outcome].short} more closely than {KEYS[top['diagnostic']].short} does. "
        "Among few, a high correlation comes by chance."
    )
    yield Finding("Diagnostics", f"{top['correlation']:+z.2f}", "rank correlation", text)
