import numpy as np
import pandas as pd
import pytest
from scipy import stats

from compjax.concepts import determined, full_grid
from experiments import intervention
from experiments.intervention import SCORED, TRAINED, VALIDATION

GEOMETRY = dict.fromkeys(intervention.GEOMETRY, 0.0)


@pytest.mark.parametrize("sizes", intervention.TASKS.values())
def test_half_of_the_combinations_train_and_determine_the_rest(sizes):
    splits = [intervention.split(sizes, seed) for seed in range(6)]
    assert len(np.unique(splits, axis=0)) == 6
    for parts in splits:
        trained = (parts == TRAINED).reshape(sizes)
        assert {*trained.sum(axis=0), *trained.sum(axis=1)} == {sizes[0] // 2}
        assert determined(full_grid(sizes), parts == TRAINED).all()
        assert 0 < np.sum(parts == VALIDATION) < np.sum(parts == SCORED)


def test_the_scored_combinations_play_no_part_in_choosing_a_weight():
    runs = [
        {"accuracy": np.array([accuracy])} | GEOMETRY
        for accuracy in ([1.0, 0.4, 0.9], [0.8, 0.5, 0.1])
    ]
    figures = intervention.figures_of([runs], np.array([[TRAINED, VALIDATION, SCORED]]), 0)
    assert (figures["seen"], figures["unseen"]) == (0.8, 0.1)


def test_the_table_has_paired_intervals_of_the_stored_runs(tmp_path, monkeypatch):
    def planted(run):
        luck = np.random.default_rng(run.seed).random() / 2
        gain = 0.1 + run.seed / 100 if run.orthogonality == 1 else 0
        cells = np.prod(intervention.TASKS[run.task])
        return {"accuracy": np.full((2, cells), luck + gain)} | GEOMETRY

    monkeypatch.setattr(intervention, "train", planted)
    intervention.main(out=tmp_path, seeds=6)
    table = pd.read_csv(tmp_path / "intervention.csv")
    gains = table.query("weight == 'chosen' and figure == 'gain'").set_index("penalty")
    low, high = stats.ttest_1samp(0.1 + np.arange(6) / 100, 0).confidence_interval()
    columns = ["estimate", "low", "high"]
    assert np.allclose(gains.loc["orthogonality", columns], [0.125, low, high], atol=1e-4)
    assert np.all(gains.loc["additivity", columns] == 0)
