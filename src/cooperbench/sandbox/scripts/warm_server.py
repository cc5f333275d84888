"""A fork server: a task's Python, which `warm_start.py` holds once pytest's modules are loaded.

It is process 1 of a read-only sandbox of its own, and only the host speaks to it. The host's first
line says how pytest starts cold. Each later line names a new sandbox, before any submitted code
runs there. A fork moves into that sandbox for good, and waits for `warm_call.sh`.
"""

import atexit
import contextlib
import ctypes
import gc
import importlib
import io
import json
import marshal
import os
import resource
import runpy
import select
import shutil
import signal
import stat
import sys
import threading
import weakref
from types import FunctionType, ModuleType
from typing import Any

FOLDER = "/run/cooperbench/warm"
REQUESTS, ANSWERS = 3, 4  # the host's descriptors
NAMESPACES = ("user", "mnt", "net", "ipc", "uts", "pid_for_children")
# These differ from one call to the next, and no import depends on them.
CALL_VARIABLES = ("COOPERBENCH_", "_=", "SHLVL=", "OLDPWD=")
# What pytest turns a test file into bytecode with.
COMPILERS = ("builtins", "ast", "_pytest.assertion.rewrite")
# The callbacks of these modules' weak references only tidy a table.
TIDYING = (None, "weakref", "_weakrefset", "logging")
# Compiled modules that are known to do nothing but free memory at shutdown.
PLAIN_EXTENSIONS = ("/lib-dynload/", "/markupsafe/")
LINUX_CAPABILITY_VERSION_3 = 0x20080522

launcher = runpy.run_path(f"{FOLDER}/namespaces.py")


class Loaded:
    """What the loaded modules rested on. Where a call differs in any of it, the suite runs cold."""

    def __init__(self, prefix: Any, modules: dict[str, Any], env: dict[str, str]) -> None:
        self.prefix = prefix
        self.folder = os.getcwd()
        self.variables = steady([f"{name}={value}" for name, value in env.items()])
        # Asked in the usual way, a lazy module would load itself.
        real = (each for each in modules.values() if issubclass(type(each), ModuleType))
        files = {object.__getattribute__(each, "__dict__").get("__file__") for each in real}
        self.files = list(filter(None, files))
        self.disk = self.on_disk()

    def on_disk(self) -> list[object]:
        """Each loaded file's version, and the files on Python's path that an import looked for."""
        found: list[object] = []
        for folder in filter(os.path.isdir, self.prefix.path):
            for name in sorted(os.listdir(folder)):
                if name.partition(".")[0] in self.prefix.sought or name.endswith(".pth"):
                    found.append((folder, name, os.path.exists(f"{folder}/{name}/__init__.py")))
        for file in self.files:
            with contextlib.suppress(OSError):
                status = os.stat(file)
                found.append((file, status.st_size, status.st_mtime_ns))
        return found

    def holds_for(self, caller: str) -> bool:
        return (
            os.readlink(f"{caller}/fd/0") == os.devnull
            # A file that is opened again would have another offset.
            and all(stat.S_ISFIFO(os.stat(f"{caller}/fd/{number}").st_mode) for number in (1, 2))
            and shutil.which(read_list(f"{caller}/cmdline")[2]) == sys.executable
            and os.readlink(f"{caller}/cwd") == self.folder
            and steady(read_list(f"{caller}/environ")) == self.variables
            and self.on_disk() == self.disk
        )


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def read_list(path: str) -> list[str]:
    return [os.fsdecode(each) for each in read(path).split(b"\0")[:-1]]


def steady(variables: list[str]) -> set[str]:
    return {each for each in variables if not each.startswith(CALL_VARIABLES)}


def enter_sandbox(process: int) -> None:
    """Move into the namespaces of `process`, with no more privileges than anything there has."""
    libc, check = launcher["_libc"], launcher["_check"]
    descriptors = [os.open(f"/proc/{process}/ns/{name}", os.O_RDONLY) for name in NAMESPACES]
    for descriptor in descriptors:
        check(libc.setns(descriptor, 0), "enter a sandbox")
        os.close(descriptor)
    launcher["_drop_privileges"]()
    # With no new program to execute, the capabilities that it holds must be given up too.
    kept = sum(1 << capability for capability in launcher["_KEPT_CAPABILITIES"])
    header = (ctypes.c_uint32 * 2)(LINUX_CAPABILITY_VERSION_3, 0)
    check(libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)), "drop capabilities")
    for number in range(3):  # the fork server's streams are not this sandbox's
        reopen(os.devnull, number)
    if child := os.fork():  # only a child is in the sandbox's PID namespace
        os.closerange(3, 64)
        os.waitpid(child, 0)
        os._exit(0)
    os.setsid()


def reopen(path: str, number: int) -> None:
    descriptor = os.open(path, os.O_WRONLY if number else os.O_RDONLY)
    os.dup2(descriptor, number)
    os.close(descriptor)


