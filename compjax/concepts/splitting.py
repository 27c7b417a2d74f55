"""Every way to split rows: each function here returns a `Splits`."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np

from compjax.concepts import cautions
from compjax.concepts.combinations import Combinations
from compjax.concepts.design import Design, Role
from compjax.concepts.grid import Grid
from compjax.concepts.groups import deal_groups, random_groups
from compjax.concepts.rules import UNSTRUCTURED, parse_rule
from compjax.concepts.shuffles import shuffled_sources
from compjax.concepts.splits import Kind, Pooled, Sides, Splits, summaries_of
from compjax.concepts.supports import CellPredicate as CellPredicate
from compjax.concepts.supports import SupportPredicate as SupportPredicate
from compjax.concepts.supports import Supports, supports_of_masks, supports_of_rule
from compjax.seeds import Stream, generator

CheckCount = Callable[[int], None]


def _any_count(count: int) -> None:
    """Refuse no number of supports."""


def of_rule(
    rule: str | CellPredicate,
    grid: Grid,
    design: Design,
    *,
    wanted: int | None,
    seed: int,
    groups: np.ndarray | None = None,
    deals: int = 1,
    accept: SupportPredicate | None = None,
    units: np.ndarray | None = None,
    strata: np.ndarray | None = None,
    check_count: CheckCount = _any_count,
    pooled: Pooled = map,
) -> Splits:
    """The distinct supports of a validity rule."""
    supports = supports_of_rule(
        rule,
        grid,
        design,
        wanted=wanted,
        seed=seed,
        accept=accept,
        check_count=check_count,
        units=units,
        strata=strata,
        pooled=pooled,
    )
    check_count(supports.total * deals)
    splits = _dealt(supports, grid, design, groups, deals, seed, pooled)
    if supports.whole_cells:
        return replace(splits, kind=Kind.CELLS)
    return replace(splits, kind=Kind.FOLDS, folds=int(parse_rule(splits.rule).arguments[0]))


def of_masks(
    masks: np.ndarray,
    grid: Grid,
    design: Design,
    *,
    wanted: int | None,
    seed: int,
    groups: np.ndarray | None = None,
    deals: int = 1,
    check_count: CheckCount = _any_count,
    pooled: Pooled = map,
) -> Splits:
    """The user's own boolean (supports, rows) masks, used as given."""
    check_count(len(masks[:wanted]) * deals)
    supports = supports_of_masks(masks, grid, wanted=wanted)
    splits = _dealt(supports, grid, design, groups, deals, seed, pooled)
    return replace(splits, kind=Kind.CELLS if supports.whole_cells else Kind.MASKS)


def _dealt(
    supports: Supports,
    grid: Grid,
    design: Design,
    groups: np.ndarray | None,
    deals: int,
    seed: int,
    pooled: Pooled,
) -> Splits:
    def sides(j: int) -> Sides:
        inside = supports.rows(j % supports.total)
        if groups is None:
            return Sides(inside, ~inside)
        return deal_groups(groups, inside, generator(seed, Stream.GROUP_SIDES, j))

    named = supports.held_out
    splits = Splits(
        total=supports.total * deals,
        roles=_stacked(lambda j: _graded_roles(sides(j), grid, design)),
        rule=supports.rule,
        held_out=named and (lambda j: named(j % supports.total)),
        summaries=summaries_of(sides, supports.total * deals, pooled),
    )
    unstructured = supports.rule.partition(":")[0] in UNSTRUCTURED
    notices = (
        *supports.notices,
        *cautions.random_split(splits, grid, design, unstructured=unstructured),
        *cautions.few_deals(splits),
    )
    return replace(splits, notices=notices)


def of_column(train: np.ndarray, test: np.ndarray, grid: Grid, design: Design) -> Splits:
    """A benchmark's own split, as one support. It is used as given, whatever the groups."""
    roles = _graded_roles(Sides(train, test), grid, design)
    return replace(of_roles(roles[None], rule="split"), kind=Kind.GIVEN)


