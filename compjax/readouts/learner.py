"""A learner: how to fit one support, and how to score rows with what was fitted."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, ClassVar, Literal, NamedTuple

from jax import Array
from jaxtyping import PyTree

from compjax.arrays import Numbers
from compjax.numerics.features import Features
from compjax.numerics.stacking import matmul
from compjax.pytrees import Pytree
from compjax.readouts.readout import Readout
from compjax.readouts.status import FitInfo, Status, ended

Axes = Literal["own", "principal", "raw"]
Backend = Literal["jax", "numpy"]


class Needs(NamedTuple):
    """All that a sweep asks of a learner. `Learner`'s attributes of these names explain them."""

    backends: tuple[Backend, ...]
    axes: Axes
    precision: str | None
    joint: bool
    separable: bool
    shares_rows: bool
    random: bool
    linear: bool
    regresses: bool


class PilotFit(NamedTuple):
    """One support's fit, on the host and with any columns that pad it."""

    model: PyTree
    info: FitInfo


class Pilot(NamedTuple):
    """What a learner may know of a sweep before it starts."""

    features: Features
    sizes: tuple[int, ...]
    supports: int
    """How many supports may share work. It is 1 where they must share nothing."""
    support_rows: int
    """Every support is padded to this many rows."""
    fit_first: Callable[["Learner", int], list[PilotFit]]
    """Fits at least so many of the first supports with a learner, by the sweep's compiled code."""
    dim: int
    """The width of the features that a fit gets, with any columns of zeros that pad them."""
    masked: bool
    """Whether each fit gets all rows, and a weight of 0 for those outside its support."""


class Learner(Pytree):
    """Subclass it with a `fit`, and with `logits` too if the model is no `Readout`.

    Annotated class attributes become keywords. Both methods must be pure functions of JAX arrays,
    unless `backends` says otherwise.
    """

    backends: ClassVar[tuple[Backend, ...]] = ("jax",)
    """The arrays that `fit` can work on. With "numpy" it runs on the host, on a support's rows
    without padding, and its model must be a `Readout`. With both, a CPU uses NumPy, which compiles
    nothing. A subclass with a `fit` of its own inherits only the first."""
    axes: ClassVar[Axes] = "own"
    """The embeddings are centred and scaled, in their `own` or their `principal` axes; or `raw`."""
    precision: ClassVar[str | None] = None
    """'float64', if the fit needs it whatever the sweep's precision."""
    joint: ClassVar[bool] = False
    """Whether a linear readout of the targets needs the labels of the other concepts too."""
    separable: ClassVar[bool] = False
    """Whether a concept's linear readout is the same whichever other concepts are fitted, and
    whichever of its values no row has. A support may then fit only the concepts that it scores.
    A subclass with a `fit` of its own does not inherit this."""
    shares_rows: ClassVar[bool] = False
    """Whether its work is products with the features, so that large supports are better given as
    weights on all rows: under `vmap` they then share one matrix."""
    random: ClassVar[bool] = True
    """Whether `fit` uses its key. If not, none is made for it."""
    regresses: ClassVar[bool] = False
    """Whether its labels are real numbers, and its `logits` the predictions of them."""
    advice: ClassVar[str] = "Check the readout."
    """What to do about a fit that fails."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # What holds for a parent's `fit` need not hold for another.
        if "fit" in vars(cls):
            cls.backends = vars(cls).get("backends", cls.backends[:1])
            cls.separable = vars(cls).get("separable", False)

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> PyTree:
        """A model, which is any pytree of arrays; or a model and its `FitInfo`.

        Args:
            key: A random key, which depends on the seed and the support's rows alone. On the
                host it is two whole numbers, which `numpy.random.default_rng` takes.
            features: The support's (rows, dim) embeddings.
            labels: Their (rows, concepts) codes.
            sizes: Each concept's number of values.
            row_weights: Relative weights, in which 0 marks a row that only pads the support. They
                are (rows,), or (rows, concepts) where classes count equally.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method `fit`.")

    def logits(self, model: PyTree, features: Array, *, sizes: tuple[int, ...]) -> Array:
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
        """Whether its model is a `Readout`, which `features @ weights.T + bias` scores."""
        return type(self).logits is Learner.logits

    @property
    def name(self) -> str:
        """What results and messages call it."""
        return type(self).__name__

    @property
    def needs(self) -> Needs:
        """What a sweep must know to run it."""
        return Needs(**{name: getattr(self, name) for name in Needs._fields})

    @property
    def options(self) -> dict[str, Any]:
        """Its keywords and their values."""
        return {name: getattr(self, name) for name in self.option_names()}

    @classmethod
    def option_names(cls) -> list[str]:
        """Its keywords. Fields that start with an underscore hold what `prepare` found."""
        return [field.name for field in fields(cls) if not field.name.startswith("_")]


class FromFunction(Learner):
    """A user's function, as a learner. It has no options."""

    function: Callable[..., PyTree]

    def fit(
        self,
        key: Array,
        features: Array,
        labels: Array,
        *,
        sizes: tuple[int, ...],
        row_weights: Array,
    ) -> PyTree:
        return self.function(key, features, labels, sizes=sizes, row_weights=row_weights)

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__)

    @classmethod
    def option_names(cls) -> list[str]:
        return []


def fit_with_context(
    learner: Learner,
    key: Numbers,
    features: Numbers,
    labels: Numbers,
    weights: Numbers,
    sizes: tuple[int, ...],
    context: tuple[int, ...],
) -> tuple[PyTree, FitInfo]:
    """Fit one support, and say how that ended.

    `labels` may go on with concepts of the sizes `context`, whose readouts are dropped.
    """
    if context and weights.ndim > 1:
        weights = weights.mean(axis=1)
    fitted = learner.fit(key, features, labels, sizes=sizes + context, row_weights=weights)
    model, info = with_info(fitted, sizes + context)
    if not context:
        return model, info
    readout = Readout(model.weights[: sum(sizes)], model.bias[: sum(sizes)])
    return readout, FitInfo(*(part[: len(sizes)] for part in info))


def with_info(fitted: PyTree, sizes: tuple[int, ...]) -> tuple[PyTree, FitInfo]:
    """A model and how its fit ended, from whatever `fit` returned."""
    if type(fitted) is tuple and len(fitted) == 2 and isinstance(fitted[1], FitInfo):
        return fitted
    return fitted, ended(fitted, sizes, Status.FINISHED)
