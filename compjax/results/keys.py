"""The table of keys: every entry of results.json, and how each figure is bounded and shown.

The sections, the terminal, the page and `compare` read it. The schema and the manual are tested
against it.
"""

from enum import Enum, auto
from typing import NamedTuple


class Limits(Enum):
    """Where a figure can lie, and so its interval too."""

    NONE = auto()
    AT_MOST_ONE = auto()
    """As an R² is."""
    NOT_NEGATIVE = auto()
    SIGNED = auto()
    """From -1 to 1, as a correlation or a difference of two shares is."""
    SHARE = auto()
    """From 0 to 1."""
    RATE = auto()
    """A share of rows. Where all agree, the interval still allows for rows that would not."""


class Key(NamedTuple):
    """A row of the table."""

    label: str = ""
    short: str = ""
    better: int = 1
    """1 if higher is better, -1 if lower is, and 0 if neither."""
    baseline: str = ""
    """What it is set against: a name in `BASELINES`."""
    limits: Limits = Limits.NONE
    role: str = ""
    """In a comparison, an 'outcome' or a 'diagnostic' that may predict it, or just 'shown'."""
    interval: bool = True
    training: float = 1.0
    """How much more training rows move it than scored rows do, as measured in simulations."""
    headline: bool = True
    """False for a figure that misleads when it is read alone. Only files and tables hold it."""

    @property
    def share(self) -> bool:
        """Whether it lies between 0 and 1."""
        return self.limits in (Limits.SHARE, Limits.RATE)


class Subject(NamedTuple):
    """What a figure is about. Where all is None, that is the whole analysis."""

    concept: str | None = None
    other: str | None = None
    """Of a direction: the concept across whose values `concept` is read."""
    source: str | None = None
    """The domain that trains."""
    target: str | None = None
    """The domain that is scored."""


WHOLE = Subject()

_GUESSING = "guessing"
_CHANCE = "chance"
_SHUFFLED = "shuffled labels"
_RELABELLED = "relabelled combinations"
_RANDOM_SPLITS = "random splits"
_OWN_DOMAIN = "own domain"

# Each baseline's path, given the key's section and name.
BASELINES = {
    _GUESSING: "baselines.{section}.{name}",
    _CHANCE: "composition.chance",
    _SHUFFLED: "baselines.{section}.{name}",
    _RELABELLED: "baselines.{section}.{name}",
    _RANDOM_SPLITS: "{section}.iid_{name}",
    _OWN_DOMAIN: "linearity.pearson",
}

