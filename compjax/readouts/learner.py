"""A learner: how to fit one support, and how to score rows with what was fitted."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from compjax.numerics.features import Features
from compjax.numerics.stacking import concept_reduce, matmul
from compjax.pytrees import Pytree
from compjax.readouts.logistic.fit import FitInfo, Status
from compjax.readouts.readout import Readout

Axes = Literal["own", "principal", "raw"]


class Pilot(NamedTuple):
    """What a learner may know of a sweep before it starts."""

    features: Features
    sizes: tuple[int, ...]
    supports: int
    support_rows: int
    """Every support is padded to this many rows."""
    fit_first: Callable[["Learner", int], list[tuple[Any, Any, Any, Any]]]
    """For the first few supports: a learner's model, and its features, labels and row weights."""
    dim: int
    """The width of the features that a fit gets, with any columns of zeros that pad them."""
    masked: bool
    """Whether each fit gets all rows, and a weight of 0 for those outside its support."""


class Learner(Pytree):
    """Subclass it with a `fit`, and with `logits` too if the model is no `Readout`.

    Annotated class attributes become keywords. Both methods must be pure functions of JAX arrays.
    """

    axes: ClassVar[Axes] = "own"
    """The embeddings are centred and scaled, in their `own` or their `principal` axes; or `raw`."""
    precision: ClassVar[str | None] = None
    """'float64', if the fit needs it whatever the sweep's precision."""
    joint: ClassVar[bool] = False
    """Whether a linear readout of the targets needs the labels of the other concepts too."""
    shares_rows: ClassVar[bool] = False
    """Whether its work is products with the features, so that large supports are better given as
    weights on all rows: under `vmap` they then share one matrix."""
    random: ClassVar[bool] = True
    """Whether `fit` uses its key. If not, none is made for it."""
    advice: ClassVar[str] = "Check the readout."
    """What to do about a fit that fails."""

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> Any:
        """A model, which is any pytree of arrays; or a model and its `FitInfo`.

        Args:
            key: A random key, which depends on the seed and the support's rows alone.
            features: The support's (rows, dim) embeddings.
            labels: Their (rows, concepts) codes.
            sizes: Each concept's number of values.
            row_weights: Relative weights, in which 0 marks a row that only pads the support. They
                are (rows,), or (rows, concepts) where classes count equally.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method `fit`.")

    def logits(self, model: Any, features: Array, *, sizes: tuple[int, ...]) -> Array:
        """(rows, values) scores, concept after concept. Their softmax gives the posteriors."""
        return matmul(features, model.weights.T) + model.bias[None, :]

    def prepare(self, pilot: Pilot) -> "Learner":
        """The learner to run a sweep with, if it can share work among the supports."""
        return self

    def most_rows(self, sizes: tuple[int, ...], dim: int) -> int | None:
        """The largest support that it can fit, if it has a limit."""
        return None

    @property
    def linear(self) -> bool:
        return type(self).logits is Learner.logits

    @property
    def name(self) -> str:
        return type(self).__name__


class FromFunction(Learner):
    function: Callable[..., Any]

    def fit(self, key: Array, features: Array, labels: Array, **options: Any) -> Any:
        return self.function(key, features, labels, **options)

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__)


def fit_with_context(
    learner: Learner,
    key: Array,
    features: Array,
    labels: Array,
    weights: Array,
    sizes: tuple[int, ...],
    context: tuple[int, ...],
) -> tuple[Any, FitInfo]:
    """`labels` may go on with concepts of the sizes `context`, whose readouts are dropped."""
    if context and weights.ndim > 1:
        weights = weights.mean(axis=1)
    fitted = learner.fit(key, features, labels, sizes=sizes + context, row_weights=weights)
    model, info = with_info(fitted, sizes + context)
    if not context:
        return model, info
    return Readout(*(p[: sum(sizes)] for p in model)), FitInfo(*(p[: len(sizes)] for p in info))


def with_info(fitted: Any, sizes: tuple[int, ...]) -> tuple[Any, FitInfo]:
    """A model and how its fit ended, from whatever `fit` returned."""
    if type(fitted) is tuple and len(fitted) == 2 and isinstance(fitted[1], FitInfo):
        return fitted
    return fitted, ended(fitted, sizes, Status.FINISHED)


def ended(model: Any, sizes: tuple[int, ...], status: Status, steps: Any = 0) -> FitInfo:
    """This status, for each concept whose part of the model is finite."""
    if isinstance(model, Readout):
        sound = jnp.isfinite(model.weights).all(axis=1) & (model.bias < jnp.inf)
        finite = concept_reduce(jnp.all, sound, sizes)
    else:
        broken = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves(model)]
        finite = jnp.full(len(sizes), ~jnp.any(jnp.array(broken)))
    return FitInfo(
        jnp.where(finite, status.value, Status.NOT_FINITE.value).astype(jnp.int32),
        jnp.full(len(sizes), steps, jnp.int32),
        jnp.full(len(sizes), 0.0 if status is Status.CONVERGED else jnp.nan),
    )
