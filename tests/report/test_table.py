"""The episode table, its metrics, and what a notebook shows."""

import base64
import re

from cooperbench import api
from cooperbench.analysis.metrics import METRICS, Metric
from tests.support.runs import add_episode, amend, new_run, small_study


def test_a_run_gives_a_frame_with_a_row_for_each_episode_and_its_arm(tmp_path):
    small_study(tmp_path / "logs/r")
    run = api.load("r")
    frame = run.frame()
    assert list(frame.pair) == [each.label for each in run.episodes]
    assert frame.groupby("arm").passed.sum().to_dict() == {"solo": 5, "coop": 2}
    assert len(set(run.episodes)) == 12


def test_a_notebook_shows_a_report_as_its_tables_and_figures(page, hostile_run, tmp_path):
    small_study(tmp_path / "logs/s")
    shown = api.report("r")._repr_html_()
    first = re.search(r'<img src="data:image/svg\+xml;base64,([^"]+)"', shown)
    assert b"Whole deficit" in base64.b64decode(first[1])
    page.set_content(re.sub(r'<img src="data:[^"]+" alt="[^"<>]*">', "", shown))
    assert page.get_by_role("cell", name="=<img src=x onerror=window.ran=1>", exact=True).count()
    assert page.get_by_role("heading", name="Coordination deficit").count() == 1


def test_a_comparison_is_a_report_of_two_arms(tmp_path):
    for name, outcome in (("a", "pass"), ("b", "fault")):
        add_episode(run := new_run(tmp_path / "logs" / name))
        add_episode(run, "coop", outcome, task=2)
    shown = api.compare("a", "b")._repr_html_()
    assert "<td>b</td>" in shown and "The provider is down." in shown
    assert re.findall('alt="(.*?)"', shown)[:2] == ["Passes: b against a", "Episodes passed"]


def test_a_mean_says_if_only_some_episodes_measured_it(cli, tmp_path):
    add_episode(run := new_run(tmp_path / "r"))
    amend(add_episode(run, task=2).result_file, total_cost=None)
    assert re.search(r"coop .* \$1.00 \(in 1\) +- *\n", cli("report", "r").out)


def test_one_entry_puts_a_metric_in_the_report_and_the_export(cli, tmp_path, monkeypatch):
    def words(episode):
        return sum(len(each.text.split()) for each in episode.events() if hasattr(each, "text"))

    monkeypatch.setitem(METRICS, "words", Metric("Words sent", "words", "words_sent", words))
    small_study(tmp_path / "logs/r")
    study = api.report("r", endpoint="words")
    assert [arm.metrics["words"].value for arm in study.arms] == [0, 5]
    assert study.contrasts[0].paired.difference == 5
    assert "Mean words sent" in cli("report", "r").out
    assert "mean,coop,metric,words,5.0" in cli("report", "r", "--format", "csv").out
    assert {row["words_sent"] for row in api.export("r").rows} == {0, 5}
