import json

import numpy as np
import pandas as pd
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


def test_one_lucky_seed_does_not_end_the_search():
    assert searched(lambda d: [0.5 + (d > 2) / 2, 0.5 + (d > 4) / 2, 0.5], 3) == [2, 3, 4, 5]


def test_rates_are_counted_and_the_rest_is_marked(tmp_path, monkeypatch, capsys):
    def train(setting, dim):
        # One more seed of four succeeds with each dimension beyond the first.
        rng = np.random.default_rng(dim)
        return {
            "accuracy": np.where(np.arange(4) < dim - 1, 1.0, 0.5),
            "embeddings": rng.normal(size=(4, len(setting.cells), dim)),
            "weights": rng.normal(size=(4, sum(setting.sizes), dim)),
        }

    monkeypatch.setattr(from_scratch, "train", train)
    from_scratch.main(out=tmp_path, concepts=10, values=[3, 6], seeds=4, most_cells=27)
    text = capsys.readouterr().out
    assert text.startswith("16 of the 280 published entries were run.")
    assert "| BCE spherical | 6 | 2: 1/4, **3: 2/4** (3) | not run (4) | not run (6) |" in text
    table = pd.read_csv(tmp_path / "from-scratch.csv").set_index(["recipe", "n", "k"]).sort_index()
    assert table.index.nunique() == 280
    assert np.sum(table["seeds"] == 0) == table["reach 99%"].isna().sum() == 264
    # The search ends at d = 3, and the published d = 5 is tried as well.
    tried = table.loc["BCE spherical", 3, 3]
    assert tried[["dim", "reach 99%"]].to_numpy().tolist() == [[1, 0], [2, 1], [3, 2], [5, 4]]


def test_the_table_is_measured_and_then_resumed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(from_scratch, "RECIPES", {"CE Euclidean": ("ce", False)})
    from_scratch.main(out=tmp_path, quick=True)
    table = capsys.readouterr().out
    assert "| CE Euclidean | 3 | **1: 3/3** (2) | **2: 3/3** (3) | not run (3) |" in table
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
    with pytest.raises(typer.BadParameter, match="Raise --most-cells"):
        from_scratch.main(out=tmp_path / "new", values=[6], most_cells=5)
    assert not (tmp_path / "new").exists()
