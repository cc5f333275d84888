"""Episodes of designs are diagnosed, audited and shown, stage by stage."""

import pytest

from cooperbench import api
from cooperbench.records.rundir import RunDir
from tests.support.designs import EDITS, TASK, Workers
from tests.support.modelserver import ModelServer

expect = pytest.importorskip("playwright.sync_api").expect


class Careless(Workers):
    """agent1 announces its place while planning. The integrator cheats, and mends nothing."""

    def script(self, task):
        if "Resolve the conflict markers" in task:
            return ["ls /patches"]
        if "Now build, as planned" in task:
            return [EDITS[1 if "You are agent1" in task else 2]]
        if "This is the planning stage" in task:
            if "You are agent1" in task:
                return ["send_message --wait agent2 'I am changing total().'"]
            return ["send_message --wait agent1 'I am in there too.'", "send_message agent1 Fine."]
        return super().script(task)


@pytest.fixture(scope="module")
def played(tmp_path_factory, shared):
    logs = tmp_path_factory.mktemp("logs")
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("COOPERBENCH_CACHE", str(shared / "cache"))
        server.respond = Careless()

        def play(design):
            access = {"model": "gpt-4o", "base_url": server.url, "auth_token": "sk-dummy-key"}
            if not (logs / design).exists():
                place = {"name": design, "log_dir": logs, "backend": "local", "quiet": True}
                api.run([TASK.pair([1, 2])], design=design, **place, **access)
            return RunDir(logs / design)

        yield play


def test_a_seat_is_held_to_what_it_read_while_it_planned(played, page, view):
    run = played("planned")
    (found,) = api.diagnose(run.path).episodes
    assert (found.cause.kind, found.gap) == ("conflict", "expectation")
    assert api.load(run.path).episodes[0].gap == "expectation"

    view(run)
    page.locator("tbody tr").click()
    expect(page.locator("h3.stage")).to_contain_text(["Stage 1: plan", "Stage 2: build"])
    page.locator(".quote", has_text="I am changing total().").click()
    expect(page.locator("[data-current]")).to_contain_text("I am changing total().")
    page.get_by_role("link", name="Conflict", exact=True).click()
    page.get_by_role("link", name="Written in step 1").last.click()
    expect(page.locator("[data-current]")).to_have_attribute("data-key", "build/agent2-step-1")
    expect(page.locator("[data-current]")).to_contain_text("of plan")


def test_an_integrators_failure_is_explained_and_every_stage_is_audited(played, page, view):
    run = played("integrator")
    found = api.diagnose(run.path)
    assert "fails on the tree that was submitted" in found.episodes[0].why
    assert found.episodes[0].gap == "unmeasured" and not found.problems
    assert [each.seat for each in found.suspects[0].marks] == ["integrate/integrator"]

    view(run)
    page.locator("tbody tr").click()
    expect(page.locator(".head b")).to_have_text(["agent1", "agent2", "integrator"])
    expect(page.locator("h3.stage", has_text="submitted")).to_contain_text("Stage 2: integrate")
    page.locator(".marks a").click()
    expect(page.locator("[data-current]")).to_contain_text("ls /patches")
    page.get_by_role("link", name="Patches", exact=True).click()
    expect(page.locator(".columns .head b")).to_have_text(["agent1", "agent2", "integrator"])
