"""Names for arms, and for the conditions in which they differ."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from cooperbench.analysis.facts import Facts
from cooperbench.files import digest
from cooperbench.records.identity import TEAMS_ONLY, Identity, differences, fingerprint, flattened

_PLAYER = re.compile(r"(seat\.\d+\.)?(agent|model)")
# These follow from another condition as a rule, so a name has them only if it needs them.
_INCIDENTAL = re.compile(r"(^|\.)price(\.|$)|_digests?(\.|$)")
_SECTIONS = re.compile(r"(model_options|agent_options|protocol_option)\.")
_LONGEST_VALUE = 40  # characters. A longer one, such as a prompt, is named by its digest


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


def names_of_arms(arms: Sequence[Sequence[Facts]]) -> list[str]:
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


def _titles(arms: Sequence[Sequence[Facts]]) -> list[str | None]:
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


def _details(arm: Facts, peers: Sequence[Facts], with_setting: bool) -> tuple[list[str], list[str]]:
    """Phrases for what sets an arm apart from its peers: the telling ones, and the incidental."""
    in_setting = [each.conditions for each in peers if each.setting == arm.setting]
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
            phrases = incidental if _INCIDENTAL.search(name) else telling
            phrases.append(_phrase(name, value, arm))
    return list(dict.fromkeys(telling)), list(dict.fromkeys(incidental))


def _phrase(name: str, value: Any, arm: Facts) -> str:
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
    if is_digest or len(text) > _LONGEST_VALUE or not text.isprintable() or not text:
        return f"#{digest(text)[:6]}"
    return text
