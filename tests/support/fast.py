"""`pytest --fast`: only the tests that start no program but git, and are not marked `slow`.

Sandboxes, daemons, browsers and agents are all programs. A test is left out at the moment that it
asks for one or tries to start one, so a new test needs no marker.
"""

import os
import sys

import pytest

_REASON = "it starts a program (--fast)"
_refused = []


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="only tests that start no program but git")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: computes or waits for seconds, so --fast omits it")


def pytest_collection_modifyitems(config, items):
    if config.getoption("fast"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
        sys.addaudithook(_refuse_programs)


def _refuse_programs(event, arguments):
    if event in ("subprocess.Popen", "tests.need") and "PYTEST_CURRENT_TEST" in os.environ:
        program = os.path.basename(os.fsdecode(arguments[0]))
        if program != "git":
            _refused.append(program)
            pytest.skip(_REASON)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """Report the test as skipped, even if the code under test caught or wrapped the skip."""
    report = yield
    if _refused and call.when == "teardown":
        report.outcome, report.longrepr = "passed", None
        _refused.clear()
    elif _refused or (report.skipped and _REASON in str(report.longrepr)):
        report.outcome, report.longrepr = "skipped", (__file__, 0, _REASON)
    return report
