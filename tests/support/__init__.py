"""What the tests share: tasks, servers and engines, all made on the spot."""

import os
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

from cooperbench.core.files import cache_dir

UNCOLLECTED = {"PYTHONPATH": str(Path(__file__).with_name("uncollected"))}


def absent(reason):
    """Skip a test for want of a program. CI installs them all, so there this is a failure."""
    if os.environ.get("COOPERBENCH_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(*programs):
    for program in programs:
        sys.audit("tests.need", program)  # for --fast
        if not shutil.which(program):
            absent(f"{program} is not installed")


def own_cache(folder, *shared):
    """A new cache. It shares these parts, and the list of the host's files, which takes seconds."""
    folder.mkdir(exist_ok=True)
    for part in ("host", *shared):
        (cache_dir() / part).mkdir(parents=True, exist_ok=True)
        (folder / part).symlink_to(cache_dir() / part)
    return folder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=90):
    """Wait for something that another process does. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
