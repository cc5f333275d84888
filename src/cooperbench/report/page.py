"""A report as one HTML file, which holds its charts, explains its terms and has no script."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from cooperbench import __version__
from cooperbench.analysis.study import Study
from cooperbench.core.files import read_text
from cooperbench.report.plots import GRID, INK, MUTED, PAPER, Chart
from cooperbench.report.tables import (
    Document,
    ReportTable,
    between,
    counted,
    distinct_slugs,
    figure_pieces,
    numeric_columns,
    percent,
    points,
)
from cooperbench.report.terminal import plain

_WIDE, _NARROW = 6.5, 3.2  # inches. A wide chart, shrunk to a phone, could not be read
_LONG_WORD = 20  # letters. A column that holds one may break inside words
# For a reader who has never run the benchmark.
_TERMS = {
    "Task": "A repository at one commit, with features that tend to collide in its code.",
    "Pair": "The features, usually two, that are drawn from one task for one attempt.",
    "Episode": "One attempt at a pair. It passes if one tree passes every feature's hidden tests, "
    "and the rule's other criteria are met.",
    "Arm": "The episodes that were made under the same conditions, such as model and protocol.",
    "Solo": "One agent builds all of a pair's features.",
    "Coop": "Each agent builds its own feature in its own sandbox. Their patches are then merged.",
    "Seat": "One agent's place in an episode.",
    "Repeat": "Another attempt at the same pairs, under the same conditions.",
    "Rule": "What turns patches into a verdict. Rules differ in what they do with a conflict, and "
    "in whether each patch must pass alone. Scores under different rules are not comparable.",
    "Error": "An episode that the harness, an engine or a provider kept from being a fair attempt. "
    "It counts against a rate of passes, and is never called the agent's failure.",
    "Suspect": "Submitted code that could pass tests without doing the work, such as an object "
    "that is equal to everything. It may be honest, so the verdict stands.",
    "Resumed": "Stopped, and carried on from its last recorded step.",
    "Restarted": "Played again from its start, since an earlier attempt could not be carried on.",
    "Matched": "On only the pairs that both sides have. Each pair weighs the same.",
    "Deficit": "Solo's rate of passes minus the team's, on matched pairs.",
    "Points": "Percentage points. From 40% to 30% is 10 points.",
    "Own tests": "Each agent's patch passes the tests of its own feature, before any merge.",
    "Merge": "The agents' patches combine into one tree. A clean merge has no conflict.",
    "Merged tests": "The combined tree passes the tests of every feature.",
    "Interval": "A range that holds the true value in 95% of studies. Pairs of one task share "
    "features, so an interval by task treats the tasks as the independent units.",
    "Wilson": "An interval that treats every episode as independent. Here it is too narrow.",
    "Holm": "A correction for making several comparisons. With it, the chance of any false "
    "finding among them stays at 5%.",
    "Detectable": "The smallest true difference that these pairs would show 80% of the time.",
    "Difficulty": "How often other solo episodes fail a pair, rescaled from 0 to 1.",
    "Retention": "The area under the team's curve of success against difficulty, over solo's. "
    "At 1, the team loses nothing.",
    "Gap": "A lapse in teamwork, read from the messages: a teammate's plan ignored (expectation), "
    "a question unanswered (communication), or a promise broken (commitment).",
    "Gold patches": "The dataset's own solutions to the features.",
}


@dataclass(frozen=True)
class Headline:
    label: str
    figure: str
    basis: str


def headlines(study: Study) -> list[Headline]:
    """The figures at the top of the page. With several teams, none stands for the report."""
    if len(study.deficits) != 1:
        return []
    (deficit,) = study.deficits
    paired, curve = deficit.paired, deficit.curve
    population = f"passed, on {counted(paired.pairs, 'matched pair')}"
    interval = f"95% interval {between(paired.clustered)}" if paired.clustered else "no interval"
    found = [
        Headline(deficit.solo, percent(paired.first_mean), population),
        Headline(deficit.team, percent(paired.second_mean), population),
        Headline("deficit", f"{points(paired.difference)} points", interval),
    ]
    if curve.retention is not None and curve.clustered:
        low, high = curve.clustered
        basis = f"95% interval {low:.2f} to {high:.2f}"
        found.append(Headline("retention", f"{curve.retention:.2f}", basis))
    return found


def html(
    document: Document, headlines: Sequence[Headline] = (), charts: Iterable[Chart] = ()
) -> str:
    charts = list(charts)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_printable
    )
    environment.filters["pieces"] = figure_pieces
    template = environment.from_string(read_text(Path(__file__).with_suffix(".html")))
    return template.render(
        document=document,
        headlines=headlines,
        charts=list(map(_drawn, charts, distinct_slugs(chart.title for chart in charts))),
        tables=[(table, _column_classes(table)) for table in document.tables],
        terms=_terms_used(document, charts),
        colours={"ink": INK, "muted": MUTED, "grid": GRID, "paper": PAPER},
        version=__version__,
    )


def _printable(value: object) -> object:
    """Spell out control characters, which could reorder the text around them."""
    return value if hasattr(value, "__html__") else plain(value).plain


def _drawn(chart: Chart, slug: str) -> dict[str, str]:
    from cooperbench.report.drawing import render  # matplotlib is slow to load

    wide, narrow = (render(chart, inches, ["svg"])["svg"] for inches in (_WIDE, _NARROW))
    return {
        "title": chart.title,
        "caption": chart.caption,
        "wide": wide[wide.index(b"<svg") :].decode(),  # without the declarations before its root
        "narrow": narrow[narrow.index(b"<svg") :].decode(),
        "file_name": f"figure-{slug}.svg",
        "address": svg_address(wide),
    }


def svg_address(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _column_classes(table: ReportTable) -> list[str]:
    classes = []
    for column, numeric in enumerate(numeric_columns(table)):
        cells = [table.headings[column], *(str(row[column]) for row in table.rows)]
        if any(len(word) > _LONG_WORD for cell in cells for word in cell.split()):
            classes.append("long")
        else:
            classes.append("number" if numeric else "")
    return classes


def _terms_used(document: Document, charts: Sequence[Chart]) -> dict[str, str]:
    texts = [*document.lead, *document.warnings, *(chart.caption for chart in charts)]
    for table in document.tables:
        texts += [table.title, *table.headings, table.note]
    text = " ".join(texts).lower()
    return {term: _TERMS[term] for term in _TERMS if re.search(rf"\b{term.lower()}", text)}
