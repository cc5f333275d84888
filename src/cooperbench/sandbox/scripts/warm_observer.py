"""Runs in a sandbox in place of `python -m pytest`, and writes down what a warm start needs.

That is how pytest was started, which modules it loaded, and the bytecode of the test files.
"""

import os
import runpy
import sys
from importlib.machinery import ModuleSpec

REPO = "/workspace/repo"
FOLDER = "/run/cooperbench/warm"


def in_repository(path: str) -> bool:
    return f"{path}/".startswith(f"{REPO}/") and "/site-packages/" not in path


def read_list(path: str) -> list[str]:
    with open(path, "rb") as file:
        return [os.fsdecode(each) for each in file.read().split(b"\0")[:-1]]


def module_attributes(attribute: str) -> list[tuple[str, object]]:
    """Of each loaded module. Asked in the usual way, a lazy module would load itself."""
    return [
        (name, object.__getattribute__(module, "__dict__").get(attribute))
        for name, module in list(sys.modules.items())
        if issubclass(type(module), type(sys))
    ]


def loaded_modules() -> tuple[list[str], list[str]]:
    """The modules from outside the repository, and the top-level names of those from inside."""
    outside, inside = [], set()
    for name, spec in module_attributes("__spec__"):
        if not isinstance(spec, ModuleSpec) or spec.name != name:
            continue
        places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
        if any(in_repository(os.path.realpath(each)) for each in places if "/" in each):
            inside.add(name.partition(".")[0])
        else:
            outside.append(name)
    return outside, sorted(inside)


def rewritten_tests() -> list[tuple[str, bytes, int, str, bytes]]:
    """Each file whose assertions pytest rewrote: its path, text and time, and its cache file."""
    found = []
    for folder, _, names in os.walk(REPO):
        for name in names:
            source = os.path.join(os.path.dirname(folder), f"{name.partition('.')[0]}.py")
            if "-pytest-" in name and name.endswith(".pyc") and os.path.isfile(source):
                cache = os.path.join(folder, name)
                if os.stat(cache).st_mtime >= os.stat(f"{FOLDER}/call.sh").st_mtime:
                    with open(source, "rb") as text, open(cache, "rb") as code:
                        time = os.stat(source).st_mtime_ns
                        found.append((source, text.read(), time, cache, code.read()))
    return found


def main() -> None:
    # Not from `os.environ`, to which Python may have added a locale.
    env = dict(each.split("=", 1) for each in read_list("/proc/self/environ"))
    start = {"python": sys.executable, "folder": os.getcwd(), "env": env}
    sys.path[0] = os.getcwd()
    process = os.getpid()
    try:
        runpy.run_module("pytest", run_name="__main__", alter_sys=True)
    finally:
        if os.getpid() == process and not os.path.exists(f"{FOLDER}/observed"):
            modules, own = loaded_modules()
            import base64
            import json
            import marshal

            bytecode = base64.b64encode(marshal.dumps(rewritten_tests())).decode()
            with open(f"{FOLDER}/observed", "w") as file:
                json.dump({**start, "modules": modules, "own": own, "bytecode": bytecode}, file)


if __name__ == "__main__":
    main()
