"""Results as text for a terminal."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from compjax.messages import listing
from compjax.report import composition
from compjax.report.findings import findings
from compjax.report.headlines import headlines
from compjax.report.words import (
    MOST_IN_A_COMBINATION,
    combination,
    leading_accuracy,
    number,
    penalty,
)
from compjax.results import UNDEFINED, Results

_MOST_PAIRS = 21
_MOST_COMBINATIONS = 3
# The figures of these sections have a table or sentences of their own.
_SHOWN_APART = ("split", "composition", "transfer", "stability")


class _Column(NamedTuple):
    title: str
    key: str
    below: tuple[str, ...] = ()
    """Where the key lies, within the results or within a concept's."""


def printable(text: str) -> str:
    """Escape what is not printable: a label must not move the cursor or recolour the terminal."""
    return "".join(
        letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text
    )


def understood(data: Mapping[str, Any]) -> str:
    """Say what was read, for the user to check before the work starts."""
    lines = [f"Read {data['rows']:,} rows of width {data['dim']:,} from {data['source']}."]
    if data["concepts"]:
        lines += _grid_lines(data)
    if data["domains"]:
        lines.append(f"Domains: {listing(data['domains'])}.")
    if data["continuous"]:
        lines.append(f"Continuous factors: {listing(data['continuous'], 40)}.")
    if data["groups"]:
        lines.append(f"Groups: {data['groups']:,}, each on one side of every split.")
    # Results from before copies were looked for have no count. Merged ones have a warning.
    if data.get("copies") and not data["copies_merged"]:
        lines.append(
            f"Equal rows with equal labels: {data['copies']:,}. They may fall on both sides of a "
            "split, as they do under --copies ignore and where no cell has any spread."
        )
    for reason in dict.fromkeys(data["left_out"].values()):
        names = (repr(name) for name, why in data["left_out"].items() if why == reason)
        lines.append(f"Left out {listing(names)}: {reason}.")
    for option, rows in data["dropped_rows"].items():
        lines.append(f"Rows dropped by --{option.replace('_', '-')}: {rows:,}.")
    return "\n".join(lines)


def _grid_lines(data: Mapping[str, Any]) -> Iterator[str]:
    sizes = (f"{concept['name']} ({len(concept['values'])})" for concept in data["concepts"])
    yield f"Concepts (values): {', '.join(sizes)}."
    fewest, most = data["rows_per_cell"]["min"], data["rows_per_cell"]["max"]
    each = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    count = data["possible_cells"]
    possible = f"{count:,}" if count < 10**15 else f"about 1e{len(str(count)) - 1}"
    yield f"Cells observed: {data['cells']:,} of {possible}; rows in each: {each}."
    if data["other_concepts"]:
        names = listing(concept["name"] for concept in data["other_concepts"])
        yield f"Not fitted, but part of the cells: {names}."


def summary(results: Results, width: int = 100) -> str:
    """What the command prints at the end, in lines of at most this width."""
    parts: list[str | Table] = [f"{text}\n" for text in _sentences(results, "split")]
    parts += _composition_parts(results)
    parts += _readout_parts(results)
    parts += [f"\n{text}" for text in _sentences(results, "null", "across")]
    parts += _diagnostic_parts(results)
    codes = dict.fromkeys(warning["code"] for warning in results.summary["warnings"])
    codes.pop(UNDEFINED, None)
    if codes:
        parts.append(f"\nMind the warnings: {', '.join(codes)}.")
    return as_text(parts, width).lstrip("\n")


def as_text(parts: Iterable[str | Table], width: int) -> str:
    """Lay out paragraphs and tables, with no colours and no markup."""
    text = io.StringIO()
    console = Console(
        file=text,
        width=width,
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,
        color_system=None,
    )
    for part in parts:
        console.print(Text(printable(part)) if isinstance(part, str) else part)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _sentences(results: Results, *sections: str) -> list[str]:
    """The text of each finding of these sections."""
    return [finding.text for finding in findings(results) if finding.key.startswith(sections)]


def _composition_parts(results: Results) -> Iterator[str | Table]:
    if results.get("composition.unseen_accuracy") is None:
        return
    yield "Do readouts work on combinations that they never saw? (95% intervals in brackets)"
    for text in _sentences(results, "composition"):
        yield f"\n{text}"
    pairs = composition.ranked_pairs(results)
    table = Table(box=box.SIMPLE, collapse_padding=True, pad_edge=False)
    table.add_column("pair", overflow="fold")
    for title in composition.COLUMNS:
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("verdict")
    for pair in pairs[:_MOST_PAIRS]:
        figures = (number(pair[key]) for key in composition.COLUMNS.values())
        table.add_row(Text(printable(", ".join(pair["concepts"]))), *figures, pair["verdict"])
    yield table
    if len(pairs) > _MOST_PAIRS:
        yield f"results.json has the other {len(pairs) - _MOST_PAIRS:,} pairs.\n"


def _readout_parts(results: Results) -> Iterator[str | Table]:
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
        f"Accuracy on held-out rows: {figure('transfer.accuracy')} (guessing "
        f"{figure('transfer.accuracy', 'baselines')}); spread over supports "
        f"{figure('transfer.accuracy_std')}, worst {figure('transfer.worst_accuracy')}."
    )
    yield (
        f"All concepts right: {figure('transfer.joint_accuracy')}. On training rows, accuracy is "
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


def _diagnostic_parts(results: Results) -> Iterator[str | Table]:
    table = Table(box=box.SIMPLE, pad_edge=False)
    for title in ("diagnostic", "value", "95% interval", "baseline"):
        table.add_column(title, justify="right" if title == "value" else "left")
    for figure in headlines(results):
        if figure.key.startswith(_SHOWN_APART):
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
