"""Pooled R² of a probe, with the terms of each row and column kept apart."""

from typing import NamedTuple

import numpy as np

from compjax.arrays import Numbers, Scalar, namespace, root, safe_divide, scalar
from compjax.numerics.blocks import Matrix, centred, column_means, row_blocks
from compjax.readouts.probe import Probe


class Errors(NamedTuple):
    """Squared errors, and squared distances from the scored rows' own mean."""

    row_errors: Numbers
    row_totals: Numbers
    column_errors: Numbers
    column_totals: Numbers

    @property
    def r2(self) -> Scalar:
        return scalar(1 - safe_divide(self.row_errors.sum(), self.row_totals.sum()))

    @property
    def row_parts(self) -> Numbers:
        """(rows, 2), such that R² is the first column's sum over the second's."""
        return namespace(self).column_stack([self.row_totals - self.row_errors, self.row_totals])


def probe_errors(probe: Probe, inputs: Matrix, targets: Matrix, rows: np.ndarray) -> Errors:
    xp, mean = namespace(probe, inputs, targets), column_means(targets, rows)
    by_row, by_column = [], xp.zeros((2, len(mean)), int)
    for part in row_blocks(rows, inputs, targets):
        actual = centred(targets, part, mean)
        missed = centred(inputs, part, probe.input_mean) @ probe.weights
        missed += probe.target_mean - mean
        missed -= actual
        by_row.append(xp.stack([xp.einsum("ij,ij->i", b, b) for b in (missed, actual)]))
        by_column = by_column + xp.stack([xp.einsum("ij,ij->j", b, b) for b in (missed, actual)])
    return Errors(*xp.concatenate(by_row, axis=1), *by_column)


def pooled_r2(predicted: Numbers, actual: Numbers) -> Scalar:
    return scalar(
        1 - safe_divide(((predicted - actual) ** 2).sum(), (_about_mean(actual) ** 2).sum())
    )


def pearson(predicted: Numbers, actual: Numbers) -> Numbers:
    """For each column. NaN where the truth is constant; 0 where only the prediction is."""
    left, right = _about_mean(predicted), _about_mean(actual)
    left_length, right_length = (root((part**2).sum(axis=0)) for part in (left, right))
    return safe_divide(
        (left * right).sum(axis=0) / (left_length + (left_length == 0)), right_length
    ).clip(-1, 1)


def defined_mean(values: Numbers) -> Scalar:
    """The mean of what is not NaN, if anything is."""
    xp = namespace(values)
    return scalar(safe_divide(xp.nansum(values), xp.sum(~xp.isnan(values))))


def _about_mean(rows: Numbers) -> Numbers:
    everything = np.arange(len(rows))
    return centred(rows, everything, column_means(rows, everything))
