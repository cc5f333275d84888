"""Episodes of designs are diagnosed, audited and shown, stage by stage."""

import pytest

from cooperbench import api
from cooperbench.records.rundir import RunDir
from tests.support.designs import ARMS, EDITS, TASK, Workers
from tests.support.modelserver import CALL_COST, ModelServer

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.usefixtures("one_attempt")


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
                api.run([TASK.pair([1, 2])], **ARMS[design], **place, **access)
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


def test_a_programs_conversations_are_shown_and_costed_apart(played, page, view):
    view(played("program"))
    page.locator("tbody tr").click()
    heads = page.locator(".head")
    expect(heads.locator("b")).to_have_text(["program", "program-1", "program-2"])
    expect(heads.last).to_contain_text("a conversation of program · gpt-4o-mini")
    expect(heads.locator(".effort")).to_contain_text(["8 steps", f"4 steps · ${4 * CALL_COST:.2f}"])
    for number, word in ((1, "discount"), (2, "shipping")):
        step = page.locator(".step", has=page.locator("code", has_text=f"{word}=0/"))
        assert step.bounding_box()["x"] == heads.nth(number).bounding_box()["x"]


def test_a_supervisor_has_a_column_of_its_own(played, page, view):
    view(played("supervised"))
    page.locator("tbody tr").click()
    expect(page.locator(".head b")).to_have_text(["agent1", "agent2", "supervisor"])
    page.get_by_role("link", name="supervisor, step 1", exact=True).click()
    step = page.locator("[data-current]")
    expect(step).to_contain_text("Keep it small.")
    expect(step).to_contain_text(f"${CALL_COST:.4f}")
