"""Over models and layers, which diagnostic tells whether readouts transfer and are stable?"""

from typing import Any

import compjax
from compjax import Analysis, InputError
from compjax.metrics import Interval
from experiments import encoder_figures
from experiments.command import command
from experiments.findings import Findings, figure_of
from experiments.lab import Features, Lab

# The sign is that of the correlation with good transfer which the papers lead one to expect.
_DIAGNOSTICS = {
    "linearity.forward_r2": ("forward R²", 1),
    "linearity.reverse_r2": ("D1", 1),
    "linearity.spectral_concentration": ("D2", 1),
    "factorization.r2_projected_heldout": ("projected R²", 1),
    "orthogonality.across": ("cosine across", -1),
}
_OUTCOMES = {"transfer.accuracy": ("accuracy", 1), "stability.disagreement": ("disagreement", -1)}
_SUBSETS = {"all networks": ("pretrained", "random"), "pretrained": ("pretrained",)}


def correlations(analyses: dict[Features, Analysis]) -> dict[tuple[str, str], Interval]:
    """By (diagnostic, outcome). A model's layers and poolings are resampled together.

    So are the seeds of its control, which are one architecture.
    """
    named = {f"{f.encoder} {f.layer} {f.pool}": analysis for f, analysis in analyses.items()}
    clusters = [f"{features.model} {features.kind}" for features in analyses]
    table = compjax.compare(named, clusters=clusters).correlations
    return {
        (row["diagnostic"], row["outcome"]): Interval(row["correlation"], row["low"], row["high"])
        for _, row in table.iterrows()
        if row["diagnostic"] in _DIAGNOSTICS
    }


def _correlate(findings: Findings, place: str, analyses: dict[Features, Analysis]) -> None:
    rows: list[dict[str, Any]] = []
    for subset, kinds in _SUBSETS.items():
        chosen = {features: a for features, a in analyses.items() if features.kind in kinds}
        if len(chosen) < 3:
            raise InputError("A rank correlation takes three points. Add models, or raise depths.")
        found = correlations(chosen)
        for outcome, (outcome_name, good) in _OUTCOMES.items():
            row, margins = {}, {}
            for diagnostic, (name, sign) in _DIAGNOSTICS.items():
                if interval := found.get((diagnostic, outcome)):
                    row[name] = interval
                    estimate, *ends = (value * sign * good for value in interval)
                    # With too few models for an interval, there is no verdict.
                    if interval.low <= interval.high:
                        margins[name] = Interval(estimate, min(ends), max(ends))
            rows.append({"among": subset, "points": len(chosen), "outcome": outcome_name} | row)
            findings.claim(f"A diagnostic predicts {outcome_name} ({place}, {subset})", margins)
    findings.tables[f"Rank correlations ({place})"] = rows


def run(lab: Lab) -> Findings:
    """Correlate each diagnostic with transfer and stability, over models and their layers."""
    findings, config, panels = Findings(), lab.config.predictors, {}
    lab.check_concepts(config.data)
    for data in config.data:
        found = lab.embed(data)
        for rule, options in config.rules.items():
            analyses, place = {f: lab.analyse(f, **options) for f in found}, f"{data}, {rule}"
            _correlate(findings, place, analyses)
            named = (_OUTCOMES | _DIAGNOSTICS).items()
            panels[place] = [
                features.about() | {name: figure_of(analysis, key) for key, (name, _) in named}
                for features, analysis in analyses.items()
            ]
    findings.tables |= {f"Layers ({place})": rows for place, rows in panels.items()}
    if panels:
        names = [name for name, _ in _DIAGNOSTICS.values()]
        findings.figures["accuracy"] = encoder_figures.against_diagnostics(panels, names)
    return findings


app = command("predictors", run)

if __name__ == "__main__":
    app()
