"""Keeps credentials out of logs, exports and the screen."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl, unquote, urlsplit

_T = TypeVar("_T")

HIDDEN = "[key]"
FINGERPRINT = re.compile(r"\[key [0-9a-f]{6}\]")
_CREDENTIAL = re.compile(
    r"(key|key_id|token|secret|password|credentials|authorization|cookie)$", re.IGNORECASE
)
_NOT_A_CREDENTIAL = re.compile(r"(cache_key|(bos|eos|pad|stop|think|start|end)_token)$", re.I)
_ADDRESS = re.compile(r"(headers|api_base|base_url)$", re.IGNORECASE)
_SHORTEST = 6  # a shorter value, such as the key "none", is no secret and may be part of any text


def is_credential(name: object, value: object) -> bool:
    """Whether an option, a header or a variable holds a credential. A number never is one."""
    if not strings_in(value) or _NOT_A_CREDENTIAL.search(str(name)):
        return False
    return bool(_CREDENTIAL.search(str(name)))


def separate(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split options, at any depth, into those to record and those that give access to a server.

    `merged` joins the two again.
    """
    public: dict[str, Any] = {}
    access: dict[str, Any] = {}
    for name, value in options.items():
        if is_credential(name, value) or _ADDRESS.search(str(name)):
            access[name] = value
        elif isinstance(value, Mapping):
            inner_public, inner_access = separate(value)
            if inner_public or not inner_access:
                public[name] = inner_public
            if inner_access:
                access[name] = inner_access
        elif isinstance(value, list) and credentials_in(value):
            access[name] = value
        else:
            public[name] = value
    return public, access


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Both mappings, joined at every depth. The second wins."""
    result = dict(first)
    for name, value in second.items():
        if isinstance(value, Mapping) and isinstance(result.get(name), Mapping):
            result[name] = merged(result[name], value)
        else:
            result[name] = value
    return result


def masked(value: _T) -> _T:
    """A copy of options in which each credential, known by its name, is hidden."""
    if isinstance(value, Mapping):
        hidden = {name for name in value if is_credential(name, value[name])}
        return cast(_T, {k: HIDDEN if k in hidden else masked(v) for k, v in value.items()})
    if isinstance(value, list):
        return cast(_T, [masked(each) for each in value])
    return value


def fingerprinted(value: _T) -> _T:
    """As `masked`, with a short digest of what is hidden, so that two values still differ."""
    if isinstance(value, list):
        return cast(_T, [fingerprinted(each) for each in value])
    if not isinstance(value, Mapping):
        return value
    result = {}
    for name, each in value.items():
        if is_credential(name, each) and not FINGERPRINT.fullmatch(str(each)):
            result[name] = f"[key {hashlib.sha256(repr(each).encode()).hexdigest()[:6]}]"
        else:
            result[name] = fingerprinted(each)
    return cast(_T, result)


def credentials_in(options: object, *, any_header: bool = False) -> set[str]:
    """The credentials among some options, and in their URLs. `any_header` trusts no header."""
    found: set[str] = set()
    if isinstance(options, list):
        for each in options:
            found |= credentials_in(each, any_header=any_header)
    for name, value in options.items() if isinstance(options, Mapping) else ():
        if is_credential(name, value) or (any_header and str(name).endswith("headers")):
            for text in strings_in(value):
                found |= {text, re.sub(r"^(Bearer|Basic) ", "", text)}
        elif isinstance(value, str) and _ADDRESS.search(str(name)):
            url = urlsplit(value)
            found |= {url.password or "", unquote(url.password or "")}
            found |= credentials_in(dict(parse_qsl(url.query)))
        else:
            found |= credentials_in(value, any_header=any_header)
    return {each for each in found if len(each) >= _SHORTEST}


def credentials_in_environment() -> set[str]:
    """The keys and tokens in this process's variables. Short values are taken for settings."""
    return {each for each in credentials_in(dict(os.environ)) if len(each) >= 8}


def redact(value: _T, secrets: Collection[str] | None = None) -> _T:
    """A copy of text or of JSON data without `secrets`: by default, the environment's."""
    known = credentials_in_environment() if secrets is None else secrets
    longest_first = sorted(known, key=len, reverse=True)

    def hide(text: str) -> str:
        for secret in longest_first:
            text = text.replace(secret, HIDDEN)
        return text

    return map_strings(value, hide)


def map_strings(value: _T, change: Callable[[str], str]) -> _T:
    """A copy of JSON data with `change` applied to each string value."""
    if isinstance(value, str):
        return cast(_T, change(value))
    if isinstance(value, dict):
        return cast(_T, {name: map_strings(each, change) for name, each in value.items()})
    if isinstance(value, list):
        return cast(_T, [map_strings(each, change) for each in value])
    return value


def strings_in(value: object) -> list[str]:
    """Each string value in JSON data."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        return [text for each in value for text in strings_in(each)]
    return []
