"""Ridge regression in closed form: the kernel of `fit_ridge`, and of every probe."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

from compjax.arrays import Numbers, Scalar, like_numpy, namespace, root, safe_divide, traced
from compjax.numerics.spectra import Spectrum, decompose
from compjax.readouts.learner import Learner
from compjax.readouts.readout import Readout


@like_numpy()
def fit_ridge(
    features: Float[Array, "rows dim"],
    targets: Float[Array, "rows outputs"],
    *,
    alpha: ArrayLike,
    row_weights: Float[Array, " rows"] | None = None,
) -> Readout:
    """Minimise the weighted sum of squared errors + alpha |W|², as scikit-learn's `Ridge` does.

    The intercept is not penalised. The primal or the dual system is solved, whichever is smaller.
    Float32 resolves an alpha down to about 1e-4 of the features' sum of squares; below that, work
    in float64. `grad` reaches the features, the targets, `alpha` and the weights, padding included.

    Args:
        features: The support's rows. The result has their type.
        targets: What to predict.
        alpha: One penalty above 0, or a vector of them. A vector shares one eigendecomposition,
            gives the result a leading axis, and may hold 0 for the least-squares solution.
        row_weights: Each row's weight in the sum. 0 marks padding.

    Returns:
        Weights and bias, to predict `features @ weights.T + bias`. They are NaN where the input
        is not finite, or a single alpha is too small to make the system solvable.

    >>> features = jnp.array([[-1.0], [0.0], [1.0]])
    >>> readouts = fit_ridge(features, 3 * features + 1, alpha=jnp.array([0.0, 2.0]))
    >>> [round(weight, 3) for weight in readouts.weights[:, 0, 0].tolist()]
    [3.0, 1.5]
    """
    dtype = jnp.promote_types(features.dtype, jnp.float32)
    alphas = jnp.asarray(alpha, dtype)
    weights = jnp.asarray(jnp.ones(len(features)) if row_weights is None else row_weights, dtype)
    inputs = jnp.asarray(features, dtype)
    outputs = jnp.asarray(targets, dtype)
    input_mean = weights @ inputs / weights.sum()
    output_mean = weights @ outputs / weights.sum()
    solution = _weighted(inputs - input_mean, outputs - output_mean, weights, alphas)
    return Readout(solution, output_mean - solution @ input_mean)


class Ridge(Learner):
    """`fit_ridge`, for continuous labels."""

    precision: ClassVar = "float64"
    regresses: ClassVar = True
    random: ClassVar = False
    alpha: ArrayLike

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> Readout:
        return fit_ridge(features, labels, alpha=self.alpha, row_weights=row_weights)


def shrinkage(eigenvalues: Numbers, alphas: Numbers, floor: Scalar = 0.0) -> Numbers:
    """1 / (eigenvalue + alpha) as (*alphas, eigenvalues); 0 where that sum is rounding error."""
    sums = eigenvalues + alphas[..., None]
    lost = (sums <= floor) | (sums <= 8 * jnp.finfo(eigenvalues.dtype).eps * eigenvalues.sum())
    xp = namespace(sums)
    return xp.where(lost, 0, 1 / xp.where(lost, 1, sums))


def solve(
    scatter: Numbers, spectrum: Spectrum | None, right: Numbers, alphas: Numbers, floor: Scalar
) -> Numbers:
    """`right @ (scatter + alpha I)⁻¹` for each alpha, from the spectrum if there is one."""
    arguments = scatter, spectrum, right, alphas, floor
    if traced(arguments):
        return _implicitly(*arguments)
    return _solve(*arguments)


def _solve(
    scatter: Numbers, spectrum: Spectrum | None, right: Numbers, alphas: Numbers, floor: Scalar
) -> Numbers:
    if spectrum is None:
        system = scatter + alphas * jnp.eye(len(scatter), dtype=scatter.dtype)
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(system), True), right.T).T
    gains = shrinkage(spectrum.eigenvalues, alphas, floor)
    return (gains[..., None, :] * (right @ spectrum.vectors)) @ spectrum.vectors.T


_implicitly = jax.custom_jvp(like_numpy()(_solve))


@_implicitly.defjvp
@like_numpy()
def _solution_change(primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    """Differentiate the equations themselves, so that repeated eigenvalues do not matter."""
    scatter, spectrum, _, alphas, floor = primals
    scatter_change, _, right_change, alpha_change, _ = tangents
    solution = _implicitly(*primals)
    push = right_change - alpha_change[..., None, None] * solution
    if scatter is not None:
        push -= solution @ scatter_change
    return solution, _solve(scatter, spectrum, push, alphas, floor)


def _solver(inputs: Array, alphas: Array) -> Callable[[Array], Array]:
    """Factorise the smaller of the inputs' two scatter matrices, for any right-hand side."""
    scatter = inputs @ inputs.T if len(inputs) < inputs.shape[1] else inputs.T @ inputs
    # A Cholesky factor costs a tenth of an eigendecomposition.
    spectrum = decompose(scatter) if alphas.ndim else None
    return lambda right: solve(scatter, spectrum, right, alphas, 0.0)


@like_numpy()
def _fit(inputs: Array, outputs: Array, weights: Array, alphas: Array) -> Array:
    """The ridge weights, for centred inputs and outputs."""
    inputs = inputs * root(weights)[:, None]
    outputs = outputs * root(weights)[:, None]
    inverse = _solver(inputs, alphas)
    if len(inputs) < inputs.shape[1]:
        return inverse(outputs.T) @ inputs
    return inverse((inputs.T @ outputs).T)


_weighted = jax.custom_jvp(_fit)


@_weighted.defjvp
@like_numpy()
def _weighted_change(primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    """A square root has no slope at 0, so what a row of padding would add is worked out apart."""
    inputs, outputs, weights, alphas = primals
    solution, change = jax.jvp(_fit, primals, tangents)
    _, _, weight_change, _ = tangents
    residuals = outputs.T - solution @ inputs.T
    push = (residuals * jnp.where(weights == 0, weight_change, 0)) @ inputs
    rows = inputs * root(weights)[:, None]
    inverse = _solver(rows, alphas)
    if len(rows) < rows.shape[1]:
        left_over = push - inverse(push @ rows.T) @ rows
        return solution, change + safe_divide(left_over, alphas[..., None, None], 0)
    return solution, change + inverse(push)
