import itertools
import random
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from cooperbench.analysis.study import study
from cooperbench.core.errors import InputError
from cooperbench.records.verdicts import Criteria
from cooperbench.report import formats
from cooperbench.report.charts import charts_of
from cooperbench.report.document import document_of
from cooperbench.report.drawing import draw, render, style, width_of, wrapped
from cooperbench.report.plots import Axis, Chart, ChartRow, Point, RowPlot, arm_series
from cooperbench.report.tables import ReportTable, by_slug
from tests.support.runs import add_episode, new_run, small_study
from tests.support.studies import MODELS, model_study


def charts(*runs, **options):
    return {chart.title: chart for chart in charts_of(study(runs, **options))}


def text_of(chart, inches=5.5):
    svg = ElementTree.fromstring(render(chart, inches, ["svg"])["svg"])
    return [each.text for each in svg.iterfind(".//{*}text") if each.text]


@pytest.fixture(scope="module")
def eight_arms(tmp_path_factory):
    runs = model_study(tmp_path_factory.mktemp("charts"))
    return study(runs, endpoints=["pass", "cost"])


def test_the_first_chart_puts_a_deficit_where_it_was_lost(tmp_path):
    """Both sides fail to build half of the pairs, and the team loses the rest at the merge."""
    run = new_run(tmp_path / "r")
    for task, built in enumerate([True, False] * 2):
        add_episode(run, "solo", "pass" if built else "merged_tests", task=task)
        add_episode(run, "coop", "merge" if built else "own_tests", task=task)
    first, *_ = charts(run).values()
    assert first.title == "Where the deficit comes from"
    assert {row.label: row.marks[0].end for row in first.plot.rows} == {
        "Whole deficit": 0.5,
        "Building the features": 0,
        "Merging": 0.5,
        "Working together": 0,
    }


def test_each_chart_names_its_population_inside_the_image(tmp_path):
    """The team passes none of the matched pairs, and half of all its episodes."""
    run = new_run(tmp_path / "r")
    for task in (1, 2):
        add_episode(run, "solo", task=task)
        add_episode(run, "coop", "merge", task=task)
        add_episode(run, "coop", task=task, features=(1, 3))
    found = charts(run)
    assert "on 2 matched pairs" in " ".join(text_of(found["Where the deficit comes from"]))
    passed = " ".join(text_of(found["Episodes passed"]))
    assert "50.0% (2/4)" in passed and "of all its episodes" in passed
    assert "matched or not" in found["Episodes passed"].caption
    assert "of all its episodes" in " ".join(text_of(found["How episodes end"]))


def test_an_arm_of_nothing_but_errors_is_not_drawn_as_zero(tmp_path):
    add_episode(run := new_run(tmp_path / "r"), "coop", "fault")
    (row,) = charts(run)["Episodes passed"].plot.rows
    assert not row.marks and row.note == "only errors (1)"


def test_a_pass_by_one_patch_is_drawn_apart(tmp_path):
    run = new_run(tmp_path / "r")
    add_episode(run, task=1)
    episode = add_episode(run, task=2)
    verdict = episode.evaluation()
    merge = verdict.merge.model_copy(update={"status": "conflicts", "strategy": "solo-agent1"})
    verdict.model_copy(update={"merge": merge}).write(episode.eval_file)
    (row,) = charts(run)["How episodes end"].plot.rows
    bars = [(bar.series.name, bar.text) for bar in row.marks]
    assert bars == [("Passed", "1"), ("Passed by one patch alone", "1")]


@pytest.mark.parametrize("inches", [formats.NARROWEST, 5.5])
def test_labels_are_whole_inside_the_figure_and_never_on_each_other(eight_arms, inches):
    found = {chart.title.partition(":")[0]: chart for chart in charts_of(eight_arms)}
    assert len(found) == 10
    for chart in found.values():
        with style():
            figure = draw(chart.plot, inches)
            (axes,), renderer = figure.axes, FigureCanvasAgg(figure).get_renderer()
            figure.draw(renderer)
            texts = [*figure.texts, *axes.texts, axes.yaxis.label]
            texts += [text for legend in figure.legends for text in legend.texts]
            texts = [text for text in texts if text.get_text()]
            boxes = [text.get_window_extent(renderer).padded(-1) for text in texts]
        assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2)), chart.title
        if chart.title == "Episodes passed":
            written = "".join(text.get_text() for text in texts).replace("\n", "")
            assert all(model in written for model in MODELS) and "…" not in written


def test_wrapping_loses_no_letter_and_keeps_to_the_width():
    chance = random.Random(0)
    for _ in range(200):
        text = "".join(chance.choices("Wil/- .0é", k=chance.randrange(90)))
        lines = wrapped(text, width := chance.uniform(20, 200)).split("\n")
        assert "".join(lines).replace(" ", "") == text.replace(" ", "")
        assert all(width_of(line) <= width for line in lines)


