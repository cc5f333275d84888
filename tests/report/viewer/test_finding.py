"""Finding things: addresses, search, the keyboard, and the way from a conflict to its step."""

import re
import shlex

import pytest

from cooperbench.records.config import Experiment, RunConfig
from cooperbench.records.locate import run_of
from cooperbench.records.rundir import RunDir
from tests.support.runs import add_episode, new_run, small_study
from tests.support.teams import play
from tests.support.viewer import take_step

expect = pytest.importorskip("playwright.sync_api").expect
A_AND_B = "agent1", "agent2"
MARKED = "[...CSS.highlights.get('found')].map(String)"


def failed_team(page):
    page.locator("tr", has=page.locator(".badge.fail")).first.click()
    page.locator(".item").first.wait_for()


def test_a_conflicting_line_leads_to_its_step_in_three_clicks(page, view, four):
    view(four)
    failed_team(page)
    page.get_by_role("link", name="Conflict", exact=True).click()
    page.get_by_role("link", name="+ return amount + shipping", exact=True).click()
    step = page.locator("[data-current]")
    expect(step).to_have_attribute("data-key", "agent2-step-2")
    expect(step.locator(".line.added")).to_have_text("+    return amount + shipping")
    expect(step.locator(".line.added")).to_be_in_viewport()
    expect(step).to_contain_text(
        "By then agent2 had read message 1. Sent to it, and not read by then: message 2."
    )
    expect(step).to_contain_text("Step 2 · 1,000 tokens in, 100 out · $0.0100")
    page.reload()
    expect(step).to_have_attribute("data-key", "agent2-step-2")
    assert page.evaluate(MARKED) == ["+    return amount + shipping"]
    page.go_back()
    expect(page.locator("#episode [aria-current]")).to_have_text("Conflict")


def test_a_steps_commands_are_copied_as_a_shell_takes_them(page, view, four):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    view(four)
    failed_team(page)
    page.get_by_role("link", name="agent2, step 3").click()
    folder = str(four.episode("coop", "shop_task", 1, (1, 2, 3, 4)).path)
    button = page.locator("[data-current] .command button")  # no fork: the run has no study.yaml
    button.click()
    expect(button).to_have_text("Copied")
    copied = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert copied == ["cooperbench", "shell", folder, "--seat", "agent2", "--step", "3"]


def test_back_returns_to_the_collision_that_a_link_was_followed_from(page, view, tmp_path):
    base = "".join(f"value_{n} = {n}\n" for n in range(130))
    script = [(s, (f"_{n} = {n}\n", f"_{n} = '{s}'\n")) for s in A_AND_B for n in range(0, 130, 10)]
    view(run_of(play(tmp_path / "r", *script, base=base).episode))
    failed_team(page)
    page.get_by_role("link", name="Conflict", exact=True).click()
    expect(page.locator(".collision")).to_have_count(13)
    tenth = page.locator("[data-key=collision-10]")
    tenth.get_by_role("link", name="Written in step").last.click()
    expect(page.locator("[data-current]")).to_have_attribute("data-key", "agent2-step-10")
    page.go_back()
    expect(tenth).to_be_in_viewport()
    expect(page.locator("[data-key=collision-1]")).not_to_be_in_viewport()


def test_the_filter_and_the_tab_outlive_a_reload_and_the_totals_follow(page, view, tmp_path):
    view(small_study(tmp_path / "r"))
    expect(page.locator(".figure > b")).to_have_text(["83.3%", "33.3%"])
    page.get_by_label("Repository").select_option("a_task")
    expect(page.locator(".figure > b")).to_have_text(["100.0%", "50.0%"])
    page.get_by_label("Lost at").select_option("merge")
    page.get_by_role("button", name="Pair").click()
    page.locator("tbody tr").click()
    page.get_by_role("link", name="Tests").click()
    page.reload()
    expect(page.locator("#episode [aria-current]")).to_have_text("Tests")
    page.go_back()
    page.go_back()
    expect(page.get_by_text("1 of 12 episodes")).to_be_visible()
    expect(page.get_by_label("Lost at")).to_have_value("merge")
    expect(page.locator("[aria-sort]")).to_have_text("Pair")


