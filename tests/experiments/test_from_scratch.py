import json

import numpy as np
import pytest
import typer

from experiments import from_scratch


def searched(accuracy, start, largest=9):
    return list(from_scratch.search(lambda d: {"accuracy": np.array(accuracy(d))}, start, largest))


def test_the_search_brackets_both_targets():
    assert searched(lambda d: [0.5, {2: 0.98, 3: 0.99}.get(d, 1)], 5) == [2, 3, 4, 5]
    assert searched(lambda d: [min(1, 0.96 + d / 200)], 5) == [5, 6, 7, 8]
    assert searched(lambda d: [1], 2) == [1, 2]
    assert searched(lambda d: [0.5], 7) == [7, 8, 9]


def test_the_table_is_measured_and_then_resumed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(from_scratch, "RECIPES", {"CE Euclidean": ("ce", False)})
    from_scratch.main(out=tmp_path, quick=True)
    table = capsys.readouterr().out
    assert "| CE Euclidean | 3 | 1 / 1 (2) | 2 / 2 (3) |" in table
    one, two = json.loads((tmp_path / "from-scratch.json").read_text())["rows"]
    assert one["100%"]["r2"] == pytest.approx(1)
    assert one["100%"]["cosine_across"] is None
    assert max(two["accuracy"]["1"]) < 0.99
    assert 0 < two["100%"]["r2"] < 1
    assert (tmp_path / "from-scratch.png").exists()

    monkeypatch.setattr(from_scratch, "train", lambda *_: pytest.fail("trained twice"))
    from_scratch.main(out=tmp_path, quick=True)
    assert capsys.readouterr().out == table


def test_a_huge_grid_is_refused_before_any_work(tmp_path):
    with pytest.raises(typer.BadParameter, match="Lower --concepts"):
        from_scratch.main(out=tmp_path / "new", concepts=9)
    assert not (tmp_path / "new").exists()
