"""Many finished analyses behind one path: a sweep's folder, or a pattern of results folders."""

import ast
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from compjax.campaign import roster
from compjax.campaign.patterns import expand, is_pattern
from compjax.files.atomic import replacing
from compjax.files.ownership import foreign_files
from compjax.files.spreadsheet import read_csv
from compjax.inputs.formats.reading import reading
from compjax.messages import InputError
from compjax.results import Results
from compjax.results.folder import load_results, unwritable

TOO_FEW = (
    "A comparison takes at least two analyses: their folders, a pattern such as "
    "'results/{model}/{dataset}', or the folder of a sweep."
)
JOBS = "jobs"
"""In a sweep's folder, the one that holds a results folder for each job."""
_TABLE = "comparison.csv"
_LEFT_OUT = ".compjax-left-out"


class Analyses(NamedTuple):
    roster: roster.Roster
    results: list[Results]
    """They go with the roster, row for row."""
    left_out: Sequence[str] = ()
    """A warning for each job of the sweep that has no results."""


def stored_analyses(path: Path) -> Analyses:
    """The jobs of a sweep's folder, or the results folders that a pattern matches."""
    if (path / JOBS).is_dir():
        return _of_sweep(path)
    if not is_pattern(str(path)):
        raise InputError(TOO_FEW)
    matches = [
        match
        for match in expand(str(path), Path())
        if Path(match.name).is_dir() or path.name == "results.json"
    ]
    if len(matches) < 2:
        raise InputError(f"{TOO_FEW} {path} matches {len(matches)}.")
    names = [match.name for match in matches]
    results = [load_results(Path(name), whole=False) for name in names]
    return Analyses(roster.of_captures(names, [match.captures for match in matches]), results)


def save_left_out(folder: Path, warnings: Sequence[str]) -> None:
    """Keep a sweep's warnings of jobs without results, for later comparisons of its folder."""
    try:
        if warnings:
            with replacing(folder / _LEFT_OUT) as path:
                path.write_text(json.dumps(warnings), encoding="utf-8")
        else:
            (folder / _LEFT_OUT).unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(folder, error) from None


def _of_sweep(folder: Path) -> Analyses:
    """Read the jobs that a sweep's table lists.

    Its columns are the name, the file, the captures, the settings from `rule` on, and the folder.
    """
    # A spreadsheet may have turned the captures into dates or numbers.
    if not (folder / _TABLE).is_file() or foreign_files(folder, [_TABLE]):
        raise InputError(
            f"{folder / _TABLE} is missing, or not as the sweep wrote it. Move any such file, and "
            "run the sweep again, which skips its finished jobs."
        )
    with reading(folder / _TABLE, "the table of a sweep"):
        table = read_csv(folder / _TABLE, lambda *_: True)
        columns = list(map(str, table))
        captured = columns[columns.index("file") + 1 : columns.index("rule")]
        options = columns[columns.index("rule") : columns.index("folder")]

    results = [load_results(folder / place, whole=False) for place in table["folder"]]
    captures = []
    settings = []
    for row, own in zip(table.to_dict("records"), results, strict=True):
        captures.append({name: row[name] for name in captured if row[name]})
        shown = {"file": row["file"]}
        earlier_defaults = own.get("settings.earlier_defaults")
        for column in options:
            option = "readout" if column == "recipe" else column  # As stored tables may call it.
            recorded = own.get(f"settings.{option}")
            # The table has what was asked for. Results record what was used: nothing for an unread
            # option, and an earlier default for one that was left open.
            is_as_asked = recorded is not None and option not in earlier_defaults
            shown[option] = recorded if is_as_asked else _value_of(row[column])
        settings.append(shown)
    jobs = roster.of_jobs(table["name"].tolist(), captures, settings, table["folder"].tolist())
    return Analyses(jobs, results, _read_left_out(folder))


def _value_of(cell: str) -> object:
    """The number or truth value that a cell spells, or else its text. None if it is empty."""
    if not cell:
        return None
    try:
        return ast.literal_eval(cell)
    except (ValueError, SyntaxError):
        return cell


def _read_left_out(folder: Path) -> list[str]:
    path = folder / _LEFT_OUT
    if not path.exists():
        return []
    with reading(path, "JSON"):
        return [str(warning) for warning in json.loads(path.read_bytes())]