# The figures that are shown and compared, in the order in which they are shown.
HEADLINES = {
    "split.seen_accuracy": Key(
        "Test accuracy, seen combinations", "test seen", limits=Limits.RATE, role="shown"
    ),
    "split.unseen_accuracy": Key(
        "Test accuracy, unseen combinations", "test unseen", limits=Limits.RATE, role="outcome"
    ),
    "split.seen_joint_accuracy": Key("All concepts right, seen", "joint seen", limits=Limits.RATE),
    "split.unseen_joint_accuracy": Key(
        "All concepts right, unseen", "joint unseen", limits=Limits.RATE
    ),
    "split.worst_group_accuracy": Key(
        "Worst-group accuracy", "worst group", limits=Limits.RATE, role="shown"
    ),
    "split.best_seen": Key("Best seen accuracy of pairs", "best seen", limits=Limits.RATE),
    "split.best_unseen": Key("Best unseen accuracy of pairs", "best unseen", limits=Limits.RATE),
    "split.best_harmonic_mean": Key(
        "Best harmonic mean of the two", "best HM", limits=Limits.SHARE
    ),
    "split.auc": Key("Area under the seen-unseen curve", "AUC", limits=Limits.SHARE, role="shown"),
    "composition.random_split_accuracy": Key(
        "Accuracy after a random split", "random split", baseline=_CHANCE, limits=Limits.RATE
    ),
    "composition.seen_accuracy": Key(
        "Accuracy on seen combinations", "seen", baseline=_CHANCE, limits=Limits.RATE, role="shown"
    ),
    "composition.hint_accuracy": Key(
        "Guessing from the other concept", "hint", better=0, limits=Limits.SHARE
    ),
    "composition.unseen_accuracy": Key(
        "Accuracy on unseen combinations",
        "unseen",
        baseline=_CHANCE,
        limits=Limits.RATE,
        role="outcome",
    ),
    "composition.factor_accuracy": Key(
        "The factor readout on unseen ones",
        "factor",
        baseline=_CHANCE,
        limits=Limits.RATE,
        role="shown",
    ),
    "composition.twin_accuracy": Key(
        "The same without the interaction", "twin", baseline=_CHANCE, limits=Limits.RATE
    ),
    "composition.orthogonal_accuracy": Key(
        "The same without overlap either", "orthogonal", baseline=_CHANCE, limits=Limits.RATE
    ),
    "composition.cross_condition_accuracy": Key(
        "Cross-condition accuracy (CCGP)", "CCGP", baseline=_CHANCE, limits=Limits.RATE
    ),
    "composition.fall": Key("Fall from seen to unseen", "fall", better=-1, limits=Limits.SIGNED),
    "composition.readout_loss": Key(
        "Lost to the readout", "readout loss", better=-1, role="shown", limits=Limits.SIGNED
    ),
    "composition.interaction_loss": Key(
        "Lost to interactions", "interaction loss", better=-1, role="shown", limits=Limits.SIGNED
    ),
    "composition.overlap_loss": Key(
        "Lost to overlap", "overlap loss", better=-1, role="shown", limits=Limits.SIGNED
    ),
    "composition.noise_loss": Key("Lost to noise", "noise loss", better=-1, limits=Limits.RATE),
    "composition.parallelism": Key("Parallelism", "parallelism", interval=False),
    "transfer.accuracy": Key(
        "Accuracy on held-out rows",
        "accuracy",
        baseline=_GUESSING,
        limits=Limits.RATE,
        role="outcome",
    ),
    "transfer.balanced_accuracy": Key(
        "Balanced accuracy", "balanced", baseline=_GUESSING, limits=Limits.RATE, role="shown"
    ),
    "transfer.joint_accuracy": Key(
        "All scored concepts right", "joint", baseline=_GUESSING, limits=Limits.RATE
    ),
    "transfer.gap": Key("Gap to a random split", "gap", better=-1, limits=Limits.SIGNED),
    "stability.heldout_disagreement": Key(
        "Disagreement on held-out rows",
        "held-out disagreement",
        better=-1,
        baseline=_RANDOM_SPLITS,
        limits=Limits.RATE,
        role="outcome",
        training=4.0,
    ),
    "stability.disagreement": Key(
        "Disagreement on all rows",
        "disagreement",
        better=-1,
        baseline=_RANDOM_SPLITS,
        limits=Limits.RATE,
        role="outcome",
        training=4.0,
    ),
    "stability.js_divergence": Key(
        "Jensen-Shannon divergence (nats)",
        "JS",
        better=-1,
        baseline=_RANDOM_SPLITS,
        training=32.0,
        limits=Limits.NOT_NEGATIVE,
    ),
    "ridge.r2": Key(
        "Ridge R² on held-out rows",
        "ridge R²",
        baseline=_RANDOM_SPLITS,
        limits=Limits.AT_MOST_ONE,
        role="shown",
    ),
    "zero_shot.accuracy": Key(
        "Zero-shot accuracy", "zero-shot", baseline=_GUESSING, limits=Limits.RATE, role="shown"
    ),
    "zero_shot.r2_projected": Key(
        "Projected R² of the text embeddings",
        "text R²",
        baseline=_SHUFFLED,
        limits=Limits.AT_MOST_ONE,
    ),
    "zero_shot.r2_projected_paper": Key(
        "The same by the paper's method",
        "paper's text R²",
        baseline=_SHUFFLED,
        limits=Limits.AT_MOST_ONE,
    ),
    "factorization.r2_worst_pair": Key(
        "Unseen combinations' R², worst pair",
        "worst pair R²",
        baseline=_RELABELLED,
        limits=Limits.AT_MOST_ONE,
    ),
    "factorization.r2_combinations": Key(
        "Unseen combinations' R², mean",
        "combination R²",
        baseline=_RELABELLED,
        limits=Limits.AT_MOST_ONE,
        role="diagnostic",
    ),
    "factorization.r2_projected_heldout": Key(
        "Projected R², held out",
        "held-out R²",
        baseline=_SHUFFLED,
        limits=Limits.AT_MOST_ONE,
        role="diagnostic",
    ),
    "factorization.r2_projected": Key(
        "Projected R², in sample",
        "projected R²",
        baseline=_SHUFFLED,
        limits=Limits.AT_MOST_ONE,
        headline=False,
    ),
    "factorization.r2_projected_paper": Key(
        "Projected R², by the paper's method",
        "paper's R²",
        baseline=_SHUFFLED,
        limits=Limits.AT_MOST_ONE,
        role="diagnostic",
    ),
    "factorization.r2_projected_ceiling": Key(
        "Ceiling of the paper's projected R²",
        "its ceiling",
        better=0,
        limits=Limits.AT_MOST_ONE,
        interval=False,
    ),
    "factorization.r2": Key(
        "Additive R²",
        "additive R²",
        baseline=_SHUFFLED,
        limits=Limits.AT_MOST_ONE,
        role="diagnostic",
    ),
    "factorization.r2_cells": Key(
        "Additive R² of the cell means",
        "cell R²",
        baseline=_SHUFFLED,
        limits=Limits.AT_MOST_ONE,
        interval=False,
    ),
    "factorization.r2_unseen": Key(
        "Additive R² of unseen cells", "unseen R²", baseline=_SHUFFLED, limits=Limits.AT_MOST_ONE
    ),
    "orthogonality.across": Key(
        "Cosine across concepts",
        "across",
        better=-1,
        baseline=_SHUFFLED,
        limits=Limits.SHARE,
        role="diagnostic",
    ),
    "orthogonality.within": Key(
        "Cosine within concepts",
        "within",
        better=0,
        baseline=_SHUFFLED,
        limits=Limits.SHARE,
        interval=False,
    ),
    "linearity.forward_r2": Key(
        "Forward R²", "forward R²", baseline=_SHUFFLED, limits=Limits.AT_MOST_ONE, role="diagnostic"
    ),
    "linearity.reverse_r2": Key(
        "Reverse R² (D1)", "D1", baseline=_SHUFFLED, limits=Limits.AT_MOST_ONE, role="diagnostic"
    ),
    "linearity.ceiling": Key("Ceiling of D1", "ceiling", better=0, interval=False),
    "linearity.spectral_concentration": Key(
        "Spectral concentration (D2)",
        "D2",
        baseline=_SHUFFLED,
        role="diagnostic",
        limits=Limits.AT_MOST_ONE,
    ),
    "linearity.domain_pearson": Key(
        "Correlation across domains (D3)",
        "D3",
        baseline=_OWN_DOMAIN,
        role="diagnostic",
        limits=Limits.SIGNED,
    ),
}
OUTCOMES = [path for path, key in HEADLINES.items() if key.role == "outcome"]
DIAGNOSTICS = [path for path, key in HEADLINES.items() if key.role == "diagnostic"]

