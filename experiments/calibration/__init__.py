"""Simulations with a known truth, for the intervals and for the verdicts of composition."""
