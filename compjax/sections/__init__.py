"""The sections of an analysis. Each is a `Section`, and computes one part of the results."""
