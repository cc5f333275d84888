"""The `sitecustomize` of a fork server, which is started as the runner's `python -m pytest` is.

It holds Python just before it imports pytest, and loads what pytest would load before it comes to
the repository's code. Each fork then goes on from there, with Python's own start and shutdown.
Nothing is imported here that Python has not loaded already, so the modules keep their order.
"""

import os
import sys

FOLDER = "/run/cooperbench/warm"


class Reached(BaseException):
    """pytest is about to load `conftest.py`."""


class Prefix:
    """Starts pytest, stops it before it runs any of the repository, and notes what that took."""

    def __init__(self) -> None:
        self.sought: set[str] = set()  # the modules that were imported, or tried
        self.path: list[str] = []
        self.plugins: list[str] = []

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.sought.add(name)

    def load(self, arguments: list[str]) -> None:
        sys.meta_path.insert(0, self)
        pytest = __import__("pytest")

        def stop(early_config: "pytest.Config") -> object:  # type: ignore[name-defined]
            self.path = list(sys.path)
            plugins = early_config.pluginmanager.get_plugins()
            self.plugins = sorted(each.__name__ for each in plugins if type(each) is type(sys))
            raise Reached
            yield

        first = pytest.hookimpl(hookwrapper=True, tryfirst=True)(stop)
        plugin = type("Stop", (), {"pytest_load_initial_conftests": staticmethod(first)})
        try:
            pytest.main(arguments, [plugin()])
        except Reached:
            self.sought.update(sys.modules, ["sitecustomize", "usercustomize"])
        finally:
            sys.meta_path.remove(self)


def hold(frame: "sys.FrameType", event: str, argument: object) -> None:  # type: ignore[name-defined]
    """A profile function. When `-m` begins it serves, and it returns only in a fork."""
    if frame.f_code.co_name != "_run_module_as_main":
        return
    sys.setprofile(None)
    prefix = Prefix()
    prefix.load(sys.argv[1:])
    modules, finders = dict(sys.modules), set(sys.path_importer_cache)
    sys.modules["runpy"].run_path(f"{FOLDER}/warm_server.py")["serve"](prefix, modules)
    # Forget what only the server needed.
    for name in sys.modules.keys() - modules.keys():
        del sys.modules[name]
        package, _, attribute = name.rpartition(".")
        if package in modules:
            delattr(modules[package], attribute)
    for folder in sys.path_importer_cache.keys() - finders:
        del sys.path_importer_cache[folder]


if __name__ == "sitecustomize":
    sys.path.remove(FOLDER)
    del sys.path_importer_cache[FOLDER], sys.modules[__name__]
    if rest := os.environ.pop("PYTHONPATH").partition(":")[2]:
        os.environ["PYTHONPATH"] = rest
    sys.setprofile(hold)
    __import__("sitecustomize")  # the environment's own. Python ignores the error if it has none
