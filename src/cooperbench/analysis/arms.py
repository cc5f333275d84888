"""Which episodes form an arm, and what it is called. `records/identity.py` decides the first."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cooperbench.analysis.estimates import Arms, changed_tasks, grouped
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.records.episodes import Episode
from cooperbench.records.identity import (
    GRADING,
    TEAMS_ONLY,
    Identity,
    completed,
    differences,
    fingerprint,
    flattened,
    without,
)

_PLAYER = re.compile(r"(seat\.\d+\.)?(agent|model)")
# These follow from another condition as a rule, so a name has them only if it needs them.
_INCIDENTAL = re.compile(r"(^|\.)price(\.|$)|_digests?(\.|$)")
_SECTIONS = re.compile(r"(model_options|agent_options|protocol_option|design_option)\.")
_PLUGGED_IN = re.compile(r"(mcp\.|kit\.server:)(?P<server>[^.]+).*|kit\.(?P<part>.+)")
_LONGEST_VALUE = 40  # characters. A longer one, such as a prompt, is named by its digest


def arms_of(episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
    """Episodes by the name of their arm, whatever their run. Solo arms come first."""
    blocks = list(grouped(episodes, lambda e: (*_folder(e), fingerprint(e.conditions))).values())
    blocks.sort(key=len, reverse=True)  # so that an unknown is taken from the most usual
    heads = _with_conditions([block[0] for block in blocks])
    order = {each.path: place for place, each in enumerate(episodes)}

    pooled: dict[Hashable, list[Episode]] = {}
    for head, block in zip(heads, blocks, strict=True):
        filled = [each.with_conditions(head.conditions) for each in block]
        pooled.setdefault(_arm_key(filled[0]), []).extend(filled)
    parts = (part for arm in pooled.values() for part in _on_the_same_files(arm))
    arms = [sorted(part, key=lambda e: order[e.path]) for part in parts]
    arms.sort(key=lambda arm: _rank(arm[0], order[arm[0].path]))
    return {
        name: [replace(each, arm=name) for each in arm]
        for name, arm in zip(names_of_arms(arms), arms, strict=True)
    }


def _on_the_same_files(arm: list[Episode]) -> list[list[Episode]]:
    """Split an arm so that no part has two versions of a task. A run stays whole if it can."""

    def joined(groups: Iterable[list[Episode]]) -> list[list[Episode]]:
        parts: list[list[Episode]] = []
        for group in groups:
            if part := next((each for each in parts if not changed_tasks(each + group)), None):
                part += group
            else:
                parts.append(group)
        return parts

    if not changed_tasks(arm):
        return [arm]
    runs = grouped(arm, lambda e: e.run).values()
    by_version = (grouped(run, lambda e: (e.played_checksum, e.graded_checksum)) for run in runs)
    return joined(part for versions in by_version for part in joined(versions.values()))


def _folder(episode: Episode) -> tuple[str, str, str | None]:
    return episode.run, episode.folder.arm, episode.given_name


def _rank(first: Episode, place: int) -> tuple[bool, bool, int, int]:
    return first.source is not None, first.is_team, first.arm_number, place


def _arm_key(episode: Episode) -> Hashable:
    if episode.pooled_by_request:  # but no request mixes settings or models, or forks with others
        sizes = len(episode.features), tuple(sorted(episode.players))
        return episode.given_name, episode.setting, sizes, episode.source is None
    return *_label(episode), fingerprint(episode.conditions)


def _label(episode: Episode) -> tuple[str | None, str | None]:
    return episode.given_name, episode.series


def _with_conditions(heads: list[Episode]) -> list[Episode]:
    """Fill in what an unfinished or ungraded episode lacks, from the rest of its arm."""
    heads = _filled(heads, _folder, completed)

    def with_grading(identities: Sequence[Identity]) -> list[Identity]:
        graded = next((each for each in identities if each.keys() & GRADING), identities[0])
        return [each if each.keys() & GRADING else graded for each in identities]

    # A run in which nothing is graded yet joins the runs that are like it in all else.
    return _filled(
        heads, lambda e: (_label(e), fingerprint(without(e.conditions, GRADING))), with_grading
    )


def _filled(
    heads: list[Episode],
    key: Callable[[Episode], Hashable],
    fill: Callable[[Sequence[Identity]], list[Identity]],
) -> list[Episode]:
    conditions: dict[Path, Identity] = {}
    for group in grouped(heads, key).values():
        filled = fill([each.conditions for each in group])
        conditions |= {each.path: its for each, its in zip(group, filled, strict=True)}
    return [replace(each, conditions=conditions[each.path]) for each in heads]


def find_arm(arms: Arms, wanted: str) -> str:
    """The arm with this name, or else the only one with these words in its name."""
    if wanted in arms:
        return wanted
    found = [name for name in arms if wanted and wanted in name]
    if len(found) == 1:
        return found[0]
    problem = f"{len(found)} arms have" if found else "No arm has"
    raise InputError(f"{problem} {wanted!r} in the name. The arms are: {'; '.join(arms)}.")


def varying(identities: Iterable[Identity]) -> list[str]:
    """The dotted names of the conditions in which any two of these are known to differ."""
    distinct = {fingerprint(each): each for each in identities}.values()
    pairs = itertools.combinations(distinct, 2)
    return list(dict.fromkeys(name for pair in pairs for name in differences(*pair)))


def differences_in_words(first: Identity, second: Identity) -> list[str]:
    found = differences(first, second)
    telling = {name: values for name, values in found.items() if not _INCIDENTAL.search(name)}
    return [
        f"{_condition(name)} ({_value(one)} against {_value(other)})"
        for name, (one, other) in (telling or found).items()
    ]


def condition_in_words(name: str, value: Any) -> str:
    if name == "no_messaging":
        name, value = "messages", not value
    if isinstance(value, bool):
        return f"{_condition(name)} {'on' if value else 'off'}"
    return f"{_condition(name)} {value if value and _PLAYER.fullmatch(name) else _value(value)}"


def names_of_arms(arms: Sequence[Sequence[Episode]]) -> list[str]:
    """A distinct name for each arm: the one it was given, or else its setting and what differs."""
    firsts = [arm[0] for arm in arms]
    titles = _titles(arms)
    details = []
    for first, title in zip(firsts, titles, strict=True):
        peers = [each for each, its in zip(firsts, titles, strict=True) if its == title]
        details.append(_details(first, peers, with_setting=title is not None))

    def names(extras: Sequence[list[str]]) -> list[str]:
        return [
            (title or first.setting) + (f" ({', '.join(extra)})" if extra else "")
            for first, title, extra in zip(firsts, titles, extras, strict=True)
        ]

    # Where that leaves two names alike, more is said, a step at a time.
    chosen = [telling for telling, _ in details]
    for more in (
        [incidental for _, incidental in details],
        [[f"run {first.run}"] for first in firsts],
        [[f"arm {number}"] for number in range(1, len(arms) + 1)],
    ):
        so_far = names(chosen)
        for place, name in enumerate(so_far):
            if so_far.count(name) > 1:
                chosen[place] = chosen[place] + more[place]
    return names(chosen)


def _titles(arms: Sequence[Sequence[Episode]]) -> list[str | None]:
    """The names that people gave. Those of the reference's runs are used only if needed."""
    unnamed = [arm[0] for arm in arms if arm[0].series and not arm[0].given_name]
    alike = Counter((each.setting, each.players) for each in unnamed)
    by_runs = any(count > 1 for count in alike.values())
    titles = []
    for arm in arms:
        first, title = arm[0], arm[0].given_name
        if title is None and first.series and by_runs:
            title = first.series if len({each.run for each in arm}) > 1 else first.run
        titles.append(title)
    return titles


