"""Self-contained HTML pages. Templates escape everything but the figures."""

from functools import cache
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from compjax.report import composition, terminal, words
from compjax.report.failures import Finder, failures
from compjax.report.findings import findings, hardest_combinations
from compjax.report.headlines import headlines
from compjax.results import UNDEFINED, Results

_PAGE_PIXELS = 960
_MOST_COMBINATIONS = 10
_CONCEPT_COLUMNS = {
    "accuracy": "transfer.accuracy",
    "balanced": "transfer.balanced_accuracy",
    "random split": "transfer.iid_accuracy",
    "AUROC": "transfer.auroc",
    "held-out disagreement": "stability.heldout_disagreement",
    "disagreement": "stability.disagreement",
    "share of variance": "factorization.variance_share",
    "zero-shot": "zero_shot.accuracy",
    "ridge R²": "ridge.r2",
    "forward R²": "linearity.forward_r2",
    "correlation": "linearity.pearson",
}


class Picture(NamedTuple):
    title: str
    reading: str
    svg: Markup
    least_pixels: int
    """Narrower than this its text is too small to read, so the page scrolls instead."""


def picture(figure: Any, name: str, title: str, reading: str) -> Picture:
    from compjax.report import canvas

    svg = Markup(canvas.inline_svg(figure, name))
    return Picture(title, reading, svg, min(round(80 * figure.get_figwidth()), _PAGE_PIXELS))


def render(template: str, **values: Any) -> str:
    page = _environment().get_template(template).render(**values)
    # A file name can hold bytes that are no text.
    return page.encode(errors="backslashreplace").decode()


def overview(results: Results) -> str:
    """For a notebook: the sentences, the warnings and the headline figures."""
    return render("overview.html", **_summary(results))


def report(results: Results, find: Finder | None = None) -> str:
    """With `find`, it shows the pictures or texts behind the hardest combinations."""
    from compjax.report import figures

    pictures = [
        picture(figures.draw(results, name), name, kind.title, kind.reading)
        for name, kind in figures.KINDS.items()
        if kind.possible(results)
    ]
    names = [*results.concepts, *results.get("data.continuous")]
    columns = {
        title: values
        for title, key in _CONCEPT_COLUMNS.items()
        if {*(values := [results.get(key, "per_concept", name) for name in names])} != {None}
    }
    hardest = hardest_combinations(results)[:_MOST_COMBINATIONS]
    return render(
        "report.html",
        **_summary(results),
        results=results.summary,
        understood=terminal.understood(results.get("data")).splitlines(),
        pictures=pictures,
        names=names,
        pairs=composition.ranked_pairs(results),
        pair_columns=composition.COLUMNS,
        verdicts=composition.VERDICTS,
        columns=columns,
        combinations=[entry for entry in hardest if entry["accuracy"] < 1],
        failures=failures(results, find) if find else [],
        settings=_settings(results),
    )


def _settings(results: Results) -> dict[str, str]:
    settings = dict(results.get("settings"))
    settings |= settings.pop("versions")
    return {
        name: ", ".join(dict.fromkeys(value)) if isinstance(value, list) else str(value)
        for name, value in settings.items()
        if value is not None and value != []
    }


def _summary(results: Results) -> dict[str, Any]:
    warnings = [w["message"] for w in results.summary["warnings"] if w["code"] != UNDEFINED]
    return {"findings": findings(results), "warnings": warnings, "headlines": headlines(results)}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("compjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (words.number, words.counted, words.combination, words.span):
        environment.filters[function.__name__] = function
    return environment
