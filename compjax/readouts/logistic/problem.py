"""One support's penalised softmax loss, and its gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from compjax.numerics.products import relative_logits, zero_sum_product
from compjax.numerics.stacking import concept_sum, matmul, softmax, spread
from compjax.pytrees import Pytree


class Problem(Pytree):
    """The loss of all concepts on one support.

    Its parameters are (values, columns): column 0 is the bias, and the others are the weights.
    """

    features: Float[Array, "rows dim"]
    targets: Bool[Array, "values rows"]
    shares: Float[Array, "#values rows"]
    """Each row's weight. They add up to 1."""
    present: Bool[Array, " values"]
    """Whether a row with weight has this value. The parameters of the others stay 0."""
    mean_squares: Float[Array, " dim"]
    """Of each feature, roughly."""
    l2: Float[Array, ""]
    radius: Float[Array, ""]
    """The tolerance holds for features of up to this norm."""
    sizes: tuple[int, ...]
    shares_features: bool
    """Whether other fits may step together with this one, on the same matrix."""

    @property
    def is_binary(self) -> bool:
        return set(self.sizes) == {2}

    @property
    def is_bias(self) -> Bool[Array, "1 columns"]:
        return jnp.arange(1 + self.features.shape[1])[None, :] == 0

    @property
    def penalty(self) -> Float[Array, "1 columns"]:
        return jnp.where(self.is_bias, 0, self.l2)

    def logits(self, parameters: Float[Array, "values columns"]) -> Float[Array, "values rows"]:
        """The rows' logits, up to what a concept's values share."""
        bias, weights = parameters[:, :1], parameters[:, 1:]
        is_batched = self.shares_features
        return relative_logits(weights, self.features, self.sizes, is_batched=is_batched) + bias

    def pulled_back(self, slopes: Float[Array, "values rows"]) -> Float[Array, "values columns"]:
        """From slopes in the logits, which sum to zero in a concept, to those in the parameters."""
        of_bias = jnp.sum(slopes, axis=1, keepdims=True)
        return jnp.hstack([of_bias, zero_sum_product(slopes, self.features, self.sizes)])

    def centre(self, stacked: Float[Array, "values columns"]) -> Float[Array, "values columns"]:
        """Remove what a concept's present values share, since the softmax ignores it."""
        mask = self.present[:, None]
        mean = concept_sum(jnp.where(mask, stacked, 0), self.sizes) / self.present_counts[:, None]
        return jnp.where(mask, stacked - spread(mean, self.sizes), 0)

    @property
    def present_counts(self) -> Float[Array, " concepts"]:
        return concept_sum(self.present.astype(self.l2.dtype), self.sizes)

    def inner(self, left: Array, right: Array) -> Float[Array, " concepts"]:
        """Each concept's inner product of two arrays with a row for each value."""
        return concept_sum(jnp.sum(left * right, axis=1), self.sizes)

    def for_each_value(self, per_concept: Float[Array, " concepts"]) -> Float[Array, "values 1"]:
        return spread(per_concept, self.sizes)[:, None]

    def concept_totals(self, stacked: Float[Array, "values width"]) -> Array:
        """In each value's place, the sum over all values of its concept."""
        if self.is_binary:
            # Unlike a reduction, this fuses with the work around it.
            pairs = stacked.reshape(-1, 2, stacked.shape[1])
            return spread(pairs[:, 0] + pairs[:, 1], self.sizes)
        return spread(concept_sum(stacked, self.sizes), self.sizes)


class Point(NamedTuple):
    """The loss at some parameters."""

    posteriors: Float[Array, "values rows"]
    residuals: Float[Array, " values"]
    """The sum of their sizes over the rows, which sets the gradient's rounding."""
    gradient: Float[Array, "values columns"]


def evaluate(problem: Problem, parameters: Float[Array, "values columns"]) -> Point:
    """The posteriors and the gradient, from scratch."""
    logits = problem.logits(parameters)
    posteriors = softmax(jnp.where(problem.present[:, None], logits, -jnp.inf), problem.sizes)
    # 1 - p loses every digit as p nears 1; the sum of the other posteriors loses none.
    others = problem.concept_totals(jnp.where(problem.targets, 0, posteriors))
    residuals = jnp.where(problem.targets, -others, posteriors) * problem.shares
    if problem.is_binary:
        of_data = problem.pulled_back(residuals)  # The two values' residuals are exact opposites.
    else:
        # Each value takes a row of this product, so that one with tiny residuals keeps its digits.
        of_bias = jnp.sum(residuals, axis=1, keepdims=True)
        of_data = jnp.hstack([of_bias, matmul(residuals, problem.features)])
    gradient = of_data + problem.penalty * parameters

    # A concept's gradients sum to zero but for rounding, which is taken from where it arose.
    magnitudes = jax.lax.stop_gradient(jnp.sum(jnp.abs(residuals), axis=1))
    blame = jnp.where(problem.present, magnitudes + jnp.finfo(magnitudes.dtype).tiny, 0)
    blame = blame[:, None] / problem.for_each_value(concept_sum(blame, problem.sizes))
    return Point(posteriors, magnitudes, gradient - blame * problem.concept_totals(gradient))
