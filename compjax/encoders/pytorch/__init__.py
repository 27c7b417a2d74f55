"""The encoders of the `torch` extra. Nothing imports these modules until one is needed."""
