"""Study files: shared options, named arms that override them, and a grid that crosses the arms."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cooperbench.core.errors import InputError, unknown
from cooperbench.core.redaction import FINGERPRINT, strings_in
from cooperbench.core.yamlfile import YamlFile, inferred, yaml_text
from cooperbench.records.spec.options import BadValue, OptionError
from cooperbench.records.spec.run import RunSpec, StudySpec
from cooperbench.records.spec.settings import SETTINGS, Shape

ARM_LIMIT = 256
_DESIGN_KEYS = {"setting", "design"}
_NAME = re.compile(r"\w[\w.+-]{0,99}")
_RESERVED = (
    "repeats",
    "attempts",
    "config.json",
    "summary.json",
    "eval_summary.json",
    "study.yaml",
)
_HEADING = """\
# The study that repeats this run: cooperbench run --study FILE -n NEW_NAME
# It holds no key. Give keys as you did before, and fill in any "[key …]".
"""


@dataclass(frozen=True)
class _Layer:
    """Some options, the place of each in the file, and what they add to an arm's name."""

    label: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    places: Mapping[str, str] = field(default_factory=dict)


class _Keywords(YamlFile):
    """A study that is written in Python."""

    def place(self, *keys: object) -> str:
        return ".".join(map(str, keys))


def study_of(options: Mapping[str, Any]) -> StudySpec:
    """The study that flags or keywords give: with a file as `study`, with `arms`, or alone."""
    others = dict(options)
    path = others.pop("study", None)
    parts = {key: value for key in ("arms", "grid") if (value := others.pop(key, None)) is not None}
    if path and parts:
        raise InputError("Give either a study file, or arms and grid.")
    if path:
        return _study(YamlFile.read(Path(path)), others)
    if parts:
        return _study(_Keywords(Path("study"), parts, {}), others)
    return StudySpec.of(RunSpec.of(others))


def _study(file: YamlFile, overrides: Mapping[str, Any]) -> StudySpec:
    """`overrides`, which are flags or keywords, replace the file's shared keys."""
    path = file.path
    top = {key: value for key, value in file.written.items() if key not in ("arms", "grid")}
    given = {key: value for key, value in overrides.items() if value is not None}
    RunSpec.of(given)
    replaced = given.keys() | (_DESIGN_KEYS if given.keys() & _DESIGN_KEYS else set())
    from_file = _layer(file, "", {key: top[key] for key in top if key not in replaced}, ())
    shared = _Layer("", {"name": path.stem, **from_file.options, **given}, from_file.places)

    arms: dict[str, RunSpec] = {}
    places: dict[tuple[str, str], str] = {}
    for arm in _arms(file, shared):
        for layers in _crossed(arm, shared, _axes(file)):
            own_places = {key: place for each in layers for key, place in each.places.items()}
            spec = _spec(layers, own_places)
            for setting, one in StudySpec.of(spec).arms.items():
                labels = [each.label for each in layers if each.label]
                if spec.setting == "both" or not arm.label:
                    labels.insert(1 if arm.label else 0, setting)
                name = "-".join(labels)
                if name.casefold() in map(str.casefold, arms):
                    raise InputError(f"{path}: two arms would both be called {name}.")
                arms[name] = one
                places |= {(name, key): place for key, place in own_places.items()}
                places[name, ""] = file.place("arms", arm.label) if arm.label else str(path)
            if len(arms) > ARM_LIMIT:
                raise InputError(f"{path} has more than the limit of {ARM_LIMIT} arms.")
    return StudySpec(arms, from_file=True, places=places)


def study_text(arms: Mapping[str, Mapping[str, Any]]) -> str:
    """A study file for these arms' options, with what they all have as its shared keys."""
    first = next(iter(arms.values()))
    shared = {
        key: value
        for key, value in first.items()
        if all(key in options and options[key] == value for options in arms.values())
    }
    own = {
        name: {key: value for key, value in options.items() if key not in shared}
        for name, options in arms.items()
    }
    plain = json.loads(json.dumps({**shared, "arms": own}))  # no object twice, and so no aliases
    return _HEADING + yaml_text(plain)


def saved_arms(path: Path) -> dict[str, dict[str, Any]]:
    """Each arm's options, from a file that `study_text` made. There are none without it."""
    shared = YamlFile.read(path).data if path.exists() else {}
    arms = shared.pop("arms", None) or {}
    return {name: shared | (options or {}) for name, options in arms.items()}


