"""The penalised softmax readout, and the parts of its solver."""
