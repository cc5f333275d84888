# mypy: ignore-errors
"""The OpenHands SDK's default agent, without a browser. Its tools act in the seat's sandbox."""

import base64
import os
import posixpath
import shlex
from pathlib import Path

import harness

os.environ.update(OPENHANDS_SUPPRESS_BANNER="1", LOG_LEVEL="ERROR")

from openhands.sdk import LLM, Agent, AgentContext, Conversation, Tool
from openhands.sdk.skills import Skill
from openhands.sdk.tool import ToolExecutor, register_tool
from openhands.sdk.tool.builtins import invoke_skill
from openhands.tools.file_editor import FileEditorObservation, FileEditorTool
from openhands.tools.preset.default import get_default_condenser
from openhands.tools.task_tracker import TaskTrackerTool
from openhands.tools.terminal import TerminalObservation, TerminalTool
from openhands.tools.terminal.metadata import CmdOutputMetadata

REPO = "/workspace/repo"
STATE = "/run/cooperbench/terminal"
# Each command has a new shell, which takes over the folder and the variables of the last one.
SAVE = '{ export -p | grep -v " COOPERBENCH_JOB="; printf "cd %q" "$PWD"; }'
RESUME = f". {STATE} 2>/dev/null; trap '{SAVE} >{STATE}' EXIT"
MIRROR = Path.home().resolve() / "mirror"
WORKSPACE = Path.home().resolve() / "workspace"


class SeatTerminal(ToolExecutor):
    def __call__(self, action, conversation=None):
        if action.reset:
            harness.ask("look", f"rm -f {STATE}")
        if action.is_input:
            code, text = 1, "No command is running. Commands run to their end, and take no input."
        else:
            code, text = harness.ask("run", action.command, RESUME)
        if code is None:
            code, text = 124, f"{text}\n[The command ran out of time, and was killed.]"
        return TerminalObservation.from_text(
            text, command=action.command, exit_code=code, metadata=CmdOutputMetadata(exit_code=code)
        )


class SeatEditor(ToolExecutor):
    """The real editor, at work on a copy of one file that is then written back."""

    def __init__(self, editor):
        self.editor = editor

    def __call__(self, action, conversation=None):
        def say(text, is_error=True):
            return FileEditorObservation.from_text(text, command=action.command, is_error=is_error)

        if not action.path.startswith("/") or "\0" in action.path:
            return say(f"The path must be absolute, such as {REPO}/README.md.")
        path = posixpath.normpath("/" + action.path.lstrip("/"))
        if (encoded := harness.ask("read", path)) is None:
            place = shlex.quote(path)
            listing = f"[[ -d {place} ]] && find {place} -maxdepth 2 ! -path '*/.*' | sort"
            if names := harness.ask("look", f"{listing} | head -n 1000"):
                if action.command != "view":
                    return say(f"{path} is a directory, which can only be viewed.")
                return say(f"{path}, two levels deep, without hidden items:\n{names}", False)
        before = None if encoded is None else base64.b64decode(encoded)
        copy = MIRROR / path[1:]
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True) if before is None else copy.write_bytes(before)
        except OSError as error:
            return say(f"Cannot use {path}: {error.strerror}")
        seen = self.editor(action.model_copy(update={"path": str(copy)}))
        if copy.is_file() and (after := copy.read_bytes()) != before:  # noqa: SIM102
            if complaint := harness.ask("write", path, base64.b64encode(after).decode()):
                return say(complaint)
        return type(seen).model_validate_json(seen.model_dump_json().replace(str(MIRROR), ""))


class SeatTerminalTool(TerminalTool):
    name = TerminalTool.name

    @classmethod
    def create(cls, conv_state):
        return TerminalTool.create(conv_state, executor=SeatTerminal())


class SeatEditorTool(FileEditorTool):
    name = FileEditorTool.name

    @classmethod
    def create(cls, conv_state):
        (tool,) = FileEditorTool.create(conv_state)
        description = tool.description.replace(str(WORKSPACE), REPO)
        changes = {"executor": SeatEditor(tool.executor), "description": description}
        return [tool.model_copy(update=changes)]


def skill(name, text):
    """Its other files are in the sandbox, so that is where it is said to be."""
    (file := Path.home() / "skills" / name / "SKILL.md").parent.mkdir(parents=True)
    file.write_text(f"{text}\nThis skill's files are in {harness.job['skills_folder']}/{name}.\n")
    return Skill.load(file).model_copy(update={"source": None})


# A skill's inline commands would run here, outside the sandbox.
invoke_skill.render_content_with_commands = lambda content, **_: content
skills = [skill(name, text) for name, text in harness.job["skills"].items()]
register_tool("seat_terminal", SeatTerminalTool)
register_tool("seat_editor", SeatEditorTool)
WORKSPACE.mkdir()
llm = LLM(
    model=f"openai/{harness.job['model']}",
    base_url=harness.gateway_url(),
    api_key=harness.KEY,
    api_mode="chat",
    caching_prompt=False,  # the gateway marks the prompt where a provider needs that
    timeout=harness.PATIENCE,
    num_retries=1,
    usage_id="agent",
)
agent = Agent(
    llm=llm,
    tools=[Tool(name=name) for name in ("seat_terminal", "seat_editor", TaskTrackerTool.name)],
    agent_context=AgentContext(skills=skills) if skills else None,
    system_prompt_kwargs={"cli_mode": True},
    condenser=get_default_condenser(llm.model_copy(update={"usage_id": "condenser"})),
)
conversation = Conversation(
    agent, workspace=str(WORKSPACE), visualizer=None, max_iteration_per_run=10**9
)
conversation.send_message(harness.job["task"])
conversation.run()
if (status := conversation.state.execution_status.value) != "finished":
    raise SystemExit(f"The conversation is {status}.")
