"""Checkpoints are tried before any work starts, and come from the revision that is named."""

import json
import shutil

import huggingface_hub
import pytest
from typer.testing import CliRunner

import compjax
from experiments import survey, world_model
from experiments.config import read_config
from experiments.lab import Lab
from tests.encoders.checkpoints import save_clip


def write_config(folder, models, data=""):
    lines = "\n".join(f"{label} = {{ {keys} }}" for label, keys in models.items())
    (folder / "config.toml").write_text(
        f"""
        [models]
        {lines}
        [data.roles]
        options = {{ values = "top=3,bottom=3", repeats = 1, render_size = 56 }}
        models = {list(models)}
        prompts = '{folder / "prompts.toml"}'
        {data}
        [survey]
        roles = "roles"
        """
    )
    (folder / "prompts.toml").write_text('top = "a {}"')
    return folder / "config.toml"


def run(config, *flags, experiment=survey):
    arguments = [str(config), "--out", str(config.with_name("out")), *flags]
    return CliRunner().invoke(experiment.app, arguments, catch_exceptions=False)


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(compjax, "embed", lambda *_, **__: pytest.fail("work has started"))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A repository whose main branch has no safetensors file, and whose pull request has."""
    pull = save_clip(tmp_path / "refs-pr-1")
    main = shutil.copytree(pull, tmp_path / "main", ignore=shutil.ignore_patterns("*.safetensors"))

    def find(name, file, revision):
        path = (pull if revision in ("refs/pr/1", pull.name) else main) / file
        return str(path) if path.exists() else huggingface_hub._CACHED_NO_EXIST

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", find)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", find)


@pytest.mark.parametrize("flags", [["--dry-run"], []])
def test_every_checkpoint_that_cannot_be_loaded_is_named(tmp_path, no_work, flags):
    names = ("Pickled", "Sound", "Cut", "Misfit", "Mute", "Pooled")
    models = {name: f"name = '{save_clip(tmp_path / name)}'" for name in names}
    models["Absent"] = f"name = '{tmp_path / 'absent'}'"
    models["Mute"] += ", pools = ['projected']"
    models["Pooled"] += ", pools = ['last']"
    (tmp_path / "Pickled/model.safetensors").rename(tmp_path / "Pickled/pytorch_model.bin")
    (cut := tmp_path / "Cut/model.safetensors").write_bytes(cut.read_bytes()[:-100])
    save_clip(tmp_path / "Misfit", projection_dim=5)
    (tmp_path / "Mute/tokenizer.json").unlink()

    result = run(write_config(tmp_path, models), *flags)
    assert result.exit_code == 2
    lines = [line.strip().split(": ", 1) for line in result.stderr.splitlines() if line[:1] == " "]
    causes = {
        "Pickled": "has no model.safetensors",
        "Cut": "cut off or damaged",
        "Misfit": "do not fit its config.json",
        "Mute": "tokenizer",
        "Pooled": "last",
        "Absent": "neither a folder nor a hub name",
    }
    assert [name for name, _ in lines] == list(causes)
    assert all(causes[name] in problem for name, problem in lines)


def test_a_dry_run_that_finds_nothing_wrong_writes_nothing(tmp_path, no_work):
    config = write_config(tmp_path, {"Tiny": f"name = '{save_clip(tmp_path / 'tiny')}'"})
    result = run(config, "--dry-run")
    assert (result.exit_code, result.stdout) == (
        0,
        "Everything loads. Checkpoints: 1. Data sets: 1.\n",
    )
    assert not (tmp_path / "out").exists()
    assert "names no data set" in run(config, "--dry-run", experiment=world_model).stderr


def test_a_missing_data_set_and_a_bad_size_are_named_together(tmp_path, no_work):
    extra = f"""
        [data.dsprites]
        options = {{ path = '{tmp_path / "dsprites.npz"}' }}
        models = ["Tiny"]
        size = 10
        [world_model]
        data = ["roles", "dsprites"]
    """
    config = write_config(tmp_path, {"Tiny": f"name = '{save_clip(tmp_path / 'tiny')}'"}, extra)
    errors = run(config, "--dry-run", experiment=world_model).stderr
    assert "  [data.dsprites]: " in errors
    assert "  Tiny: --size 10" in errors
    # The survey reads neither.
    assert run(config, "--dry-run").exit_code == 0


def test_a_revision_serves_the_dry_run_the_model_and_its_control(tmp_path, hub):
    result = run(write_config(tmp_path, {"Clip": "name = 'lab/clip'"}), "--dry-run")
    assert result.exit_code == 2
    assert "Clip: lab/clip has no model.safetensors" in result.stderr
    assert "key `revision`" in result.stderr

    config = write_config(tmp_path, {"Clip": "name = 'lab/clip', revision = 'refs/pr/1'"})
    assert run(config, "--dry-run").exit_code == 0
    lab = Lab(read_config(config), tmp_path / "out", ["Clip", "Clip-random-0"])
    revisions = {
        (features.kind, json.loads(str(lab.read(features, "provenance")[0]))["revision"])
        for features in lab.outputs("roles")
    }
    assert revisions == {("pretrained", "refs-pr-1"), ("random", "refs-pr-1")}
