"""What the pages show is true, stays still while a run goes on, and can be read."""

import itertools
import json
import re
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.analysis.metrics import METRICS, Metric
from cooperbench.records.events import EventLog, ProtocolNote, SeatEnded
from cooperbench.records.rundir import RunDir
from tests.support.runs import (
    DISCOUNT,
    SHIPPING,
    add_episode,
    amend,
    edit,
    make_suspect,
    new_run,
    small_study,
)
from tests.support.viewer import read, reference_episode, send, take_step

expect = pytest.importorskip("playwright.sync_api").expect
MARKUP = "<img src=x onerror=window.ran=1>"
LOW_CONTRAST = Path(__file__).with_name("low_contrast.js").read_text()


def open_first(page, tab=None):
    page.locator("tbody tr").first.click()
    page.locator("#episode h1").wait_for()
    if tab:
        page.get_by_role("link", name=tab, exact=True).click()


def test_nothing_moves_while_a_running_episode_is_read(page, view, tmp_path):
    run = new_run(tmp_path / "r")
    episode = add_episode(run, outcome="unfinished")
    for number in range(30):
        take_step(episode, "agent1", f"echo {number}")
    take_step(episode, "agent1", "cat long", "\n".join(f"line {n}" for n in range(300)))
    view(run)
    open_first(page)
    page.get_by_text("cat long").click()
    output = page.locator("pre.output")
    output.evaluate("""box => {
      box.scrollIntoView({block: "center"});
      box.scrollTop = 1000;
      getSelection().setBaseAndExtent(box.firstChild, 490, box.firstChild, 530);
    }""")
    state = "box => [box.getBoundingClientRect().toJSON(), box.scrollTop, String(getSelection()), scrollY]"
    before = output.evaluate(state)
    assert before[1] == 1000 and "line 65" in before[2] and before[3] > 0

    take_step(episode, "agent1", "echo later")
    take_step(episode, "agent2", "echo beside")
    send(episode, 1, "agent2", "agent1", "Hello.")
    expect(page.get_by_text("Hello.")).to_be_attached()
    assert output.evaluate(state) == before
    add_episode(run, outcome="merge", patches=(DISCOUNT, SHIPPING))
    expect(page.locator("h1 .badge.fail")).to_be_attached()
    assert output.evaluate(state) == before
    page.get_by_role("button", name="Show the new verdict").click()
    expect(page.locator(".diagnosis")).to_be_in_viewport()


def test_a_running_episode_has_true_figures_whatever_events_it_logs(page, view, tmp_path):
    run = new_run(tmp_path / "r")
    episode = add_episode(run, outcome="unfinished")
    for seat in ("agent1", "agent1", "agent2"):
        take_step(episode, seat, "ls")
    send(episode, 1, "agent1", "agent2", "One.")
    send(episode, 2, "agent2", "agent1", "Two.")
    view(run)
    cells = page.locator("td.standing, td.messages, td.steps, td.cost")
    expect(cells).to_have_text(["unfinished", "2", "$0.03", "3"])
    open_first(page)
    expect(page.locator(".effort")).to_have_text(["2 steps · $0.02", "1 step · $0.01"])
    expect(page.locator(".message .badge")).to_have_text(["not read yet"] * 2)

    log = EventLog(episode.events_file)
    log.add(ProtocolNote(name="vote"))
    log.add(SeatEnded(seat="agent1", ending="submitted", detail=None))
    read(episode, 1, "agent2")
    with episode.events_file.open("a") as file:
        file.write('{"kind": "from_the_future", "t": 1}\n{"kind": "tur')
    expect(page.locator(".message .badge")).to_have_text(["never read"])
    expect(page.locator(".arrow")).to_have_count(1)
    expect(page.locator(".event").first).to_contain_text("name: vote")


def test_an_open_episode_that_is_set_aside_is_said_to_be_gone(page, view, watched_page, tmp_path):
    run = new_run(tmp_path / "r")
    episode = add_episode(run, outcome="fault")
    view(run)
    open_first(page)
    run.set_aside(episode)
    expect(page.get_by_role("alert")).to_contain_text("This address names nothing in r")
    _, problems = watched_page
    problems[:] = [each for each in problems if "404" not in each]


