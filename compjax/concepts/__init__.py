"""The concept grid, validity rules, and which cells a support determines."""

__all__: list[str] = []
