"""Today's results against those that release 3ca219a stored for the same input and options.

tests/data/released/cases.json has the options of each case. Never remake the stored results.
The defaults of that release are spelt out, and figures whose method has changed are named below.

Numbers must agree to rounding, unless they rest on a fit that stopped at a loose tolerance. Most
cases run in float64 to a tolerance of 1e-9, so all of their numbers agree to rounding. The others
run as users do. Each version's posteriors then lie within TOLERANCE of the optimum, and so:

- The gap between two posteriors differs by at most 4 x TOLERANCE, and only a prediction with a
  smaller gap can change. Gaps spread from 0 to 1, so that is also about the share of such ties. A
  share may move by this much, and by one held-out row of a support. Together they are its `slack`.
- A single row, cell or support may move by more, so arrays and columns are held to that on average.
- A bound or a term of an interval moves with the figure and with its spread: by twice the slack.
- Where p(1 - p) is 0.05, a logit is known to 20 x TOLERANCE. So two versions' weights may differ by
  40 x TOLERANCE of their size, and cosines and R² values of their directions by a quarter of that.
- Which cell or support is the worst may change, but not how bad the worst ones are.

Fits by Adam claim no optimum. They take the same steps up to rounding, and get the same slack.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import compjax
from tests.released import as_released

RELEASED = Path(__file__).parent / "data/released"
CASES = json.loads((RELEASED / "cases.json").read_text("utf-8"))
QUICK_CASES = ("continuous", "folds")
FILE_OPTIONS = ("embeddings", "labels", "supports_from")

TOLERANCE = 1e-3
RELATIVE_ROUNDING = 1e-4
ABSOLUTE_ROUNDING = 1e-5


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# These say how and where the work was done, and not what it found.
NOT_RESULTS = any_of(
    r"^(data\.source|warnings)",
    r"^settings\.(versions|devices|processes|supports_from|unread)",
    r"^settings\.(earlier_defaults|used_l2|used_weight)",
    r"^readouts\.(mean_steps|max_steps|chunk_size)$",
    r"^divisibility\.(by_rank|sampled_supports|sampled_cells|programmes)$",
    r"^supports\.csv:(steps|error|tied_rows)$",
    r"^arrays:row_parts\.",
)
# Whether these are given depends on the solver's own estimate of its error, or on the machine.
NOT_RESULT_WARNINGS = ("tied_predictions", "over_budget")
# Composition draws other supports than it did. Its chance follows from the labels alone.
BY_METHOD_OF_COMPOSITION = any_of(r"(^|\.)composition(?!\.chance$)")
# The interval of the worst of many now allows for that choice. These bounds are not touched by it.
UNCHANGED_BOUNDS = {
    "intervals.factorization.r2_worst_pair": slice(0, 1),
    "intervals.split.worst_group_accuracy": slice(0, 0),
}
FROM_PREDICTIONS = any_of(
    r"(^|[.:])(transfer|stability|composition|null|across|divisibility)\.",
    r"\.csv:.*(accuracy|auroc|disagreement|js_divergence)",
    r"^arrays:(pair_accuracy|null_accuracies|row_hits|row_disagreement|row_mistaken_for)$",
)
FROM_WEIGHTS = any_of(
    r"factorization\.r2_projected(?!_ceiling)",
    r"(stability|across)\..*cosine$",
    r"^arrays:(weights|biases)$",
)
# These stand among fitted figures, and follow from the labels and the supports alone.
FROM_LABELS = any_of(
    r"baselines\.(transfer|divisibility)",
    r"baseline_",
    r"(_share|chance|parallelism|train_rows|supports|permutations)$",
    r"^arrays:terms\.(holds|total)\.",
)
WHICH_IS_WORST = any_of(r"worst_support$", r"worst_(cells|pairs|combinations)\.(?!accuracy$)")


@cache
def rerun(case: str) -> compjax.Analysis:
    if case == "demo":
        return compjax.analyze(**as_released(compjax.demo_path()))
    options = dict(CASES[case])
    for name in options.keys() & FILE_OPTIONS:
        options[name] = RELEASED / options[name]
    return compjax.analyze(**as_released(**options))


def leaves(entry: object, key: str) -> Iterator[tuple[str, object]]:
    """Each entry of a summary by its dotted key. A ranking is read as one list for each field."""
    is_records = isinstance(entry, list) and bool(entry) and isinstance(entry[0], dict)
    if isinstance(entry, dict):
        for name, part in entry.items():
            yield from leaves(part, f"{key}.{name}".lstrip("."))
    elif is_records and key.startswith("transfer.worst_"):
        for name in entry[0]:
            yield f"{key}.{name}", [record[name] for record in entry]
    elif is_records:
        for place, record in enumerate(entry):
            yield from leaves(record, f"{key}.{place}")
    else:
        yield key, entry


def contents(analysis: compjax.Analysis) -> dict[str, object]:
    """Every result of an analysis: its summary, the columns of its tables, and its arrays."""
    summary = analysis.to_dict()
    summary["settings"] |= summary["settings"]["earlier_defaults"]
    found = dict(leaves(summary, ""))
    for key, bounds in UNCHANGED_BOUNDS.items():
        if found.get(key) is not None:
            found[key] = found[key][bounds]
    found |= {f"arrays:{name}": array for name, array in analysis.arrays.items()}
    if "readouts.supports" in found:
        for name, table in (("supports", analysis.supports), ("cells", analysis.cells)):
            found |= {f"{name}.csv:{column}": table[column].tolist() for column in table}
    return {key: value for key, value in found.items() if not NOT_RESULTS.search(key)}


def as_numbers(value: object) -> np.ndarray | None:
    """As floats, with NaN for what is undefined. None for text and for records."""
    array = np.asarray(value)
    if array.dtype.kind in "biuf" or all(isinstance(v, float | None) for v in array.flat):
        return array.astype(float)
    return None


def beyond_rounding(key: str, then: np.ndarray, now: np.ndarray) -> str | None:
    # The terms in an array are rounded at the size of the largest, however small they all are.
    floor = ABSOLUTE_ROUNDING
    if key.startswith("arrays:"):
        floor = RELATIVE_ROUNDING * np.abs(then).max(initial=0) + 1e-9
    distance = np.abs(now - then)
    wrong = distance > floor + RELATIVE_ROUNDING * np.abs(then)
    if not wrong.any():
        return None
    return f"{wrong.sum()} of {wrong.size} differ by more than rounding, up to {distance.max():.3g}"


def beyond_slack(
    key: str, then: np.ndarray, now: np.ndarray, slack: float, times_held_out: float
) -> str | None:
    distance = np.abs(now - then)
    allowed = slack
    if key in ("arrays:weights", "arrays:biases"):
        allowed = 40 * TOLERANCE * np.abs(then).mean()
    elif FROM_WEIGHTS.search(key):
        allowed = max(slack, 10 * TOLERANCE)
    elif key == "arrays:row_hits":
        allowed = slack * times_held_out
    elif key == "arrays:row_mistaken_for":
        # These are codes, and a tie on any of several supports can change one.
        distance = distance > 0
        allowed = 5 * slack
    if "intervals." in key or "terms." in key:
        allowed *= 2
    if key.startswith("arrays:terms.") and key.endswith(".rows"):
        # Each row's part of the figure, which is summed over rows, and then the row's weight.
        parts, weights = distance
        distance = np.array(max(parts.sum(), weights.sum() / then[1].sum()))
    if distance.mean() <= allowed:
        return None
    return f"differs by {distance.mean():.3g}, and {allowed:.3g} is allowed"


def differences(then: compjax.Analysis, now: compjax.Analysis) -> list[str]:
    """A line for each stored result that is now missing or different. New results are welcome."""
    stored, found = contents(then), contents(now)
    if stored.get("composition.method") != found.get("composition.method"):
        stored = {key: stored[key] for key in stored if not BY_METHOD_OF_COMPOSITION.search(key)}
    is_loose = "readouts.supports" in stored and then["settings.precision"] == "float32"
    # The migration says why it has no figure here. Today's version computes it.
    never_measured = {w["key"] for w in then["warnings"] if "did not measure" in w["message"]}

    def difference(key: str) -> str | None:
        if key not in found:
            return "is missing"
        old, new = as_numbers(stored[key]), as_numbers(found[key])
        if old is None or new is None:
            same = np.array_equal(stored[key], found[key])
            return None if same else "differs"
        if old.shape != new.shape:
            return f"had shape {old.shape}, and has {new.shape}"
        finite = np.isfinite(old)
        if not np.array_equal(old[~finite], new[~finite], equal_nan=True):
            return "is now defined where it was not"
        if not np.isfinite(new[finite]).all():
            return "is now undefined where it was not"
        old, new = np.where(finite, old, 0), np.where(finite, new, 0)
        fitted = FROM_PREDICTIONS.search(key) or FROM_WEIGHTS.search(key)
        if is_loose and fitted and old.size and not FROM_LABELS.search(key):
            slack = 4 * TOLERANCE + 1 / min(stored["supports.csv:held_out_rows"])
            return beyond_slack(key, old, new, slack, stored["arrays:row_times_held_out"].mean())
        return beyond_rounding(key, old, new)

    lines = []
    for key, value in stored.items():
        # The release recorded every option, also those that played no part.
        is_unread_option = key.removeprefix("settings.") in now["settings.unread"]
        if is_unread_option or key in never_measured or (is_loose and WHICH_IS_WORST.search(key)):
            continue
        problem = difference(key)
        if problem:
            shown = f" ({value!r} -> {found.get(key)!r})" if np.size(value) <= 2 else ""
            lines.append(f"{key} {problem}{shown}")

    def warnings(analysis: compjax.Analysis) -> set[tuple[str, str]]:
        return {
            (warning["code"], str(warning["key"]))
            for warning in analysis["warnings"]
            if warning["code"] not in NOT_RESULT_WARNINGS and warning["key"] not in never_measured
        }

    lines += [f"the warning {w} is gone" for w in sorted(warnings(then) - warnings(now))]
    lines += [f"the warning {w} is new" for w in sorted(warnings(now) - warnings(then))]
    return lines


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=() if case in QUICK_CASES else pytest.mark.slow)
        for case in (*CASES, "demo")
    ],
)
def test_the_released_numbers_hold(case):
    lines = differences(compjax.load(RELEASED / case), rerun(case))
    if lines:
        pytest.fail(f"{len(lines)} results differ:\n" + "\n".join(lines), pytrace=False)


@pytest.mark.slow
def test_projected_r2_is_the_same_beside_the_papers_readout():
    usual = compjax.load(RELEASED / "grid")
    for key in ("factorization.r2_projected", "zero_shot.r2_projected"):
        assert rerun("paper")[key] == pytest.approx(usual[key], abs=10 * TOLERANCE)
        assert abs(rerun("paper")[f"{key}_paper"] - usual[key]) > 0.1


def test_the_comparison_tells_other_readouts_apart():
    """These share their input and their supports, so only fitted figures can show it."""
    lines = differences(compjax.load(RELEASED / "grid"), compjax.load(RELEASED / "paper"))
    differing = {line.split()[0] for line in lines}
    assert {"transfer.accuracy", "cells.csv:accuracy", "arrays:row_hits"} <= differing
    assert not {"readouts.fingerprint", "factorization.r2", "arrays:factors"} & differing


def test_the_slack_covers_the_released_solver_against_its_own_optimum():
    lines = differences(compjax.load(RELEASED / "grid"), compjax.load(RELEASED / "precise"))
    # The twin's noise is drawn in the run's precision, so these two have other twins.
    expected = any_of(r"^settings\.", "twin_accuracy", "interaction_loss", "noise_loss")
    assert [line for line in lines if not expected.search(line)] == []
