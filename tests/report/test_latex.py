"""Users' text in LaTeX. tests/campaign/test_papers.py compiles whole tables."""

import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pylatexenc import latexwalker

from compjax.report.latex import escape

HARMLESS_COMMANDS = {*"&%$#_{}", "ensuremath", "textbackslash", "textbar"}
HARMLESS_COMMANDS |= {"textasciitilde", "textasciicircum"}


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("a|b", r"a{\textbar}b"),
        ("[1] *", "{[}1] {*}"),
        ("org--model ''a", "org-{}-model '{}'a"),
        ("λ ≥ 2", r"\ensuremath{\lambda} \ensuremath{\geq} 2"),
        ("two\nlines\x1b", r"two lines{\textbackslash}x1b"),
        ("é Жук 흰색", "é Жук 흰색"),
    ],
)
def test_text_is_escaped_and_other_scripts_stay_as_they_are(text, latex):
    assert escape(text) == latex


@given(st.text(string.punctuation + "input "))
def test_no_text_becomes_a_command_a_comment_or_a_column(text):
    def check(nodes):
        for node in nodes:
            if isinstance(node, latexwalker.LatexGroupNode):
                check(node.nodelist)
            elif isinstance(node, latexwalker.LatexMacroNode):
                assert node.macroname in HARMLESS_COMMANDS
            elif isinstance(node, latexwalker.LatexSpecialsNode):
                assert node.specials_chars == "''"  # for a double quote
            else:
                assert isinstance(node, latexwalker.LatexCharsNode)

    nodes, _, _ = latexwalker.LatexWalker(escape(text), tolerant_parsing=False).get_latex_nodes()
    check(nodes)
