"""The table of keys: every entry of results.json, and how the headline ones are shown.

The terminal, the page and `compare` read it. The schema and the manual are tested against it.
"""

from typing import NamedTuple


class Key(NamedTuple):
    label: str
    short: str
    better: int
    """1 if higher is better, -1 if lower is, and 0 if neither."""
    baseline: str = ""
    """What it is set against: a name in `BASELINES`."""
    share: bool = False
    """Whether it lies between 0 and 1."""
    role: str = ""
    """In a comparison, an 'outcome' or a 'diagnostic' that may predict it, or just 'shown'."""
    interval: bool = True


# Each baseline's path, given the key's section and name.
BASELINES = {
    "guessing": "baselines.{section}.{name}",
    "chance": "composition.chance",
    "shuffled labels": "baselines.{section}.{name}",
    "relabelled combinations": "baselines.{section}.{name}",
    "random splits": "{section}.iid_{name}",
    "own domain": "linearity.pearson",
}
_GUESS, _CHANCE, _SHUFFLED, _RELABELLED, _SPLITS, _OWN = BASELINES

# fmt: off
HEADLINES = {
    "split.seen_accuracy": Key("Test accuracy, seen combinations", "test seen", 1, "", True, "shown"),
    "split.unseen_accuracy": Key("Test accuracy, unseen combinations", "test unseen", 1, "", True, "outcome"),
    "split.seen_joint_accuracy": Key("All concepts right, seen", "joint seen", 1, "", True),
    "split.unseen_joint_accuracy": Key("All concepts right, unseen", "joint unseen", 1, "", True),
    "split.worst_group_accuracy": Key("Worst-group accuracy", "worst group", 1, "", True, "shown"),
    "split.best_seen": Key("Best seen accuracy of pairs", "best seen", 1, "", True),
    "split.best_unseen": Key("Best unseen accuracy of pairs", "best unseen", 1, "", True),
    "split.best_harmonic_mean": Key("Best harmonic mean of the two", "best HM", 1, "", True),
    "split.auc": Key("Area under the seen-unseen curve", "AUC", 1, "", True, "shown"),
    "composition.seen_accuracy": Key("Accuracy on seen combinations", "seen", 1, _CHANCE, True, "shown"),
    "composition.unseen_accuracy": Key("Accuracy on unseen combinations", "unseen", 1, _CHANCE, True, "outcome"),
    "composition.factor_accuracy": Key("The factor readout on unseen ones", "factor", 1, _CHANCE, True, "shown"),
    "composition.twin_accuracy": Key("The same without the interaction", "twin", 1, _CHANCE, True),
    "composition.fall": Key("Fall from seen to unseen", "fall", -1),
    "composition.readout_loss": Key("Lost to the readout", "readout loss", -1, role="shown"),
    "composition.interaction_loss": Key("Lost to interactions", "interaction loss", -1, role="shown"),
    "composition.noise_loss": Key("Lost to noise", "noise loss", -1),
    "composition.parallelism": Key("Parallelism", "parallelism", 1, interval=False),
    "transfer.accuracy": Key("Accuracy on held-out rows", "accuracy", 1, _GUESS, True, "outcome"),
    "transfer.balanced_accuracy": Key("Balanced accuracy", "balanced", 1, _GUESS, True, "shown"),
    "transfer.joint_accuracy": Key("All concepts right", "joint", 1, _GUESS, True),
    "transfer.gap": Key("Gap to a random split", "gap", -1),
    "stability.heldout_disagreement": Key("Disagreement on held-out rows", "held-out disagreement", -1, _SPLITS, True, "outcome"),
    "stability.disagreement": Key("Disagreement on all rows", "disagreement", -1, _SPLITS, True, "outcome"),
    "stability.js_divergence": Key("Jensen-Shannon divergence (nats)", "JS", -1, _SPLITS),
    "ridge.r2": Key("Ridge R² on held-out rows", "ridge R²", 1, _SPLITS, role="shown"),
    "zero_shot.accuracy": Key("Zero-shot accuracy", "zero-shot", 1, _GUESS, True, "shown"),
    "zero_shot.r2_projected": Key("Projected R² of the text embeddings", "text R²", 1, _SHUFFLED),
    "factorization.r2_worst_pair": Key("Unseen combinations' R², worst pair", "worst pair R²", 1, _RELABELLED),
    "factorization.r2_combinations": Key("Unseen combinations' R², mean", "combination R²", 1, _RELABELLED, role="diagnostic"),
    "factorization.r2_projected_heldout": Key("Projected R², held out", "held-out R²", 1, _SHUFFLED, role="diagnostic"),
    "factorization.r2_projected": Key("Projected R², in sample", "projected R²", 1, _SHUFFLED, role="diagnostic"),
    "factorization.r2_projected_ceiling": Key("Ceiling of the paper's projected R²", "its ceiling", 0, interval=False),
    "factorization.r2": Key("Additive R²", "additive R²", 1, _SHUFFLED, role="diagnostic"),
    "factorization.r2_cells": Key("Additive R² of the cell means", "cell R²", 1, _SHUFFLED, interval=False),
    "factorization.r2_unseen": Key("Additive R² of unseen cells", "unseen R²", 1, _SHUFFLED),
    "orthogonality.across": Key("Cosine across concepts", "across", -1, _SHUFFLED, True, "diagnostic"),
    "orthogonality.within": Key("Cosine within concepts", "within", 0, _SHUFFLED, True, interval=False),
    "linearity.forward_r2": Key("Forward R²", "forward R²", 1, _SHUFFLED, role="diagnostic"),
    "linearity.reverse_r2": Key("Reverse R² (D1)", "D1", 1, _SHUFFLED, role="diagnostic"),
    "linearity.ceiling": Key("Ceiling of D1", "ceiling", 0, interval=False),
    "linearity.spectral_concentration": Key("Spectral concentration (D2)", "D2", 1, _SHUFFLED, role="diagnostic"),
    "linearity.domain_pearson": Key("Correlation across domains (D3)", "D3", 1, _OWN, role="diagnostic"),
}
# fmt: on
OUTCOMES, DIAGNOSTICS = (
    [path for path, key in HEADLINES.items() if key.role == role]
    for role in ("outcome", "diagnostic")
)
SHORT_NAMES = {path: key.short for path, key in HEADLINES.items()}

