"""Saved results for people to read."""

__all__: list[str] = []
