"""`doctor --call` shows whether a model works, before a run pays for it."""

import pytest

from cooperbench.dataset.catalog import SAMPLE
from tests.support.modelserver import Refuse, Say, bash

DOCTOR = ("doctor", "--dataset-dir", SAMPLE, "--backend", "local")


@pytest.mark.parametrize(
    ("reply", "status", "words"),
    [
        (bash("echo ok"), 0, "answered with a tool call, for 1100 tokens and $0.0035"),
        (Say({"role": "assistant", "content": "ok"}), 1, "made no valid tool call"),
        (Say(bash("echo ok").message, usage=None), 1, "reported no token counts"),
        (Refuse(401, "Bad key sk-dummy-key"), 1, "HTTP 401: Bad key [key]"),
    ],
)
def test_one_call_with_a_tool_is_made(cli, server, reply, status, words):
    server.respond = lambda _: reply
    ran = cli(*DOCTOR, *server.flags, "--call")
    assert ran.status == status and words in " ".join(ran.out.split())
    (request,) = server.requests
    assert request["tools"][0]["function"]["name"] == "bash"


def test_no_call_is_made_unless_it_is_asked_for(cli, server):
    assert "No call was made" in cli(*DOCTOR, *server.flags).out and not server.requests
    assert "--call needs a model" in cli(*DOCTOR, "--call").err
