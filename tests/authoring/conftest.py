import os
import tempfile
from pathlib import Path

import pytest

from tests.support import own_cache
from tests.support.histories import OFFLINE, URL, Repo


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "text")


@pytest.fixture
def make(cli, repo, shared, one_attempt):
    """Run `task new` or `task mine` on the repository.

    Most histories begin alike. Under one URL, tests share the builds and the suites of the commits
    that they have in common. Only the clone of that URL is each test's own. A build is also
    named by its task's id, so a test that may choose the id takes 7.
    """
    cache = Path(tempfile.mkdtemp(prefix="cache-", dir=shared))  # a build's layers are named by it
    os.environ |= {
        "COOPERBENCH_CACHE": str(own_cache(cache, "environments")),
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{repo.path}.insteadOf",
        "GIT_CONFIG_VALUE_0": URL,
    }

    def run(action, *flags, status=0, source=None):
        ran = cli("task", action, source or URL, *OFFLINE, *flags)
        assert ran.status == status, ran.err
        return ran

    return run