@pytest.mark.parametrize("exported", [False, True])
def test_a_search_of_the_run_opens_at_its_match(page, view, four, cli, tmp_path, exported):
    if exported:
        assert cli("view", four.path, "--export", "site").status == 0
        page.goto((tmp_path / "site/index.html").as_uri())
    else:
        view(four)
    search, count = page.get_by_label("Search the run"), page.locator(".count")
    search.fill("ROUNDING of task 2")
    expect(page.locator(".excerpt")).to_have_text(["Messages Mind the rounding of task 2."] * 2)
    search.fill("discount")
    expect(count).to_have_text("8 of 8 episodes")
    page.get_by_label("Where to look").select_option("messages")
    expect(count).to_have_text("0 of 8 episodes")
    page.get_by_label("Where to look").select_option("")
    search.fill("solo shop_task/2")  # words of a row, in any order
    expect(count).to_have_text("2 of 8 episodes")
    search.fill("divisionerror in repeat 1")
    expect(page.locator(".excerpt")).to_have_text(["Output ZeroDivisionError in repeat 1"] * 2)
    page.locator("a.open").first.click()
    expect(page.locator("[data-current] pre.output")).to_be_in_viewport()
    assert page.evaluate(MARKED) == ["DivisionError in repeat 1"]


def test_the_keyboard_moves_through_rows_episodes_steps_and_matches(page, view, four):
    view(four)
    page.get_by_label("Arm").select_option("coop")
    expect(page.locator("tbody tr")).to_have_count(4)
    for key in ("j", "j", "j", "k", "Enter"):
        page.keyboard.press(key)
    place, current = page.locator(".place"), page.locator("[data-current]")
    expect(place).to_have_text("2 of 4")
    for key, shown in (("]", "3 of 4"), ("[", "2 of 4"), ("[", "1 of 4")):
        page.keyboard.press(key)
        expect(place).to_have_text(shown)
    page.keyboard.type("jj")
    expect(current).to_have_attribute("data-key", "agent2-step-1")
    page.keyboard.press("e")
    expect(page.locator(".item details:not([open])")).to_have_count(0)
    page.get_by_role("button", name="Collapse all").click()
    expect(page.locator(".item details[open]")).to_have_count(0)

    page.keyboard.type("/+ shipping")
    expect(page.locator(".found")).to_contain_text("1 of 2")
    expect(current).to_have_attribute("data-key", "agent2-step-2")
    page.keyboard.press("Escape")
    page.keyboard.press("n")
    expect(current).to_have_attribute("data-key", "agent2/shop/cart.py")
    assert page.evaluate(MARKED) == ["+ shipping"]
    page.keyboard.press("4")
    expect(page.locator("#episode [aria-current]")).to_have_text("Tests")
    page.keyboard.press("u")
    expect(page.locator(".count")).to_have_text("4 of 8 episodes")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next and previous episode")


def test_a_pairs_episodes_stand_side_by_side(page, view, four):
    view(four)
    page.get_by_role("link", name="Pairs by arm").click()
    expect(page.locator("th")).to_have_text(["Pair", "solo", "coop"])
    expect(page.locator("tbody tr").first.locator(".badge")).to_have_text(
        ["pass", "pass", "fail", "pass"]
    )
    page.get_by_role("link", name="shop_task/2/1,2,3,4").click()
    heads = page.locator("#pair .head b:visible")
    expect(heads).to_have_text(["solo", "agent1", "agent2", "agent3", "agent4"])
    assert heads.nth(0).bounding_box()["y"] == heads.nth(1).bounding_box()["y"]
    page.get_by_label("on the right").select_option(label="coop · repeat 2 · pass")
    page.get_by_role("link", name="Patches").click()
    page.reload()
    expect(page.get_by_label("on the right").locator(":checked")).to_have_text(
        "coop · repeat 2 · pass"
    )
    expect(page.locator(".side").first).to_contain_text("amount - discount")


