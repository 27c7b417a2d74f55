"""What the user has in, one `Plan` out."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from compjax.concepts.choice import MAX_CHOSEN_CELLS
from compjax.concepts.grid import Concept
from compjax.datasets.options import items, whole
from compjax.files.spreadsheet import write_csv
from compjax.inputs.dataset import read_dataset
from compjax.inputs.formats.table_files import is_label_table
from compjax.messages import InputError, check_known
from compjax.planning import wording
from compjax.planning.coverage import Choice, Coverage, choose_cells
from compjax.planning.curve import DEFAULT_SUPPORTS, RULES, enough_cells, learning_curve, score_of
from compjax.planning.entries import Entries
from compjax.planning.request import read_request
from compjax.report.terminal import as_text
from compjax.results.folder import check_replaceable, replace_files
from compjax.sections.fitting import options_of_chosen
from compjax.sections.inputs import Inputs
from compjax.settings import Settings
from compjax.sweep import cluster

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Those of an analysis that say how to read the data and to fit the curve.
OPTIONS = tuple(
    option.name
    for option in fields(Settings)
    if option.name in ("supports", "seed", "memory")
    or (option.metadata["panel"] in ("Data", "Readouts") and option.name != "keep_weights")
)
# What the curve reads, besides the options of its readout.
_CURVE_OPTIONS = frozenset({"unit_norm", "standardize", "precision", "supports"})
_MOST_SAVED_PAIRS = 1_000_000


class _Files(NamedTuple):
    """The names of a plan's files."""

    cells: str
    unseen_pairs: str
    options: str
    curve: str
    figure: str


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The result of `plan`."""

    _concepts: list[Concept]
    _choice: Choice
    curve: pd.DataFrame | None
    """Given embeddings, a row for each number of cells, random and chosen."""
    _accuracy: float | None
    options: dict[str, Any]
    """The seed, the options for data that were given, and all that the curve was fitted with.

    Its "score" says whether the curve's accuracy is the plain or the balanced one.
    """

    @property
    def cells(self) -> pd.DataFrame:
        """The cells to collect, best first, with a column for each concept."""
        columns = zip(self._concepts, self._choice.added.T, strict=True)
        return pd.DataFrame({c.name: np.array(c.values, object)[codes] for c, codes in columns})

    @property
    def before(self) -> Coverage:
        """What the cells at hand show."""
        return self._choice.before

    @property
    def after(self) -> Coverage:
        """What they show together with the new ones."""
        return self._choice.after

    @property
    def unseen_pairs(self) -> pd.DataFrame:
        """The possible pairs of values that no cell shows, even with the new ones."""
        return self._pairs(None)

    def enough(self, accuracy: float) -> dict[str, int | None]:
        """How many random cells, and how many chosen ones, reach this accuracy.

        A count is None where the learning curve ends below the accuracy.
        """
        return {choice: enough_cells(self._curve(), choice, accuracy) for choice in RULES}

    def figure(self) -> "Figure":
        """The learning curve."""
        from compjax.report.figures import planning

        return planning.learning_curve(self._curve(), self._accuracy, self._score_name())

    def summary(self, width: int = 100) -> str:
        """What the command prints."""
        parts = [*wording.coverage(self._concepts, self._choice, self._pairs(wording.SHOWN_PAIRS))]
        if self.curve is not None:
            parts += wording.curve(self.curve, self._score_name())
        if self._accuracy is not None:
            counts = self.enough(self._accuracy)
            parts.append(wording.enough(self._curve(), self._score_name(), self._accuracy, counts))
        return as_text(parts, width)

    def __repr__(self) -> str:
        return self.summary()

    def save(self, out: str | os.PathLike[str]) -> list[Path]:
        """Write the cells to a .csv file, or to plan.csv in a folder, and the rest beside it."""
        folder, files = _destination(out)
        contents: dict[str, str | Callable[[Path], object]] = {
            files.cells: partial(write_csv, self.cells),
            files.unseen_pairs: partial(write_csv, self._pairs(_MOST_SAVED_PAIRS)),
            files.options: json.dumps(self.options, indent=2) + "\n",
        }
        if self.curve is not None:
            from compjax.report import canvas

            contents[files.curve] = partial(write_csv, self.curve)
            contents[files.figure] = partial(canvas.save, self.figure())

        def write() -> None:
            _check_destination(out)
            replace_files(folder, contents)
            # An earlier plan's curve would pass for this one's.
            for name in set(files) - set(contents):
                (folder / name).unlink(missing_ok=True)

        cluster.on_primary(write)
        return [folder / name for name in contents]

    def _curve(self) -> pd.DataFrame:
        if self.curve is None:
            raise InputError("This plan has no learning curve, which needs embeddings.")
        return self.curve

    def _score_name(self) -> str:
        return str(self.options["score"]).replace("_", " ").capitalize()

    def _pairs(self, most: int | None) -> pd.DataFrame:
        """The first unseen pairs by name, or all."""
        named = np.array([(c.name, value) for c in self._concepts for value in c.values], object)
        pairs = named[self._choice.unseen[:most]]
        columns = ["concept", "value", "other_concept", "other_value"]
        return pd.DataFrame(pairs.reshape(-1, len(columns)), columns=columns)


def plan(
    data: Any = None,
    labels: Any = None,
    *,
    add: int | None = None,
    values: Entries | None = None,
    exclude: Entries | Sequence[Entries] = (),
    pool: Any = None,
    accuracy: float | None = None,
    sizes: str | Sequence[int] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Plan:
    """Choose the cells to collect next. Given embeddings, also measure how many are enough.

    Args:
        data: What you have so far: a label table, or embeddings as `analyze` takes them. A table
            counts as embeddings only with `labels`, `key`, `accuracy` or `sizes`.
        labels: The label table, if `data` does not hold it.
        add: How many cells to choose. Without it, the plan says what those at hand achieve.
        values: For each concept, its values' names or their number. They join those of the tables.
        exclude: Impossible combinations, each like {"color": "red", "shape": ["cube", "ball"]}.
        pool: A table of the only cells that may be chosen.
        accuracy: The summary says how many cells reach it.
        sizes: The numbers of cells on the learning curve.
        out: Where to `save`. It is checked before the work starts.
        progress: As in `analyze`.
        options: Those of `analyze` for data and readouts, and `supports`, `seed` and `memory`.
            One that no part of this plan would use is refused.

    >>> found = plan(values={"color": ["red", "green", "blue"], "shape": 3}, add=5)
    >>> found.cells.shape, found.after.determined, found.after.unseen_pairs
    ((5, 2), 9, 4)
    """
    check_known("option", *options, among=OPTIONS)
    settings = Settings(**options)
    count = 0 if add is None else whole(add, "add", 1, MAX_CHOSEN_CELLS)
    if accuracy is not None and not (isinstance(accuracy, Real) and 0 < accuracy <= 1):
        raise InputError(f"--accuracy must be above 0 and at most 1, not {accuracy!r}.")
    curve_sizes = _read_sizes(sizes)
    wants_curve = accuracy is not None or bool(curve_sizes)
    if data is None and wants_curve:
        raise InputError("--accuracy and --sizes need embeddings, to measure a learning curve on.")
    meant_as_embeddings = labels is not None or settings.key is not None or wants_curve
    if not meant_as_embeddings and is_label_table(data):
        labels = data
        data = None
    if data is None and labels is None and add is None:
        raise InputError("Say how many cells to choose, and of what: --add 20 --values a=6,b=3.")
    if out is not None:
        cluster.on_primary(partial(_check_destination, out, (data, labels, pool)))

    dataset = None if data is None else read_dataset(data, labels, settings)
    request = read_request(dataset or labels, values, pool, exclude, settings)
    choice = choose_cells(request, count, settings.seed)
    inputs = None if dataset is None else Inputs(dataset, settings)
    curve = None if inputs is None else learning_curve(inputs, curve_sizes, progress)
    used = _used_options(settings, inputs)
    result = Plan(request.concepts, choice, curve, accuracy, used)
    if out is not None:
        result.save(out)
    return result


def _read_sizes(sizes: str | Sequence[int] | None) -> list[int]:
    """The distinct numbers of cells on the curve, from the fewest."""
    numbers = [int(text) if text.isdecimal() else text for text in items(sizes)]
    return sorted({whole(number, "sizes", 1) for number in numbers})


def _used_options(settings: Settings, curve_inputs: Inputs | None) -> dict[str, Any]:
    """The values in force. An option that was given is used, or the plan would have refused it."""
    values = settings.to_dict() | {"supports": settings.supports or DEFAULT_SUPPORTS}
    used = settings.given() | {"seed"}
    if curve_inputs is not None:
        used |= _CURVE_OPTIONS | options_of_chosen(settings) | {"score"}
        values["score"] = score_of(curve_inputs)
        values["weight"] = curve_inputs.weight_of(settings.learner())
        if "l2" in used and not settings.tunes_l2:
            values["l2"] = curve_inputs.l2
    return {name: values[name] for name in (*OPTIONS, "score") if name in used}


def _check_destination(out: str | os.PathLike[str], inputs: Sequence[Any] = ()) -> None:
    """Refuse what would destroy an input, or a file that someone else wrote or changed."""
    folder, files = _destination(out)
    read = {Path(given).resolve() for given in inputs if isinstance(given, str | os.PathLike)}
    for name in files:
        if (folder / name).resolve() in read:
            raise InputError(f"{folder / name} is an input of this plan. Choose another --out.")
    check_replaceable(folder, files)


def _destination(out: str | os.PathLike[str]) -> tuple[Path, _Files]:
    """The folder that `out` is or lies in, and the plan's files there."""
    path = Path(out)
    if path.suffix.lower() in (".tsv", ".xlsx", ".parquet", ".json", ".txt"):
        raise InputError(f"A plan is saved as CSV, not {path.name}. Name a .csv file or a folder.")
    table = path if path.suffix.lower() == ".csv" else path / "plan.csv"
    return table.parent, _Files(
        cells=table.name,
        unseen_pairs=f"{table.stem}-unseen.csv",
        options=f"{table.stem}-options.json",
        curve=f"{table.stem}-curve.csv",
        figure=f"{table.stem}-curve.png",
    )
