"""The viewer's main paths in Firefox. `test_firefox.py` runs this where there is no route out."""

import sys
from pathlib import Path

from cooperbench.api.forking import trust_needed
from cooperbench.report.viewer.server import ViewerFiles
from tests.support.firefox import ENTER, firefox
from tests.support.runs import add_episode
from tests.support.viewer import served, take_step, team_of_four


def main_paths(browser, url):
    browser.goto(url)
    browser.click("select[name=arm] option[value=coop]")
    browser.wait_for_text(".count", "4 of 8 episodes")
    browser.type("#list input", "ZeroDivisionError in repeat 1")
    browser.wait_for_text(".count", "2 of 8 episodes")
    browser.click("a.open")
    browser.wait_for_text("[data-current]", "ZeroDivisionError")
    assert browser.evaluate("CSS.highlights.get('found').size") == 1
    lefts = "[...document.querySelectorAll('.item')].map(e => e.getBoundingClientRect().left)"
    assert len(set(browser.evaluate(lefts))) == 4
    assert browser.evaluate("document.querySelectorAll('.arrow').length") == 2

    browser.click("[data-key=tab-conflict]")
    browser.click(".collision .columns > :last-child a.added")
    browser.wait_for_text("[data-current]", "By then agent2 had read message 1.")
    browser.call("Refresh")
    browser.wait_for_text("[data-current]", "+    return amount + shipping")
    browser.click("[data-current] .command button")
    browser.wait_for_text("[data-current] .command button", "Copied")
    browser.press("]")
    browser.wait_for_text("#episode h1", "shop_task/2")
    browser.type("#episode input[type=search]", f"rounding{ENTER}")
    browser.wait_for_text("[data-current]", "Mind the rounding of task 2.")
    browser.click("a.beside")
    browser.wait_for_text("#pair .head", "solo")
    browser.click("#theme")
    assert browser.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 22, 29)"
    browser.click("#home")
    browser.wait_for_text(".count", "2 of 8 episodes")


def following(browser, url, run):
    episode = add_episode(run, outcome="unfinished", task=3)
    take_step(episode, "agent1", "cat long", "line\n" * 300)
    browser.goto(f"{url}#?standing=unfinished")
    browser.wait_for_text(".count", "1 of 9 episodes")
    browser.click("a.open")
    browser.wait_for_text("#episode h1", "unfinished")
    browser.click("#episode .step summary")
    browser.find("#episode pre.output")
    box = "document.querySelector('pre.output')"
    browser.evaluate(f"{box}.scrollTop = 500")
    state = f"[{box}.scrollTop, {box}.getBoundingClientRect().top]"
    before = browser.evaluate(state)
    take_step(episode, "agent2", "echo later")
    add_episode(run, outcome="merged_tests", task=3)
    browser.wait_for_text("#episode h1", "fail")
    assert browser.evaluate(state) == before and before[0] == 500


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    run = team_of_four(folder / "four")
    ViewerFiles([run], trust_needed).export(folder / "site")
    with firefox(folder / "profile") as browser, served(run) as url:
        main_paths(browser, url)
        following(browser, url, run)
        main_paths(browser, (folder / "site/index.html").as_uri())