# All figures that can have an interval.
FIGURES = HEADLINES | {
    "transfer.iid_accuracy": Key(limits=Limits.RATE),
    "transfer.iid_balanced_accuracy": Key(limits=Limits.RATE),
    "transfer.balanced_gap": Key(better=-1, limits=Limits.SIGNED),
    "across.accuracy": Key("Accuracy across domains", "domain accuracy", limits=Limits.RATE),
    "across.auroc": Key("AUROC across domains", "domain AUROC", limits=Limits.RATE),
}
# All figures that a comparison carries: those that have a label.
COMPARED = {path: key for path, key in FIGURES.items() if key.label} | {
    "across.cosine": Key("Cosine of two domains' readouts", "domain cosine", interval=False),
    "transfer.auroc": Key("AUROC on held-out rows", "AUROC", interval=False),
    "null.p_value": Key("p-value against shuffled labels", "p", better=-1, interval=False),
    "factorization.variance_share": Key("Share of variance", "share", better=0, interval=False),
    "linearity.pearson": Key("Correlation of the probe", "correlation", interval=False),
}

# The entries that are stored as they are, for each part of the results.
_DETAILS = {
    "split": (
        "train_rows validation_rows test_rows seen_rows unseen_rows worst_group "
        "worst_group_rows worst_group_concept curve"
    ),
    "null": ("accuracy p_value observed_accuracy range permutations supports"),
    "composition": (
        "method chance directions pairs screened left_out sampled_from supports twin_supports "
        "fixed_cells fingerprint"
    ),
    "readouts": (
        "rule kind fingerprint supports fits converged control_supports control_converged "
        "absent_values mean_train_rows mean_steps max_steps chunk_size l2"
    ),
    "transfer": (
        "train_accuracy auroc accuracy_std worst_accuracy worst_support iid_accuracy "
        "iid_balanced_accuracy balanced_gap determined_accuracy undetermined_accuracy "
        "unseen_value_accuracy determined_share undetermined_share unseen_value_share "
        "joint_concepts worst_cells worst_pairs worst_combinations"
    ),
    "stability": (
        "max_gap direction_cosine iid_heldout_disagreement iid_disagreement iid_js_divergence "
        "iid_max_gap iid_direction_cosine"
    ),
    "divisibility": ("fraction by_rank sampled_supports sampled_cells programmes"),
    "ridge": ("r2_std worst_r2 iid_r2 prediction_variance direction_cosine alpha"),
    "zero_shot": ("balanced_accuracy joint_accuracy cross_entropy divisibility prompts"),
    "factorization": ("pairs variance_share"),
    "factorization.variance": ("additive interaction within_cell pairs"),
    "orthogonality": ("matrix principal_angles"),
    "linearity": (
        "encoding factor_rank forward_r2_mean pearson unwhitened_concentration curve "
        "participation_ratio alpha ood"
    ),
}
KEYS = frozenset(HEADLINES) | {
    f"{part}.{name}" for part, names in _DETAILS.items() for name in names.split()
}
# What these hold is described elsewhere, or named by the user.
OPEN = ("format_version", "data", "settings", "warnings", "tallies", "across", "rank", "spectrum")


def checked(key: str) -> list[str]:
    """The parts of a key. A typo is an error, and not a missing figure."""
    parts = key.split(".")
    if key not in KEYS and key not in _DETAILS and parts[0] not in OPEN:
        raise KeyError(f"{key} is not in the table of keys.")
    return parts