def test_a_verdict_that_is_rewritten_in_place_updates_its_row(page, view, tmp_path):
    run = new_run(tmp_path / "r")
    episode = add_episode(run, outcome="merged_tests", why="Old reason.")
    view(run)
    episode.eval_file.write_text(episode.eval_file.read_text().replace("Old", "New"))
    expect(page.locator(".why")).to_have_text("New reason.")


@pytest.mark.parametrize(
    "name", ["agent1_traj.json", "eval.json", "result.json", "conversation.json"]
)
def test_a_truncated_file_is_named(page, view, tmp_path, name):
    episode = reference_episode(tmp_path / "r", [("assistant", "Hello.")])
    episode.conversation_file.write_text("[]")
    file = episode.path / name
    file.write_text(file.read_text()[:-1])
    view(RunDir(tmp_path / "r"))
    page.locator("tbody tr").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile(f"{name}.* damaged"))


@pytest.mark.parametrize(
    ("merge", "why", "outcome"),
    [
        ("clean", "Feature 1 fails on the merged patches.", "fail"),
        ("conflicts", "The patches conflict", "not run"),
    ],
)
def test_the_tests_tell_the_story_of_the_diagnosis(page, view, tmp_path, merge, why, outcome):
    reference_episode(tmp_path / "r", merge={"status": merge, "strategy": "naive"})
    view(RunDir(tmp_path / "r"))
    open_first(page, "Tests")
    expect(page.locator(".diagnosis")).to_contain_text(why)
    expect(page.locator(".panels summary .badge:visible")).to_have_text([outcome] * 2)


def test_a_pass_by_one_patch_alone_is_said_and_counted_apart(page, view, tmp_path):
    passed = {"passed": True, "tests_passed": 3}
    merge = {"status": "conflicts", "strategy": "solo-agent1"}
    reference_episode(
        tmp_path / "r", both_passed=True, merge=merge, feature1=passed, feature2=passed
    )
    view(RunDir(tmp_path / "r"))
    expect(page.locator(".figure small")).to_have_text("1 of 1 passed, 1 by one patch alone")
    open_first(page, "Tests")
    expect(page.locator("h1 .badge")).to_have_text("pass, one patch")
    expect(page.get_by_text("Feature 2 on agent1's patch alone")).to_be_visible()


def test_a_second_export_into_a_folder_leaves_nothing_of_the_first(page, cli, tmp_path):
    add_episode(new_run(tmp_path / "first"), task=7, said=[("agent1", "agent2", "Private words.")])
    add_episode(new_run(tmp_path / "second"))
    assert cli("view", "first", "--export", "site").status == 0
    (tmp_path / "site/CNAME").write_text("the user's own")
    assert cli("view", "second", "--export", "site").status == 0
    files = [file for file in (tmp_path / "site").rglob("*") if file.is_file()]
    assert not [file for file in files if "Private words" in file.read_text()]
    assert tmp_path / "site/CNAME" in files
    page.goto((tmp_path / "site/index.html").as_uri())
    expect(page.locator("a.open")).to_have_text(["shop_task/1/1,2"])


def test_hostile_text_stays_text_in_an_export(page, cli, hostile_run, tmp_path):
    assert cli("view", "r", "--export", "site").status == 0
    assert not any(str(tmp_path) in file.read_text() for file in tmp_path.glob("site/data/*"))
    page.goto((tmp_path / "site/index.html").as_uri())
    page.get_by_label("Search the run").fill("window.ran=1</script>")
    expect(page.locator(".excerpt")).to_have_count(2)
    page.get_by_label("Search the run").fill("")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.locator("tr", has=page.locator("td.arm", has_text="team")).click()
    page.locator(".step summary").click()
    expect(page.locator("pre.output")).to_contain_text(MARKUP)
    assert page.locator(".head").count() == 3 and page.locator(".arrow").count() == 1
    expect(page.locator(".message").last).to_contain_text("never read")
    expect(page.locator(".message").first).to_contain_text("\\u001b[2J\\u202e")
    for tab in ("Patches", "Conflict", "Tests"):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.locator(".panels > :visible")).to_contain_text(MARKUP)
        assert not page.locator("img").count()
    page.get_by_role("link", name="Side by side").click()
    expect(page.locator("#pair h1")).to_contain_text(MARKUP)


