"""Bedrock and Vertex AI, with dummy credentials. `test_answers.py` runs this with no route out."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from cooperbench.agents.models import protocol
from cooperbench.agents.models.provider import ProviderModel
from tests.conftest import ON_SAMPLE
from tests.support import answers, free_port
from tests.support.answers import HI, check_example, examples
from tests.support.raycluster import is_confined

DEFAULT = "vertex_ai/gemini-3-flash-preview"


@pytest.fixture(autouse=True)
def no_route_out():
    assert is_confined()


@pytest.mark.parametrize(("row", "example"), examples(lambda provider: provider == "Bedrock"))
async def test_an_answer_has_its_rows_effect(server, row, example):
    await check_example(server, row, example)


@pytest.mark.parametrize("command", [("run", *ON_SAMPLE), ("doctor", "-m", DEFAULT)])
def test_the_default_model_without_credentials_is_refused_before_the_run(cli, command):
    os.environ["GOOGLE_CLOUD_PROJECT"] = "dummy"
    ran = cli(*command)
    said = " ".join((ran.out + ran.err).split())  # a table wraps it
    assert ran.status == 1 and "needs Google's credentials" in said
    assert not Path("logs").exists()


@pytest.fixture
def token_server():
    """Google's token service, which gives `reply` to a service account."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(running.reply[0])
            self.end_headers()
            self.wfile.write(json.dumps(running.reply[1]).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield running
        running.shutdown()


def vertex_model(server, project, token_port):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": project,
        "private_key": key.decode(),
        "client_email": "dummy@example.invalid",
        "token_uri": f"http://127.0.0.1:{token_port}/token",
    }
    Path("key.json").write_text(json.dumps(account))
    os.environ |= {"GOOGLE_APPLICATION_CREDENTIALS": "key.json", "GOOGLE_CLOUD_PROJECT": project}
    ProviderModel(DEFAULT)  # it is accepted as it stands
    return ProviderModel(DEFAULT, {"api_base": server.url})


async def test_the_default_model_works_in_a_default_install(server, token_server):
    token_server.reply = 200, {"access_token": "dummy-token", "expires_in": 3600}
    said = {"content": {"role": "model", "parts": [{"text": "Hello"}]}, "finishReason": "STOP"}
    server.wire = lambda *_: (200, {}, answers.candidate(candidates=[said]).body)
    reply = await vertex_model(server, "good", token_server.server_port).complete(HI, [])
    assert reply.message["content"] == "Hello" and reply.cost > 0
    assert server.keys == {"Bearer dummy-token"}


async def test_revoked_credentials_stop_the_run_and_a_dead_token_service_does_not(
    server, token_server
):
    token_server.reply = 400, {"error": "invalid_grant"}
    with pytest.raises(protocol.Unusable, match="credentials cannot be used"):
        await vertex_model(server, "revoked", token_server.server_port).complete(HI, [])
    with pytest.raises(protocol.Unreachable):
        await vertex_model(server, "cut-off", free_port()).complete(HI, [])
