"""The flags of each release, and the Python names that its user docs show, still work."""

import json
import pkgutil
from pathlib import Path

import pytest

from tests.release.surface import commands, describe

SURFACES = sorted(Path(__file__).parent.glob("*/surface.json"))


@pytest.fixture(params=SURFACES, ids=lambda file: file.parent.name)
def surface(request):
    return json.loads(request.param.read_text())


def test_every_flag_is_still_taken(surface):
    today = commands()
    for command, flags in surface["commands"].items():
        for flag, was in flags.items():
            now = today[command][flag]
            assert now["takes_value"] == was["takes_value"], (command, flag)
            assert not now["choices"] or {*was["choices"]} <= {*now["choices"]}, (command, flag)


def test_every_python_name_is_still_there(surface):
    for name, was in surface["python"].items():
        _check(name, was, describe(pkgutil.resolve_name(name)))


def _check(name, was, now):
    if isinstance(was, dict):
        assert not was.keys() - now.keys(), name
        for member in was:
            _check(f"{name}.{member}", was[member], now[member])
    elif was is not None:
        by_position = [each[0] for each in was if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert [each[0] for each in now][: len(by_position)] == by_position, name
        kinds = {each[1] for each in now}
        for parameter, kind, _ in was:
            if kind.startswith("VAR_"):
                assert kind in kinds, name
            else:
                assert parameter in [each[0] for each in now] or "VAR_KEYWORD" in kinds, name
        assert _required(now) <= _required(was), name


def _required(parameters):
    return {name for name, kind, required in parameters if required and "VAR_" not in kind}
