import contextlib
import functools
from dataclasses import dataclass, replace

import pytest

from cooperbench.dataset.tasks import Task
from cooperbench.grading.collector import Grading
from cooperbench.grading.grader import Grader
from cooperbench.grading.submissions import Submission
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.environments.environment import Environments, Recipe
from tests.support.calc import FEATURES, FILES
from tests.support.tasks import WITH_PYTEST, bring_pytest, make_task

# A quarter of so short a run is the collecting of garbage. test_warm.py has a pytest that collects.
QUICK = """
RUN cd /opt/venv/lib/*/site-packages && echo 'import gc; gc.set_threshold(0)' >quick.pth
ENV PYTEST_ADDOPTS="-p no:unraisableexception"
"""


@pytest.fixture(scope="session")
def calc(tmp_path_factory):
    """A task with real pytest, and three features whose gold patches merge."""
    command = "python -m pytest tests/test_calc.py -v"
    root = tmp_path_factory.mktemp("dataset")
    task = make_task(root, "calc_task", FILES, FEATURES, command, extra=WITH_PYTEST + QUICK)
    return bring_pytest(task, "xdist", "execnet")


@dataclass
class Borrowed:
    """The environment of `lender`, for tasks with its files but their own features and runner."""

    environments: Environments
    lender: Task

    async def get(self, task):
        return replace(await self.environments.get(self.lender), task=task)


@pytest.fixture
async def graders(one_attempt, apart_from_the_machine):
    """Opens a grader, which remembers no more of the last one than a new command would.

    A task that is graded `within` another's environment needs no build.
    """
    site = Runtime(backend="local", recipe=Recipe("host"), retries=0)
    async with site.environments(print) as environments:

        def opened(within=None, **options):
            source = Borrowed(environments, within) if within else environments
            return contextlib.aclosing(Grader(source, Grading(**options)))

        yield opened


@pytest.fixture
def grade(calc, graders):
    async def run(*patches, task=calc, features=(1, 2), resolver=None, **options):
        async with graders(**options) as grader:
            if task is calc and grader.grading.reuse:  # so its first runs are warm in every test
                await (await grader.collector(task)).qualify()
            return await grader.grade(task.pair(features), list(map(Submission, patches)), resolver)

    return run


@pytest.fixture
def grade_one(grade):
    """Grades a patch on feature 1 alone."""
    return functools.partial(grade, features=(1,))
