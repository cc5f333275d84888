"""Credentials are told from settings by their names, at any depth."""

import os

from cooperbench.redaction import credentials_in, masked, merged, redact, separate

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
        *("in-the-body", "deeper-still", "in-a-list"),
    }
    assert credentials_in(OPTIONS, any_header=True) == {*found, "My study"}
    assert masked(OPTIONS)["fallbacks"] == [{"model": "other", "api_key": "[key]"}]


def test_the_environments_keys_are_hidden_by_default():
    os.environ |= {"ACME_API_KEY": "acme-123456", "OTHER_API_KEY": "none"}
    assert redact({"said": ["none but acme-123456", 3]}) == {"said": ["none but [key]", 3]}
