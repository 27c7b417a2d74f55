"""Where analyses measured a figure in different ways, though nobody asked for that.

Such figures share a key, but they are different measures, and a comparison keeps them apart.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from compjax.campaign.roster import Roster
from compjax.identity import Identity
from compjax.report import axes
from compjax.report.measures import KEYS
from compjax.results import Results

# How the keys begin whose figures rest on the rule's supports, and on the chosen readout.
_OF_THE_RULE = ("transfer.", "stability.", "ridge.", "null.")
_OF_READOUTS = ("composition.", "transfer.", "stability.", "split.", "across.", "null.")
# For each option whose default has changed, the same for the figures that it moves.
_MOVED_BY = {
    "l2": (*_OF_READOUTS, "factorization.r2_projected"),
    "weight": _OF_READOUTS,
    "shrinkage": ("composition.",),
    "alpha": ("linearity.", "ridge."),
    "label_scale": ("linearity.", "ridge."),
    "far_rows": ("factorization.", "orthogonality.", "linearity.", "ridge.", "zero_shot.r2"),
}

Methods = dict[str, dict[str, str]]
"""By analysis and key, how it was measured. A key that all measured alike is missing."""


class _Aspect(NamedTuple):
    """One respect in which analyses differ."""

    keys: tuple[str, ...]
    """How the keys begin that it bears on."""
    ways: dict[str, str]
    """By the name of each analysis to which it applies."""


def methods_of(named: Mapping[str, Results], roster: Roster) -> Methods:
    """Describe how each analysis measured those keys that another measured otherwise."""
    aspects = [
        _Aspect(("composition.",), _recorded(named, "composition.method", "method {}")),
        *_rules(named, roster),
        _Aspect(("transfer.joint",), _recorded(named, "transfer.joint_concepts", "concepts: {}")),
        *_defaults(named, roster),
    ]
    methods: Methods = {name: {} for name in named}
    for key in KEYS:
        section = key.partition(".")[0]
        ways: dict[str, list[str]] = {
            name: [] for name, results in named.items() if results.summary.get(section)
        }
        for aspect in aspects:
            if key.startswith(aspect.keys) and _parts_any(ways, aspect):
                for name in ways.keys() & aspect.ways.keys():
                    ways[name].append(aspect.ways[name])
        for name, own in ways.items():
            if own:
                methods[name][key] = ", ".join(own)
    return methods


def described(methods: Mapping[str, str]) -> str:
    """One analysis's methods in words, as "composition by method 1"."""
    sections = defaultdict(list)
    for key, way in methods.items():
        sections[way].append(key.partition(".")[0])
    return "; ".join(
        f"{', '.join(dict.fromkeys(names))} by {way}" for way, names in sections.items()
    )


def options_used(results: Results) -> dict[str, Any]:
    """The options that bear on the figures, with what each default came to on these data."""
    options = dict(Identity.of(results).options)
    for option in ("l2", "weight"):
        if option in options and options[option] is None:
            options[option] = results.get(f"settings.used_{option}")
    if "far_rows" in options and not results.warns_of("far_rows"):
        options["far_rows"] = "keep"
    if options.get("alpha") == "narrow" and not results.warns_of("alpha_at_edge"):
        options["alpha"] = None
    return options


def _parts_any(ways: Mapping[str, list[str]], aspect: _Aspect) -> bool:
    """Whether the aspect tells apart two analyses that these ways do not."""
    among_alike = defaultdict(set)
    for name in ways.keys() & aspect.ways.keys():
        among_alike[tuple(ways[name])].add(aspect.ways[name])
    return any(len(found) > 1 for found in among_alike.values())


def _recorded(named: Mapping[str, Results], entry: str, words: str) -> dict[str, str]:
    """What this entry holds, put into these words, for each analysis that has it."""
    values = {name: results.get(entry) for name, results in named.items()}
    return {name: words.format(value) for name, value in values.items() if value is not None}


def _rules(named: Mapping[str, Results], roster: Roster) -> Iterator[_Aspect]:
    """The rules that were used, unless an axis of the comparison tells them apart already."""
    by = ["rule"] if "rule" in roster.axes else []
    asked = dict(zip(roster.table["name"], axes.codes(roster.table, by), strict=True))
    aspect = _Aspect(_OF_THE_RULE, _recorded(named, "readouts.rule", "rule {}"))
    if _parts_any({name: [str(rule)] for name, rule in asked.items()}, aspect):
        yield aspect


def _defaults(named: Mapping[str, Results], roster: Roster) -> Iterator[_Aspect]:
    """Defaults of an earlier compjax that some analyses have, and newer ones do not."""
    earlier = {name: results.get("settings.earlier_defaults") for name, results in named.items()}
    released = {option: value for own in earlier.values() for option, value in (own or {}).items()}
    varied = axes.varied(roster.table, roster.axes)
    used = {name: options_used(results) for name, results in named.items()}
    for option, keys in _MOVED_BY.items():
        values = {options[option] for options in used.values() if option in options}
        if option not in released or option in varied or len(values) == 1:
            continue
        ways = {}
        for name, options in used.items():
            if option in options:
                as_earlier = earlier[name] or options[option] == released[option]
                ways[name] = "earlier defaults" if as_earlier else "current defaults"
        yield _Aspect(keys, ways)
        if option == "shrinkage":
            # As the chosen readout, the factor readout moves more than composition's ladder.
            by_factor = [name for name in ways if named[name].get("settings.readout") == "factor"]
            yield _Aspect(_OF_READOUTS, {name: ways[name] for name in by_factor})
