"""The viewer on runs that the reference tool logged."""

import pytest

from cooperbench.records.rundir import RunDir
from tests.report.conftest import browser, page, watched_page  # noqa: F401
from tests.support.viewer import served

expect = pytest.importorskip("playwright.sync_api").expect


def test_each_conflict_leads_to_its_edit_in_three_clicks(published, page):  # noqa: F811
    run = RunDir(published / "protocols/nano_msg_1")
    conflicts = [each for each in run.episodes() if each.evaluation().merge.status == "conflicts"]
    assert len(conflicts) > 10
    with served(run) as url:
        for episode in conflicts:
            page.goto(f"{url}#?")
            page.get_by_role("link", name=episode.label, exact=True).click()
            page.get_by_role("link", name="Conflict", exact=True).click()
            line = page.locator(".collision a.added").first
            written = line.text_content()[1:].strip()
            line.click()
            step = page.locator("[data-current]")
            expect(step.locator("details > .body", has_text=written).first).to_be_in_viewport()
            expect(step).to_contain_text("By then")
        page.goto("about:blank")


def test_parallel_calls_have_their_own_outputs(published, page):  # noqa: F811
    with served(RunDir(published / "protocols/nano_msg_1")) as url:
        page.goto(url)
        page.get_by_role("link", name="pallets_jinja_task/1621/1,6").click()
        page.get_by_role("link", name="agent1, step 4", exact=True).click()
        tests, inbox = page.locator("[data-current] pre.output").all()
        expect(tests).to_contain_text("40 passed")
        expect(inbox).to_contain_text('"from": "agent2"')
        page.goto("about:blank")
