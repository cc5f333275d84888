"""A fork server: a task's Python, which has imported pytest and the packages that its tests use.

It is process 1 of a read-only sandbox of its own, and only the host speaks to it. The host's first
line says what to import. Each later line names a new sandbox, before any submitted code runs there.
A fork then moves into that sandbox for good, and starts pytest whenever `warm_call.sh` asks.
"""

import atexit
import ctypes
import gc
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
from typing import Any, NoReturn

FOLDER = "/run/cooperbench/warm"
WARM_REPORT = "/run/cooperbench/reports/warm"
NAMESPACES = ("user", "mnt", "net", "ipc", "uts", "pid_for_children")
# These differ from one call to the next, and no import depends on them.
CALL_VARIABLES = ("COOPERBENCH_", "_=", "SHLVL=", "OLDPWD=")
LINUX_CAPABILITY_VERSION_3 = 0x20080522

launcher = runpy.run_path(f"{FOLDER}/namespaces.py")
imports = runpy.run_path(f"{FOLDER}/warm_imports.py")
observer = runpy.run_path(f"{FOLDER}/warm_observer.py")
in_repository, read_list = observer["in_repository"], observer["read_list"]


class Loaded:
    """What the imports rested on. Where a call differs in any of it, that call runs cold."""

    def __init__(self, variables: list[str], sought: set[str]) -> None:
        self.folder = os.getcwd()
        self.variables = steady(variables)
        self.sought = sought
        self.names = self.names_in_repository()
        files = {file for _, file in observer["module_attributes"]("__file__")}
        self.files = [file for file in files if file and not file.startswith(FOLDER)]
        self.versions = self.file_versions()

    def names_in_repository(self) -> set[str]:
        """The names that were imported or tried, and that the repository now has too."""
        folders = [each for each in sys.path if in_repository(each) and os.path.isdir(each)]
        names = (name for folder in folders for name in os.listdir(folder))
        return {name for name in names if name.partition(".")[0] in self.sought}

    def file_versions(self) -> list[object]:
        versions: list[object] = []
        for file in self.files:
            try:
                status = os.stat(file)
                versions.append((status.st_size, status.st_mtime_ns))
            except OSError:
                versions.append(None)
        return versions

    def holds_for(self, caller: str) -> bool:
        streams = [os.stat(f"{caller}/fd/{number}").st_mode for number in range(3)]
        return (
            not any(map(stat.S_ISREG, streams))  # opened again, it would have another offset
            and shutil.which(read_list(f"{caller}/cmdline")[2]) == sys.executable
            and os.readlink(f"{caller}/cwd") == self.folder
            and steady(read_list(f"{caller}/environ")) == self.variables
            and self.names_in_repository() == self.names
            and self.file_versions() == self.versions
        )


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
    for number in range(3):  # the fork server's /dev/null is not this sandbox's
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


def serve_sandbox(loaded: Loaded, ready: int) -> None:
    """Answer a sandbox's calls, one at a time. This returns only in a fork that is to be pytest."""
    os.mkfifo(f"{FOLDER}/calls")
    with open(f"{FOLDER}/server", "w") as file:
        print(os.getpid(), file=file)
    with open(f"{FOLDER}/calls", "r+b", buffering=0) as calls:
        os.write(ready, b"ready")
        os.close(ready)
        for line in calls:
            caller, answer = f"/proc/{int(line)}", "cold"
            if loaded.holds_for(caller):
                with open(WARM_REPORT, "w") as file:
                    file.write("warm")
                if not (child := os.fork()):
                    take_place_of(int(line))
                    return
                answer = str(wait_for(child, int(line)))
            if os.path.exists(f"{caller}/fd/9"):
                with open(f"{caller}/fd/9", "w") as file:
                    print(answer, file=file)


def wait_for(child: int, caller: int) -> int:
    """The child's exit code, as bash gives it. It is killed if its caller is, as by `timeout`."""
    ended = [os.pidfd_open(child), os.pidfd_open(caller)]
    if ended[0] not in select.select(ended, [], [])[0]:
        os.killpg(child, signal.SIGKILL)
    for descriptor in ended:
        os.close(descriptor)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code


