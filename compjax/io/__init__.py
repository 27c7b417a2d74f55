"""Embeddings, label tables and results, on disk."""

__all__: list[str] = []