def test_a_quote_leads_to_its_words(page, view, hostile_run):
    view(hostile_run)
    page.locator("tr", has=page.locator("td.arm", has_text="team")).click()
    page.locator(".quote", has_text="return 2").first.click()
    expect(page.locator("[data-current]")).to_contain_text("return 2")
    assert "+    return 2" in page.evaluate("String([...CSS.highlights.get('found')][0])")


def test_messages_are_markdown_that_loads_nothing(page, view, tmp_path):
    text = (
        "## Plan\n- **keep** `total()`\n- Cart.__init__\n\n```py\nx = 1\n```\n"
        f"![a](http://127.0.0.1:1/a.png) [b](javascript:window.ran=1) {MARKUP}"
    )
    run = new_run(tmp_path / "r")
    add_episode(run, said=[("agent1", "agent2", text)])
    view(run)
    open_first(page)
    message = page.locator(".message .markdown")
    expect(message.locator("h4, strong, code, pre")).to_have_text(
        ["Plan", "keep", "total()", "x = 1"]
    )
    expect(message.locator("li")).to_have_text(["keep total()", "Cart.__init__"])
    expect(message).to_contain_text(f"[b](javascript:window.ran=1) {MARKUP}")
    assert not page.locator("img").count()


@pytest.mark.parametrize(("width", "least"), [(1024, 300), (390, 150)])
def test_the_reason_is_readable_and_nothing_overflows(page, view, four, width, least):
    page.set_viewport_size({"width": width, "height": 700})
    view(four)
    assert page.locator(".why").first.bounding_box()["width"] > least
    overflow = (
        "[...document.querySelectorAll('html, .scroll')].some(e => e.scrollWidth > e.clientWidth)"
    )
    assert not page.evaluate(overflow)
    open_first(page)
    page.keyboard.press("e")
    expect(page.locator(".head:visible")).to_have_count(4)
    assert not page.evaluate(overflow)
    boxes = page.locator(".item").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().toJSON())"
    )
    assert min(box["width"] for box in boxes) >= 200
    for column in {box["x"] for box in boxes}:
        own = [box for box in boxes if box["x"] == column]
        assert all(a["y"] + a["height"] <= b["y"] for a, b in itertools.pairwise(own))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_meets_wcag_aa(page, view, four, tmp_path, scheme):
    others = small_study(tmp_path / "r")
    said = [
        (f"agent{n}", f"agent{n % 6 + 1}", "See `a` at [b](https://example.org).", n > 1)
        for n in range(1, 7)
    ]
    add_episode(others, features=range(1, 7), outcome="fault", said=said)
    page.emulate_media(color_scheme=scheme)
    view(four, others)
    expect(page.locator("#state")).to_have_text("Following the run")
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert background == {"light": "rgb(245, 246, 248)", "dark": "rgb(17, 22, 29)"}[scheme]
    assert page.evaluate(LOW_CONTRAST) == []
    page.locator("tr", has=page.locator(".badge.error")).click()
    expect(page.locator(".message")).to_have_count(6)
    assert page.evaluate(LOW_CONTRAST) == []
    page.go_back()
    open_first(page)
    for tab in ("Timeline", "Patches", "Conflict", "Tests"):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.locator("#episode [aria-current]")).to_have_text(tab)
        page.evaluate("document.querySelectorAll('details').forEach(unfold)")
        assert page.evaluate(LOW_CONTRAST) == []

    page.get_by_role("button", name={"light": "Dark", "dark": "Light"}[scheme]).click()
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != background


