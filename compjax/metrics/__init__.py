"""Transfer, stability and divisibility of fitted readouts."""

__all__: list[str] = []
