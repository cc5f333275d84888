"""A Ray cluster on loopback, whose nodes share no files with the driver or with each other.

Ray asks cloud metadata addresses about its machine. So it starts only inside `confined`, where
there is no route out and a file in the home folder tells it not to ask.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from cooperbench.core.files import remove_tree
from tests.support import UNCOLLECTED, need

_INSIDE = "COOPERBENCH_RAY_CONFINED"
_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
# On a busy machine, Ray's usual limits take a slow start for a failure.
_PATIENCE = {
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_health_check_timeout_ms": "60000",
}
# Each would be a Python process that nothing here uses.
_NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
_BARE_HEAD = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}


def is_confined():
    return (
        bool(os.environ.get(_INSIDE)) and len(Path("/proc/net/route").read_text().split("\n")) < 3
    )


def confined(command, **options):
    """Run a program that may start Ray. All that it started ends with it."""
    need("unshare", "ip")
    home = Path(tempfile.mkdtemp(prefix="r"))  # short: a socket's path is limited
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / ".ray").mkdir()
    (home / ".ray/auth_token").write_text(secrets.token_hex(32))
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env.pop("PYTEST_XDIST_WORKER", None)
    env.pop("RAY_ADDRESS", None)
    env |= UNCOLLECTED | {
        _INSIDE: "1",
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_worker_niceness": "0",
    }
    user = ["--user", "--map-root-user"] if os.geteuid() else []
    enter = ["bash", "-c", 'ip link set lo up && "$@"; exit', "-"]
    try:
        unshare = ["unshare", *user, "--net", *_OWN_PROCESSES]
        return subprocess.run([*unshare, *enter, *map(str, command)], env=env, **options)
    finally:
        remove_tree(home)


class RayCluster:
    """A head with no CPUs. `private` is the driver's folder, which no node can see."""

    def __init__(self, private):
        assert is_confined(), "Ray starts only inside `confined`"
        hide = ["bash", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private]
        self._keeper = subprocess.Popen(
            ["unshare", "--mount", *hide, sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self._answer()
        self.raylets = {}

    def add(self, name, cache):
        """A node with one CPU."""
        print(cache, file=self._keeper.stdin, flush=True)
        self.raylets[name] = int(self._answer())

    def kill(self, name):
        _cut_power([self.raylets.pop(name)])

    def _answer(self):
        for line in self._keeper.stdout:
            if line.startswith("answer "):
                return line.split()[1]
        raise AssertionError("Ray did not start")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in [*self.raylets]:
            self.kill(name)
        self._keeper.communicate()


def _children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return {int(child) for file in lists for child in file.read_text().split()}


def _cut_power(family):
    """These processes and their descendants all stop before any of them dies."""
    for pid in family:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGSTOP)
            family += _children(pid)
    for pid in family:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _add_node(cluster, **options):
    """Ray gives a node 30 seconds to start, and has no setting for that."""
    for _ in range(4):
        before = _children(os.getpid())
        try:
            return cluster.add_node(wait=False, **options)
        except Exception as error:
            if "timed out during startup" not in str(error):
                raise
            _cut_power([*_children(os.getpid()) - before])
    raise TimeoutError("This machine is too busy for Ray.")


def _keep():
    """Ray's own harness for several nodes on one machine. Each line names a new node's cache."""
    os.environ |= _PATIENCE | _NO_SPARE_WORKERS
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    _add_node(cluster, num_cpus=0, **_BARE_HEAD)
    print("answer", cluster.address, flush=True)
    for line in sys.stdin:
        os.environ["COOPERBENCH_CACHE"] = line.strip()
        raylet = _add_node(cluster, num_cpus=1).all_processes["raylet"][0]
        print("answer", raylet.process.pid, flush=True)


if __name__ == "__main__":
    assert is_confined()
    _keep()
