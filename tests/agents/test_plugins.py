"""The plug-ins of the docs, and agents written for the reference tool."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from cooperbench import agents
from cooperbench.agents import registry
from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.support.modelserver import Say, seat_of
from tests.support.programs import apply

DOCS = Path(__file__).parents[2] / "docs"
AGENT, PROTOCOL = (
    re.search(r"^```python\n(.*?)^```$", (DOCS / page).read_text(), re.M | re.S)[1]
    for page in ("agents.md", "teams.md")
)
BACKEND = """
from cooperbench.sandbox.local import LocalBackend
class Watched(LocalBackend):
    shows_mounts = False
    async def check(self):
        open("checked", "w").close()
"""


def install_a_package():
    wheel, info = "mylab-1-py3-none-any.whl", "mylab-1.dist-info"
    points = {
        "agents": "tiny=lab_a:Tiny",
        "protocols": "brief=lab_p:Brief",
        "backends": "w=lab_b:Watched",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in {
            "lab_a.py": AGENT,
            "lab_p.py": PROTOCOL,
            "lab_b.py": BACKEND,
            f"{info}/METADATA": "Metadata-Version: 2.1\nName: mylab\nVersion: 1\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
            f"{info}/entry_points.txt": "".join(
                f"[cooperbench.{g}]\n{p}\n" for g, p in points.items()
            ),
        }.items():
            archive.writestr(name, text)
    flags = "--offline", "--no-cache", "--no-index", "--target=site", f"--python={sys.executable}"
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", *flags, wheel], check=True)
    return Path("site").resolve()


@pytest.mark.parametrize("how", ["package", "files"])
def test_the_documented_plug_ins_run(cli, server, shop, monkeypatch, how):
    assert max(AGENT.count("\n"), PROTOCOL.count("\n")) < 40
    if how == "package":
        monkeypatch.syspath_prepend(install_a_package())
        names = "-a", "tiny", "--protocol", "brief", "--backend", "w"
    else:
        Path("tiny.py").write_text(AGENT)
        Path("brief.py").write_text(PROTOCOL)
        names = "-a", "tiny.py:Tiny", "--protocol", "brief.py:Brief"
    scripts = {
        "agent1": [
            f"{apply(shop.features[1].gold_patch)}; git commit -qam one; git push",
            "send_message agent2 one two three; send_message --wait agent2 one two",
        ],
        "agent2": [
            f"{apply(shop.features[3].gold_patch)}; until (($(coop-peek))); do sleep .1; done; touched",
            "coop-send agent1 bye",
        ],
    }

    def respond(request):
        if len(request["messages"]) == 1:
            return Say({"role": "assistant", "content": "It adds a check."})
        todo = scripts[seat_of(request)][
            sum(m["role"] == "assistant" for m in request["messages"]) :
        ]
        return Say(
            {"role": "assistant", "content": f"```bash\n{todo[0]}\n```" if todo else "Done."}
        )

    server.respond = respond
    flags = "-f", "1,3", "--git", "--protocol-option", "words=2"
    ran = cli("run", "-n", "r", *ON_SAMPLE, *flags, *names, *server.flags)
    assert ran.status == 0, ran.err
    (episode,) = RunDir(Path("logs/r")).episodes()
    assert episode.evaluation().both_passed and episode.result().protocol == names[3]
    first, second = (str(episode.trajectory(seat).messages) for seat in episode.seats)
    assert "holds 2 words at most" in first and "Not sent: use 2 words" in first
    assert "agent1: shop/cart.py" in second and "[News of agent" in first + second
    assert Path("checked").exists() == (how == "package")


def test_a_backend_without_mounts_refuses_an_agent_that_needs_them(cli, server):
    Path("b.py").write_text(BACKEND)
    Path("a.yaml").write_text("agent: {command: 'true', mounts: {/opt/x: .}}")
    flags = "--backend", "b.py:Watched", "-a", "command", "--agent-config", "a.yaml"
    ran = cli("run", *ON_SAMPLE, *flags, *server.flags)
    assert ran.status == 1 and "cannot show" in ran.err and not Path("logs").exists()


EXTERNAL = """
import json, redis
from cooperbench.agents import AgentResult
from cooperbench.agents.registry import register

@register("theirs")
class Theirs:
    def run(self, task, image, *, agent_id, model_name, agents, comm_url, config, **rest):
        assert (image, model_name) == ("akhatua/cooperbench-shop:task1", "any/model")
        url, _, prefix = comm_url.partition("#")
        bus, (other,) = redis.from_url(url), set(agents) - {agent_id}
        bus.rpush(f"{prefix}:{other}:inbox", agent_id)
        heard = bus.blpop(f"{prefix}:{agent_id}:inbox", 4)[1].decode()
        if config[agent_id] is None:
            raise RuntimeError("it broke")
        return AgentResult(
            "Submitted", open(config[agent_id]).read(), 0.25, 7, input_tokens=9,
            messages=[{"role": "user", "content": heard}],
            sent_messages=[{"to": other, "message": "hello"}],
        )
"""


def test_an_agent_of_the_reference_tools_runs_and_is_marked(
    cli, shop, redis_server, monkeypatch, tmp_path
):
    monkeypatch.setattr(registry, "_RUNNERS", {})
    monkeypatch.syspath_prepend(tmp_path)
    Path("their_agent.py").write_text(EXTERNAL)
    os.environ["COOPERBENCH_EXTERNAL_AGENTS"] = "not_there, their_agent"
    with pytest.warns(UserWarning, match="not_there"):
        assert {"theirs", "claude_code", "mini_swe_agent_v2"} <= set(agents.list_agents())
    os.environ["COOPERBENCH_EXTERNAL_AGENTS"] = "their_agent"
    assert isinstance(agents.get_runner("theirs"), agents.AgentRunner)
    with pytest.raises(ValueError, match="Unknown agent"):
        agents.get_runner("nobody")

    def play(name, second, *more):
        first = shop.features[1].path / "feature.patch"
        Path("c.yaml").write_text(f"agent1: {first}\nagent2: {second}\napi_key: hush-hush")
        flags = "-f", "1,3", "-a", "theirs", "-m", "any/model", "--agent-config", "c.yaml"
        play.last = cli("run", "-n", name, *ON_SAMPLE, *flags, "--redis", redis_server.url, *more)
        return next(iter(RunDir(Path("logs", name)).episodes()), None)

    episode = play("good", shop.features[3].path / "feature.patch")
    result = episode.result()
    assert episode.evaluation().both_passed and not result.isolated
    assert (result.total_cost, result.total_steps, result.messages_sent) == (0.5, 14, 2)
    assert episode.trajectory("agent1").messages == [{"role": "user", "content": "agent2"}]
    assert "hush" not in Path("logs/good/config.json").read_text()

    episode = play("bad", "null")
    assert episode.result().agents["agent2"].error == "RuntimeError: it broke"
    assert episode.evaluation().outcome == "fail"
    assert play("git", "null", "--git") is None and "--git cannot reach" in play.last.err


def test_the_reference_tools_names_import_nothing_heavy():
    code = (
        "import sys, cooperbench.agents; from cooperbench.team_harness import TeamHarnessConfig as C;"
        "assert not C(True, False).scratchpad and not {'pydantic', 'litellm'} & set(sys.modules)"
    )
    root = str(Path(agents.__file__).parents[2])
    subprocess.run([sys.executable, "-c", code], check=True, env={**os.environ, "PYTHONPATH": root})
