"""An arm's own instructions, skills, hooks and MCP tools, in the real agent programs."""

import json
from pathlib import Path

import pytest

from cooperbench.records.rundir import RunDir
from tests.collab.test_mcp import own
from tests.conftest import ON_SAMPLE
from tests.support.programs import MODELS, Call, need_program, seat_in
from tests.support.tasks import write_files

SKILL = "---\nname: {0}\ndescription: Use it to {0}.\n---\nThe way to {0} is in notes.txt.\n"
HOOKS = {
    "PostToolUse": [
        {"matcher": "Bash", "hooks": [{"type": "command", "command": "$COOPERBENCH_HOOKS/say.sh"}]}
    ],
    "SessionStart": [{"hooks": [{"type": "command", "command": "no-such-program"}]}],
    "PreCompact": [{"hooks": [{"type": "command", "command": "true"}]}],
}
SAID = {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "From a hook."}}


@pytest.fixture
def kit(tmp_path):
    files = {
        "RULES.md": "Always say please.\n",
        "skills/hand-over/SKILL.md": SKILL.format("hand-over"),
        "skills/hand-over/notes.txt": "Write it down.",
        "skills/hand-over/.env": "KEY=x",
        "skills/tidy/SKILL.md": SKILL.format("tidy"),
        "hooks/hooks.json": json.dumps({"hooks": HOOKS}),
        "hooks/say.sh": f"#!/bin/sh\ncat >/dev/null; echo '{json.dumps(SAID)}'\n",
    }
    write_files(tmp_path, {name: text.encode() for name, text in files.items()})
    return "--instructions", "RULES.md", "--skill", "skills"


def play(cli, provider, names, *flags):
    need_program(" ".join(names))
    seats = [f"--seat={name},{MODELS[name]}" for name in names]
    flags = *flags, "-f", "1,3", "--no-auto-eval", "--retries", 0
    ran = cli("run", "-n", "r", *ON_SAMPLE, *seats, *flags, *provider.flags)
    assert ran.status == 0, ran.err
    return RunDir(Path("logs/r")).episodes()[0]


def first_request(provider, seat):
    return json.dumps(next(each for each in provider.requests if seat_in(each) == seat))


def test_claude_code_and_codex_take_them_as_their_own(cli, provider, kit):
    provider.scripts = {
        "agent1": [Call("Skill", {"skill": "hand-over"}), "ls -A /run/cooperbench/kit/skills/h*"],
        "agent2": ["cat $CODEX_HOME/skills/hand-over/SKILL.md", Call("mcp__own.who", {})],
    }
    watched = "--design", "supervised", "--design-option", "every=1"
    flags = *kit, "--hooks", "hooks", *own(), *watched
    episode = play(cli, provider, ["claude_code", "codex"], *flags)
    for seat in episode.seats:
        offered = first_request(provider, seat)
        assert offered.count("Always say please.") == 1 and "tidy" in offered
        assert "plugin-authoring" not in offered
        assert "The way to hand-over" in provider.last(seat) and "From a hook." in provider.last(
            seat
        )
        assert episode.patch(seat) == b""
    assert "SKILL.md\\nnotes.txt" in provider.last("agent1") and ".env" not in provider.last(
        "agent1"
    )
    assert "agent2 None []" in provider.last("agent2")
    steps = "".join(str(e.messages) for e in episode.events() if e.kind == "helper_call")
    assert "Launching skill: hand-over" in steps or "name: hand-over" in steps
    counts = {"skill:hand-over": 2, "skill:tidy": 0, "hook:PostToolUse Bash": 2}
    counts |= {"hook:PreCompact": 0, "hook:SessionStart/failed": 2, "tool:own/who": 1}
    assert counts.items() <= episode.result().uses.items()


def test_openhands_takes_skills_calls_tools_and_edits_in_the_sandbox_and_not_on_the_host(
    cli, provider, kit, tmp_path
):
    need_program("openhands_sdk")
    (secret := tmp_path / "secret.txt").write_text("of the host")
    cart = "/workspace/repo/shop/cart.py"

    def edit(command, path, **more):
        return Call("file_editor", {"command": command, "path": str(path), **more})

    provider.scripts["solo"] = [
        edit("view", secret),
        edit("create", f"/..{tmp_path}/made.txt", file_text="x"),
        edit("insert", cart, insert_line=0, new_str="# first"),
        edit("str_replace", cart, old_str="# first", new_str="# žluť"),
        edit("view", "/workspace/repo"),
        "cd shop && export KEPT=yes",
        "echo $PWD $KEPT",
        Call("invoke_skill", {"name": "tidy"}),
        "coop-tool own who",
    ]
    flags = "-a", "openhands_sdk", "-m", "gpt-4o", "--design", "program", "--no-auto-eval"
    ran = cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", *flags, *kit, *own(), *provider.flags)
    assert ran.status == 0, ran.err
    (episode,) = RunDir(Path("logs/r")).episodes()

    sent = provider.last("solo")
    assert "Always say please." in sent and "`own who`" in sent and "program None []" in sent
    assert "The way to tidy" in sent and "/run/cooperbench/kit/skills/tidy" in sent
    assert episode.result().uses["skill:tidy"] == 1

    seen = [m["content"] for m in episode.trajectory("program").messages if m["role"] == "tool"]
    assert "does not exist" in seen[0] and not (tmp_path / "made.txt").exists()
    assert cart in seen[3] and "mirror" not in seen[3] and cart in seen[4]
    assert "/workspace/repo/shop yes" in seen[6]
    patch = episode.patch("program")
    assert "+# žluť".encode() in patch and b"mode" not in patch


def test_they_are_conditions_by_their_content(cli, kit):
    def run(file):
        flags = "-f", "1,3", "-a", "noop", "--no-auto-eval", "--instructions", file
        return cli("run", "-n", "r", *ON_SAMPLE, *flags)

    assert run("RULES.md").status == 0
    assert "please" not in Path("logs/r/config.json").read_text()
    Path("moved.md").write_bytes(b"\xef\xbb\xbfAlways say please.\r\n")
    assert run("moved.md").status == 0
    Path("RULES.md").write_text("Never say please.")
    assert "kit.instructions" in run("RULES.md").err
    assert "kit.instructions" in cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", "-a", "noop").err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-a builtin --skill skills", "builtin cannot take --skill"),
        ("-a openhands_sdk --hooks hooks", "openhands_sdk cannot take --hooks"),
        ("--skill hooks", "has no SKILL.md"),
        ("--skill skills --skill skills/tidy", "Two skills are called tidy"),
        ("--skill other", "must begin with `name: other`"),
        ("--hooks RULES.md", "is not of the form"),
        ("--instructions missing.md", "missing.md"),
    ],
)
def test_what_an_agent_would_pass_over_is_refused(cli, kit, flags, said):
    write_files(Path("other"), {"SKILL.md": SKILL.format("tidy").encode()})
    ran = cli("run", *ON_SAMPLE, "-a", "codex", "--dry-run", *flags.split())
    assert ran.status == 1 and said in " ".join(ran.err.split())
