"""Credentials are told from settings by their names and their values, at any depth."""

import os

import pytest

from cooperbench.core.redaction import (
    FINGERPRINT,
    credentials_in,
    fingerprinted,
    merged,
    redact,
    separate,
)

OPTIONS = {
    "temperature": 0,
    "max_tokens": 5,
    "prompt_cache_key": "shared-prefix",
    "thinking": {},
    "api_base": "http://me:pass%40word@127.0.0.1/v1?api-key=in-the-url&api-version=2026-01",
    "extra_headers": {"Authorization": "Bearer in-a-header", "X-Title": "My study"},
    "extra_body": {"top_k": 5, "api_key": "in-the-body", "auth": {"Token": "deeper-still"}},
    "fallbacks": [{"model": "other", "api_key": "in-a-list"}],
}


def test_options_split_into_what_is_recorded_and_what_is_not():
    public, access = separate(OPTIONS)
    assert public == {
        "temperature": 0,
        "max_tokens": 5,
        "prompt_cache_key": "shared-prefix",
        "thinking": {},
        "extra_body": {"top_k": 5},
    }
    assert merged(public, access) == OPTIONS


def test_credentials_are_found_wherever_they_are():
    found = credentials_in(OPTIONS)
    assert found == {
        *("pass%40word", "pass@word", "in-the-url", "Bearer in-a-header", "in-a-header"),
        *("in-the-body", "deeper-still", "in-a-list", OPTIONS["api_base"]),
    }
    assert credentials_in(OPTIONS, any_header=True) == {*found, "My study"}


def test_the_environments_keys_are_hidden_by_default():
    os.environ |= {"ACME_API_KEY": "acme-123456", "OTHER_API_KEY": "none"}
    assert redact({"said": ["none but acme-123456", 3]}) == {"said": ["none but [key]", 3]}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "postgres://me:PASSWORD@db/x"),
        ("REDIS_URL", "redis://:pw@db:6379/0"),
        ("https_proxy", "http://me:p/w@d@proxy:3128"),
        ("PIP_EXTRA_INDEX_URL", "https://a.example/simple https://me:pw@b.example/simple"),
        ("SENTRY_DSN", "https://0123456789abcdef0123@errors.example/1"),
        ("MYSQL_DSN", "me:pw@tcp(db:3306)/x"),
        ("JDBC", "jdbc:postgresql://db/x?user=me&password=pw"),
        ("CONNECTION", "Server=db;User Id=me;Password=pw;"),
        ("PG", "host=db user=me password='pw'"),
        ("BLOB", "https://files.example/x?sv=1&sig=abc"),
        ("JAVA_OPTS", "-Xmx1g -Ddb.password=pw"),
        ("FLAGS", "--verbose --auth-token abc"),
        ("SETTINGS", '{"user": "me", "client_secret": "abc"}'),
        ("HEADER", "Authorization: Bearer abcdefghijklmnop"),
        ("DEPLOY", "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----\n"),
        ("GH", "ghp_" + "a" * 36),
        ("DB_PASS", "hunter2"),
    ],
)
def test_a_secret_in_a_value_is_not_recorded(name, value):
    hidden = fingerprinted({"env": {name: value}})
    assert FINGERPRINT.fullmatch(hidden["env"][name]) and fingerprinted(hidden) == hidden
    assert hidden != fingerprinted({"env": {name: f"{value}x"}})


def test_values_without_a_secret_are_recorded_as_they_are():
    plain = {
        "DATABASE_URL": "postgres://me@db:5432/x?sslmode=disable",
        "PACKAGE": "http://localhost:4873/@scope/name@1.0",
        "REMOTE": "ssh://git@host/x.git",
        "PYTEST_ADDOPTS": "-k token --max-tokens=5 --no-password -q",
        "USE_AUTH": "false",
        "PWD": "/workspace/repo",
        "system_template": "Connect to postgres://user:password@host, with token=YOURS.",
        "stop": ["key=1", None],
    }
    assert fingerprinted(plain) == plain
