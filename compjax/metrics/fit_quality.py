"""Pooled R² of a probe, with the terms of each row and column kept apart."""

from typing import NamedTuple

import numpy as np

from compjax.metrics.transfer import share
from compjax.readouts.blocks import Matrix, centred, column_means, row_blocks
from compjax.readouts.probe import Probe


class Errors(NamedTuple):
    """Squared errors, and squared distances from the scored rows' own mean."""

    row_errors: np.ndarray
    row_totals: np.ndarray
    column_errors: np.ndarray
    column_totals: np.ndarray

    @property
    def r2(self) -> float:
        return float(1 - share(self.row_errors.sum(), self.row_totals.sum()))

    @property
    def row_parts(self) -> np.ndarray:
        """(rows, 2), such that R² is the first column's sum over the second's."""
        return np.column_stack([self.row_totals - self.row_errors, self.row_totals])


def probe_errors(probe: Probe, inputs: Matrix, targets: Matrix, rows: np.ndarray) -> Errors:
    mean = column_means(targets, rows)
    by_row, by_column = [], np.zeros((2, len(mean)))
    for part in row_blocks(rows, inputs, targets):
        actual = centred(targets, part, mean)
        missed = centred(inputs, part, probe.input_mean) @ probe.weights
        missed += probe.target_mean - mean
        missed -= actual
        by_row.append([np.einsum("ij,ij->i", block, block) for block in (missed, actual)])
        by_column += [np.einsum("ij,ij->j", block, block) for block in (missed, actual)]
    return Errors(*np.concatenate(by_row, axis=1), *by_column)


def pooled_r2(predicted: np.ndarray, actual: np.ndarray) -> float:
    total = np.square(_about_mean(actual)).sum()
    return float(1 - share(np.square(predicted - actual).sum(), total))


def pearson(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """For each column. NaN where the truth is constant; 0 where only the prediction is."""
    left, right = _about_mean(predicted), _about_mean(actual)
    lengths = np.linalg.norm(left, axis=0)
    products = np.sum(left * right, axis=0) / np.where(lengths > 0, lengths, 1)
    return np.clip(share(products, np.linalg.norm(right, axis=0)), -1, 1)


def defined_mean(values: np.ndarray) -> float:
    """The mean of what is not NaN, if anything is."""
    return float(share(np.nansum(values), np.sum(~np.isnan(values))))


def _about_mean(rows: np.ndarray) -> np.ndarray:
    everything = np.arange(len(rows))
    return centred(rows, everything, column_means(rows, everything))
