"""Imports modules ahead for a fork server, and names those that must not be imported ahead."""

import importlib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any


class Forbidden(BaseException):
    """Stops an import. It is no ImportError, which a package might take for an absent extra."""


class Guard:
    """A finder that finds nothing. It refuses the modules that reach for the repository."""

    def __init__(self, banned: Iterable[str], in_repository: Callable[[str], bool]) -> None:
        self.banned = set(banned)
        self.in_repository = in_repository
        self.refused: dict[str, str] = {}  # why, by module
        self.sought = {name.partition(".")[0] for name in sys.modules}
        self.importing = ""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name in self.banned or name in self.refused:
            self.refuse(f"it imports {name}")
        if path is None:
            self.sought.add(name)
            others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
            places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
            if any(self.in_repository(os.path.realpath(each)) for each in places if "/" in each):
                self.refuse(f"it imports {name}")

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self.importing and not isinstance(arguments[0], int):
            path = os.path.realpath(os.fsdecode(arguments[0]))
            # No submission can change a package's metadata.
            if self.in_repository(path) and "-info/" not in path and not path.endswith("-info"):
                self.refuse(f"it reads {path}")

    def refuse(self, why: str) -> None:
        """Refuse every module that is half-way through its import, even if it catches this."""
        self.refused.setdefault(self.importing, why)
        frame: Any = sys._getframe()
        while frame:
            if frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__"):
                self.refused.setdefault(frame.f_globals["__name__"], why)
            frame = frame.f_back
        raise Forbidden


def unforkable_state() -> dict[str, object]:
    """What forks would share with each other, or would lack."""
    with open("/proc/self/maps") as maps:
        # A shared mapping that is read-only can be made writable, unless its file cannot.
        shared = [
            line for line in maps if " rw-s " in line or ("s " in line and "(deleted)" in line)
        ]
    return {
        "a thread": threading.active_count(),
        "an open file": sorted(os.listdir("/proc/self/fd")),
        "shared memory": shared,
        "a process": [name for name in os.listdir("/proc") if name.isdigit()],
        "a temporary file": os.listdir("/tmp") + os.listdir("/dev/shm"),
    }


def import_ahead(modules: Iterable[str], guard: Guard) -> None:
    """Import the modules, each after its parents. Once `guard` refuses any, this is spoilt."""
    sys.meta_path.insert(0, guard)
    state = unforkable_state()
    # pytest undoes the warning filters that are set while it imports.
    with warnings.catch_warnings():
        for module in modules:
            parts = module.split(".")
            for name in (".".join(parts[: n + 1]) for n in range(len(parts))):
                if name in guard.banned or name in guard.refused:
                    break
                if name in sys.modules:
                    continue
                guard.importing = name
                try:
                    importlib.import_module(name)
                except BaseException as error:
                    guard.refused.setdefault(name, f"it raises {error!r}")
                guard.importing = ""
                before, state = state, unforkable_state()
                for kind in state:
                    if state[kind] != before[kind]:
                        guard.refused.setdefault(name, f"it leaves {kind}")
    sys.meta_path.remove(guard)
