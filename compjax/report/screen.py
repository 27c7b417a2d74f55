"""One analysis in a terminal: a first screen with the answer, and the rest on request."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from compjax.messages import listing
from compjax.report import composition, directions
from compjax.report.directions import Direction
from compjax.report.findings import leading_findings
from compjax.report.headlines import headlines
from compjax.report.terminal import as_text, printable
from compjax.report.words import (
    MOST_IN_A_COMBINATION,
    combination,
    in_points,
    leading_accuracy,
    number,
    penalty,
)
from compjax.results import UNDEFINED, Results

_MOST_COMBINATIONS = 3
_GAP = ""
_DASH = "A dash stands for a loss that is unknown, or whose readouts do not beat chance."
# The figures of these sections have a table or sentences of their own.
_SHOWN_ABOVE = ("split", "composition", "transfer", "stability")

Parts = Iterator[str | Table]


class _Column(NamedTuple):
    title: str
    key: str
    below: tuple[str, ...] = ()
    """Where the key lies, within the results or within a concept's."""


def summary(results: Results, width: int = 100, *, verbose: bool = False) -> str:
    """What the command prints at the end, in lines of at most this width."""
    parts = [*_answer_parts(results, verbose=verbose)]
    if verbose:
        parts += _readout_parts(results)
        parts += _diagnostic_parts(results)
    codes = dict.fromkeys(warning["code"] for warning in results.summary["warnings"])
    codes.pop(UNDEFINED, None)
    if codes:
        parts.append(f"Mind the warnings: {', '.join(codes)}.")
    return as_text(parts, width).strip("\n")


def _answer_parts(results: Results, *, verbose: bool) -> Parts:
    for finding in leading_findings(results):
        yield finding.text
        yield _GAP
        if finding.key.startswith("composition"):
            yield from _composition_parts(results, verbose=verbose)


def _composition_parts(results: Results, *, verbose: bool) -> Parts:
    tested = directions.tested(results)
    shown = tested if verbose else tested[: directions.MOST_AT_A_GLANCE]
    heading = "worst first" if len(shown) == len(tested) else f"worst {len(shown)}"
    rows = [*shown, directions.mean(results)] if len(tested) > 1 else shown
    yield _verdict_table(heading, rows)
    if any(row.loss(cause) is None for row in rows for cause in directions.measured_causes(rows)):
        yield _DASH
    yield _GAP
    advice = [
        f"{diagnosis.verdict} ({diagnosis.counts}): {diagnosis.text}"
        for diagnosis in composition.diagnoses(results)
    ]
    advice += composition.notes(results)
    if advice:
        yield from advice
        yield _GAP
    if not verbose:
        return
    screened = directions.screened(results)
    if screened:
        yield _verdict_table("screened", screened)
        yield _GAP
    yield _ladder_table([*rows, *screened])
    yield _GAP


def _verdict_table(heading: str, rows: Sequence[Direction]) -> Table:
    """Each direction's verdict and accuracy, and its error by cause."""
    causes = directions.measured_causes(rows)
    table = Table(box=None, padding=(0, 1), collapse_padding=True, pad_edge=False)
    table.add_column(f"\n{heading}", overflow="fold")
    table.add_column("\nverdict", overflow="fold")
    table.add_column("\naccuracy", justify="right", no_wrap=True)
    table.add_column("\nchance", justify="right", no_wrap=True)
    for place, cause in enumerate(causes):
        above = "" if place else "lost to"
        table.add_column(f"{above}\n{cause}", justify="right", no_wrap=True)
    for row in rows:
        chance = row.figures["chance"]
        table.add_row(
            Text(printable(row.name)),
            row.full_verdict,
            f"{row.accuracy:.1%}",
            "" if chance is None else f"{chance:.1%}",
            *(in_points(row.loss(cause)) for cause in causes),
        )
    return table


def _ladder_table(rows: Sequence[Direction]) -> Table:
    """The accuracies from which the verdicts follow."""
    ladder = directions.ladder(rows)
    columns = {title: key for title, key in ladder.items() if key.endswith("_accuracy")}
    table = Table(box=None, padding=(0, 1), collapse_padding=True, pad_edge=False)
    table.add_column("", overflow="fold")
    for title in columns:
        in_two_lines = title.replace(" ", "\n").replace("-", "-\n")
        table.add_column(in_two_lines, justify="right", overflow="fold")
    for row in rows:
        figures = (number(row.figures.get(key), "z.2f") for key in columns.values())
        table.add_row(Text(printable(row.name)), *figures)
    return table


