"""The sections of an analysis. Each runs kernels on a data set and writes into the results."""

__all__: list[str] = []
