import json

import pytest


@pytest.fixture
def report(cli):
    """`report --json` on runs and flags, parsed."""

    def run(*args):
        ran = cli("report", *(getattr(arg, "path", arg) for arg in args), "--json")
        assert ran.status == 0, ran.err
        return json.loads(ran.out)

    return run
