"""The supports of one run: distinct, in a fixed order, and drawn again whenever needed."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, compress, count
from typing import NamedTuple

import numpy as np

from compjax.concepts import structured
from compjax.concepts.design import Design
from compjax.concepts.families import Family, Listed
from compjax.concepts.folds import deal_strata, strata_of
from compjax.concepts.grid import Grid
from compjax.concepts.rules import choose_rule, family_of, folds_of_rule, parse_rule
from compjax.messages import InputError, Notice, listing
from compjax.seeds import Stream, generator

DEFAULT_SUPPORTS, _REPEATS = 1000, 10
_REMEMBERED_BYTES = 2**26
_UNUSABLE = bytes(16)

Map = Callable[[Callable[[int], bytes], Sequence[int]], Iterable[bytes]]
CellPredicate = Callable[[dict[str, str]], bool]
SupportPredicate = Callable[[list[dict[str, str]]], bool]


class Supports(NamedTuple):
    rule: str
    total: int
    rows: Callable[[int], np.ndarray]
    """Support j as a boolean mask over rows."""
    notices: list[Notice]
    held_out: Callable[[int], dict[str, str]] | None = None
    """The combination that support j leaves out, for the rules that name one."""
    whole_cells: bool = True
    """Whether all rows of a cell lie on one side."""
    scored: np.ndarray | None = None
    """The rows to score, if they are given and not simply the others."""


def supports_of_rule(
    rule: str | CellPredicate,
    grid: Grid,
    design: Design,
    *,
    wanted: int | None,
    seed: int,
    accept: SupportPredicate | None = None,
    check_count: Callable[[int], None] = lambda _: None,
    units: np.ndarray | None = None,
    strata: np.ndarray | None = None,
    pooled: Map = map,
) -> Supports:
    """`check_count` may refuse the number of supports, before any is drawn.

    Folds keep each of `units` whole, and are stratified by the labels `strata`. With `pooled`,
    several processes share out the drawing.
    """
    units = np.arange(len(grid.row_cells)) if units is None else units
    notices: list[Notice] = []
    family: Family
    if callable(rule):
        text, family = "predicate", structured.predicate(grid, rule)
    else:
        parsed = parse_rule(rule)
        if parsed.name == "auto" and not parsed.arguments:
            choice, notices = choose_rule(design, int(units.max()) + 1)
            parsed = parse_rule(choice)
        if parsed.name == "folds":
            if accept is not None:
                raise InputError("`accept` filters supports of cells, and folds split rows.")
            folds = folds_of_rule(parsed, int(units.max()) + 1)
            check_count(goal := wanted or _REPEATS * folds)
            labels = grid.labels if strata is None else strata
            return _folds(parsed.text, folds, goal, labels, units, seed)
        text, family = parsed.text, family_of(parsed, grid, design)

    exhaustive = isinstance(family, Listed) and family.exhaustive
    goal = wanted or (family.total if exhaustive else None) or DEFAULT_SUPPORTS
    check_count(min(goal, family.total or goal))
    member, candidates = _candidates(family, seed, len(grid.cells))
    described = [grid.describe(cell) for cell in range(len(grid.cells))] if accept else []

    def digest(candidate: int) -> bytes:
        inside = np.unpackbits(bits := member(candidate), count=len(grid.cells)).view(bool)
        proper = 0 < np.count_nonzero(inside) < len(inside)
        usable = proper and (accept is None or accept([*compress(described, inside)]))
        return _digest(bits) if usable else _UNUSABLE

    first, later = candidates[:goal], candidates[goal:]
    digests = chain(pooled(digest, first), map(digest, later))
    chosen = _distinct(zip(candidates, digests, strict=True), goal, family, filtered=bool(accept))
    if not chosen:
        raise InputError(
            f"The rule {text!r} gives no {'accepted ' if accept else ''}support that has cells "
            "both to train on and to hold out. Choose another rule."
        )
    notices += _count_notices(text, len(chosen), goal, family.total if exhaustive else None)

    rows_are_cells = np.array_equal(grid.row_cells, np.arange(len(grid.cells)))

    def rows(j: int) -> np.ndarray:
        inside = np.unpackbits(member(chosen[j]), count=len(grid.cells)).view(bool)
        return inside if rows_are_cells else inside.take(grid.row_cells)

    name = family.held_out if isinstance(family, Listed) else None
    return Supports(text, len(chosen), rows, notices, name and (lambda j: name(chosen[j])))


def _folds(
    rule: str, folds: int, goal: int, labels: np.ndarray, units: np.ndarray, seed: int
) -> Supports:
    """Whole rounds of cross-validation, each unlike the earlier ones."""
    strata = strata_of(labels, units, folds)

    @lru_cache(4)
    def dealt(repeat: int) -> np.ndarray:
        return deal_strata(strata, folds, generator(seed, Stream.ROW_FOLDS, repeat))

    repeats: dict[bytes, int] = {}
    for repeat in count():
        if len(repeats) * folds >= goal or repeat > 200 + 12 * len(repeats):
            break
        firsts = np.unique(dealt(repeat), return_index=True)[1]
        repeats.setdefault(_digest(firsts[dealt(repeat)]), repeat)
    kept = list(repeats.values())
    total = min(goal, len(kept) * folds)

    def rows(j: int) -> np.ndarray:
        return dealt(kept[j // folds])[units] != j % folds

    return Supports(rule, total, rows, _count_notices(rule, total, goal, None), whole_cells=False)


def supports_of_masks(masks: np.ndarray, grid: Grid, *, wanted: int | None) -> Supports:
    """The user's own masks over rows, used as given."""
    total = min(len(masks), wanted or len(masks))
    splitting, digests = [], set()
    for j in range(total):
        if masks[j].all() or not masks[j].any():
            raise InputError(
                f"Mask {j} holds {'every' if masks[j].any() else 'no'} row. "
                "A support needs rows to train on and rows to hold out."
            )
        inside = np.bincount(grid.row_cells[masks[j]], minlength=len(grid.cells))
        if np.any((inside > 0) & (inside < grid.cell_rows)):
            splitting.append(j)
        digests.add(_digest(np.packbits(masks[j])))
    notices = _count_notices("masks", total, wanted or total, len(masks))
    if splitting:
        message = (
            f"{len(splitting):,} masks ({listing(splitting)}) put rows of one cell on both sides. "
            "They are used as given, so their held-out rows are not all unseen combinations."
        )
        notices.append(Notice("split_cells", "transfer.accuracy", message))
    if len(digests) < total:
        message = f"{total - len(digests):,} masks repeat earlier ones, which flatters stability."
        notices.append(Notice("repeated_supports", "stability.disagreement", message))
    return Supports(
        "masks", total, lambda j: np.asarray(masks[j]), notices, whole_cells=not splitting
    )


