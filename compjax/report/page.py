"""Self-contained HTML pages. Templates escape everything but the figures."""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
from markupsafe import Markup

from compjax.report import chapters, composition, directions, terminal, words
from compjax.report.chapters import Chapter
from compjax.report.failures import Finder, failures
from compjax.report.findings import Finding, findings, hardest_combinations, leading_findings
from compjax.report.headlines import Headline, headlines
from compjax.results import UNDEFINED, Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PAGE_PIXELS = 960
# With fewer pixels for each of a figure's inches, its text is too small to read.
_LEAST_PIXELS_PER_INCH = 80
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


class _Answer(NamedTuple):
    """What the page and the notebook's overview both open with."""

    findings: list[Finding]
    diagnoses: list[composition.Diagnosis]
    notes: list[str]
    tested: list[directions.Direction]
    means: list[directions.Direction]
    """The mean of the tested directions, if there are several."""
    screened: list[directions.Direction]
    warnings: list[str]


class _Contents(NamedTuple):
    """What one chapter of the page shows."""

    chapter: Chapter
    findings: list[Finding]
    pictures: list[Picture]
    headlines: list[Headline]


def picture(figure: "Figure", name: str, title: str, reading: str) -> Picture:
    """Turn a figure into part of a page, in which `name` must be unique."""
    from compjax.report import canvas

    svg = Markup(canvas.inline_svg(figure, name))
    least_pixels = round(_LEAST_PIXELS_PER_INCH * figure.get_figwidth())
    return Picture(title, reading, svg, min(least_pixels, _PAGE_PIXELS))


def render(template: str, **values: Any) -> str:
    """Fill one of the templates."""
    page = _environment().get_template(template).render(**values)
    # A file name can hold bytes that are no text.
    return page.encode(errors="backslashreplace").decode()


def overview(results: Results) -> str:
    """What a notebook shows: the answer, with the other findings and the headlines folded away."""
    answer = _answer(results)
    return render(
        "overview.html",
        answer=answer,
        others=[finding for finding in findings(results) if finding not in answer.findings],
        headlines=_headlines(results),
        most_directions=directions.MOST_AT_A_GLANCE,
    )


def report(results: Results, find: Finder | None = None) -> str:
    """The whole page. With `find`, it shows pictures or texts of the hardest combinations."""
    answer = _answer(results)
    others = [finding for finding in findings(results) if finding not in answer.findings]
    names = [*results.concepts, *results.get("data.continuous")]
    hardest = hardest_combinations(results)[:_MOST_COMBINATIONS]
    return render(
        "report.html",
        results=results.summary,
        answer=answer,
        opening=_contents(results, chapters.ANSWER, others),
        diagnostics=[_contents(results, chapter, others) for chapter in chapters.DIAGNOSTICS],
        supports_chapter=chapters.SUPPORTS,
        legend=composition.legend(results),
        by_first_method=directions.by_first_method(results),
        understood=terminal.understood(results.get("data")).splitlines(),
        names=names,
        columns=_concept_columns(results, names),
        combinations=[entry for entry in hardest if entry["accuracy"] < 1],
        failures=failures(results, find) if find else [],
        settings=_settings(results),
        intervals_hold=not results.warns_of("narrow_intervals"),
    )


def _answer(results: Results) -> _Answer:
    tested = directions.tested(results)
    warnings = results.summary["warnings"]
    return _Answer(
        findings=leading_findings(results),
        diagnoses=composition.diagnoses(results),
        notes=list(composition.notes(results)) if tested else [],
        tested=tested,
        means=[directions.mean(results)] if len(tested) > 1 else [],
        screened=directions.screened(results),
        warnings=[warning["message"] for warning in warnings if warning["code"] != UNDEFINED],
    )


def _contents(results: Results, chapter: Chapter, unplaced: list[Finding]) -> _Contents:
    from compjax.report import figures

    pictures = [
        picture(figures.draw(results, name), name, kind.title, kind.reading)
        for name, kind in figures.KINDS.items()
        if chapter.holds(kind.section) and kind.possible(results)
    ]
    return _Contents(
        chapter=chapter,
        findings=[finding for finding in unplaced if chapter.holds(finding.key)],
        pictures=pictures,
        headlines=[figure for figure in _headlines(results) if chapter.holds(figure.key)],
    )


def _headlines(results: Results) -> list[Headline]:
    """All but the means of composition, which stand below its directions."""
    return [figure for figure in headlines(results) if not figure.key.startswith("composition.")]


def _concept_columns(results: Results, names: list[str]) -> dict[str, list[float | None]]:
    """By title, the figures of these concepts and factors, where any of them has one."""
    columns = {}
    for title, key in _CONCEPT_COLUMNS.items():
        values = [results.get(key, "per_concept", name) for name in names]
        if any(value is not None for value in values):
            columns[title] = values
    return columns


def _settings(results: Results) -> dict[str, str]:
    """The settings that have a value, as text, with the readout's own and then the versions."""
    settings = dict(results.get("settings"))
    readout_options = settings.pop("readout_options")
    versions = settings.pop("versions")
    for name, value in readout_options.items():
        if settings.get(name) is None:
            settings[name] = value
    return {
        name: ", ".join(dict.fromkeys(map(str, value))) if isinstance(value, list) else str(value)
        for name, value in (settings | versions).items()
        if value not in (None, [])
    }


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("compjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    of_words = (words.number, words.counted, words.combination, words.span, words.in_points)
    for function in (*of_words, directions.measured_causes, directions.ladder):
        environment.filters[function.__name__] = function
    return environment
