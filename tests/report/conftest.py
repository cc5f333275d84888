import shutil

import pytest

from tests.support import absent, need
from tests.support.runs import add_episode, calls, edit, new_run
from tests.support.viewer import INJECTED

HOSTILE = (
    "=1+1 </script><img src=x onerror=window.ran=1><script>window.ran=1</script> "
    "[red]a|b[/red] \x1b[2J\u202e"
)
HOSTILE_PATH = "shop/<img src=x onerror=window.ran=1>&'.py"


@pytest.fixture
def hostile():
    return HOSTILE


@pytest.fixture
def hostile_run(tmp_path):
    """A failed team of three with markup wherever an agent or a user can put text."""
    run = new_run(tmp_path / "logs/r")
    patches = [
        edit("    return amount\n", f"    return {n}  # {HOSTILE}\n", HOSTILE_PATH) for n in (1, 2)
    ]
    repo = "=<img src=x onerror=window.ran=1>"
    common = {"repo": repo, "features": (1, 2, 3), "models": (f"<b>{HOSTILE}",), "why": HOSTILE}
    add_episode(run, "solo", **common)
    add_episode(run, "solo", "merged_tests")
    add_episode(
        run,
        "team",
        "merge",
        patches=patches,
        conflicts=[HOSTILE_PATH],
        said=[
            ("agent1", "agent2", f"First. I am changing total() {HOSTILE}\nLast. \udcff"),
            ("agent3", "agent1", "Hello.", False),
        ],
        turns=[
            ("agent1", calls(("c", HOSTILE, {"file_path": HOSTILE}), text=HOSTILE)),
            ("agent1", {"role": "tool", "tool_call_id": "c", "content": f"output {HOSTILE}"}),
        ],
        tests={HOSTILE: "failed"},
        **common,
    )
    return run


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright holds an event loop, which would stop other tests'."""
    shell = "chromium-headless-shell"  # it is lighter than the whole browser
    program = shell if shutil.which(shell) else "chromium"
    need(program)
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        absent("playwright is not installed")
    with sync_playwright() as playwright:
        # Without the flag, it would emulate a graphics card.
        yield playwright.chromium.launch(
            executable_path=shutil.which(program), args=["--disable-gpu"]
        )


@pytest.fixture(scope="module")
def watched_page(browser):
    """A page and its problems. Tests share it, since a new window takes Chromium a second."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    local = ("file:", "data:", "http://127.0.0.1:")
    page.on("request", lambda asked: asked.url.startswith(local) or problems.append(asked.url))
    return page, problems


@pytest.fixture
def page(watched_page):
    """A page that must raise no error, run no agent's script and ask for nothing from outside."""
    page, problems = watched_page
    if page.url != "about:blank":
        page.goto("about:blank")
    page.set_viewport_size({"width": 1280, "height": 720})
    page.emulate_media(media="null", color_scheme="light")
    problems.clear()
    yield page
    assert not problems
    assert page.evaluate(INJECTED) == [None, 0]
