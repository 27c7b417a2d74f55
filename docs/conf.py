"""Sphinx builds the manual from this folder and the docstrings, with no network."""

import inspect
import re
from dataclasses import fields
from typing import Any

from flax import nnx
from sphinx.application import Sphinx
from sphinx.ext.napoleon.docstring import GoogleDocstring

import compjax

project = "compjax"
release = compjax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_title = f"compjax {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["manual.css"]

# Headings get GitHub's anchors, so that one link serves both places.
myst_heading_anchors = 4
# Smart quotes would turn the two hyphens of a flag into a dash.
smartquotes = False

default_role = "code"
add_module_names = False
toc_object_entries_show_parents = "hide"
python_maximum_signature_line_length = 88
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False

# Users are handed these, and their constructors are not public.
RETURNED = {"Analysis", "Block", "Comparison", "Encoder", "ImageSet", "Plan", "TextSet", "Weights"}
# Python spells these aliases out in full, and the options with an underscore are internal.
SHORTER = {
    r"[~\w.]*_Buffer\b.*?_NestedSequence\[complex \| bytes \| str\]": "ArrayLike",
    r"[~\w.]*Array \| [~\w.]*ndarray \| .*? \| complex": "ArrayLike",
    r"jaxlib\._jax\.Array": "Array",
    r", _\w+: [~\w.]+ = None": "",
}


def signature(
    app: Sphinx, kind: str, name: str, value: Any, _: Any, takes: str | None, gives: str | None
) -> tuple[str, str] | None:
    if not takes:
        return None
    if kind == "class" and value.__name__ in RETURNED:
        return "", ""
    if kind == "class" and issubclass(value, nnx.Module):  # Its metaclass hides the arguments.
        takes = str(inspect.signature(value.__init__)).replace("self, ", "").partition(" ->")[0]
    gives = gives or ""
    for pattern, shorter in SHORTER.items():
        takes, gives = re.sub(pattern, shorter, takes), re.sub(pattern, shorter, gives)
    return takes, gives


def docstring(app: Sphinx, kind: str, name: str, _: Any, options: Any, lines: list[str]) -> None:
    text = "\n".join(lines)
    if text.startswith("Alias for field number"):
        text = ""
    if name == "compjax.Settings":
        text += "\nArgs:\n" + "".join(
            f"    {option.name}: {option.metadata['help']}\n" for option in fields(compjax.Settings)
        )
    # Bars are norms, where reStructuredText would take them for substitutions.
    text = re.sub(r"\|(\w+)\|", r"\\|\1\\|", text)
    # In an attribute's docstring, Napoleon would take the words before a colon for its type.
    lines[:] = GoogleDocstring(text, what="function").lines()


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", signature)
    app.connect("autodoc-process-docstring", docstring)
