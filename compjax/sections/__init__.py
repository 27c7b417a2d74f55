"""The sections of an analysis. Each computes one part of the results."""
