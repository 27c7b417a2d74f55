"""Every kind of split is drawn as release 3ca219a drew it, so stored sweeps resume and extend.

`released_draws.json` was written by that release's code. Never regenerate it.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from compjax import plan
from compjax.concepts import splitting
from compjax.concepts.folds import deal_strata, strata_of
from compjax.seeds import Stream, generator
from tests.concepts.worlds import scattered, uneven_labels, world_of
from tests.references import full_grid

RELEASED = json.loads(Path(__file__).with_name("released_draws.json").read_text())
SEED = 11
WORLDS = {
    "uneven": world_of(uneven_labels()),
    "one row a cell": world_of(full_grid((6, 3, 4, 3, 5))[::-1]),
    # NumPy draws from more than 10,000 cells in another way.
    "large": world_of(full_grid((11, 10, 10, 10))),
    "wide": world_of(full_grid((40, 35))),
    "tiny": world_of(full_grid((3, 3))),
}
LABELS, GRID, DESIGN = WORLDS["uneven"]
ROWS = len(LABELS)
GROUPS = np.arange(ROWS) * 5 % 23


def digest(array, dtype):
    return hashlib.sha256(np.ascontiguousarray(array, dtype).tobytes()).hexdigest()[:16]


def described(splits):
    everything = range(splits.total)
    sources = splits.sources(everything)
    names = splits.held_out
    return {
        "rule": splits.rule,
        "total": splits.total,
        "most_rows": splits.most_rows,
        "fingerprint": splits.fingerprint(),
        "first_fingerprint": splits.fingerprint(1),
        "roles": digest(splits.roles(everything), "i1"),
        "sources": None if sources is None else digest(sources, "<i8"),
        "last_held_out": None if names is None else names(splits.total - 1),
        "notices": [notice.code for notice in splits.notices],
    }


def of_rule(rule, world="uneven", **options):
    _, grid, design = WORLDS[world]
    return splitting.of_rule(rule, grid, design, **{"wanted": 12, "seed": SEED} | options)


def of_masks(masks, **options):
    return splitting.of_masks(masks, GRID, DESIGN, wanted=None, seed=SEED, **options)


def of_domains():
    domains = scattered(ROWS, 3)
    strata = strata_of(np.column_stack([domains, LABELS]), GROUPS, 5)
    folds = deal_strata(strata, 5, generator(SEED, Stream.DOMAIN_FOLDS))[GROUPS]
    return splitting.of_domains(domains, folds, 5, range(1, 3))


def controls(groups):
    return splitting.controls(of_rule("size:20", groups=groups), 15, groups=groups, seed=SEED)


def shuffled(groups):
    units = np.arange(ROWS) if groups is None else groups
    first = of_rule("size:12", groups=groups).first(3)
    return splitting.shuffled(first, units, permutations=4, seed=SEED)


RULES = [
    "fraction:0.2",
    "leave-out:1",
    "majority",
    "covering:7",
    "covering:12",
    "identifying:10",
    "identifying:16",
    "designed:25",
    "cross",
    "diagonal:2,a,b",
    "checkerboard:a,b",
    "interpolation:a",
    "extrapolation:a,b",
    "holdout:a=1,c=2",
    "pairs",
    "folds:5",
]
CASES = {rule: lambda rule=rule: of_rule(rule) for rule in RULES} | {
    "auto": lambda: of_rule("auto:cells"),
    "all pairs": lambda: of_rule("pairs", wanted=None),
    "many supports": lambda: of_rule("size:12", wanted=1100),
    "a huge seed": lambda: of_rule("size:12", seed=2**40 + 1),
    "one row a cell": lambda: of_rule("fraction:0.03", "one row a cell", wanted=60),
    "designed, one row a cell": lambda: of_rule("designed:60", "one row a cell", wanted=2),
    "large": lambda: of_rule("fraction:0.1", "large", wanted=3),
    "wide": lambda: of_rule("size:200", "wide"),
    "wide, identifying": lambda: of_rule("identifying:80", "wide", wanted=3),
    "repeats": lambda: of_rule("size:2", "tiny", wanted=100),
    "repeats of unknown number": lambda: of_rule("diagonal:1,a,b", "tiny", wanted=100),
    "listed": lambda: of_rule("identifying:5", "tiny", wanted=30),
    "predicate": lambda: of_rule(lambda cell: cell["a"] != cell["b"]),
    "accept": lambda: of_rule("size:6", accept=lambda cells: cells[0]["c"] == "1"),
    "groups": lambda: of_rule("fraction:0.5", groups=GROUPS, wanted=2),
    "deals": lambda: of_rule("pairs", groups=GROUPS, deals=3),
    "folds of groups": lambda: of_rule("folds:3", groups=GROUPS, units=GROUPS),
    "masks": lambda: of_masks(scattered(ROWS, 5) > np.array([[1], [2], [1]])),
    "masks of cells": lambda: of_masks(LABELS.T > 0, groups=GROUPS, deals=2),
    "column": lambda: splitting.of_column(GROUPS < 3, GROUPS > 8, GRID, DESIGN),
    "domains": of_domains,
    "controls": lambda: controls(None),
    "controls with groups": lambda: controls(GROUPS),
    "shuffles": lambda: shuffled(None),
    "shuffles of groups": lambda: shuffled(GROUPS),
    "refits": lambda: of_rule("size:2").without(LABELS[:, 0] < 3),
}
PLANS = {
    "listed": {"values": "a=6,b=3,c=4", "exclude": "a=0,1,b=2", "add": 40},
    "sampled": {"values": {f"c{i}": 3 for i in range(14)}, "exclude": "c0=0,c1=1", "add": 20},
}


@pytest.mark.parametrize("case", CASES)
def test_splits_are_those_of_the_release(case):
    assert described(CASES[case]()) == RELEASED["splits"][case]


@pytest.mark.parametrize("case", PLANS)
def test_plans_choose_the_cells_of_the_release(case):
    found = plan(**PLANS[case], seed=SEED)
    cells = digest(found.cells.to_numpy(int), "<i8")
    assert {"cells": cells, "after": list(found.after)} == RELEASED["plans"][case]
