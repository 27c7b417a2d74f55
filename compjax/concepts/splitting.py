"""Every way to split rows: each public function here returns a `Splits`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from compjax.concepts import cautions, rules, structured, turns
from compjax.concepts.design import Design
from compjax.concepts.drawing import SupportPredicate as SupportPredicate
from compjax.concepts.drawing import distinct_supports
from compjax.concepts.families import Family, Listed
from compjax.concepts.folds import cross_validation
from compjax.concepts.grading import graded
from compjax.concepts.grid import Grid
from compjax.concepts.groups import dealt, random_groups
from compjax.concepts.pairs import Pairing, sample_pairs
from compjax.concepts.shuffles import shuffled_sources
from compjax.concepts.splits import Kind, Sides, Splits, stacked
from compjax.concepts.structured import CellPredicate as CellPredicate
from compjax.concepts.summaries import Pooled
from compjax.messages import InputError, Notice
from compjax.seeds import Stream, generator

DEFAULT_SUPPORTS = 1000
_DEFAULT_ROUNDS_OF_FOLDS = 10

CheckCount = Callable[[int], None]
"""Given a number of supports before any is drawn, it may refuse them by raising."""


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
    pairing: Pairing = Pairing(),  # noqa: B008  # It is immutable.
    check_count: CheckCount = _any_count,
    pooled: Pooled = map,
) -> Splits:
    """The distinct supports of a validity rule, or the one support of a predicate on cells.

    Args:
        wanted: The most to draw. By default 1,000, all of a structured rule's, or ten rounds.
        groups: Each row's group, as codes from 0. No group is both trained on and scored.
        deals: How often each support is used, with its groups dealt anew.
        accept: A filter on top of the rule.
        units: What folds keep whole: by default the groups, or else each row.
        strata: The labels by which folds are stratified: by default those of all concepts.
        pairing: The targets and the limits of the rule `combinations`.
        pooled: With it, several processes share out the work. All must call this together.
    """
    if units is None:
        units = np.arange(len(grid.row_cells)) if groups is None else groups
    unit_count = int(units.max()) + 1
    parsed = None if callable(rule) else rules.parse_rule(rule)
    name = None if parsed is None or parsed.arguments else parsed.name
    if name == turns.RULE and accept is not None:
        raise InputError("`accept` filters supports of cells, and `combinations` splits rows.")
    if name in ("auto", turns.RULE) and accept is None:
        # Each of its supports deals the groups anew, so more deals are just more supports.
        goal = (wanted or DEFAULT_SUPPORTS) * deals
        check_count(goal)
        sample = sample_pairs(grid, pairing, seed)
        splits = turns.in_turns(
            grid, sample, pairing, goal=goal, units=units, seed=seed, pooled=pooled
        )
        if splits.total:
            return replace(
                splits, notices=tuple(cautions.about_count(turns.RULE, splits.total, goal))
            )
        if name == turns.RULE:
            raise InputError(
                "The rule 'combinations' needs two concepts of which a combination can be held "
                "out and stay determined, with rows outside the trained groups. Choose another."
            )

    of_choice: list[Notice] = []
    if name == "auto" or (parsed is not None and parsed.text == rules.AUTO_CELLS):
        choice, of_choice = rules.rule_without_pairs(design, unit_count)
        parsed = rules.parse_rule(choice)

    if parsed is None:
        assert callable(rule)
        family = structured.predicate(grid, rule)
        splits = _of_family("predicate", family, grid, wanted, seed, accept, check_count, pooled)
    elif parsed.name == "folds":
        if accept is not None:
            raise InputError("`accept` filters supports of cells, and folds split rows.")
        labels = grid.labels if strata is None else strata
        splits = _of_folds(parsed, labels, units, wanted, seed, check_count)
    else:
        of_text = rules.family_of(parsed, grid, design)
        splits = _of_family(parsed.text, of_text, grid, wanted, seed, accept, check_count, pooled)

    check_count(splits.total * deals)
    splits = replace(splits, notices=(*of_choice, *splits.notices))
    splits = dealt(splits, groups, deals, seed)
    unstructured = parsed is not None and parsed.name in rules.UNSTRUCTURED
    return _completed(splits, grid, design, pooled, unstructured=unstructured)


def _of_family(
    rule: str,
    family: Family,
    grid: Grid,
    wanted: int | None,
    seed: int,
    accept: SupportPredicate | None,
    check_count: CheckCount,
    pooled: Pooled,
) -> Splits:
    whole_list = family.total if isinstance(family, Listed) and family.exhaustive else None
    goal = wanted or whole_list or DEFAULT_SUPPORTS
    check_count(min(goal, family.total or goal))
    splits = distinct_supports(family, grid, goal=goal, seed=seed, accept=accept, pooled=pooled)
    if splits.total == 0:
        raise InputError(
            f"The rule {rule!r} gives no {'accepted ' if accept else ''}support that has cells "
            "both to train on and to hold out. Choose another rule."
        )
    notices = cautions.about_count(rule, splits.total, goal, whole_list)
    return replace(splits, rule=rule, notices=tuple(notices))


def _of_folds(
    rule: rules.Rule,
    labels: np.ndarray,
    units: np.ndarray,
    wanted: int | None,
    seed: int,
    check_count: CheckCount,
) -> Splits:
    folds = rules.folds_of_rule(rule, int(units.max()) + 1)
    goal = wanted or _DEFAULT_ROUNDS_OF_FOLDS * folds
    check_count(goal)
    splits = cross_validation(labels, units, folds=folds, goal=goal, seed=seed)
    notices = cautions.about_count(rule.text, splits.total, goal)
    return replace(splits, rule=rule.text, notices=tuple(notices))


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
    """The user's own boolean (supports, rows) masks, used as given. The rest is as in `of_rule`."""
    total = min(len(masks), wanted or len(masks))
    check_count(total * deals)

    def roles(supports: range) -> np.ndarray:
        inside = np.asarray(masks[supports])
        return Sides(inside, ~inside).to_roles()

    splits = Splits(total=total, roles=roles, rule="masks").summarised(pooled)
    assert splits.summaries is not None
    one_sided = np.isin(splits.summaries["trained_rows"], [0, len(grid.row_cells)])
    if one_sided.any():
        j = one_sided.argmax()
        raise InputError(
            f"Mask {j} holds {'every' if masks[j].any() else 'no'} row. "
            "A support needs rows to train on and rows to hold out."
        )
    cutting = [j for j in range(total) if grid.cuts_a_cell(masks[j])]
    notices = (
        *cautions.about_count("masks", total, wanted or total, len(masks)),
        *cautions.about_masks(cutting, repeats=total - len(np.unique(splits.summaries))),
    )
    splits = replace(splits, kind=Kind.MASKS if cutting else Kind.CELLS, notices=notices)
    splits = dealt(splits, groups, deals, seed)
    return _completed(splits, grid, design, pooled, unstructured=False)


