"""Whether labels that differ only in case are one value, as Red and red are, or several."""

import re
from collections import defaultdict
from collections.abc import Mapping

from compjax.messages import Notice, listing

# One letter, or a genotype such as "aabb".
_SYMBOL = re.compile(r"\w|(?:(\w)\1)+")
# People type these in either case, and mean the same.
_ANSWERS = ({"m", "f"}, {"y", "n"}, {"t", "f"})
# Slips of the keyboard touch a smaller share of the rows than this, and fewer letters than that.
_SYSTEMATIC_SHARE = 0.1
_SYSTEMATIC_LETTERS = 5


def case_counts(word_rows: Mapping[str, int]) -> bool:
    """Whether case tells a column's values apart, given how many rows have each of its words."""
    variants = _variants(word_rows)
    words = {word.casefold() for word in word_rows}
    if not variants:
        return False
    if len(words) == 1 and len(next(iter(words))) <= 2:
        return True  # Nothing else tells the rows apart.
    are_answers = len(words) <= 3 and any(answers <= words for answers in _ANSWERS)
    if are_answers or not all(map(_SYMBOL.fullmatch, variants)):
        return False
    if any(len(symbol) > 1 for symbol in variants):
        return True  # A rare genotype is usual, and no slip.
    counts = [[word_rows[word] for word in spellings] for spellings in variants.values()]
    commonest_share = sum(map(max, counts)) / sum(map(sum, counts))
    return commonest_share <= 1 - _SYSTEMATIC_SHARE or len(variants) >= _SYSTEMATIC_LETTERS


def case_notices(column: str, word_rows: Mapping[str, int]) -> tuple[Notice, ...]:
    """Say which way it went, if any words differ only in case."""
    variants = _variants(word_rows).values()
    if not variants:
        return ()
    if case_counts(word_rows):
        shown = listing(" and ".join(spellings) for spellings in variants)
        message = f"In {column!r}, case tells values apart: {shown}. If not, spell them alike."
        return (Notice("cased_values", None, message),)
    shown = listing(" = ".join(spellings) for spellings in variants)
    message = (
        f"In {column!r}, spellings that differ in case are one value: {shown}. If they are "
        "several, rename them."
    )
    return (Notice("merged_values", None, message),)


def _variants(word_rows: Mapping[str, int]) -> dict[str, list[str]]:
    """The spellings of each word that has several."""
    spellings = defaultdict(list)
    for word in sorted(word_rows):
        spellings[word.casefold()].append(word)
    return {word: own for word, own in spellings.items() if len(own) > 1}
