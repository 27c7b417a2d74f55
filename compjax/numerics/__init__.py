"""What readouts and metrics share: features, blocks of rows, stacked values and spectra."""
