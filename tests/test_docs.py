"""The examples of each page run in order, in an empty folder.

A fence may carry a word after its language: `parity` (it needs a network), `setup` (it installs,
which .ci/run does) or a file name (the block is that file's contents).
"""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize(
    "part",
    ["", ".concepts", ".readouts", ".metrics", ".sweep", ".synthetic", ".datasets", ".encoders"],
)
def test_the_api_page_names_all_that_is_public(part):
    page = (ROOT / "docs/api.md").read_text("utf-8")
    section = page.partition(f"## `compjax{part}`\n")[2].partition("\n## ")[0]
    public = set(importlib.import_module(f"compjax{part}").__all__)
    assert public - set(re.findall(r"`(\w+)", section)) <= {
        "concepts",
        "metrics",
        "readouts",
        "sweep",
    }


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