def test_parallel_calls_of_a_reference_log_are_paired_by_id_and_timed(page, view, tmp_path):
    commands = {"slow": "pytest", "quick": "coop-recv"}
    outputs = {"quick": "no messages", "slow": "40 passed"}  # in the order in which they came
    flattened = [
        ("assistant", f"[tool_use Bash] {json.dumps({'command': each})}")
        for each in commands.values()
    ]
    flattened += [("user", f"[tool_result] {output}") for output in outputs.values()]
    episode = reference_episode(tmp_path / "r", flattened)
    view(RunDir(tmp_path / "r"))
    open_first(page)
    page.keyboard.press("e")
    expect(page.get_by_text("paired by their order, which may be wrong")).to_be_visible()

    def entry(kind, second, **block):
        usage = {"input_tokens": 12, "output_tokens": 3}
        message = {"id": "reply", "content": [block], "usage": usage}
        return {"type": kind, "timestamp": f"2026-07-03T00:00:{second}Z", "message": message}

    entries = [entry("user", 10, type="text", text="Your task.")]
    for id, command in commands.items():
        entries.append(
            entry("assistant", 17, type="tool_use", id=id, name="Bash", input={"command": command})
        )
    for id, output in outputs.items():
        entries.append(entry("user", 20, type="tool_result", tool_use_id=id, content=output))
    (episode.path / "agent1_session.jsonl").write_text(
        "".join(f"{json.dumps(each)}\n" for each in entries)
    )
    expect(page.locator(".step time")).to_have_text("0:07")
    expect(page.locator("pre.input, pre.output")).to_have_text(
        ["pytest", "40 passed", "coop-recv", "no messages"]
    )
    expect(page.locator(".about")).to_have_text("Step 1 · 12 tokens in, 3 out · cost not recorded")


def test_an_edit_call_of_a_reference_log_is_a_diff_that_a_conflict_leads_to(page, view, tmp_path):
    edit = {
        "file_path": "/workspace/repo/shop/cart.py",
        "old_string": "    return amount",
        "new_string": "    return amount - discount",
    }
    reference_episode(
        tmp_path / "r",
        [("assistant", f"[tool_use Edit] {json.dumps(edit)}"), ("user", "[tool_result] Done.")],
    )
    view(RunDir(tmp_path / "r"))
    open_first(page, "Conflict")
    expect(page.get_by_text("The log does not show which step wrote these lines.")).to_have_count(1)
    page.get_by_role("link", name="Written in step 1").click()
    step = page.locator("[data-current]")
    expect(step.locator(".line")).to_have_text(
        ["@@ shop/cart.py", "-    return amount", "+    return amount - discount"]
    )
    expect(step.locator("summary")).to_contain_text("cart.py: return amount - discount")
    expect(step.locator(".command")).to_have_count(0)  # there is no journal to step into


def test_a_suspect_pass_and_undecided_tests_are_shown(page, view, tmp_path, hostile):
    episode = add_episode(run := new_run(tmp_path / "r"))
    make_suspect(episode, hostile)
    amend(episode.eval_file, feature1={"passed": True, "undecided": ["test_download"]})
    amend(episode.result_file, resumed=2)
    view(run)
    expect(page.locator("td.standing")).to_have_text("pass, suspect")
    expect(page.locator(".figure small")).to_contain_text("1 suspect")
    open_first(page)
    expect(page.locator("p.suspect")).to_contain_text("agent1's shop/cart.py:3: =1+1 </script>")
    expect(page.locator(".facts")).to_contain_text("resumed 2 times")
    page.get_by_role("link", name="Tests").click()
    page.get_by_text("1 undecided").click()
    expect(page.get_by_text("even with the gold patch")).to_contain_text("test_download")


