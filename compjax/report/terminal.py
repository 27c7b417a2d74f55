"""Results as text for a terminal."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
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


def printable(text: str) -> str:
    """A label must not move the cursor or recolour the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def understood(data: dict[str, Any]) -> str:
    """What was read, for the user to check before the work starts."""
    concepts = ", ".join(f"{c['name']} ({len(c['values'])})" for c in data["concepts"])
    fewest, most = data["rows_per_cell"]["min"], data["rows_per_cell"]["max"]
    each = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    count = data["possible_cells"]
    possible = f"{count:,}" if count < 10**15 else f"about 1e{len(str(count)) - 1}"
    lines = [f"Read {data['rows']:,} rows of width {data['dim']:,} from {data['source']}."]
    if data["concepts"]:
        lines.append(f"Concepts (values): {concepts}.")
        lines.append(f"Cells observed: {data['cells']:,} of {possible}; rows in each: {each}.")
    if others := data.get("other_concepts"):
        lines.append(f"Not fitted, but part of the cells: {listing(c['name'] for c in others)}.")
    if data["domains"]:
        lines.append(f"Domains: {listing(data['domains'])}.")
    if data["continuous"]:
        lines.append(f"Continuous factors: {listing(data['continuous'], 40)}.")
    if data["groups"]:
        lines.append(f"Groups: {data['groups']:,}, each on one side of every split.")
    for reason in dict.fromkeys(data["left_out"].values()):
        names = (repr(name) for name, why in data["left_out"].items() if why == reason)
        lines.append(f"Left out {listing(names)}: {reason}.")
    lines += [
        f"Rows dropped by --{option.replace('_', '-')}: {rows:,}."
        for option, rows in data["dropped_rows"].items()
    ]
    return "\n".join(lines)


def summary(results: Results, width: int = 100) -> str:
    parts = [*_answers(results, "split"), *_composition_parts(results), *_readout_parts(results)]
    parts += [*_answers(results, "null", "across"), *_diagnostic_parts(results)]
    codes = [w["code"] for w in results.summary["warnings"] if w["code"] != UNDEFINED]
    if codes:
        parts.append(f"\nMind the warnings: {', '.join(dict.fromkeys(codes))}.")
    return as_text(parts, width).lstrip("\n")


def as_text(parts: Iterable[str | Table], width: int) -> str:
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


@contextmanager
def progress_bar(
    total: int, *, shown: bool | None, title: str = "Supports and controls"
) -> Iterator[Callable[[int], None]]:
    """On standard error. By default only where someone watches: a terminal or a notebook."""
    console = Console(stderr=True)
    if shown is None:
        shown = console.is_jupyter or sys.stderr.isatty()
    columns = (
        title,
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(
        *columns, console=console, disable=not shown, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done: bar.advance(task, done)


def _answers(results: Results, *sections: str) -> Iterator[str]:
    for finding in findings(results):
        if finding.key.startswith(sections):
            yield f"{finding.text}\n" if "split" in sections else f"\n{finding.text}"


def _composition_parts(results: Results) -> Iterator[str | Table]:
    if results.get("composition.unseen_accuracy") is None:
        return
    yield "Do readouts work on combinations that they never saw? (95% intervals in brackets)"
    yield from _answers(results, "composition")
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
    if results.get("readouts") is None:
        return
    readouts = results.get("readouts")
    name = results.get("settings.recipe")
    ending = (
        "" if readouts["converged"] is None else f", of which {readouts['converged']:,} converged"
    )
    setting = f" With {penalty(results)}." if name == "logistic" or "l2" in readouts else ""
    yield (
        f"Supports: {readouts['supports']:,} ({readouts['rule']}). Readouts ({name}): "
        f"{readouts['fits']:,}{ending}.{setting}"
    )
    yield _concept_table(results, leading_accuracy(results))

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
    # A cell of many concepts is too long to read, and too rare to matter.
    kind = "cells" if len(results.concepts) <= MOST_IN_A_COMBINATION else "pairs"
    worst = (
        results.get("transfer.worst_combinations") or results.get(f"transfer.worst_{kind}") or []
    )
    failing = [entry for entry in worst[:3] if entry["accuracy"] < 1]
    if failing:
        yield "Worst held-out combinations (accuracy):"
    for entry in failing:
        yield f"  {entry['accuracy']:.3f}  {combination(entry.get('combination') or entry['cell'])}"


def _concept_table(results: Results, lead: str) -> Table:
    columns = {
        "held-out\n" + lead.split("_")[0]: (f"transfer.{lead}", ()),
        "\nguessing": (f"transfer.{lead}", ("baselines",)),
        "i.i.d.\ncontrol": (f"transfer.iid_{lead}", ()),
        "held-out\ndisagreement": ("stability.heldout_disagreement", ()),
        "i.i.d.\ncontrol ": ("stability.iid_heldout_disagreement", ()),
        "on all\nrows": ("stability.disagreement", ()),
        "\ncosine": ("stability.direction_cosine", ()),
    }
    columns = {title: at for title, at in columns.items() if results.get(at[0], *at[1]) is not None}
    table = Table(box=box.SIMPLE, show_footer=True, collapse_padding=True, pad_edge=False)
    table.add_column("\nconcept", footer="all", overflow="fold")
    for title, (key, prefix) in columns.items():
        table.add_column(title, number(results.get(key, *prefix)), justify="right", no_wrap=True)
    for name in results.concepts:
        figures = [
            results.get(key, "per_concept", name, *prefix) for key, prefix in columns.values()
        ]
        table.add_row(Text(printable(name)), *map(number, figures))
    return table


def _diagnostic_parts(results: Results) -> Iterator[str | Table]:
    table = Table(box=box.SIMPLE, pad_edge=False)
    for title in ("diagnostic", "value", "95% interval", "baseline"):
        table.add_column(title, justify="right" if title == "value" else "left")
    for key, name, value, interval, baseline, kind in headlines(results):
        if not key.startswith(("split", "composition", "transfer", "stability")):
            span = " to ".join(map(number, interval or ()))
            table.add_row(
                name, number(value), span, "" if baseline is None else f"{baseline:z.3f} ({kind})"
            )
    if table.rows:
        yield table
    if ranks := results.get("rank"):
        listed = listing((f"{name} {rank}" for name, rank in ranks.items()), 12)
        yield f"Ranks of the factors: {listed.removesuffix('.')}."
