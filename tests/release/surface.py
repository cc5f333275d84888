"""A release's flags and documented Python names, as data.

To pin a new release: `python -m tests.release.surface >tests/release/<version>/surface.json`.
"""

import argparse
import dataclasses
import inspect
import json
import pkgutil
import re
from pathlib import Path

from pydantic import BaseModel

from cooperbench.cli.parser import build_parser

WHOLE_MODULES = ("", ".api", ".training", ".agents", ".eval", ".collab.protocols")
DOCUMENTED = (
    "agents.prompting:render_for",
    "agents.protocol:Seat",
    *(f"agents.registry:{name}" for name in ("get_runner", "list_agents", "register")),
    "collab.command:printed",
    "records.config:Experiment",
    "records.config:RunConfig",
    "records.results:EpisodeResult",
    "records.results:SeatResult",
    *(f"sandbox.protocol:{name}" for name in ("Backend", "Image", "Reply", "Result", "Sandbox")),
    "sandbox.channel:ChannelSandbox.over",
    "team_harness:TeamHarnessConfig",
)


def commands(parser=None, path=()):
    """Each command's flags, with the number of values that each takes and its choices."""
    found = {}
    flags = found[" ".join(path)] = {}
    for action in (parser or build_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                found |= commands(command, (*path, name))
        for flag in action.option_strings:
            flags[flag] = {"takes_value": action.nargs != 0, "choices": list(action.choices or ())}
    return found


def describe(thing):
    """A function's parameters, or a class's public members."""
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        return [
            [each.name, each.kind.name, each.default is each.empty]
            for each in inspect.signature(thing).parameters.values()
        ]
    if not inspect.isclass(thing):
        return None
    names = set(vars(thing))
    for base in thing.__mro__:
        if base.__module__.startswith("cooperbench"):
            names |= set(vars(base))
    if issubclass(thing, BaseModel):
        names |= set(thing.model_fields)
    elif dataclasses.is_dataclass(thing):
        names |= {field.name for field in dataclasses.fields(thing)}
    members = {}
    for name in sorted(names - {"model_config"}):
        if not name.startswith("_"):
            member = inspect.getattr_static(thing, name, None)
            members[name] = describe(member) if inspect.isfunction(member) else None
    return members


def shown_in(docs):
    """The words of the user docs."""
    pages = [docs.with_name("README.md"), *docs.glob("*.md")]
    text = "".join(page.read_text() for page in pages if page.name != "architecture.md")
    return set(re.findall(r"\w+", text))


def documented(name, described, words):
    """Of a class, its data and the members that the docs name. A backend's methods are all named."""
    if not isinstance(described, dict) or ".sandbox.protocol:" in name:
        return described
    thing = pkgutil.resolve_name(name)
    kept = words - {"of"}
    if issubclass(thing, BaseModel):
        kept = kept - {"read", "write", "given", "options"} | set(thing.model_fields)
    elif dataclasses.is_dataclass(thing) and not name.endswith(":Seat"):
        kept |= {field.name for field in dataclasses.fields(thing)}
    return {member: each for member, each in described.items() if member in kept}


def public_names():
    names = [f"cooperbench.{name}" for name in DOCUMENTED]
    for module in (f"cooperbench{each}" for each in WHOLE_MODULES):
        names += [f"{module}:{name}" for name in pkgutil.resolve_name(module).__all__]
    return [name for name in names if not name.endswith("Options")]


if __name__ == "__main__":
    words = shown_in(Path(__file__).parents[2] / "docs")
    python = {
        name: documented(name, describe(pkgutil.resolve_name(name)), words)
        for name in public_names()
    }
    sections = []
    for title, section in {"commands": commands(), "python": python}.items():
        lines = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in section.items())
        sections.append(f' "{title}": {{\n{lines}\n }}')
    print("{\n" + ",\n".join(sections) + "\n}")
