"""Which findings are an analysis's answer, and under which heading each of the others stands."""

from typing import NamedTuple

from compjax.report import directions
from compjax.results import Results


class Chapter(NamedTuple):
    """A part of the report."""

    title: str
    about: str
    sections: tuple[str, ...]
    """The first parts of the keys that it shows."""

    def holds(self, key: str) -> bool:
        """Whether a key, or a section's name, belongs here."""
        return key.partition(".")[0] in self.sections


ANSWER = Chapter("The answer", "", ("split", "composition", "null", "across", "zero_shot", "ridge"))
SUPPORTS = Chapter(
    "Transfer and stability over supports",
    "A support is a set of combinations that readouts are trained on. They are scored on others.",
    ("transfer", "stability"),
)
GEOMETRY = Chapter(
    "Geometry: are the factors additive and orthogonal?",
    "The diagnostics of Uselis, Dittadi and Oh (2026). A factor is the vector that one value adds "
    "to an embedding.",
    ("factorization", "orthogonality", "rank"),
)
LINEARITY = Chapter(
    "Linearity: do the labels explain the embeddings?",
    "The diagnostics D1, D2 and D3 of Kutluozen, Internò and Klindt (2026).",
    ("linearity",),
)
DIAGNOSTICS = (SUPPORTS, GEOMETRY, LINEARITY)


def rule_has_the_answer(results: Results) -> bool:
    """Whether accuracy on the rule's supports is what the user asked for, or all that there is."""
    if results.get("readouts") is None or results.get("split") is not None:
        return False
    if not directions.tested(results):
        return True
    return results.get("settings.rule") not in ("auto", "combinations")