def answer_call(loaded: Loaded, ready: int) -> None:
    """Answer the sandbox's call. This returns only in the fork that is to be pytest.

    A call is answered only if that fork ran to its end as a cold pytest would have.
    """
    os.makedirs(FOLDER)
    for name in ("call", "answer"):
        os.mkfifo(f"{FOLDER}/{name}")
    call, answer = (os.open(f"{FOLDER}/{name}", os.O_RDWR) for name in ("call", "answer"))
    os.write(ready, b"ready")
    os.close(ready)
    caller = int(os.read(call, 64))
    os.close(call)
    if loaded.holds_for(f"/proc/{caller}"):
        restore_bytecode()
        if not (child := os.fork()):
            os.close(answer)
            take_place_of(caller)
            return
        code = wait_for(child, caller)
        if os.path.exists(f"{FOLDER}/ended"):
            os.write(answer, b"%d\n" % code)
    os._exit(0)


def wait_for(child: int, caller: int) -> int:
    """The child's exit code, as bash gives it. It is killed if its caller is, as by `timeout`."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end by any signal that would end a runner
    ended = [os.pidfd_open(child), os.pidfd_open(caller)]
    if ended[0] not in select.select(ended, [], [])[0]:
        os.killpg(0, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code


def take_place_of(caller: int) -> None:
    """Take over all that a program inherits from the process that starts it."""
    os.chdir(f"/proc/{caller}/cwd")
    for number in range(3):
        reopen(f"/proc/{caller}/fd/{number}", number)
    for limit in {value for name, value in vars(resource).items() if name.startswith("RLIMIT_")}:
        resource.setrlimit(limit, resource.prlimit(caller, limit))
    os.umask(int(read(f"/proc/{caller}/status").partition(b"Umask:")[2].split()[0], 8))
    for name in [name for name in os.environ if f"{name}=".startswith(CALL_VARIABLES)]:
        del os.environ[name]
    for variable in read_list(f"/proc/{caller}/environ"):
        if variable.startswith(CALL_VARIABLES):
            name, _, value = variable.partition("=")
            os.environ[name] = value
    _bash, _script, *command = read_list(f"/proc/{caller}/cmdline")
    sys.argv[1:] = command[3:]
    getattr(sys, "orig_argv", [])[:] = command
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    importlib.invalidate_caches()


def restore_bytecode() -> None:
    """Spare pytest the rewriting of the test files that are as they were when it was observed."""
    files = marshal.loads(read(f"{FOLDER}/bytecode") or marshal.dumps([]))
    for source, text, time, cache, code in files:
        with contextlib.suppress(OSError):
            if read(source) == text:
                os.utime(source, ns=(time, time))
                os.makedirs(os.path.dirname(cache), exist_ok=True)
                with open(cache, "wb") as cached:
                    cached.write(code)


def compiler_parts() -> list[tuple[Any, str, object]]:
    """Each attribute of the modules that compile tests and of their classes, after its owner."""
    owners: list[Any] = [sys.modules[name] for name in COMPILERS]
    owners += [each for owner in owners[1:] for each in vars(owner).values() if type(each) is type]
    return [(vars(owner), name, value) for owner in owners for name, value in vars(owner).items()]


def acts_when_freed(each: Any) -> bool:
    """Whether freeing an object may do more than give back its memory."""
    kind = type(each)
    if kind is ModuleType:
        file = vars(each).get("__file__") or ""
        return file.endswith(".so") and not any(part in file for part in PLAIN_EXTENSIONS)
    if kind in weakref.ProxyTypes:
        return bool(gc.get_referents(each))  # its callback
    if issubclass(kind, weakref.ref):
        return getattr(each.__callback__, "__module__", None) not in TIDYING
    if not hasattr(kind, "__del__"):
        return False
    if issubclass(kind, io.IOBase) and FunctionType not in (type(kind.__del__), type(kind.close)):
        return isinstance(each, io.FileIO) and not each.closed
    return True


def end(process: int, parts: list[tuple[Any, str, object]], depth: int) -> None:
    """At exit, vouch for the run, unless it might have compiled the tests to other bytecode."""
    # Freeing the server's objects takes a fifth of a short suite. It matters only if they hold one
    # of the fork's that acts then. In that case, the shutdown frees everything, as it does cold.
    if any(map(acts_when_freed, gc.get_objects())):
        gc.unfreeze()
    untouched = all(owner.get(name) is value for owner, name, value in parts)
    if untouched and sys.getrecursionlimit() >= depth and os.getpid() == process:
        os.close(os.open(f"{FOLDER}/ended", os.O_CREAT))


def serve(prefix: Any, modules: dict[str, Any]) -> None:
    """Answer the host. This returns only in a fork that is to be pytest."""
    sys.stdout.flush()
    with open(REQUESTS, "rb") as requests:
        cold = json.loads(requests.readline())
        loaded, parts = Loaded(prefix, modules, cold["env"]), compiler_parts()
        if prefix.plugins != cold["plugins"]:
            os._exit(1)
        gc.collect()
        gc.freeze()  # or each collection in a fork would copy all of its memory
        child_signal = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leave no zombies
        os.write(ANSWERS, b"ready\n")
        for line in requests:
            wait, ready = os.pipe()
            if not os.fork():
                process = int(line)
                break
            os.close(ready)
            os.write(ANSWERS, os.read(wait, 16) + b"\n")
            os.close(wait)
        else:
            os._exit(0)
    try:
        signal.signal(signal.SIGCHLD, child_signal)
        os.close(ANSWERS)
        os.close(wait)
        enter_sandbox(process)
        answer_call(loaded, ready)
        atexit.register(end, os.getpid(), parts, sys.getrecursionlimit())
    except BaseException:
        os._exit(1)
