"""`compjax sweep`: many files and settings from one configuration."""

__all__: list[str] = []
