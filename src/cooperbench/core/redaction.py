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
# Keys that are known by their providers' prefixes.
KEY_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(sk-(?:ant|proj|or|svcacct)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}|AIza[\w-]{35}"
    r"|gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}|hf_[A-Za-z]{34}|(?:AKIA|ASIA)[A-Z0-9]{16})"
)
_SECRET_NAME = r"(?:pass(?:word|wd|phrase)|pwd|secret|token|(?:api|access|account|[?&])[-_]?key)"
# Secrets inside a value. The group of each is the secret.
_INSIDE = [
    KEY_SHAPE,
    re.compile(r"://[^\s/:@]*:(?!\d+/)(\S+)@"),  # a URL's password, and not its port
    re.compile(r"://([\w.~%-]{16,})@"),  # a token in the place of a URL's user
    re.compile(r"^[\w.-]+:(\S+)@(?:tcp|unix)\("),  # Go's address of a database
    re.compile(rf"""(?:{_SECRET_NAME}|[?&]sig|signature)(?:=|["']: *)["']?([^\s;&"']+)""", re.I),
    re.compile(rf"--[\w-]*{_SECRET_NAME} +([^\s-]\S*)"),
    re.compile(r"\b(?:Bearer|Basic) ([\w.~+/=-]{12,})"),
    re.compile(r"PRIVATE KEY-----(.+?)-----END", re.DOTALL),
]
_SECRET_VARIABLE = re.compile(r"_(PASS|PASSWD|PASSPHRASE|PWD|PAT|AUTH)$|SECRET_KEY_")
_LEAST_KEY = 12  # a shorter one is a placeholder, and may be a word that a command needs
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


def secrets_inside(name: object, value: object) -> set[str]:
    """The secrets in a value whose name is not a credential's, such as a password in a URL.

    Text with spaces is searched only in a variable: a prompt may show examples.
    """
    if not isinstance(value, str) or (len(value.split()) > 1 and not str(name).isupper()):
        return set()
    if _SECRET_VARIABLE.search(str(name)) and len(value) >= _SHORTEST and value[0] != "/":
        return {value}
    return {found[1] for pattern in _INSIDE for found in pattern.finditer(value)}


def fingerprinted(value: _T, *, by_value: bool = True, name: object = "") -> _T:
    """A copy of options with a short digest in the place of each secret, so that two still differ.

    Without `by_value`, only a credential that is known by its name is replaced.
    """
    if FINGERPRINT.fullmatch(str(value)):
        return value
    if is_credential(name, value) or (by_value and secrets_inside(name, value)):
        return cast(_T, f"[key {hashlib.sha256(repr(value).encode()).hexdigest()[:6]}]")
    if isinstance(value, list):
        return cast(_T, [fingerprinted(each, by_value=by_value) for each in value])
    if isinstance(value, Mapping):
        return cast(_T, {k: fingerprinted(v, by_value=by_value, name=k) for k, v in value.items()})
    return value


def credentials_in(options: object, *, any_header: bool = False) -> set[str]:
    """The credentials among some options, and in their URLs. `any_header` trusts no header."""
    found: set[str] = set()
    if isinstance(options, list):
        for each in options:
            found |= credentials_in(each, any_header=any_header)
    for name, value in options.items() if isinstance(options, Mapping) else ():
        if inside := secrets_inside(name, value):
            found |= {each for each in (value, *inside) if len(each) >= _LEAST_KEY}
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


def keys_in(options: object) -> set[str]:
    """The credentials that can be hidden in any text, since they are no ordinary word or path."""
    found = credentials_in(options)
    return {each for each in found if len(each) >= _LEAST_KEY and not each.startswith("/")}


def without_keys(output: bytes, variables: Mapping[str, str] | None) -> bytes:
    """A command's output without the secrets of its variables."""
    for key in sorted(keys_in(variables), key=len, reverse=True):
        output = output.replace(key.encode(), HIDDEN.encode())
    return output


def credentials_in_environment() -> set[str]:
    """The keys and tokens in this process's variables. Short values are taken for settings."""
    return {each for each in credentials_in(dict(os.environ)) if len(each) >= 8}


def redact(value: _T, secrets: Collection[str] | None = None) -> _T:
    """A copy of text or of JSON data without `secrets`: by default, the environment's."""
    known = credentials_in_environment() if secrets is None else secrets
    return replaced(value, dict.fromkeys(known, HIDDEN))


def replaced(value: _T, replacements: Mapping[str, str]) -> _T:
    """A copy of JSON data with these texts replaced, the longest first."""
    longest_first = sorted(replacements, key=len, reverse=True)

    def change(text: str) -> str:
        for old in longest_first:
            text = text.replace(old, replacements[old])
        return text

    return map_strings(value, change)


def published(value: _T, secrets: Collection[str] | None = None) -> _T:
    """As `redact`, and without any text that is shaped like a key: for what is to be shared."""
    known = keys_in(dict(os.environ)) if secrets is None else secrets
    return map_strings(redact(value, known), lambda text: KEY_SHAPE.sub(HIDDEN, text))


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
