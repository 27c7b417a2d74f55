"""Many finished analyses behind one path: a sweep's folder, or a pattern of results folders."""

from pathlib import Path

from compjax.campaign import roster
from compjax.campaign.patterns import expand, is_pattern
from compjax.files.ownership import foreign_files
from compjax.files.spreadsheet import read_csv
from compjax.inputs.formats.reading import reading
from compjax.messages import InputError
from compjax.results import Results
from compjax.results.folder import load_results
from compjax.settings import completed

TOO_FEW = (
    "A comparison takes at least two analyses: their folders, a pattern such as "
    "'results/{model}/{dataset}', or the folder of a sweep."
)
_TABLE = "comparison.csv"


def stored_analyses(path: Path) -> tuple[roster.Roster, list[Results]]:
    if (path / "jobs").is_dir():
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
    return roster.of_captures(names, [match.captures for match in matches]), results


def _of_sweep(folder: Path) -> tuple[roster.Roster, list[Results]]:
    """Its table lists the jobs: name, file, the captures, rule and other settings, and folder."""
    # A spreadsheet may have turned the captures into dates or numbers.
    if not (folder / _TABLE).is_file() or foreign_files(folder, [_TABLE]):
        raise InputError(
            f"{folder / _TABLE} is missing, or not as the sweep wrote it. Move any such file, and "
            "run the sweep again, which skips its finished jobs."
        )
    with reading(folder / _TABLE, "the table of a sweep"):
        table = read_csv(folder / _TABLE, lambda *_: True)
        columns = list(map(str, table))
        first, last = columns.index("rule"), columns.index("folder")
    results = [load_results(folder / place, whole=False) for place in table["folder"]]
    rows = table.to_dict("records")
    captures = [{name: row[name] for name in columns[2:first] if row[name]} for row in rows]
    settings = [
        {"file": row["file"]}
        | {key: completed(own.get("settings"))[key] for key in columns[first:last]}
        for row, own in zip(rows, results, strict=True)
    ]
    names, places = table["name"].tolist(), table["folder"].tolist()
    return roster.of_jobs(names, captures, settings, places), results