def test_a_study_is_shown_by_the_names_of_its_arms(page, view, tmp_path):
    run = RunDir(tmp_path / "study")
    arms = {
        "alone": Experiment(arm="alone", setting="solo", model="m"),
        "free": Experiment(arm="free", model="m"),
        "warned": Experiment(arm="warned", model="m", protocol="early-warning"),
    }
    RunConfig(study=True, experiments=arms).write(run.config_file, durable=False)
    for arm, outcome in zip(arms.values(), ("pass", "merge", "pass"), strict=True):
        made = add_episode(run, arm.setting, outcome, protocol=arm.protocol)
        place = run.episode(arm, made.repo, made.task_id, made.features).path
        place.parent.mkdir(parents=True)
        made.path.rename(place)
    view(run)
    expect(page.locator(".figure:has(> b) > span")).to_have_text(["alone", "free", "warned"])
    expect(page.locator(".figure > b")).to_have_text(["100.0%", "0.0%", "100.0%"])
    page.get_by_label("Arm").select_option("warned")
    page.locator("tbody tr", has_text="warned").click()
    expect(page.locator(".facts")).to_contain_text("warned · coop")


def test_several_runs_are_viewed_together(page, view, tmp_path):
    alone, together = new_run(tmp_path / "alone"), new_run(tmp_path / "together")
    add_episode(alone, "solo")
    add_episode(alone, "solo", task=2)
    add_episode(together, "coop", "merge")
    view(alone, together)
    expect(page.locator(".figures")).to_contain_text("The arms do not cover the same pairs")
    page.locator("tr", has_text="together").click()
    page.get_by_role("link", name="Side by side").click()
    expect(page.locator("#pair option:checked")).to_have_text(
        ["solo · alone · pass", "coop · together · fail"]
    )


def test_ctrl_click_opens_one_new_tab_and_leaves_this_one(page, view, four):
    url = view(four)
    for target in ("td.cost", "a.open"):
        with page.context.expect_page() as opened:
            page.locator(target).first.click(modifiers=["Control"])
        expect(opened.value.locator("#episode h1")).to_contain_text("shop_task/1")
        assert page.url == url and len(page.context.pages) == 2
        opened.value.close()


def test_an_unknown_address_is_said_to_be_unknown(page, view, four):
    url = view(four)
    failed_team(page)
    page.goto(f"{page.url}?at=agent9-step-1")
    expect(page.get_by_role("alert")).to_contain_text("agent9-step-1, which is not in this tab")
    for unknown in ("0123456789ab", "pair/nothing/1/1,2", "%"):
        page.goto(f"{url}#{unknown}")
        expect(page.get_by_role("alert")).to_have_text(
            f"This address names nothing in four: {unknown}"
        )
        expect(page.locator("#list")).to_be_hidden()
    page.goto(f"{url}#?arm=gone&sort=constructor&in=nowhere&q=a")
    expect(page.get_by_text("No episode matches.")).to_be_visible()


def test_seat_headings_stay_in_view(page, view, tmp_path):
    run = new_run(tmp_path / "r")
    episode = add_episode(run)
    for number in range(40):
        take_step(episode, "agent2", f"echo {number}")
    view(run)
    page.locator("tbody tr").click()
    page.get_by_role("link", name="agent2, step 40").click()
    expect(page).to_have_url(re.compile("at=agent2-step-40"))
    expect(page.locator("h1").first).not_to_be_in_viewport()
    expect(page.locator(".head", has_text="agent2")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("link", name="Patches")).to_be_in_viewport(ratio=1)