def _details(
    arm: Episode, peers: Sequence[Episode], with_setting: bool
) -> tuple[list[str], list[str]]:
    """Phrases for what sets an arm apart from its peers: the telling ones, and the incidental."""
    in_setting = [each.conditions for each in peers if each.setting == arm.setting]
    if (
        not with_setting
        and len({e.run for e in peers}) == 1
        and len({e.setting for e in peers}) == len(peers)
    ):
        return [], []  # the arms of one run, as their folders name them
    shared = varying(each.conditions for each in peers)
    # A team's own conditions, such as its rule, follow from its setting as a rule.
    names = [name for name in shared if name.partition(".")[0] not in TEAMS_ONLY]
    names += varying(in_setting)
    telling, incidental = list[str](), list[str]()
    if with_setting and len(in_setting) < len(peers):
        telling.append(arm.setting)
    if len({player for each in peers for player in each.players}) > 1:
        mixed = len(set(arm.players)) > 1
        telling.append(" + ".join(arm.players) if mixed else arm.players[0])
    values = flattened(arm.conditions)
    for name in names:
        value = values.get(name)
        if value is not None and value is not False and not _PLAYER.fullmatch(name):
            if plugged := _PLUGGED_IN.fullmatch(name):  # its name says more than its settings
                server, part = plugged.group("server", "part")
                telling.append(f"mcp {server}" if server else part.replace(":", " "))
            phrases = incidental if plugged or _INCIDENTAL.search(name) else telling
            phrases.append(_phrase(name, value, arm))
    return list(dict.fromkeys(telling)), list(dict.fromkeys(incidental))


def _phrase(name: str, value: Any, arm: Episode) -> str:
    if name == "agents" or (name == "workload" and value == len(arm.players)):
        return f"{value} seats"
    if name == "workload":
        return f"{value} features"
    if name == "no_messaging":
        return "no messages"
    return _condition(name) if value is True else f"{_condition(name)} {_value(value)}"


def _condition(name: str) -> str:
    return re.sub(r"[._]", " ", _SECTIONS.sub("", name))


def _value(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, float):
        return f"{value:.12g}"
    text = value if isinstance(value, str) else json.dumps(value)
    is_digest = re.fullmatch(r"[0-9a-f]{16,}", text)
    if is_digest or len(text) > _LONGEST_VALUE or not text.isprintable():
        return f"#{digest(text)[:6]}"
    return text or '""'
