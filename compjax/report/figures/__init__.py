"""The figures of a report, drawn from saved results alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from compjax.messages import InputError, check_known
from compjax.report import canvas, directions
from compjax.report.figures import composition, geometry, linearity, questions, transfer
from compjax.results import Results

__all__: list[str] = []


class Kind(NamedTuple):
    """One figure of the report."""

    title: str
    section: str
    """Of the results, which decides the chapter that it stands in."""
    draw: Callable[[Results, list[str]], Figure]
    """From the results, and the names of the concepts to show."""
    possible: Callable[[Results], object]
    """Gives something true if the results have what it draws."""
    reading: str


KINDS = {
    "split": Kind(
        "The test rows",
        "split",
        questions.split,
        lambda results: results.get("split"),
        "Accuracy on the test rows whose combination occurs among the training rows, on those "
        "whose combination does not, and in the worst cell. Lines are 95% intervals. Where there "
        "is a curve, it trades the accuracy of seen pairs for that of unseen ones.",
    ),
    "composition": Kind(
        "Accuracy on combinations that were never seen",
        "composition",
        composition.losses,
        directions.tested,
        "The dot is the accuracy on unseen combinations, and its line is the 95% interval. The "
        "bars to its right split the error by cause. A better linear readout recovers at least "
        "the blue part, and the orange and pink parts are the encoder's. A thin line below a bar "
        "is a loss that came out negative.",
    ),
    "accuracy": Kind(
        "Accuracy over supports",
        "transfer",
        transfer.accuracy,
        lambda results: results.get("readouts"),
        "Each box holds the middle half of the supports, and its line runs from the worst to the "
        "best. A box left of its diamond has less varied training rows than a random split. "
        "A wide box, or a long bar on the right, means that the choice of support matters.",
    ),
    "null": Kind(
        "Against shuffled labels",
        "null",
        questions.null,
        lambda results: "null_accuracies" in results.arrays,
        "Each grey line spans the accuracies that refits on shuffled labels reach, and its bar "
        "holds 95% of them. A dot to the right of the bar is unlikely to be chance.",
    ),
    "across": Kind(
        "Readouts across domains",
        "across",
        questions.across,
        lambda results: results.get("across"),
        "A readout trained in the row's domain is scored in the column's, by AUROC for two values "
        "and else by accuracy. The diagonal is cross-validated. A red AUROC lies below 0.5: there "
        "the readout comes out inverted. Of many concepts, the first six are shown.",
    ),
    "combinations": Kind(
        "Which combinations fail",
        "transfer",
        transfer.combinations,
        lambda results: "pair_accuracy" in results.arrays,
        "A block for each two concepts, a square for each two values: how often those two concepts "
        "are misread on held-out rows. A dark stripe is a hard value; a dark spot is a hard "
        "combination. Grey squares were never held out, or do not occur.",
    ),
    "variance": Kind(
        "Where the variance lies",
        "factorization",
        geometry.variance,
        lambda results: results.get("factorization"),
        "The additive share is what one factor for each value explains. An interaction means that "
        "a value looks different in different company; the pairs that hold most beyond chance are "
        "on the right. Variance within cells comes from what the concepts do not name. Where a "
        "cell holds one row, that counts as interaction too.",
    ),
    "orthogonality": Kind(
        "Orthogonality",
        "orthogonality",
        geometry.orthogonality,
        lambda results: results.get("orthogonality"),
        "Off the diagonal, 0 means that two concepts use separate dimensions, and dark squares "
        "mark concepts that interfere. The diagonal is high by construction: 1 for two values.",
    ),
    "factors": Kind(
        "Factors in their principal components",
        "rank",
        geometry.factors,
        lambda results: results.get("rank"),
        "Each point is one value's factor, and a line joins ordered values. A line or an arc is a "
        "scale; an even scatter is a set of unrelated values. Of many concepts, those with "
        "the most values are shown, and names that would collide are left out.",
    ),
    "ranks": Kind(
        "Rank spectra",
        "rank",
        geometry.ranks,
        lambda results: results.get("rank"),
        "Each bar splits a concept's variance into its principal components, largest first. The "
        "rank counts the pieces that it takes to reach the dashed line at 95%. Of many concepts, "
        "those with two values, which have one component, are left out.",
    ),
    "probes": Kind(
        "Forward against reverse R²",
        "linearity",
        linearity.probes,
        lambda results: results.get("linearity.forward_r2") is not None,
        "Forward asks whether the labels can be read from the embeddings; reverse (D1) asks how "
        "much of the embeddings they explain. A high forward R² with a low D1 is a rich "
        "representation, not a linear one. A low D1 does not mean a bad encoder: it may simply "
        "hold more than these labels, and untrained encoders often score higher.",
    ),
    "concentration": Kind(
        "Spectral concentration (D2)",
        "linearity",
        linearity.concentration,
        lambda results: (results.get("linearity.curve") or {}).get("components"),
        "How well the labels explain the top k whitened principal components; D2 is the value at "
        "k = r, the labels' rank. Even a perfectly linear representation falls like the dashed "
        "bound beyond r, so read the gap to the bound, not the fall. A finite sample can cross it.",
    ),
    "domains": Kind(
        "Transfer between domains (D3)",
        "linearity",
        linearity.domains,
        lambda results: linearity.shifts(results, domains=True),
        "A probe fitted in the row's domain is scored in the column's. Off the diagonal, values "
        "near the diagonal's mean that both domains keep the labels in the same dimensions.",
    ),
    "regions": Kind(
        "Transfer to other values of the labels (D3)",
        "linearity",
        linearity.regions,
        lambda results: linearity.shifts(results, domains=False),
        "A probe fitted on one region of the labels is scored on the rest. A bar that reaches its "
        "diamond loses nothing to the shift. Correlation forgives a wrong scale; R² does not, and "
        "is cut off at -1.",
    ),
}


def available(results: Results) -> list[str]:
    """The names of the figures that can be drawn of these results."""
    return [name for name, kind in KINDS.items() if kind.possible(results)]


def draw(results: Results, name: str, concepts: Sequence[str] | None = None) -> Figure:
    """Draw one figure, for all concepts or for some."""
    check_known("figure of this analysis:", name, among=available(results))
    if isinstance(concepts, str):
        concepts = [concepts]
    chosen = list(dict.fromkeys(concepts or results.concepts))
    check_known("concept", *chosen, among=results.concepts)
    if name == "combinations" and len(chosen) < 2:
        raise InputError("A map of combinations takes at least two concepts.")
    with canvas.style():
        return KINDS[name].draw(results, chosen)
