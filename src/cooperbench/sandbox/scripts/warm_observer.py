"""Runs the `python -m pytest ...` in its arguments, and writes down what a warm start needs.

That is how pytest was started, whether its start can be shared, and the test files' bytecode.
"""

import base64
import json
import marshal
import os
import random
import runpy
import subprocess
import sys
import warnings
from typing import Any

REPO = "/workspace/repo"
FOLDER = "/run/cooperbench/warm"
SIDE_EFFECTS = ("os.mkdir", "os.fork", "os.posix_spawn", "os.system", "subprocess.Popen")


def in_repository(path: str) -> bool:
    return f"{path}/".startswith(f"{REPO}/") and "/site-packages/" not in path


def unforkable_state() -> dict[str, object]:
    """What forks would share with each other, or would lack."""
    with open("/proc/self/maps") as maps:
        # A shared mapping that is read-only can be made writable, unless its file cannot.
        shared = [
            line for line in maps if " rw-s " in line or ("s " in line and "(deleted)" in line)
        ]
    return {
        "starts a thread": os.listdir("/proc/self/task"),
        "keeps a file open": os.listdir("/proc/self/fd"),
        "shares memory": shared,
        "leaves a temporary file": os.listdir("/tmp") + os.listdir("/dev/shm"),
        "sets up random numbers": (random.getstate(), "numpy.random" in sys.modules),
    }


def importing() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return bool(frame)


def examine_start(arguments: list[str]) -> dict[str, object]:
    """Start pytest as a fork server would, and see whether a patch could have changed that."""
    problems = []

    def audit(event: str, details: tuple[Any, ...]) -> None:
        if event not in ("open", "os.stat", "os.listdir", "os.scandir", *SIDE_EFFECTS):
            return
        named = details and isinstance(details[0], (str, bytes, os.PathLike))
        path = os.path.abspath(os.fsdecode(details[0])) if named else ""
        if not importing() or "/__pycache__" in path:
            return
        writes = event == "open" and named and details[2] & (os.O_WRONLY | os.O_RDWR)
        if event in SIDE_EFFECTS or (writes and not path.startswith(("/tmp/", "/dev/"))):
            problems.append(f"changes files or starts a process ({event} {path})")
        # The server checks the names on Python's path, and no submission can change metadata.
        elif in_repository(path) and path not in sys.path and "-info/" not in f"{path}/":
            problems.append(f"reads {path}")

    def stat(path: Any, *, real: Any = os.stat, **options: Any) -> Any:
        audit("os.stat", (path,))  # Python has no such event
        return real(path, **options)

    prefix = runpy.run_path(f"{FOLDER}/start.py")["Prefix"]()
    sys.path[0] = os.getcwd()
    before = unforkable_state()
    sys.addaudithook(audit)
    os.stat = stat
    prefix.load(arguments)
    problems += [kind for kind, state in unforkable_state().items() if state != before[kind]]
    for name, module in list(sys.modules.items()):
        if in_repository(getattr(module, "__dict__", {}).get("__file__") or ""):
            problems.insert(0, f"imports {name} from the repository")
    return {"plugins": prefix.plugins, "problem": next(iter(problems), None)}


def compiles_silently(text: bytes) -> bool:
    """A patch could make an error of a warning, which cached bytecode would not give."""
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        compile(text, "", "exec")
    return not given


def rewritten_tests() -> list[tuple[str, bytes, int, str, bytes]]:
    """Each file whose assertions pytest rewrote: its path, text and time, and its cache file."""
    found = []
    for folder, _, names in os.walk(os.path.dirname(REPO)):
        for name in names:
            source = os.path.join(os.path.dirname(folder), f"{name.partition('.')[0]}.py")
            if "-pytest-" in name and name.endswith(".pyc") and os.path.isfile(source):
                cache = os.path.join(folder, name)
                if os.stat(cache).st_mtime >= os.stat(f"{FOLDER}/call.sh").st_mtime:
                    with open(source, "rb") as text, open(cache, "rb") as code:
                        time = os.stat(source).st_mtime_ns
                        found.append((source, text.read(), time, cache, code.read()))
    return [each for each in found if compiles_silently(each[1])]


def main(command: list[str]) -> int:
    # Not from `os.environ`, to which Python may have added a locale.
    with open("/proc/self/environ", "rb") as variables:
        env = dict(os.fsdecode(each).split("=", 1) for each in variables.read().split(b"\0")[:-1])
    start = {"command": [sys.executable, *command[1:]], "folder": os.getcwd(), "env": env}
    if not os.fork():  # so that the start leaves nothing behind
        try:
            examined = examine_start(command[3:])
            with open(f"{FOLDER}/examined", "w") as file:
                json.dump(examined, file)
        finally:
            os._exit(0)
    os.wait()
    code = subprocess.call(command, env=env)
    if os.path.exists(f"{FOLDER}/examined"):
        bytecode = base64.b64encode(marshal.dumps(rewritten_tests())).decode()
        with open(f"{FOLDER}/examined") as found, open(f"{FOLDER}/observed", "w") as file:
            json.dump({**start, **json.load(found), "bytecode": bytecode}, file)
    return code if code >= 0 else 128 - code


sys.exit(main(sys.argv[1:]))