def _layer(file: YamlFile, label: str, options: object, keys: tuple[object, ...]) -> _Layer:
    if not isinstance(options, dict):
        raise InputError(f"{file.place(*keys)}: give it options, as in {{setting: coop}}.")
    for key, value in options.items():
        _check_key(key, file.place(*keys, key), shared=not keys)
        if value is not None and inferred(value) is None:
            raise InputError(f"{file.place(*keys, key)}: give it a value, or null for its default.")
        if any(map(FINGERPRINT.fullmatch, strings_in(value))):
            raise InputError(f"{file.place(*keys, key)}: a key was left out here. Fill it in.")
    return _Layer(label, options, {key: file.place(*keys, key) for key in options})


def _check_key(key: object, place: str, *, shared: bool) -> None:
    known = RunSpec.options()
    if not isinstance(key, str) or key not in known:
        names = [*known, "arms", "grid"] if shared else known
        raise InputError(f"{place}: {unknown('key', str(key), names, listed=0)}")
    if known[key].whole_run and not shared:
        raise InputError(f"{place}: {key} is the same for every arm. Put it at the top.")


def _arms(file: YamlFile, shared: _Layer) -> list[_Layer]:
    if "arms" not in file.written:
        return [_Layer()]
    if not (isinstance(arms := file.written["arms"], dict) and arms):
        raise InputError(f"{file.place('arms')}: give each arm a name, and its options under it.")
    return [
        _layer(file, _label(file, "arms", name), options or {}, ("arms", name))
        for name, options in arms.items()
    ]


def _label(file: YamlFile, *keys: object) -> str:
    name = keys[-1]
    if not (isinstance(name, str) and _NAME.fullmatch(name)) or name in _RESERVED:
        raise InputError(
            f"{file.place(*keys)}: this cannot name an arm's folder. Use letters, digits, "
            f"- and _, and none of {', '.join(_RESERVED[:2])}."
        )
    return str(name)


def _axes(file: YamlFile) -> list[list[_Layer]]:
    """An axis is an option with a list of values, or any word with named sets of options."""
    if not isinstance(grid := file.written.get("grid") or {}, dict):
        raise InputError(f"{file.place('grid')}: give it options, as in {{model: [a, b]}}.")
    axes = []
    for key, values in grid.items():
        place = file.place("grid", key)
        if isinstance(values, dict) and values:
            axis = [
                _layer(file, _label(file, "grid", key, name), options or {}, ("grid", key, name))
                for name, options in values.items()
            ]
        elif isinstance(values, list | tuple) and values:
            _check_key(key, place, shared=False)
            axis = [
                _Layer(_value_label(key, inferred(value), place), {key: value}, {key: place})
                for value in values
            ]
        else:
            raise InputError(f"{place}: give it a list of values, or named sets of options.")
        axes.append(axis)
    return axes


def _value_label(key: str, value: object, place: str) -> str:
    if isinstance(value, dict | list):
        raise InputError(f"{place}: these values need names, as in {{NAME: {{{key}: …}}}}.")
    value = value.__name__ if isinstance(value, type) else value
    text = value if isinstance(value, str) else f"{key}-{json.dumps(value, default=str)}"
    return re.sub(r"[^\w.+-]+", "-", text).strip("-")[-100:]


def _crossed(arm: _Layer, shared: _Layer, axes: list[list[_Layer]]) -> Iterator[list[_Layer]]:
    """An arm is not crossed with an axis that could not change it."""
    fixed = set(arm.options) | (_DESIGN_KEYS if arm.options.keys() & _DESIGN_KEYS else set())
    chosen = _merged([shared, arm])
    if not SETTINGS.get(str(chosen.get("design") or chosen.get("setting")), Shape()).is_team:
        fixed |= {name for name, option in RunSpec.options().items() if option.teams_only}
    useful = [axis for axis in axes if any(set(each.options) - fixed for each in axis)]
    name, options = _Layer(arm.label), _Layer("", arm.options, arm.places)
    for cell in itertools.product(*useful):
        yield [shared, name, *cell, options]


def _merged(layers: list[_Layer]) -> dict[str, Any]:
    """Later layers replace earlier ones. A setting and a design replace each other."""
    options: dict[str, Any] = {}
    for layer in layers:
        if layer.options.keys() & _DESIGN_KEYS:
            options = {key: value for key, value in options.items() if key not in _DESIGN_KEYS}
        options |= layer.options
    return options


def _spec(layers: list[_Layer], places: Mapping[str, str]) -> RunSpec:
    try:
        return RunSpec.of(_merged(layers))
    except OptionError as error:
        problem = error.args[0] if isinstance(error, BadValue) else error
        raise InputError(f"{places.get(error.option, error.option)}: {problem}") from None