def _completed(
    splits: Splits, grid: Grid, design: Design, pooled: Pooled, *, unstructured: bool
) -> Splits:
    """Add the summaries while all processes are here, the notices, and the grades of the roles."""
    splits = splits.summarised(pooled)
    notices = (
        *splits.notices,
        *cautions.random_split(splits, grid, design, unstructured=unstructured),
        *cautions.few_deals(splits),
    )
    return graded(replace(splits, notices=notices), grid, design)


def of_column(train: np.ndarray, test: np.ndarray, grid: Grid, design: Design) -> Splits:
    """A benchmark's own split, as one support. It is used as given, whatever the groups."""
    splits = of_roles(Sides(train, test).to_roles()[None], rule="split")
    return graded(replace(splits, kind=Kind.GIVEN), grid, design)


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
    return Splits(total=len(sources) * (folds + 1), roles=stacked(roles), row_bound=largest_domain)


def joined(
    parts: Sequence[Splits], grid: Grid, design: Design, *, groups: np.ndarray | None, seed: int
) -> Splits:
    """The supports of several rules, which were drawn without groups, for one sweep over all."""
    places = [(part, j) for part in parts for j in range(part.total)]

    def roles(j: int) -> np.ndarray:
        part, place = places[j]
        return part.sides(place).to_roles()

    splits = Splits(total=len(places), roles=stacked(roles))
    return graded(dealt(splits, groups, deals=1, seed=seed), grid, design)


def controls(splits: Splits, count: int, *, groups: np.ndarray | None, seed: int) -> Splits:
    """Splits that ignore cells. Each trains on as many rows as one of the supports, in turn."""

    def roles(j: int) -> np.ndarray:
        like = splits.sides(j % splits.total).trained
        rng = generator(seed, Stream.CONTROLS, j)
        if groups is not None:
            return random_groups(groups, like, rng).to_roles()
        trained = rng.permutation(like)
        return Sides(trained, ~trained).to_roles()

    return Splits(total=count, roles=stacked(roles), row_bound=splits.most_rows)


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

    def scored_concepts(supports: range) -> np.ndarray | None:
        of_given = splits.scored_concepts(range(splits.total))
        return None if of_given is None else of_given[np.array(supports) % splits.total]

    return Splits(
        total=(1 + permutations) * splits.total,
        roles=stacked(roles),
        sources=stacked(sources),
        scored_concepts=scored_concepts,
    )
