"""Text for a terminal: how it is laid out, and what was read."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from compjax.messages import listing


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
        lines.append(f"Continuous labels: {listing(data['continuous'], 40)}.")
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
