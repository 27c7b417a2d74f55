import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def needs_pytorch(path):
    return "[torch]" in path.read_text(encoding="utf-8")


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def figure_count(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell["outputs"]]
    return sum("image/png" in output.get("data", {}) for output in outputs)


def test_there_are_notebooks():
    assert len(NOTEBOOKS) >= 5


@each_notebook
def test_a_notebook_reads_without_being_run(path):
    text = path.read_text(encoding="utf-8")
    notebook = json.loads(text)
    counts = [cell["execution_count"] for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert figure_count(notebook) > 0
    assert not re.search(r'"output_type": "error"|jupyter\.widget|site-packages', text)
    assert len(text) < 400_000
    for target in re.findall(r"\]\(([\w./-]+)\)", text):
        assert (path.parent / target).exists(), target


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(
            path, marks=pytest.mark.parity if needs_pytorch(path) else pytest.mark.notebooks
        )
        for path in NOTEBOOKS
    ],
    ids=lambda path: path.stem,
)
def test_a_notebook_runs_in_an_empty_folder(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    if not needs_pytorch(path):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # The tests' own backend would keep figures out of the notebook.
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    figures = figure_count(notebook)
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    assert figure_count(client.execute()) == figures
