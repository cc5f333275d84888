"""Real servers that the tests start for themselves, and end by their own process ids."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from cooperbench.core.files import remove_tree
from tests.support import absent, eventually, free_port, listening, need

_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}


class Redis:
    def __init__(self):
        need("redis-server")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        flags = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self._process = subprocess.Popen(["redis-server", *flags], **_QUIET)
        eventually(lambda: listening(self.port))
        return self

    def kill(self):
        self._process.kill()
        self._process.wait()


@contextlib.contextmanager
def registry(storage, port=None, prefix=()):
    """A registry server on loopback. `prefix` starts it in another network namespace."""
    need("docker-registry")
    port = port or free_port()
    config = Path(storage, f"config-{port}.yml")
    config.write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: '{storage}'}}}}\n"
        f"http: {{addr: '127.0.0.1:{port}'}}\n"
    )
    process = subprocess.Popen([*prefix, "docker-registry", "serve", config], **_QUIET)
    try:
        knock = [*prefix, "bash", "-c", f": </dev/tcp/127.0.0.1/{port}"]
        eventually(lambda: subprocess.run(knock, **_QUIET).returncode == 0)
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


class Engine:
    """A Docker daemon of our own, in a network namespace that has no route out."""

    def __init__(self):
        need("dockerd", "docker", "ip")
        if os.geteuid():
            absent("starting a Docker daemon needs root")
        self.folder = Path(tempfile.mkdtemp(prefix="engine-"))  # short: a socket's path is limited
        self.host = f"unix://{self.folder}/docker.sock"

    def start(self):
        (self.folder / "daemon.json").write_text("{}")
        for stale in ("pid", "run/containerd/containerd.pid"):  # a new namespace reuses the ids
            (self.folder / stale).unlink(missing_ok=True)
        daemon = [
            *(shutil.which("dockerd"), "--iptables=false", "--ip-masq=false", "--bridge=none"),
            *(f"--data-root={self.folder}/data", f"--exec-root={self.folder}/run"),
            *(f"--pidfile={self.folder}/pid", f"--config-file={self.folder}/daemon.json"),
            f"--host={self.host}",
        ]
        # With a /run of its own, it finds no containerd but the one that it starts.
        enter = 'ip link set lo up && mount -t tmpfs none /run && exec "$@"'
        isolated = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*isolated, "bash", "-c", f"({enter}); exit", "-", *daemon], stdout=log, stderr=log
            )

        def answers():
            assert self._process.poll() is None, (self.folder / "log").read_text()[-2000:]
            return self.docker("info", check=False).returncode == 0

        eventually(answers)
        return self

    @property
    def inside(self):
        """What runs a program in the daemon's network namespace."""
        return ["nsenter", f"--net=/proc/{self._process.pid}/ns/net"]

    def docker(self, *args, check=True, **options):
        command = ["docker", f"--host={self.host}", *map(str, args)]
        return subprocess.run(command, check=check, capture_output=True, **options)

    def containers(self):
        return self.docker("ps", "--all", "--quiet").stdout.split()

    def kill(self):
        """The daemon and its containers are in one PID namespace, and end with it."""
        self._process.send_signal(signal.SIGKILL)
        self._process.wait()
        eventually(lambda: self.docker("info", check=False).returncode != 0)

    def remove(self):
        self.kill()
        remove_tree(self.folder)