def test_an_arm_has_one_colour_and_marker_in_every_chart(eight_arms):
    names = [arm.name for arm in eight_arms.arms]
    looks = {
        (mark.series.name, mark.series.colour, mark.series.marker)
        for chart in charts_of(eight_arms)
        for row in getattr(chart.plot, "rows", ())
        for mark in row.marks
        if mark.series.name in names
    }
    assert [len(set(column)) for column in zip(*looks, strict=True)] == [8, 8, 8]
    assert len(looks) == 8


def test_arms_stay_apart_in_grey():
    series = list(arm_series(map(str, range(72))).values())
    assert len({(each.colour, each.marker) for each in series}) == 72
    greys = [Image.new("RGB", (1, 1), s.colour).convert("L").getpixel((0, 0)) for s in series[:8]]
    assert all(abs(a - b) >= 15 for a, b in itertools.pairwise(greys))


def test_only_findings_are_filled_or_said_to_beat_a_rank(eight_arms):
    found = {chart.title: chart for chart in charts_of(eight_arms)}
    contrasts = [each for each in eight_arms.contrasts if each.endpoint == "pass"]
    rows = found["Passes: each arm against its counterpart"].plot.rows
    assert [not row.marks[0].series.hollow for row in rows] == [c.significant for c in contrasts]
    board = eight_arms.leaderboards[0]
    assert board.entries[0].beats and not board.entries[-1].beats
    ranks = {entry.arm: entry.rank for entry in board.entries}
    top, *_, last = found[f"Leaderboard: {board.name}"].plot.rows
    assert ", ".join(str(ranks[arm]) for arm in board.entries[0].beats) in top.note
    assert "beats none" in last.note


def test_a_name_is_drawn_as_text(hostile):
    name = rf"$\frac{{$ 模型 {hostile}"
    rows = [ChartRow(name, [Point(arm_series([name])[name], 0.5)])]
    chart = Chart("T", "", RowPlot(rows, Axis("x")))
    written = " ".join(text_of(chart, 12))
    assert r"$\frac{$ 模型" in written and "<img src=x" in written and "\\x1b[2J\\u202e" in written


def test_names_for_files_are_distinct():
    titles = ["a/b", "a b", "A-B-2", "模型", "型", "x" * 300, "x" * 301]
    slugs = by_slug(ReportTable(title, (), ()) for title in titles)
    assert len(set(slugs)) == len(titles) and max(map(len, slugs)) < 110


def test_the_folder_holds_each_figure_in_three_formats_and_is_the_same_each_time(tmp_path):
    document = document_of(study([small_study(tmp_path / "r")]))
    document = replace(document, charts=document.charts[:1])
    first, again = (
        {
            file.name: file.read_bytes()
            for file in formats.write_figures(tmp_path / name, document, 3.25)
        }
        for name in "ab"
    )
    assert first == again and "table-coordination-deficit.tex" in first
    stem = "figure-where-the-deficit-comes-from"
    assert Image.open(tmp_path / f"a/{stem}.png").width == 3.25 * 300
    assert first[f"{stem}.pdf"].startswith(b"%PDF") and b"/Type3" not in first[f"{stem}.pdf"]
    assert b'width="234pt"' in first[f"{stem}.svg"]
    with pytest.raises(InputError, match=r"2\.5 to 12 inches"):
        formats.write_figures(tmp_path, document, 550)


def test_matplotlib_is_loaded_only_to_draw(tmp_path):
    small_study(tmp_path / "r")
    program = (
        "import sys; from cooperbench.cli.main import main; "
        "assert not main(['report', 'r']) and 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_a_diagnosed_run_has_charts_of_its_own(cli, tmp_path):
    run = small_study(tmp_path / "r")
    cli("diagnose", "r")
    (row,) = charts(run)["Why teams fail"].plot.rows
    assert {bar.series.name: bar.text for bar in row.marks}["The patches conflict"] == "2"
    assert charts(run)["Gaps in teamwork"].plot.rows[0].note == row.note == "4 failures"


def test_an_arm_without_own_tests_is_marked_inside_the_image(tmp_path):
    episode = add_episode(run := new_run(tmp_path / "r"), "coop", "merge")
    assert charts(run)["How episodes end"].plot.rows[0].label == "coop"
    episode.evaluation().model_copy(update={"criteria": Criteria()}).write(episode.eval_file)
    written = text_of(charts(run)["How episodes end"])
    assert "coop*" in written and "* Own tests are lacking" in " ".join(written)
