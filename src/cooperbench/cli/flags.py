"""A spec's options as flags."""

import argparse
import typing
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from cooperbench.records.spec.options import Option, Spec, flag


def add_options(parser: argparse.ArgumentParser, spec: type[Spec]) -> None:
    """A flag that is left out leaves no attribute, so that the spec's own default holds."""
    groups: dict[str | None, argparse._ActionsContainer] = {None: parser}
    for name, option in spec.options().items():
        if not option.flag:
            continue
        if option.group not in groups:
            groups[option.group] = parser.add_argument_group(option.group)
        flags = [name] if option.positional else [option.short, flag(name)]
        settings = _settings(option, spec.model_fields[name])
        groups[option.group].add_argument(*filter(None, flags), **settings)


def _settings(option: Option, field: FieldInfo) -> dict[str, Any]:
    settings: dict[str, Any] = {"help": option.help.replace("%", "%%")}
    if not field.is_required():
        settings["default"] = argparse.SUPPRESS
        if field.default and isinstance(field.default, str | int | float | Path):
            settings["help"] += f" (default: {field.default})"
    if field.annotation is bool:
        return settings | {"action": "store_true"}

    settings["metavar"] = option.metavar
    if option.positional:
        if option.repeatable:
            settings["nargs"] = "+" if field.is_required() else "*"
        elif not field.is_required():
            settings["nargs"] = "?"
    else:
        settings["required"] = field.is_required()
        if option.many_values:
            settings |= {"action": "extend", "nargs": "+"}
        elif option.repeatable:
            settings["action"] = "append"
    for kind in _types_in(field.annotation):
        if typing.get_origin(kind) is typing.Literal:
            settings["choices"] = typing.get_args(kind)
        elif kind is Path:
            settings["type"] = Path  # so that shells complete it
    return settings


def _types_in(annotation: object) -> list[object]:
    return [annotation, *(t for inner in typing.get_args(annotation) for t in _types_in(inner))]
