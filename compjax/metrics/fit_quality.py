"""Pooled R² of a probe, with the terms of each row and column kept apart."""

from typing import NamedTuple, overload

import jax
import numpy as np

from compjax.arrays import Numbers, Scalar, namespace, root, safe_divide, scalar
from compjax.numerics.blocks import Matrix, centred, column_means, row_blocks
from compjax.readouts.probe import Probe
from compjax.threads import blas_threads_for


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
    """Score a probe on some rows, a block at a time."""
    xp = namespace(probe, inputs, targets)
    mean = column_means(targets, rows)
    row_errors, row_totals = [], []
    column_errors = column_totals = xp.zeros(len(mean), int)
    for part in row_blocks(rows, inputs, targets):
        actual = centred(targets, part, mean)
        with blas_threads_for(len(rows) * probe.weights.size):
            missed = centred(inputs, part, probe.input_mean) @ probe.weights
        missed += probe.target_mean - mean
        missed -= actual
        row_errors.append(xp.einsum("ij,ij->i", missed, missed))
        row_totals.append(xp.einsum("ij,ij->i", actual, actual))
        column_errors = column_errors + xp.einsum("ij,ij->j", missed, missed)
        column_totals = column_totals + xp.einsum("ij,ij->j", actual, actual)
    return Errors(
        xp.concatenate(row_errors), xp.concatenate(row_totals), column_errors, column_totals
    )


def pooled_r2(predicted: Numbers, actual: Numbers) -> Scalar:
    """R² of all columns together, so that each counts by its variance."""
    errors = ((predicted - actual) ** 2).sum()
    return scalar(1 - safe_divide(errors, (_about_mean(actual) ** 2).sum()))


def pearson(predicted: Numbers, actual: Numbers) -> Numbers:
    """Each column's correlation. NaN where the truth is constant; 0 if only the prediction is."""
    left, right = _about_mean(predicted), _about_mean(actual)
    left_length = root((left**2).sum(axis=0))
    right_length = root((right**2).sum(axis=0))
    along_prediction = (left * right).sum(axis=0) / (left_length + (left_length == 0))
    return safe_divide(along_prediction, right_length).clip(-1, 1)


@overload
def defined_mean(values: np.ndarray) -> float: ...
@overload
def defined_mean(values: jax.Array) -> Scalar: ...
def defined_mean(values: Numbers) -> Scalar:
    """The mean of what is not NaN, if anything is."""
    xp = namespace(values)
    return scalar(safe_divide(xp.nansum(values), xp.sum(~xp.isnan(values))))


def _about_mean(rows: Numbers) -> Numbers:
    everything = np.arange(len(rows))
    return centred(rows, everything, column_means(rows, everything))
