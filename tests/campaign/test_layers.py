import numpy as np
import pandas as pd
import pytest

import compjax
from compjax import InputError
from compjax.metrics.selection import optimism
from compjax.metrics.uncertainty import Sampling, Terms
from compjax.study import Study
from tests import analyses
from tests.references import toy

pytestmark = pytest.mark.slow

NOISES, COLUMNS = (3.0, 0.5, 1.5), toy()[1]
STACK = np.stack([toy(noise)[0] for noise in NOISES], axis=1)
OPTIONS = analyses.QUICK | {"only": "readouts"}


def test_a_dict_an_axis_and_a_pattern_give_each_layers_own_analysis(command, tmp_path, monkeypatch):
    by_name = compjax.analyze_layers(dict(enumerate(STACK.swapaxes(0, 1))), COLUMNS, **OPTIONS)
    expected = [analyses.plain(noise)["transfer.accuracy"] for noise in NOISES]
    assert by_name.table["transfer.accuracy"].tolist() == expected
    assert by_name.table["layer"].tolist() == [0, 1, 2]
    best = by_name.best.set_index("key").loc["transfer.accuracy"]
    assert best["name"] == "layer 1"
    assert best["optimism"] == pytest.approx(0, abs=1e-3)
    band = by_name.figures()["layer"].axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert band.min() == pytest.approx(by_name.table["transfer.accuracy.low"].min())

    monkeypatch.chdir(tmp_path)
    np.savez("all.npz", embeddings=STACK, **COLUMNS)
    by_axis = compjax.analyze_layers("all.npz", layer_axis=1, out="out", **OPTIONS)
    assert by_axis.table["transfer.accuracy"].tolist() == expected

    pd.DataFrame(COLUMNS).to_csv("labels.csv", index=False)
    for layer in range(3):
        np.save(f"x-{layer}.npy", STACK[:, layer])
    monkeypatch.setattr(Study, "run", None)  # The folder holds these very layers already.
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    code, output, errors = command(
        "layers", "x-{layer}.npy", "--labels=labels.csv", "--out=out", *flags
    )
    assert code == 0, errors
    assert "The best of 3 is optimistic by about 0.000" in " ".join(output.split())


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        (STACK, {}, "with --layer-axis"),
        (STACK, {"layer_axis": 2}, "axis 2 cannot be the layers"),
        (STACK[:, 0], {"layer_axis": 0}, "axis 0 cannot be the layers"),
        (STACK, {"layer_axis": 1, "checkpoint_every": 5}, "checkpoints need a folder"),
        ({"one": STACK[:, 0]}, {}, "two layers or more"),
        ({1: STACK[:, 0], "1": STACK[:, 1]}, {}, "the same layer name"),
        ({1: STACK[:, 0], 2: STACK[:50, 1]}, {}, "layer 2: There are 50 rows"),
    ],
)
def test_bad_layers_are_refused_before_any_work(layers, options, message, monkeypatch):
    monkeypatch.setattr(Study, "run", None)
    with pytest.raises(InputError, match=message):
        compjax.analyze_layers(layers, COLUMNS, **options)


@pytest.mark.parametrize("spread", [0, 0.03, 1])
def test_optimism_is_what_the_winner_loses_on_new_rows(spread):
    rng, sampling = np.random.default_rng(0), Sampling({"units": np.arange(400)})
    truths, stated, true = spread * np.linspace(0, 2, 8), [], []
    for _ in range(60):
        noise = rng.normal(size=(8, 400)) * 0.5
        scores = truths[:, None] + noise + rng.normal(size=400)
        figures = [Terms.of_ratio(np.column_stack([row, np.ones(400)])) for row in scores]
        stated.append(optimism(sampling, figures))
        true.append(noise[scores.mean(axis=1).argmax()].mean() - noise.mean())
    assert np.mean(stated) == pytest.approx(np.mean(true), abs=0.007)
