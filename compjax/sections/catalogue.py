"""All sections, which of them an analysis runs, and which options they leave unused."""

from compjax.messages import InputError
from compjax.options import flag_of
from compjax.readouts.learners import LEARNERS, options_of
from compjax.sections.across import Across
from compjax.sections.composition.section import Composition
from compjax.sections.fitting import READOUT_OPTIONS
from compjax.sections.geometry import Geometry
from compjax.sections.inputs import Inputs
from compjax.sections.linearity.section import LinearProbes
from compjax.sections.null import Null
from compjax.sections.paper import PapersMethod
from compjax.sections.readouts.section import ReadoutSweep
from compjax.sections.section import Section
from compjax.sections.zero_shot import ZeroShot
from compjax.settings import SCOPES, Settings

SECTIONS: dict[str, type[Section]] = {
    "readouts": ReadoutSweep,
    "zero_shot": ZeroShot,
    "null": Null,
    "across": Across,
    "composition": Composition,
    "geometry": Geometry,
    "paper": PapersMethod,
    "linearity": LinearProbes,
}
"""In the order in which they run."""

NAMED_SECTIONS = [name for name, section in SECTIONS.items() if not section.follows]
"""Those that `--only` picks from."""

_LISTED_OPTIONS = READOUT_OPTIONS.union(
    *(section.options for section in SECTIONS.values()), *map(options_of, LEARNERS)
)
COMMON_OPTIONS = frozenset(SCOPES) - _LISTED_OPTIONS
"""Those that every section reads, such as the ones that pick and scale the rows."""

_OR_COMPOSITION = "or composition under the rule combinations"
# How the refusal of an option goes on, where more than its own section or readout decides.
_FURTHER_CONDITIONS = {
    "l2": ". Geometry uses a number too, but auto needs a readout with a penalty",
    "tolerance": "; or the geometry section",
    "max_steps": "; or the geometry section",
    "shrinkage": "; or the composition section",
    "alpha": "; or continuous labels in the readouts section",
    "label_scale": " or the readouts section, and continuous labels",
    "far_rows": "; or the linearity section; or continuous labels in the readouts section",
    "allow_overlap": ", and --split",
    "rule": f"; {_OR_COMPOSITION}",
    "deals": f"; {_OR_COMPOSITION}",
    "supports": f", and a rule in place of --split; {_OR_COMPOSITION}",
    "pairs": "; or the readouts section under the rule combinations",
    "controls": ", and a rule in place of --split",
}


def sections_for(inputs: Inputs) -> dict[str, Section]:
    """Those that `--only` names, or all that apply; and those that go along with them."""
    only = inputs.settings.only
    sections: dict[str, Section] = {}
    for name, section in SECTIONS.items():
        if section.follows:
            is_wanted = all(leader in sections for leader in section.follows)
        else:
            is_wanted = only is None or name in only
        if not is_wanted:
            continue
        obstacle = section.obstacle(inputs)
        if obstacle is None:
            sections[name] = section(inputs)
        elif name in (only or ()):
            raise InputError(f"The section {name} {obstacle}")
    return sections


def refusals(settings: Settings, read: frozenset[str]) -> dict[str, str]:
    """For each option that was given and is not among those that are read, what it needs."""
    unused = settings.given() - read
    if not settings.controls:
        unused.discard("controls")  # None were asked for, and there are none.
    return {option: _refusal(option) for option in sorted(unused)}


def _refusal(option: str) -> str:
    readouts = [name for name in LEARNERS if option in options_of(name)]
    owners = [
        section.follows[0] if section.follows else name
        for name, section in SECTIONS.items()
        if option in section.options
    ]
    fitting = "one of the sections composition, readouts and across"
    if readouts:
        needs = f"--readout {' or '.join(readouts)}, in {fitting}"
    elif owners:
        needs = f"the {owners[0]} section"
    else:
        needs = fitting
    needs += _FURTHER_CONDITIONS.get(option, "")
    return f"{flag_of(option)} needs {needs}. No part of this run would use it."
