"""The hard-margin readout, and its solver."""
