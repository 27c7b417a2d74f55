"""Without --out, a command resumes its own work, and replaces nobody's."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import compjax
from tests.sweep.stops import before_saving, interrupted, interrupted_before_results

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "data/stored-work"
FLAGS = ("--labels=labels.csv", "--supports=8", "--controls=0", "--only=readouts")
FLAGS += ("--chunk-size=4", "--checkpoint-every=0")


@pytest.fixture(autouse=True)
def _two_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "labels.csv", tmp_path)
    for layer in range(2):
        embeddings = np.load(STORED / f"x-{layer}.npy")
        np.save(f"a-{layer}.npy", embeddings)
        np.save(f"b-{layer}.npy", embeddings**3)


@pytest.fixture
def folder_of(command):
    """Runs a command, and returns the folder that it says it wrote."""

    def run(*arguments):
        code, _, errors = command(*arguments)
        if code == 130:  # The command turns a Ctrl-C into this.
            raise KeyboardInterrupt
        assert code == 0, errors
        return errors.partition("Saved in ")[2].split()[0].rstrip(".")

    return run


def analyze(file, *flags):
    return "analyze", file, "--no-report", *FLAGS, *flags


def layers(model, *flags):
    return "layers", f"{model}-{{layer}}.npy", *FLAGS, *flags


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("stop", "resumed"),
    [
        (lambda: interrupted(4, sweep=2), [0, 0]),
        (lambda: interrupted(8, sweep=2), [0, 4]),
        (interrupted_before_results, [8, 0]),
    ],
    ids=["between layers", "in the second layer", "before the first results"],
)
def test_layers_of_another_model_take_another_folder(folder_of, stop, resumed):
    with stop():
        folder_of(*layers("a"))
    left = contents("compjax-layers")
    assert folder_of(*layers("b")) == "compjax-layers-2"
    assert contents("compjax-layers") == left

    assert folder_of(*layers("a")) == "compjax-layers"
    jobs = sorted(Path("compjax-layers/jobs").iterdir())
    assert [compjax.load(job)["settings.resumed_supports"] for job in jobs] == resumed


@pytest.mark.parametrize("flag", ["--supports=4", "--l2=0.1"])
def test_layers_under_other_settings_take_another_folder(folder_of, flag):
    with interrupted(4, sweep=2):
        folder_of(*layers("a"))
    assert folder_of(*layers("a", flag)) == "compjax-layers-2"


@pytest.mark.parametrize(
    "other",
    [
        analyze("b-0.npy"),
        analyze("a-0.npy", "--restart"),
        ("analyze", "a-0.npy", "--labels=labels.csv", "--only=linearity", "--no-report"),
    ],
    ids=["other data", "a restart", "no sweep"],
)
def test_an_analysis_without_results_keeps_its_folder(folder_of, other):
    with interrupted_before_results():
        folder_of(*analyze("a-0.npy"))
    assert folder_of(*other) == "compjax-results-2"
    assert folder_of(*analyze("a-0.npy")) == "compjax-results"
    assert compjax.load("compjax-results")["settings.resumed_supports"] == 8


def test_a_run_goes_on_in_its_folder_though_an_earlier_one_is_free(folder_of):
    folder_of(*analyze("b-0.npy"))
    with interrupted(8):
        folder_of(*analyze("a-0.npy"))
    shutil.rmtree("compjax-results")
    assert folder_of(*analyze("a-0.npy")) == "compjax-results-2"


def test_a_run_that_has_stored_nothing_yet_keeps_its_folder(folder_of):
    taken = []
    with before_saving(4, lambda: taken.append(folder_of(*analyze("b-0.npy")))):
        taken.append(folder_of(*analyze("a-0.npy")))
    assert taken == ["compjax-results-2", "compjax-results"]


def test_compare_and_plan_never_take_a_folder_that_exists(folder_of):
    # As a run leaves it that is killed after its first table.
    folder_of("compare", STORED / "layers-3ca219a")
    Path("compjax-comparison/comparison.html").unlink()
    assert folder_of("compare", STORED / "sweep-3ca219a") == "compjax-comparison-2"
    plan = ("plan", "--values", "a=3,b=3", "--add", "4")
    assert [folder_of(*plan), folder_of(*plan)] == ["compjax-plan", "compjax-plan-2"]


@pytest.mark.parametrize("arguments", [layers("a", "--rule=size:99"), ("plan", "--add=4")])
def test_bad_input_leaves_no_folder(command, arguments):
    assert command(*arguments)[0] == 2
    assert not list(Path().glob("compjax-*"))
