"""The readouts that have a name."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from compjax.messages import InputError, unknown
from compjax.readouts.factor import Factor
from compjax.readouts.gradient_descent import Paper
from compjax.readouts.learner import FromFunction, Learner
from compjax.readouts.logistic.learner import Logistic
from compjax.readouts.max_margin.learner import MaxMargin
from compjax.readouts.means import Means
from compjax.readouts.mlp import MLP

LEARNERS: dict[str, type[Learner]] = {
    "logistic": Logistic,
    "factor": Factor,
    "means": Means,
    "max-margin": MaxMargin,
    "paper": Paper,
    "mlp": MLP,
}


@runtime_checkable
class Estimator(Protocol):
    """An estimator of scikit-learn, known by its methods so that the library need not be there."""

    def fit(self, X: Any, y: Any) -> Any: ...

    def get_params(self) -> dict[str, Any]: ...


AnyReadout = str | Learner | Estimator | Callable[..., Any]


def options_of(name: str) -> set[str]:
    """The options that a named readout takes."""
    if name not in LEARNERS:
        raise unknown("readout", name, LEARNERS)
    return set(LEARNERS[name].option_names())


def as_learner(readout: AnyReadout, /, **options: Any) -> Learner:
    """Turn a name, a function, a classifier of scikit-learn or a learner into a learner.

    A named readout picks from `options` those that it takes.
    """
    if isinstance(readout, str):
        taken = options_of(readout) & options.keys()
        return LEARNERS[readout](**{name: options[name] for name in taken})
    if isinstance(readout, Learner):
        return readout
    if isinstance(readout, type) or not (isinstance(readout, Estimator) or callable(readout)):
        raise InputError(
            "A readout is a name, a function, an instance of Learner or a classifier of "
            f"scikit-learn, not {readout!r}."
        )
    if isinstance(readout, Estimator):
        from compjax.readouts.scikit_learn import learner_of

        return learner_of(readout)
    return FromFunction(function=readout)
