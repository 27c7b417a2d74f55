import json
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import compjax
from tests.references import toy

EMBEDDINGS, COLUMNS = toy()
INPUT = ("analyze", "x.npy", "--labels", "labels.csv")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", EMBEDDINGS)
    np.save("short.npy", EMBEDDINGS[1:])
    np.save("nan.npy", EMBEDDINGS * np.nan)
    np.save("equal.npy", np.ones_like(EMBEDDINGS))
    pd.DataFrame(COLUMNS).to_csv("labels.csv")


def test_json_is_alone_on_standard_output_and_equals_python(command):
    code, out, err = command(*INPUT, "--supports", 5, "--l2", 0.01, "--json")
    assert code == 0
    assert json.loads(out) == compjax.load("compjax-results").to_dict()
    in_python = compjax.analyze(EMBEDDINGS, COLUMNS, supports=5, l2=0.01)
    assert json.loads(out)["transfer"] == in_python["transfer"]
    for understood in (
        "96 rows of width 10",
        "color (4), shape (3), size (2)",
        "24 of 24",
        "Left out 'Unnamed: 0': it is a row index",
        "combinations (chosen by auto)",
    ):
        assert understood in err


def test_the_summary_and_a_new_folder_for_each_run(command):
    for folder in ("compjax-results", "compjax-results-2"):
        options = ("--supports", 5, "--only", "readouts", "--where", "color!=0", "--verbose")
        _, out, err = command(*INPUT, *options)
        assert f"{compjax.load(folder)['transfer.accuracy']:.3f}" in out
        assert "Rows dropped by --where: 24" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("analyze", "nan.npy", *INPUT[2:]), "NaN or infinity in nan.npy"),
        (("analyze", "short.npy", *INPUT[2:]), "95 rows in short.npy, but 96 in labels.csv"),
        (("analyze", "equal.npy", *INPUT[2:]), "All 96 rows of the embeddings are equal"),
        (("analyze", "missing.npz"), "Cannot open missing.npz"),
        (INPUT[:2], "no labels in x.npy"),
        ((*INPUT, "--rule", "diagnal"), "Unknown rule 'diagnal'"),
        ((*INPUT, "--rule", "size:24"), "needs 1 to 23"),
        ((*INPUT, "--concepts", "colour"), "Did you mean 'color'"),
        ((*INPUT, "--json", "--verbose"), "no use for --verbose"),
        ((*INPUT, "--recipe=paper"), "Did you mean --readout"),
        (("sweep", "sweep.toml", "--dry-run", "--figures", "pdf"), "no use for --figures"),
        (("sweep", "sweep.toml", "--dry-run", "--processes", "2"), "no use for --processes"),
        ((*INPUT, "--out", "x.npy/results"), "Cannot write results"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(command, tmp_path, arguments, message):
    code, out, err = command(*arguments)
    assert (code, out, err.count("Error: ")) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "compjax-results").exists()


def test_every_setting_has_a_flag(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    _, out, _ = command("analyze", "--help")
    for option in fields(compjax.Settings):
        assert "--" + option.name.replace("_", "-") in out
