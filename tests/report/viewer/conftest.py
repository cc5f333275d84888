import contextlib

import pytest

from tests.support.viewer import INJECTED, served, team_of_four


@pytest.fixture
def view(page):
    """Serve some runs, and open their list."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)  # only so that a failure does not hang
    page.set_default_timeout(30_000)
    with contextlib.ExitStack() as stack:

        def start(*runs):
            url = stack.enter_context(served(*runs))
            page.goto(url)
            page.locator("tbody tr").first.wait_for()
            return url

        yield start
        assert page.evaluate(INJECTED) == [None, 0]
        page.goto("about:blank")  # before its server goes


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return team_of_four(tmp_path_factory.mktemp("logs with a space") / "four")
