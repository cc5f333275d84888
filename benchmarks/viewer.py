"""Time the viewer on 6,520 episodes of real size, and on an episode of 1,000 steps.

python -m benchmarks.viewer RUN...

RUN names real runs with trajectories. Their episodes are copied, byte for byte, until there are
652 pairs in ten repeats. The viewer shares nothing between episodes, so copies are no cheaper.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from cooperbench.core.files import disk_used
from cooperbench.records.rundir import RunDir
from tests.support.runs import add_episode, calls, new_run

COMMAND = [sys.executable, "-m", "cooperbench", "view"]
# Absent, absent though all its words are common (the slowest kind), rare, and everywhere.
PHRASES = ["zebra crossing", "the the file the", "TemplateNotFound", "the"]
WATCH = """new MutationObserver(() => document.querySelector("tbody tr, .item") &&
  requestAnimationFrame(() => { window.shown ??= performance.now(); })
).observe(document, { childList: true, subtree: true })"""
# From the key press, so with the pause in which the page waits for more keys.
SEARCH = """(phrase) => new Promise((done) => {
  const began = performance.now();
  pages.list.input.value = phrase;
  pages.list.input.dispatchEvent(new Event("input"));
  const look = () => pages.list.search.phrase === phrase && pages.list.search.done
    ? done(performance.now() - began) : requestAnimationFrame(look);
  look();
})"""
SCROLL = """() => new Promise((done) => {
  const times = [];
  const frame = (time) => {
    times.push(time);
    scrollBy(0, 60);
    if (times.length < 300) requestAnimationFrame(frame);
    else done(times.slice(1).map((each, n) => each - times[n]));
  };
  requestAnimationFrame(frame);
})"""


def large_run(path, sources):
    real = [episode for source in sources for episode in RunDir(Path(source)).episodes()]
    run = RunDir(path)
    for (repeat, task), source in zip(
        itertools.product(range(1, 11), range(652)), itertools.cycle(real)
    ):
        copy = run.episode(source.setting, source.repo, task, source.features, repeat)
        shutil.copytree(source.path, copy.path)
    return path


def long_run(path):
    turns, said = [], []
    for number in range(1000):
        seat = f"agent{number % 2 + 1}"
        command = ("c", "bash", {"command": f"sed -n '{number},+60p' src/loaders.py"})
        output = "\n".join(f"{line}    value = compute(value, {number})" for line in range(60))
        turns.append((seat, calls(command, text=f"I will read from line **{number}**.")))
        turns.append((seat, {"role": "tool", "tool_call_id": "c", "content": output}))
        if number % 20 == 0:
            said.append(("agent1", "agent2", f"I am at line {number} of `loaders.py`."))
    add_episode(new_run(path), turns=turns, said=said)
    return path


def opened(browser, url):
    """A page, and the seconds by its own clock from navigation to the first frame with content."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(600_000)
    page.add_init_script(WATCH)
    page.goto(url)
    return page, page.wait_for_function("() => window.shown").json_value() / 1000


def time_list(browser, name, url, began=None):
    page, seconds = opened(browser, url)
    print(f"{name}: the list opens in {seconds:.2f} s")
    if began:
        print(f"{name}: it is on the screen {time.monotonic() - began:.1f} s after the command")
        page.locator(".figure", has_text="passed").first.wait_for()
        print(f"{name}: all is listed {time.monotonic() - began:.1f} s after the command")
        page.get_by_text("Following the run").wait_for()
        print(f"{name}: all is read {time.monotonic() - began:.0f} s after the command")
        page.close()
        page, seconds = opened(browser, url)
        print(f"{name}: the whole list opens in {seconds:.2f} s")
    for phrase in PHRASES:
        seconds = page.evaluate(SEARCH, phrase) / 1000
        print(f"{name}: {phrase!r} in {seconds:.2f} s, {page.locator('.count').inner_text()}")
    page.close()


def time_served(browser, name, run):
    began = time.monotonic()
    with subprocess.Popen([*COMMAND, run, "--no-browser"], stdout=subprocess.PIPE) as server:
        try:
            url = server.stdout.readline().decode().strip()
            print(f"{name}: the address is printed after {time.monotonic() - began:.1f} s")
            time_list(browser, name, url, began)
        finally:
            server.terminate()


def time_scrolling(browser, folder):
    subprocess.run([*COMMAND, long_run(folder / "long"), "--export", folder / "one"], check=True)
    page, _ = opened(browser, (folder / "one/index.html").as_uri())
    address = page.locator("a.open").evaluate("link => link.href")
    page, seconds = opened(browser, address)
    print(f"1,000 steps: the episode opens in {seconds:.2f} s")
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    for state in ("folded", "expanded"):
        before = main_thread_seconds(devtools)
        frames = page.evaluate(SCROLL)
        work = (main_thread_seconds(devtools) - before) / len(frames) * 1000
        late = sum(frame > 25 for frame in frames)  # one and a half frames at 60 Hz
        print(f"1,000 steps, {state}: {work:.1f} ms of work a frame, {late} of {len(frames)} late")
        began = time.monotonic()
        page.keyboard.press("e")
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        print(f"1,000 steps, {state}: all folds toggle in {time.monotonic() - began:.2f} s")
    page.close()


def main_thread_seconds(devtools):
    metrics = devtools.send("Performance.getMetrics")["metrics"]
    return next(each["value"] for each in metrics if each["name"] == "TaskDuration")


def main(folder, sources):
    os.environ["COOPERBENCH_CACHE"] = str(folder / "cache")
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-headless-shell")
        browser = playwright.chromium.launch(executable_path=program)
        time_scrolling(browser, folder)
        run = large_run(folder / "large", sources)
        time_served(browser, "first view", run)
        time_served(browser, "later view", run)
        subprocess.run([*COMMAND, run, "--export", folder / "site"], check=True)
        time_list(browser, "export", (folder / "site/index.html").as_uri())
        for name in ("large", "cache", "site"):
            print(f"{name}: {disk_used(folder / name) / 1e6:,.0f} MB")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1:])