def of_roles(roles: np.ndarray, *, rule: str = "", most_rows: int | None = None) -> Splits:
    """Supports whose (supports, rows) roles are spelt out.

    `most_rows` may be more than any of them trains on, so that several sweeps share one shape.
    """
    roles = np.asarray(roles, np.int8)
    return Splits(
        total=len(roles),
        roles=lambda supports: roles.take(supports, axis=0),
        rule=rule,
        row_bound=most_rows,
    )


def of_domains(domains: np.ndarray, row_folds: np.ndarray, folds: int, sources: range) -> Splits:
    """For each source domain, a support without each fold, and then one of all its rows.

    A support scores every row that it does not train on, in all domains. So where a group has rows
    in the source and in a target, only the fold that the support leaves out may be counted.
    """

    def roles(j: int) -> np.ndarray:
        place, left_out = divmod(j, folds + 1)
        trained = (domains == sources[place]) & (row_folds != left_out)
        return Sides(trained, ~trained).to_roles()

    largest_domain = int(np.bincount(domains).max())
    return Splits(total=len(sources) * (folds + 1), roles=_stacked(roles), row_bound=largest_domain)


def of_pair(
    combinations: Combinations,
    units: np.ndarray,
    *,
    count: int,
    most_rows: int,
    rng: np.random.Generator,
) -> Splits:
    """Supports that lack whole combinations of two concepts, and train on `most_rows` at most.

    They also score rows of the combinations that they train on, from other units.
    """
    drawn = islice(combinations.supports(units, most_rows, rng), count)
    roles = [Sides(sides.trained, sides.seen | sides.unseen).to_roles() for sides in drawn]
    return of_roles(np.stack(roles), most_rows=most_rows)


def controls(splits: Splits, count: int, *, groups: np.ndarray | None, seed: int) -> Splits:
    """Splits that ignore cells. Each trains on as many rows as one of the supports, in turn."""

    def roles(j: int) -> np.ndarray:
        like = splits.sides(j % splits.total).trained
        rng = generator(seed, Stream.CONTROLS, j)
        if groups is not None:
            return random_groups(groups, like, rng).to_roles()
        trained = rng.permutation(like)
        return Sides(trained, ~trained).to_roles()

    return Splits(total=count, roles=_stacked(roles), row_bound=splits.most_rows)


def shuffled(splits: Splits, units: np.ndarray, *, permutations: int, seed: int) -> Splits:
    """All the supports on the true labels, and then again for each shuffle of whole units.

    A row takes its role along with its labels, so held-out cells stay held out.
    """
    given = splits.roles(range(splits.total))

    @lru_cache(64)
    def sources_of_shuffle(shuffle: int) -> np.ndarray:
        if shuffle == 0:
            return np.arange(len(units))
        return shuffled_sources(units, generator(seed, Stream.PERMUTATIONS, shuffle))

    def sources(j: int) -> np.ndarray:
        return sources_of_shuffle(j // splits.total)

    def roles(j: int) -> np.ndarray:
        return given[j % splits.total].take(sources(j))

    return Splits(
        total=(1 + permutations) * splits.total, roles=_stacked(roles), sources=_stacked(sources)
    )


def _stacked(of_one: Callable[[int], np.ndarray]) -> Callable[[range], np.ndarray]:
    """From a function of one support to a function of several."""
    return lambda supports: np.stack([of_one(j) for j in supports])


def _graded_roles(sides: Sides, grid: Grid, design: Design) -> np.ndarray:
    """One support's roles, which say how far its training cells determine each scored row."""
    cells = grid.row_cells.compress(sides.trained)
    if design.identifies(cells):
        return sides.to_roles()
    held_out = design.roles_beyond(np.unique(cells))
    return np.where(sides.scored, held_out[grid.row_cells], sides.trained * np.int8(Role.TRAINED))
