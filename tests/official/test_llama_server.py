"""The built-in agent against llama.cpp's own server, with a small context and a small token cap.

Any small chat model will do, such as SmolLM2-135M-Instruct. It need not be able to solve anything.
"""

import contextlib
import os
import subprocess
from pathlib import Path

import httpx
import pytest

from cooperbench.records.events import ModelCall
from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.support import eventually, free_port, need

CONTEXT = 1024
CONFIG = """
agent: {max_format_errors: 40, step_limit: 8}
model: {model_kwargs: {max_tokens: 48, temperature: 0}}
"""


@pytest.fixture
def llama_server():
    if not (model := os.environ.get("COOPERBENCH_GGUF")):
        pytest.skip("COOPERBENCH_GGUF is not set")
    need("llama-server")
    port = free_port()
    flags = ["--host", "127.0.0.1", "--port", port, "-c", CONTEXT, "-np", 1, "-t", 1, "--jinja"]
    with Path("server.log").open("w") as log:
        command = ["llama-server", "--offline", "-m", model, *map(str, flags)]
        process = subprocess.Popen(command, stdout=log, stderr=log)

    def is_ready():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    try:
        eventually(is_ready)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


def test_overflow_is_compacted_and_cut_replies_are_told(cli, llama_server):
    Path("agent.yaml").write_text(CONFIG)
    model = "-m", "openai/small", "--base-url", llama_server, "--price", "1,1"
    ran = cli(
        *("run", "-n", "r", *ON_SAMPLE, "-f", "1,2", "--setting", "solo", *model),
        *("--agent-config", "agent.yaml"),
    )
    (episode,) = RunDir(Path("logs/r")).episodes()
    calls = [event for event in episode.events() if isinstance(event, ModelCall)]
    overflows = Path("server.log").read_text().count("exceeds the available context size")
    print(overflows, "overflows", [(c.purpose, c.finish, c.usage.input_tokens) for c in calls])
    assert (episode.result().fault, episode.result().agent.ending) == (None, "step_limit"), ran.err
    assert overflows and "compaction" in [call.purpose for call in calls]
    assert max(call.usage.input_tokens for call in calls) < CONTEXT
    cut = sum(call.finish == "cut" and call.purpose == "step" for call in calls)
    told = [each.get("content") or "" for each in episode.trajectory("solo").messages]
    assert cut and cut == sum(
        text.startswith("Nothing was run: your reply was cut") for text in told
    )
