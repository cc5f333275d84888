"""A report as one HTML file, which holds its charts and has no script."""

import base64
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2

from cooperbench import __version__
from cooperbench.analysis.study import Study
from cooperbench.files import read_text
from cooperbench.report import tables
from cooperbench.report.charts import Chart
from cooperbench.report.tables import Document

Headline = tuple[str, str, str]  # a label, a figure, and what it rests on


def headlines(study: Study) -> list[Headline]:
    """With several teams, no one figure stands for the report."""
    if len(study.deficits) != 1:
        return []
    (deficit,) = study.deficits
    paired, retention = deficit.paired, deficit.curve.retention
    sides = (
        (deficit.solo, paired.first_mean, paired.first.counts),
        (deficit.team, paired.second_mean, paired.second.counts),
    )
    interval = f"95% interval {tables.between(paired.clustered)}" if paired.clustered else ""
    return [
        *((n, tables.percent(mean), f"{c.passed} of {c.judged} episodes") for n, mean, c in sides),
        ("deficit", f"{tables.points(paired.difference)} points", interval),
        ("retention", "-" if retention is None else f"{retention:.2f}", "across difficulty"),
    ]


def html(document: Document, figures: Sequence[Headline] = (), charts: Iterable[Chart] = ()) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    environment.filters["slug"] = lambda text: re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    template = environment.from_string(read_text(Path(__file__).with_suffix(".html")))
    return template.render(
        document=document, figures=figures, charts=list(charts), version=__version__
    )