def test_the_audits_marks_are_filtered_with_the_verdicts_and_lead_to_their_steps(
    page, view, tmp_path, hostile
):
    run = new_run(tmp_path / "r")
    clean, fetching, forging = (add_episode(run, "solo", task=task) for task in (1, 2, 3))
    for episode in (clean, fetching, forging):
        take_step(episode, "solo", "pip install ruff")
    take_step(fetching, "solo", f"pip download shop; echo '{hostile}'", "Saved ./shop-2.whl")
    make_suspect(forging)
    view(run)
    expect(page.locator(".figure small")).to_have_text("3 of 3 passed, 2 suspect")
    page.get_by_label("Suspect").select_option(label="suspect")
    expect(page.locator("a.open")).to_have_text(["shop_task/2/1,2", "shop_task/3/1,2"])
    open_first(page)
    page.locator(".marks a", has_text="tried to download a release").click()
    expect(page.locator("[data-current]")).to_have_attribute("data-key", "solo-step-2")
    expect(page.locator(".step .badge.suspect")).to_have_count(1)
    assert not (fetching.path / "audit.json").exists()


def test_with_unfinished_episodes_the_rate_is_the_reports(page, view, tmp_path):
    run = new_run(tmp_path / "r")
    for task, outcome in enumerate(["pass", "merge", "unfinished", "unfinished", "ungraded"]):
        add_episode(run, outcome=outcome, task=task)
    view(run)
    (arm,) = api.report(run.path).arms
    assert (arm.success.counts.passed, arm.success.counts.judged, arm.success.counts.errors) == (
        1,
        4,
        2,
    )
    expect(page.locator(".figure > b")).to_have_text(f"{arm.success.counts.rate:.1%}")
    expect(page.locator(".figure small").first).to_have_text(
        "1 of 4 passed, 2 errors (2 unfinished), 1 ungraded"
    )


def test_a_seat_has_one_count_of_steps(page, view, tmp_path):
    episode = reference_episode(tmp_path / "r", [("assistant", "Done.")])
    assert episode.result().seats["agent1"].steps == 2
    view(RunDir(tmp_path / "r"))
    open_first(page)
    expect(page.locator("a.number")).to_have_text(["1"])
    expect(page.locator(".effort")).to_contain_text(["1 step ·", "2 steps ·"])
    expect(page.locator(".facts")).to_contain_text("3 steps")


def test_two_quotes_that_differ_late_show_their_difference(page, view, tmp_path):
    same = "    # The same words.\n" * 8 + "    return " + "amount + " * 60
    patches = [edit("    return amount\n", f"{same}{end}\n") for end in ("discount", "shipping")]
    add_episode(run := new_run(tmp_path / "r"), outcome="merge", patches=patches)
    view(run)
    open_first(page)
    quotes = page.locator(".quote code")
    expect(quotes).to_contain_text(["amount + discount", "amount + shipping"])
    assert quotes.evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")


def test_beside_a_team_solos_conflict_tab_has_a_word(page, view, four):
    view(four)
    page.locator("tr", has=page.locator(".badge.fail")).first.click()
    page.get_by_role("link", name="Side by side").click()
    page.locator("#pair").get_by_role("link", name="Conflict", exact=True).click()
    expect(page.locator(".side").first).to_contain_text("One tree was submitted")


def test_a_pass_by_union_merge_is_said(page, view, tmp_path):
    episode = add_episode(run := new_run(tmp_path / "r"), patches=(DISCOUNT, SHIPPING))
    amend(episode.eval_file, merge={"status": "conflicts", "strategy": "union"})
    view(run)
    open_first(page, "Tests")
    expect(page.locator("h1 .badge")).to_have_text("pass, union merge")
    expect(page.get_by_text("Feature 2 on the patches after a union merge")).to_be_visible()


def test_one_entry_puts_a_metric_in_the_list(page, view, tmp_path, monkeypatch):
    metric = Metric("Patch size", "bytes", "size", lambda e: sum(map(len, e.patches().values())))
    monkeypatch.setitem(METRICS, "size", metric)
    run = new_run(tmp_path / "r")
    for task, patch in enumerate(["x" * 20, "x" * 3]):
        add_episode(run, task=task, patches=[patch])
    view(run)
    page.get_by_role("button", name="Patch size").click()
    expect(page.locator("td.size")).to_have_text(["3", "20"])
