"""The site builds, and the examples of each page run in order, in an empty folder.

A fence may carry a word after its language: `parity` (it needs a network), `setup` (it installs,
which .ci/run does) or a file name (the block is that file's contents).
"""

import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from compjax.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The public members of the classes that have others too.
PROMISED = {
    "ImageSet": "labels concepts row_ids domain groups images take sample",
    "TextSet": "labels concepts row_ids domain groups texts take sample",
    "FactorClassifier": "fit predict predict_proba decision_function score",
    "CombinationSplit": "split get_n_splits",
    "Encoder": "features text_features outputs about",
}


def blocks(page):
    return re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def cases():
    for page in PAGES:
        tags = {tag for language, tag, _ in blocks(page) if language in ("python", "sh")}
        if "" in tags:
            yield pytest.param(page, "", id=page.name, marks=pytest.mark.examples)
        if "parity" in tags:
            yield pytest.param(page, "parity", id=f"{page.name}-parity", marks=pytest.mark.parity)


@pytest.mark.parametrize(("page", "wanted"), list(cases()))
def test_examples_run(page, wanted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    names = {"__name__": "example"}
    for language, tag, text in blocks(page):
        if "." in tag:
            Path(tag).write_text(text, "utf-8")
        elif language == "python" and tag in ("", wanted):
            exec(compile(text, page.name, "exec"), names)
        elif language == "sh" and tag in ("", wanted):
            run = subprocess.run(["bash", "-ec", text], capture_output=True, text=True)
            assert run.returncode == 0, f"{text}\n{run.stderr}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    pages = {page.name for page in PAGES[1:]} - {"index.md"}
    assert {page for page in pages if f"(docs/{page})" not in readme} == set()


def test_the_page_of_commands_has_every_command_and_only_real_flags():
    commands = typer.main.get_command(app).commands
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    shown = re.findall(r"`(?:srun )?compjax (\w+)([^`]*)`", page)
    assert {name for name, _ in shown} - {"COMMAND"} == set(commands)
    # A flag that stands alone is one of `compjax analyze`.
    for name, rest in [*shown, ("analyze", " ".join(re.findall(r"`(--[^`]*)`", page)))]:
        if name in commands:
            flags = {flag for option in commands[name].params for flag in option.opts}
            assert set(re.findall(r"--[\w-]+", rest)) <= flags


@pytest.mark.parametrize(
    ("name", "needed"),
    [
        ("analyze", {"--labels", "--out", "--concepts", "--split", "--readout"}),
        ("embed", {"--model", "--out", "--labels", "--text", "--layer"}),
        ("plan", {"--values", "--add"}),
    ],
)
def test_help_starts_with_a_few_options(command, name, needed):
    _, out, _ = command(name, "--help")
    first_panel = out.partition("─ Options ─")[2].partition("╰")[0]
    flags = set(re.findall(r"^│[ *]+(--[\w-]+)", first_panel, re.M)) - {"--help"}
    assert needed <= flags
    assert len(flags) <= 12


def build(source, out, *options):
    command = [sys.executable, "-m", "sphinx", "-q", "-W", *options, source, out]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    run = build(ROOT / "docs", out)
    assert run.returncode == 0, run.stderr
    return out


@pytest.mark.site
def test_the_site_has_a_search_and_loads_nothing_from_elsewhere(site):
    assert "tutorial" in (site / "searchindex.js").read_text("utf-8")
    for page in site.glob("*.html"):
        text = page.read_text("utf-8")
        assert not re.findall(r'<(?:script|link|img)[^>]*="(?:https?:)?//[^>]*', text), page.name


@pytest.mark.site
@pytest.mark.parametrize(
    "part",
    [
        "",
        ".concepts",
        ".readouts",
        ".estimators",
        ".metrics",
        ".sweep",
        ".synthetic",
        ".datasets",
        ".encoders",
    ],
)
def test_the_reference_has_all_that_is_public(site, part):
    module = importlib.import_module(f"compjax{part}")
    public = set()
    for name in set(module.__all__) - {"__version__"}:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        public.add(f"module-{path}" if inspect.ismodule(value) else path)
        public.update(f"{path}.{field}" for field in getattr(value, "_fields", ()))
        public.update(f"{path}.{member}" for member in getattr(value, "__members__", ()))
        public.update(f"{path}.{member}" for member in PROMISED.get(name, "").split())
        if name in ("Analysis", "Comparison", "Plan", "Weights"):
            public.update(f"{path}.{member}" for member in vars(value) if member[0] != "_")
    shown = set(re.findall(r'id="([^"]+)"', (site / "api.html").read_text("utf-8")))
    assert public - shown == set()


@pytest.mark.site
def test_a_broken_link_fails_the_build(tmp_path):
    targets = ["lost.md", "other.md#lost-there", "#lost-here", "../lost.ipynb"]
    links = "".join(f"[a link]({target})\n" for target in targets)
    contents = "```{toctree}\nother\n```"
    (tmp_path / "index.md").write_text(f"# A\n\n{links}![a picture](lost.png)\n\n{contents}\n")
    (tmp_path / "other.md").write_text("# Other\n")
    run = build(tmp_path, tmp_path / "site", "-c", ROOT / "docs")
    assert run.returncode != 0
    for name in ("lost.md", "lost-there", "lost-here", "lost.ipynb", "lost.png"):
        assert name in run.stderr
