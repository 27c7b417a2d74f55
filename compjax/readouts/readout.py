"""A linear readout of every concept, and what it says about a row."""

from typing import NamedTuple

from jaxtyping import Array, Float

from compjax.numerics.stacking import matmul, softmax


class Readout(NamedTuple):
    """One weight row and one bias for each value, concept after concept.

    A value that the support lacks has zero weights and a bias of minus infinity.
    """

    weights: Float[Array, "*batch values dim"]
    bias: Float[Array, "*batch values"]


def posteriors(
    readout: Readout, features: Float[Array, "rows dim"], *, sizes: tuple[int, ...]
) -> Float[Array, "rows values"]:
    """The softmax of `features @ weights.T + bias` within each concept."""
    return softmax(matmul(readout.weights, features.T) + readout.bias[:, None], sizes).T
