"""Output replaces only what compjax wrote, and unfinished results are told from finished ones."""

import shutil
from functools import partial
from pathlib import Path

import pytest

import compjax
from compjax.files.ownership import COMPARISON_FILES
from compjax.results.folder import (
    check_complete,
    check_destination,
    check_replaceable,
    replace_files,
)

STORED = Path(__file__).parents[1] / "data/version-1/results"


def write(folder, contents):
    writers = {name: partial(Path.write_bytes, data=data) for name, data in contents.items()}
    replace_files(folder, writers)


@pytest.mark.parametrize("name", [*COMPARISON_FILES, "report.html", "accuracy.pdf"])
def test_a_users_file_is_never_replaced(name, tmp_path):
    (tmp_path / name).write_bytes(b"name,rows,dim,made with Matplotlib")
    with pytest.raises(compjax.InputError, match=f"would be overwritten: {name}"):
        write(tmp_path, {"other.pdf": b"new", name: b"new"})
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_bytes().endswith(b"Matplotlib")


def test_own_files_are_replaced_until_someone_edits_them(tmp_path):
    for contents in (b"first", b"second"):
        write(tmp_path, {"comparison.tex": contents})
    assert (tmp_path / "comparison.tex").read_bytes() == b"second"
    (tmp_path / "comparison.tex").write_bytes(b"second, with a caption")
    with pytest.raises(compjax.InputError, match="would be overwritten"):
        check_replaceable(tmp_path, COMPARISON_FILES)


def test_no_file_is_replaced_until_all_are_written(tmp_path):
    def full_disk(_):
        raise OSError("No space left")

    write(tmp_path, {"a.pdf": b"old", "b.pdf": b"old"})
    with pytest.raises(compjax.InputError, match="No space left"):
        replace_files(
            tmp_path, {"a.pdf": partial(Path.write_bytes, data=b"new"), "b.pdf": full_disk}
        )
    assert [path.read_bytes() for path in tmp_path.glob("*.pdf")] == [b"old", b"old"]


def test_folders_from_before_the_record_of_files_can_be_used_again(tmp_path):
    comparison = compjax.compare({"a": STORED, "b": STORED})
    comparison.save(tmp_path)
    (tmp_path / ".compjax-files").unlink()
    # This table had other columns then.
    (tmp_path / "differences.csv").write_text("name,reference,key,difference,low,high\n")
    comparison.save(tmp_path)
    for name in ("a.png", "b.png"):
        (tmp_path / name).write_bytes(b"Software: Matplotlib")
    write(tmp_path, {"a.png": b"new", "b.png": b"new"})
    assert (tmp_path / "b.png").read_bytes() == b"new"


def test_a_users_page_among_results_is_kept(tmp_path):
    check_destination(folder := shutil.copytree(STORED, tmp_path / "results"))
    (folder / "report.html").write_text("<title>My report</title>")
    with pytest.raises(compjax.InputError, match=r"overwritten: report\.html"):
        check_destination(folder)


@pytest.mark.parametrize("name", ["supports.csv", "cells.csv", "arrays.npz", "results.json"])
def test_missing_and_cut_off_files_make_results_incomplete(name, tmp_path):
    check_complete(folder := shutil.copytree(STORED, tmp_path / "results"))
    whole = (folder / name).read_bytes()
    for kept in (b"", whole[:-3], whole[: whole.rindex(b"\n", 0, -1) + 1], None):
        (folder / name).unlink() if kept is None else (folder / name).write_bytes(kept)
        with pytest.raises(compjax.InputError, match=name):
            check_complete(folder)
