"""One analysis: its input is checked, and then each section computes a part of the results."""