def _candidates(
    family: Family, seed: int, cells: int
) -> tuple[Callable[[int], np.ndarray], Sequence[int]]:
    """Each candidate's cells, as packed bits; and the order in which to try them."""
    # A run asks for each support three times, so as many as fit are kept.
    kept: dict[int, np.ndarray] = {}
    room = _REMEMBERED_BYTES // (cells // 8 + 256)

    def member(i: int) -> np.ndarray:
        if (bits := kept.get(i)) is None:
            inside = np.zeros(cells, bool)
            if isinstance(family, Listed):
                inside[family.member(i)] = True
            else:
                inside[family.draw(generator(seed, Stream.SUPPORTS, i))] = True
            bits = np.packbits(inside)
            if len(kept) < room:
                kept[i] = bits
        return bits

    if not isinstance(family, Listed):
        return member, range(sys.maxsize)
    # Shuffled, so that the first few are a fair sample of all.
    return member, generator(seed, Stream.SUPPORT_ORDER).permutation(family.total).tolist()


def _distinct(
    candidates: Iterable[tuple[int, bytes]],
    goal: int,
    family: Family,
    *,
    filtered: bool,
) -> list[int]:
    """The first `goal` candidates that are new and usable, or all that there are."""
    chosen: list[int] = []
    seen: set[bytes] = set()
    # Two named combinations can cover the same cells; both belong in the ranking.
    named = isinstance(family, Listed) and family.held_out is not None
    patience = 20_000 if filtered else 200
    drought = 0
    for candidate, digest in candidates:
        drought += 1
        if (named or digest not in seen) and digest != _UNUSABLE:
            chosen.append(candidate)
            seen.add(digest)
            drought = 0
        if len(chosen) in (goal, family.total):
            break
        # A last support would have come up by now, but for a chance of about exp(-12).
        unbounded = filtered or family.total is None or not chosen
        if unbounded and not isinstance(family, Listed) and drought > patience + 12 * len(chosen):
            break
    return chosen


def _count_notices(rule: str, used: int, goal: int, whole_list: int | None) -> list[Notice]:
    if used < goal:
        message = (
            f"The rule {rule!r} gives {used:,} distinct supports, not {goal:,}. Each is used once."
        )
        return [Notice("few_supports", "readouts.supports", message)]
    if whole_list is not None and used < whole_list:
        message = f"Only {used:,} of the {whole_list:,} supports of {rule!r} are used, as asked."
        return [Notice("some_supports", "readouts.supports", message)]
    return []


def _digest(array: np.ndarray) -> bytes:
    return hashlib.blake2b(array.tobytes(), digest_size=16).digest()
