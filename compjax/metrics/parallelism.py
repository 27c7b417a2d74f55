"""Whether a step in one concept points the same way at each value of another.

This is the parallelism score of Bernardi et al. (Cell 2020).
"""

import numpy as np

from compjax.metrics.pair_model import PairModel, Predictors

# Steps between values are compared for this many pairs of values at most.
_MOST_STEPS = 300
# A step this much shorter than a typical row has no direction.
_SHORTEST_STEP = 1e-5


def parallelism(
    embeddings: np.ndarray,
    model: PairModel,
    values: np.ndarray,
    predictors: Predictors,
    rng: np.random.Generator,
) -> float:
    """The mean cosine between the same step in one concept, taken at two values of the other.

    `values` has each combination's two codes. Its mean is taken net of the other concepts' factors.
    """
    of_design = model.coordinates(predictors.design().toarray().astype(embeddings.dtype))
    design_sums, design_rest = np.split(of_design, [len(values)])
    sums, rest = np.split(model.coordinates(embeddings), [len(values)])
    factors = np.linalg.lstsq(design_rest, rest, rcond=1e-4)[0]
    means = (sums - design_sums @ factors) / (model.combinations.T @ model.scales)
    shortest = float(_SHORTEST_STEP * np.sqrt(np.einsum("ij,ij", embeddings, embeddings)))
    shortest /= np.sqrt(len(embeddings))
    first, second = values.T
    cosines = [
        _mean_cosine_of_steps(means, first, second, shortest, rng),
        _mean_cosine_of_steps(means, second, first, shortest, rng),
    ]
    defined = [cosine for cosine in cosines if cosine is not None]
    return float(np.mean(defined)) if defined else np.nan


def _mean_cosine_of_steps(
    means: np.ndarray,
    stepping: np.ndarray,
    fixed: np.ndarray,
    shortest: float,
    rng: np.random.Generator,
) -> float | None:
    """For steps in one concept. `stepping` and `fixed` have each combination's two codes."""
    # Where each combination's mean is, or -1 if it does not occur.
    places = np.full((stepping.max() + 1, fixed.max() + 1), -1)
    places[stepping, fixed] = np.arange(len(means))
    all_steps = np.column_stack(np.triu_indices(len(places), 1))
    total = 0.0
    count = 0
    for start, end in rng.permutation(all_steps)[:_MOST_STEPS]:
        has_both = (places[start] >= 0) & (places[end] >= 0)
        steps = means[places[end, has_both]] - means[places[start, has_both]]
        lengths = np.linalg.norm(steps, axis=1)
        directions = steps[lengths > shortest] / lengths[lengths > shortest, None]
        # The square of a sum has all products, and each direction's with itself is 1.
        total += np.square(directions.sum(axis=0)).sum() - len(directions)
        count += len(directions) * (len(directions) - 1)
    return float(total / count) if count else None