def _readout_parts(results: Results) -> Parts:
    readouts = results.get("readouts")
    if readouts is None:
        return
    line = (
        f"Supports: {readouts['supports']:,} ({readouts['rule']}). "
        f"Readouts ({results.get('settings.readout')}): {readouts['fits']:,}"
    )
    if readouts["converged"] is not None:
        line += f", of which {readouts['converged']:,} converged"
    setting = penalty(results)
    yield f"{line}. With {setting}." if setting else f"{line}."
    yield _concept_table(results)

    def figure(key: str, *prefix: str) -> str:
        return number(results.get(key, *prefix))

    yield (
        f"Mean accuracy on held-out rows: {figure('transfer.accuracy')}; spread over supports "
        f"{figure('transfer.accuracy_std')}, worst {figure('transfer.worst_accuracy')}."
    )
    is_of_pairs = results.get("transfer.joint_concepts") == "pair"
    concepts = "Both concepts of the pair" if is_of_pairs else "All concepts"
    yield (
        f"{concepts} right: {figure('transfer.joint_accuracy')}. On training rows, accuracy is "
        f"{figure('transfer.train_accuracy')}."
    )
    if results.get("transfer.auroc") is not None:
        yield f"AUROC of the two-valued concepts: {figure('transfer.auroc')} (guessing 0.500)."
    if results.get("transfer.determined_share") < 1:
        yield (
            f"Accuracy on determined cells: {figure('transfer.determined_accuracy')}; "
            f"undetermined: {figure('transfer.undetermined_accuracy')}; with an unseen value: "
            f"{figure('transfer.unseen_value_accuracy')}."
        )
    yield (
        f"Divisibility: {figure('divisibility.fraction')} of cells have a region (random weights "
        f"{figure('divisibility.fraction', 'baselines')})."
    )
    yield from _worst_combinations(results)


def _worst_combinations(results: Results) -> Iterator[str]:
    # A cell of many concepts is too long to read, and too rare to matter.
    few_concepts = len(results.concepts) <= MOST_IN_A_COMBINATION
    observed = results.get("transfer.worst_cells" if few_concepts else "transfer.worst_pairs")
    worst = results.get("transfer.worst_combinations") or observed or []
    failing = [entry for entry in worst[:_MOST_COMBINATIONS] if entry["accuracy"] < 1]
    if failing:
        yield "Worst held-out combinations (accuracy):"
    for entry in failing:
        yield f"  {entry['accuracy']:.3f}  {combination(entry.get('combination') or entry['cell'])}"


def _concept_table(results: Results) -> Table:
    """Accuracy and stability, with a row for each concept."""
    accuracy = leading_accuracy(results)
    columns = [
        _Column(f"held-out\n{accuracy.removesuffix('_accuracy')}", f"transfer.{accuracy}"),
        _Column("\nguessing", f"transfer.{accuracy}", ("baselines",)),
        _Column("i.i.d.\ncontrol", f"transfer.iid_{accuracy}"),
        _Column("held-out\ndisagreement", "stability.heldout_disagreement"),
        _Column("i.i.d.\ncontrol ", "stability.iid_heldout_disagreement"),
        _Column("on all\nrows", "stability.disagreement"),
        _Column("\ncosine", "stability.direction_cosine"),
    ]
    columns = [column for column in columns if results.get(column.key, *column.below) is not None]
    table = Table(box=box.SIMPLE, show_footer=True, collapse_padding=True, pad_edge=False)
    table.add_column("\nconcept", footer="all", overflow="fold")
    for column in columns:
        overall = number(results.get(column.key, *column.below))
        table.add_column(column.title, footer=overall, justify="right", no_wrap=True)
    for name in results.concepts:
        figures = [
            number(results.get(column.key, "per_concept", name, *column.below))
            for column in columns
        ]
        table.add_row(Text(printable(name)), *figures)
    return table


def _diagnostic_parts(results: Results) -> Parts:
    table = Table(box=box.SIMPLE, pad_edge=False)
    for title in ("diagnostic", "value", "95% interval", "baseline"):
        table.add_column(title, justify="right" if title == "value" else "left")
    for figure in headlines(results):
        if figure.key.startswith(_SHOWN_ABOVE):
            continue
        interval = " to ".join(map(number, figure.interval or ()))
        baseline = ""
        if figure.baseline is not None:
            baseline = f"{number(figure.baseline)} ({figure.baseline_name})"
        table.add_row(figure.name, number(figure.value), interval, baseline)
    if table.rows:
        yield table
    if ranks := results.get("rank"):
        listed = listing((f"{name} {rank}" for name, rank in ranks.items()), 12)
        yield f"Ranks of the factors: {listed.removesuffix('.')}."
