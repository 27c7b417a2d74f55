"""The headline figures of an analysis, and what to call them."""

from typing import NamedTuple

from compjax.results import Results

# Key: the name in a sentence or a row, and in a column's head.
_NAMES = {
    "transfer.accuracy": ("Accuracy on held-out rows", "accuracy"),
    "transfer.balanced_accuracy": ("Balanced accuracy", "balanced"),
    "transfer.joint_accuracy": ("All concepts right", "joint"),
    "transfer.gap": ("Gap to a random split", "gap"),
    "stability.disagreement": ("Disagreement between supports", "disagreement"),
    "stability.js_divergence": ("Jensen-Shannon divergence (nats)", "JS"),
    "ridge.r2": ("Ridge R² on held-out rows", "ridge R²"),
    "zero_shot.accuracy": ("Zero-shot accuracy", "zero-shot"),
    "zero_shot.r2_projected": ("Projected R² of the text embeddings", "text R²"),
    "factorization.r2_projected_heldout": ("Projected R², held out", "held-out R²"),
    "factorization.r2_projected": ("Projected R², in sample", "projected R²"),
    "factorization.r2_projected_ceiling": ("Ceiling of the paper's projected R²", "its ceiling"),
    "factorization.r2": ("Additive R²", "additive R²"),
    "factorization.r2_cells": ("Additive R² of the cell means", "cell R²"),
    "factorization.r2_unseen": ("Additive R² of unseen cells", "unseen R²"),
    "orthogonality.across": ("Cosine across concepts", "across"),
    "orthogonality.within": ("Cosine within concepts", "within"),
    "linearity.forward_r2": ("Forward R²", "forward R²"),
    "linearity.reverse_r2": ("Reverse R² (D1)", "D1"),
    "linearity.ceiling": ("Ceiling of D1", "ceiling"),
    "linearity.spectral_concentration": ("Spectral concentration (D2)", "D2"),
    "linearity.domain_pearson": ("Correlation across domains (D3)", "D3"),
}
SHORT_NAMES = {key: short for key, (_, short) in _NAMES.items()}
OUTCOMES = ("transfer.accuracy", "stability.disagreement")
DIAGNOSTICS = (
    "factorization.r2_projected_heldout",
    "factorization.r2_projected",
    "factorization.r2",
    "orthogonality.across",
    "linearity.forward_r2",
    "linearity.reverse_r2",
    "linearity.spectral_concentration",
    "linearity.domain_pearson",
)


class Headline(NamedTuple):
    key: str
    name: str
    value: float
    interval: list[float] | None
    baseline: float | None
    baseline_name: str


def headlines(results: Results) -> list[Headline]:
    found = []
    for key, (name, _) in _NAMES.items():
        if (value := results.get(key)) is None:
            continue
        if key.endswith("projected_ceiling") and results.get("settings.recipe") != "paper":
            continue
        if key == "linearity.domain_pearson":
            baseline, kind = results.get("linearity.pearson"), "own domain"
        elif key.startswith(("stability", "ridge")):
            baseline, kind = results.get(key.replace(".", ".iid_")), "random splits"
        else:
            baseline = results.get(key, "baselines")
            kind = "guessing" if key.endswith("accuracy") else "shuffled labels"
        found.append(Headline(key, name, value, results.get(key, "intervals"), baseline, kind))
    return found
