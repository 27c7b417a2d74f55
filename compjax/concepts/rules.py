"""From a rule as the user writes it to its family of supports."""

import csv
from typing import NamedTuple

from compjax.concepts import families, structured
from compjax.concepts.design import Design
from compjax.concepts.families import Family
from compjax.concepts.grid import Grid
from compjax.messages import InputError, Notice, unknown
from compjax.seeds import Stream, generator

EXAMPLES = {
    "auto": "auto",
    "combinations": "combinations",
    "fraction": "fraction:0.1",
    "size": "size:100",
    "leave-out": "leave-out:5",
    "covering": "covering:20",
    "identifying": "identifying:30",
    "designed": "designed:120",
    "majority": "majority",
    "cross": "cross",
    "diagonal": "diagonal:2,color,shape",
    "checkerboard": "checkerboard:x,y",
    "interpolation": "interpolation:size",
    "extrapolation": "extrapolation:size",
    "holdout": "holdout:color=red,shape=cube",
    "pairs": "pairs",
    "folds": "folds:5",
}
UNSTRUCTURED = frozenset(
    {"fraction", "size", "leave-out", "covering", "identifying", "designed", "majority"}
)
"""The rules that hold out no particular values."""

AUTO_CELLS = "auto:cells"
"""Asks for `rule_without_pairs`, whether or not a pair could be tested."""

_AUTO_FOLDS = 5
# `auto` takes this share of the cells, unless more than so many of the probes fail to identify.
_AUTO_FRACTION = 0.1
_AUTO_PROBES = 200
_AUTO_FAILURES = 10


class Rule(NamedTuple):
    """A rule as it was written, and its parts."""

    text: str
    name: str
    arguments: list[str]


def parse_rule(text: str) -> Rule:
    """Read `name:argument,argument`. Only the name is checked here."""
    name, _, rest = text.partition(":")
    name = name.strip().lower()
    if name not in EXAMPLES:
        raise unknown("rule", name, EXAMPLES)
    # As a CSV row, so that quotes can protect a comma in a name.
    fields = next(csv.reader([" ".join(rest.splitlines())], skipinitialspace=True))
    return Rule(text.strip(), name, [field.strip() for field in fields])


def rule_without_pairs(design: Design, units: int) -> tuple[str, list[Notice]]:
    """What `auto` stands for where no pair of concepts can hold out a combination.

    The seed plays no part, so that it cannot flip the choice.
    """
    cells = len(design.everything)
    if len(design.sizes) == 1:
        return f"folds:{min(units, _AUTO_FOLDS)}", []
    if design.rank == cells:
        message = (
            f"No cell can be held out and stay determined: each of the {cells} observed cells is "
            "needed to tell the concepts apart. Cells are left out one at a time, and even ideal "
            "embeddings may fail on them. Add rows of other combinations."
        )
        return "leave-out:1", [Notice("nothing_determined", "transfer.accuracy", message)]
    uniform = families.of_size(cells, round(_AUTO_FRACTION * cells))
    failures = 0
    for probe in range(_AUTO_PROBES):
        support = uniform.draw(generator(0, Stream.RULE_PROBE, probe))
        if not design.identifies(support):
            failures += 1
        if failures > _AUTO_FAILURES:
            return f"identifying:{max(design.rank, cells // 2)}", []
    return f"fraction:{_AUTO_FRACTION}", []


def family_of(rule: Rule, grid: Grid, design: Design) -> Family:
    """The supports that a rule on cells allows."""
    cells = len(grid.cells)

    def possible(size: int) -> int:
        if not 0 < size < cells:
            raise InputError(
                f"The rule {rule.text!r} gives supports of {size:,} cells, but the data have "
                f"{cells:,}: a support needs 1 to {cells - 1:,}, so that some are held out."
            )
        return size

    match rule.name, rule.arguments:
        case "fraction", [share]:
            return families.of_size(cells, possible(round(_fraction(rule, share) * cells)))
        case "size", [size]:
            return families.of_size(cells, possible(_whole(rule, size)))
        case "leave-out", [size]:
            return families.of_size(cells, possible(cells - _whole(rule, size)))
        case "majority", []:
            return families.of_size(cells, possible(cells // 2 + 1))
        case "covering", [size]:
            return families.covering(design, possible(_whole(rule, size)))
        case "identifying", [size]:
            return families.identifying(design, possible(_whole(rule, size)))
        case "designed", [size]:
            return families.designed(design, possible(_whole(rule, size)))
        case "cross", []:
            return structured.cross(grid)
        case "diagonal", [width, first, second] if first != second:
            positions = grid.position(first), grid.position(second)
            return structured.diagonal(grid, _whole(rule, width), *positions)
        case "checkerboard", [first, second] if first != second:
            return structured.checkerboard(grid, grid.position(first), grid.position(second))
        case "interpolation" | "extrapolation", [_, *_]:
            concepts = [grid.position(name) for name in rule.arguments]
            inner = rule.name == "interpolation"
            return structured.ordered_band(grid, concepts, hold_out_inner=inner)
        case "holdout", [_, *_]:
            return structured.holdout(grid, _combination(rule, grid))
        case "pairs", []:
            return structured.pairs(grid)
    raise _malformed(rule)


def folds_of_rule(rule: Rule, units: int) -> int:
    """The K of `folds:K`, for data of so many rows or groups."""
    if len(rule.arguments) != 1:
        raise _malformed(rule)
    folds = _whole(rule, rule.arguments[0])
    if not 2 <= folds <= units:
        raise InputError(
            f"The rule {rule.text!r} needs 2 to {units:,} folds: there are so many rows or groups."
        )
    return folds


def _combination(rule: Rule, grid: Grid) -> dict[int, int]:
    """From arguments like `color=red` to a code for each concept's position."""
    combination = {}
    for argument in rule.arguments:
        name, equals, value = argument.partition("=")
        if not equals:
            raise _malformed(rule)
        position = grid.position(name.strip())
        if position in combination:
            raise _malformed(rule)
        combination[position] = grid.concepts[position].code(value.strip())
    return combination


def _whole(rule: Rule, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise _malformed(rule) from None


def _fraction(rule: Rule, text: str) -> float:
    try:
        share = float(text)
    except ValueError:
        raise _malformed(rule) from None
    if not 0 < share < 1:
        raise InputError(f"The rule {rule.text!r} needs a fraction above 0 and below 1.")
    return share


def _malformed(rule: Rule) -> InputError:
    return InputError(f"Cannot read the rule {rule.text!r}. Write it like {EXAMPLES[rule.name]}.")
