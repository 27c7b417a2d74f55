"""Numerical checks of the propositions of arXiv 2602.24264. Run `python -m theory_checks`."""
