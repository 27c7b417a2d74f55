import pandas as pd
import pytest

from tests import analyses


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [analyses.plain(n).save(name, report=False) for name, n in (("a", 0.5), ("b", 3.0))]


def test_folders_are_compared_and_exported(command, folders, tmp_path):
    code, output, errors = command("compare", *folders, "--names", "clean,noisy")
    assert code == 0
    assert "noisy minus clean" in output
    assert "comparison.html" in errors
    out = tmp_path / "compjax-comparison"
    table = pd.read_csv(out / "comparison.csv", index_col="name")
    assert table["transfer.accuracy"]["noisy"] == pytest.approx(
        analyses.plain(3.0)["transfer.accuracy"]
    )
    assert (out / "comparison.tex").read_text("utf-8").startswith(r"\begin{tabular}")
    assert "interval of their difference excludes 0" in (out / "comparison.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a"], "at least two"),
        (["a", "missing"], "missing holds no results.json"),
        (["a", "b", "--names", "x,x"], "2 different names"),
    ],
)
def test_bad_input_exits_with_two(command, folders, arguments, message):
    code, output, errors = command("compare", *arguments)
    assert (code, output) == (2, "")
    assert message in errors
