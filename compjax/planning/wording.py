"""A plan as text for a terminal."""

from collections.abc import Iterator

import pandas as pd
from rich import box
from rich.table import Table

from compjax.concepts.grid import Concept
from compjax.messages import listing
from compjax.planning.coverage import Choice, Coverage
from compjax.report.words import combination, counted

SHOWN_PAIRS = 5
_SHOWN_CELLS = 5


def coverage(
    concepts: list[Concept], choice: Choice, unseen: pd.DataFrame
) -> Iterator[str | Table]:
    """`unseen` has the first few of the pairs that no cell shows."""
    sizes = listing((f"{concept.name} ({len(concept.values):,})" for concept in concepts), 12)
    possible = "too many to count" if choice.possible is None else _large(choice.possible)
    yield f"Concepts (values): {sizes.removesuffix('.')}. Possible cells: {possible}."
    stages = {"at hand": choice.before} if choice.before.cells else {}
    stages |= {"with the plan": choice.after} if len(choice.added) else {}
    table = Table("", box=box.SIMPLE, pad_edge=False)
    for title in ("cells", "determined cells", "unseen pairs of values"):
        table.add_column(title, justify="right")
    for name, stage in stages.items():
        table.add_row(name, f"{stage.cells:,}", _determined(stage), f"{stage.unseen_pairs:,}")
    yield table
    if len(choice.added):
        yield "Collect first:"
    for cell in choice.added[:_SHOWN_CELLS]:
        yield "  " + combination({c.name: c.values[i] for c, i in zip(concepts, cell, strict=True)})
    if len(unseen):
        yield f"Unseen pairs{', the first few' if choice.after.unseen_pairs > len(unseen) else ''}:"
    for concept, value, other, its_value in unseen.itertuples(index=False):
        yield "  " + combination({concept: value, other: its_value})
    if lacking := choice.after.lacking:
        beyond = f", {choice.beyond_pool:,} from outside the pool" if choice.beyond_pool else ""
        yield f"To determine every cell takes {counted(lacking, 'more cell')}{beyond}."


def curve(points: pd.DataFrame, score: str) -> Iterator[str | Table]:
    yield f"\n{score} on the other observed cells (95% intervals over supports in brackets):"
    table = Table(box=box.SIMPLE, pad_edge=False)
    for title in ("cells", *points["choice"].unique()):
        table.add_column(title, justify="right")
    for size, rows in points.groupby("cells"):
        figures = rows[["accuracy", "low", "high"]].to_numpy()
        texts = ("{:.3f} [{:.3f}, {:.3f}]".format(*row) for row in figures)
        table.add_row(f"{size:,}", *(text.removesuffix(" [nan, nan]") for text in texts))
    yield table


def enough(points: pd.DataFrame, score: str, accuracy: float, counts: dict[str, int | None]) -> str:
    goal = f"{'an' if score == 'Accuracy' else 'a'} {score.lower()} of {accuracy:g}"
    fewest, most = points["cells"].min(), points["cells"].max()

    def amount(choice: str) -> str:
        if (count := counts[choice]) is None:
            return f"more than {most:,} {choice} cells, if any number reaches it"
        return f"{'at most' if count == fewest else 'about'} {count:,} {choice} cells"

    if not any(counts.values()):
        return f"The curves end at {counted(most, 'cell')}, below {goal}."
    return f"{goal.capitalize()} takes {amount('chosen')}, or {amount('random')}."


def _determined(stage: Coverage) -> str:
    # Rounding must not pass off nearly all as all.
    share = f"{min(stage.determined_share, 0.999 if stage.lacking else 1):.1%}"
    if stage.determined is not None:
        return f"{_large(stage.determined)} ({share})"
    return f"{share} of a sample" if stage.lacking else "all"


def _large(count: int) -> str:
    return f"{count:,}" if count < 10**15 else f"over 1e{len(str(count)) - 1}"
