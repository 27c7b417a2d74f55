"""The results of an analysis as plain data, and the table of their keys."""

from compjax.results.store import FORMAT_VERSION, TERMS, UNDEFINED, Results

__all__ = ["FORMAT_VERSION", "TERMS", "UNDEFINED", "Results"]
