"""A kernel over many supports: chunks, devices and running totals."""

__all__: list[str] = []
