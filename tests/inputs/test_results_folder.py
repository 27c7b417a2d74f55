import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import compjax
from tests.references import toy

EMBEDDINGS, COLUMNS = toy()
ODD_NAMES = np.array(["=1+1", "<script>alert(1)</script>", "NA", "$색$"])


def analyze(seed=0, **options):
    labels = COLUMNS | {"color": ODD_NAMES[COLUMNS["color"]]}
    labels["@size"] = labels.pop("size")
    options = {"supports": 5, "controls": 2, "only": "readouts", "report": False} | options
    return compjax.analyze(EMBEDDINGS, labels, missing="", seed=seed, **options)


def assert_same(left, right):
    assert left.to_dict() == right.to_dict()
    pd.testing.assert_frame_equal(left.supports, right.supports, check_dtype=False)
    pd.testing.assert_frame_equal(left.cells, right.cells, check_dtype=False)
    np.testing.assert_equal(left.arrays, right.arrays)


def test_results_come_back_whole(tmp_path):
    analysis = analyze(keep_weights=True, out=tmp_path)
    loaded = compjax.load(tmp_path)
    assert_same(loaded, analysis)
    assert np.array_equal(loaded.support(3), analysis.support(3))
    np.testing.assert_equal(loaded.weights(3).weights, analysis.weights(3).weights)


def test_weights_that_were_not_kept_say_how_to_get_them(tmp_path):
    with pytest.raises(compjax.InputError, match="keep_weights"):
        compjax.load(analyze().save(tmp_path)).weights(0)


def test_no_cell_of_a_csv_file_is_a_formula(tmp_path):
    analyze(out=tmp_path)
    with (tmp_path / "cells.csv").open(encoding="utf-8") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=1+1", "'@size", "$색$"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_a_save_that_dies_at_any_step_leaves_the_old_results_or_the_new(tmp_path, monkeypatch):
    old, new, seeds = analyze(0), analyze(1), set()
    for last_step in range(8):
        folder = old.save(tmp_path / str(last_step), report=False)
        (folder / "notes.txt").write_text("mine")
        steps = iter(range(last_step))

        def mortal(operation, steps=steps):
            def step(*arguments, **options):
                if next(steps, None) is None:
                    raise KeyboardInterrupt
                return operation(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir"):
                patch.setattr(Path, name, mortal(getattr(Path, name)))
            try:
                new.save(folder, report=False)
            except KeyboardInterrupt:
                seeds.add(compjax.load(folder)["settings.seed"])
        loaded = compjax.load(folder)
        assert_same(loaded, new if loaded["settings.seed"] else old)
        assert_same(compjax.load(old.save(folder, report=False)), old)
        assert (folder / "notes.txt").read_text() == "mine"
    assert seeds == {0, 1}


def test_bad_destinations_are_refused_before_the_input_is_read(tmp_path):
    (tmp_path / "cells.csv").write_text("mine")
    for out, message in [(tmp_path, "would be overwritten"), (tmp_path / "cells.csv/x", "folder")]:
        with pytest.raises(compjax.InputError, match=message):
            compjax.analyze("missing.npz", out=out)
    assert (tmp_path / "cells.csv").read_text() == "mine"


def test_newer_and_damaged_results_say_so(tmp_path):
    summary = analyze(out=tmp_path).to_dict()
    lines = (tmp_path / "supports.csv").read_text().splitlines()
    (tmp_path / "supports.csv").write_text("\n".join(lines[:-2]))
    with pytest.raises(compjax.InputError, match=r"supports\.csv is cut off"):
        compjax.load(tmp_path)
    (tmp_path / "results.json").write_text(json.dumps(summary | {"format_version": 99}))
    with pytest.raises(compjax.InputError, match=r"format version 99.*Upgrade"):
        compjax.load(tmp_path)