_OTHERS = {
    "split": "train_rows validation_rows test_rows seen_rows unseen_rows worst_group "
    "worst_group_rows worst_group_concept curve",
    "null": "accuracy p_value observed_accuracy range permutations supports",
    "composition": "chance pairs left_out supports fingerprint",
    "readouts": "rule fingerprint supports fits converged control_supports control_converged "
    "absent_values mean_train_rows mean_steps max_steps chunk_size l2",
    "transfer": "train_accuracy auroc accuracy_std worst_accuracy worst_support iid_accuracy "
    "iid_balanced_accuracy balanced_gap determined_accuracy undetermined_accuracy "
    "unseen_value_accuracy determined_share undetermined_share unseen_value_share worst_cells "
    "worst_pairs worst_combinations",
    "stability": "max_gap direction_cosine iid_heldout_disagreement iid_disagreement "
    "iid_js_divergence iid_max_gap iid_direction_cosine",
    "divisibility": "fraction by_rank sampled_supports sampled_cells programmes",
    "ridge": "r2_std worst_r2 iid_r2 prediction_variance direction_cosine alpha",
    "zero_shot": "balanced_accuracy joint_accuracy cross_entropy divisibility prompts",
    "factorization": "pairs variance_share",
    "factorization.variance": "additive interaction within_cell pairs",
    "orthogonality": "matrix principal_angles",
    "linearity": "encoding factor_rank forward_r2_mean pearson unwhitened_concentration curve "
    "participation_ratio alpha ood",
}
KEYS = frozenset(
    [*HEADLINES, *(f"{part}.{name}" for part, names in _OTHERS.items() for name in names.split())]
)
# What these hold is described elsewhere, or named by the user.
OPEN = ("format_version", "data", "settings", "warnings", "tallies", "across", "rank", "spectrum")
_KNOWN = KEYS | _OTHERS.keys()


def checked(key: str) -> list[str]:
    """The parts of a key. A typo is an error, and not a missing figure."""
    parts = key.split(".")
    if key not in _KNOWN and parts[0] not in OPEN:
        raise KeyError(f"{key} is not in the table of keys.")
    return parts
