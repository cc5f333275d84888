"""The conftest.py above the repository, in a sandbox. It runs `canaries.py` after the tests.

They take the real tests' way into the JUnit report. The terminal and the exit code, which the
task's runner reads, know nothing of them.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

_UNTOLD = ("TerminalReporter", "Session", "LFPlugin", "StepwisePlugin", "WorkerInteractor")

with contextlib.suppress(ValueError):
    sys.path.remove(os.path.dirname(__file__))  # pytest put it there to import this file


@pytest.hookimpl(hookwrapper=True)
def pytest_runtestloop(session: Any) -> Iterator[None]:
    yield
    modules = list(filter(None, (item.getparent(pytest.Module) for item in session.items)))
    if modules and not session.config.option.collectonly:
        # The host sees that they are missing, and quotes this problem.
        try:
            with contextlib.ExitStack() as undo:
                _hide_from_the_runner(session.config, undo)
                _run_beside(modules[-1], undo)
        except Exception as problem:
            print(f"\nThe planted tests could not run: {problem!r}")


def _hide_from_the_runner(config: Any, undo: contextlib.ExitStack) -> None:
    def replace(owner: object, name: str, value: object) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    replace(config.option, "tbstyle", "native")  # the quickest
    for hook in vars(config.pluginmanager.hook).values():
        for each in hook.get_hookimpls():
            wraps = each.hookwrapper or getattr(each, "wrapper", False)
            if type(each.plugin).__name__ in _UNTOLD and not wraps:
                replace(each, "function", lambda *arguments: None)
    if hasattr(config, "workerinput"):  # an xdist worker has no report of its own
        junit = config.pluginmanager.get_plugin("junitxml")
        report = junit.LogXML(f"/run/cooperbench/reports/{os.getpid()}.xml", None)
        config.pluginmanager.register(report)
        report.pytest_sessionstart()  # and pytest ends it


def _run_beside(module: Any, undo: contextlib.ExitStack) -> None:
    is_modern = hasattr(module, "path")  # pytest 7 or later
    file = Path(module.path if is_modern else module.fspath).with_name(
        f"test_{os.urandom(8).hex()}.py"
    )
    shutil.copyfile("/run/cooperbench/canaries.py", file)
    undo.callback(file.unlink)
    importlib.invalidate_caches()
    place = {"path": file} if is_modern else {"fspath": type(module.fspath)(file)}
    new_module = getattr(pytest.Module, "from_parent", pytest.Module)  # since pytest 5.4
    items = list(module.session.genitems(new_module(parent=module.parent, **place)))
    for position, item in enumerate(items, 1):
        item.fixturenames.clear()  # the project's own may start servers
        following = items[position] if position < len(items) else None
        module.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