def take_place_of(caller: int) -> None:
    """Take over all that a program inherits from the process that starts it."""
    os.setpgid(0, 0)
    os.chdir(f"/proc/{caller}/cwd")
    for number in range(3):
        reopen(f"/proc/{caller}/fd/{number}", number)
    for limit in {value for name, value in vars(resource).items() if name.startswith("RLIMIT_")}:
        resource.setrlimit(limit, resource.prlimit(caller, limit))
    with open(f"/proc/{caller}/status") as status:
        os.umask(next(int(line.split()[1], 8) for line in status if line.startswith("Umask:")))
    variables = read_list(f"/proc/{caller}/environ")
    os.environ.update(each.split("=", 1) for each in variables if each.startswith(CALL_VARIABLES))
    _bash, _script, _python, _m, *sys.argv = read_list(f"/proc/{caller}/cmdline")


def restore_bytecode() -> None:
    """Spare pytest the rewriting of the test files that are as they were when it was observed."""
    with open(f"{FOLDER}/bytecode", "rb") as file:
        files = marshal.loads(file.read() or marshal.dumps([]))
    for source, text, time, cache, code in files:
        try:
            with open(source, "rb") as file:
                if file.read() == text:
                    os.utime(source, ns=(time, time))
                    os.makedirs(os.path.dirname(cache), exist_ok=True)
                    with open(cache, "wb") as cached:
                        cached.write(code)
        except OSError:
            continue


def run_pytest() -> NoReturn:
    """Do as `python -m pytest` does, except for freeing every object at the end."""
    for folder in list(filter(in_repository, sys.path_importer_cache)):
        del sys.path_importer_cache[folder]
    if numpy_random := sys.modules.get("numpy.random"):  # `random` seeds itself after a fork
        numpy_random.seed()
    restore_bytecode()
    code: Any = 0
    try:
        runpy.run_module("pytest", run_name="__main__", alter_sys=True)
    except SystemExit as ended:
        code = ended.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
        code = 1
    if not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code & 0xFF)


def allow_imported_plugins() -> None:
    """pytest warns of a plug-in that was imported before it could reword its assertions."""
    hook = sys.modules["_pytest.assertion.rewrite"].AssertionRewritingHook
    warn, ahead = hook._warn_already_imported, set(sys.modules)
    hook._warn_already_imported = lambda self, name: name in ahead or warn(self, name)


def main() -> None:
    requests, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb", buffering=0)  # noqa: SIM115
    order = json.loads(requests.readline())
    for number in range(3):
        reopen(os.devnull, number)
    variables = read_list("/proc/self/environ")
    os.chdir(order["folder"])
    sys.path[0] = order["folder"]
    guard = imports["Guard"](order["banned"], in_repository)
    if order["audit"]:  # a hook cannot be removed, and would slow the tests
        sys.addaudithook(guard.audit)
    gc.disable()
    imports["import_ahead"](order["modules"], guard)
    loaded = Loaded(variables, guard.sought)
    if "pytest" not in sys.modules or any(map(in_repository, loaded.files)):
        guard.refused.setdefault("pytest", "it cannot be imported without the repository")
    answers.write(json.dumps(guard.refused).encode() + b"\n")
    if guard.refused:
        return
    allow_imported_plugins()
    gc.freeze()  # or each collection in a fork would copy all of its memory
    gc.enable()
    child_signal = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leave no zombies
    for line in requests:
        wait, ready = os.pipe()
        if not os.fork():
            try:
                signal.signal(signal.SIGCHLD, child_signal)
                requests.close()
                answers.close()
                os.close(wait)
                enter_sandbox(int(line))
                serve_sandbox(loaded, ready)
                run_pytest()
            finally:
                os._exit(1)
        os.close(ready)
        answers.write(os.read(wait, 16) + b"\n")
        os.close(wait)


main()
