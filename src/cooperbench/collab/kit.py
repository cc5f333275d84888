"""An arm's kit: the instructions, skills and hooks that it gives its agents.

Its files are read when a run is planned. They go among the harness's own in each sandbox, where no
patch can take them in.
"""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from cooperbench.collab.command import Command
from cooperbench.collab.protocols import Channel, Team
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest, read_text
from cooperbench.records.events import Event, HookRan, Turn
from cooperbench.records.spec.options import about
from cooperbench.sandbox.protocol import SCRATCH, Reply

KIT = f"{SCRATCH}/kit"
INSTRUCTIONS, HOOKS = "instructions.md", "hooks/hooks.json"  # in that folder, beside `skills/`
_REPORT = "_hook"  # a command that no agent is told of
_LIMIT = 16 << 20  # bytes of one folder
_SKILL_TOOLS = ("Skill", "invoke_skill")  # Claude Code's and OpenHands's. Codex reads the file

Files = dict[str, bytes]  # by their paths in KIT


def read_kit(instructions: Sequence[Path], skills: Sequence[Path], hooks: Path | None) -> Files:
    files: Files = {}
    with about("instructions"):
        if texts := [_text(path) for path in instructions]:
            files[INSTRUCTIONS] = "\n\n".join(texts).encode() + b"\n"
    with about("skill"):
        for folder in (each for path in skills for each in _skill_folders(path.expanduser())):
            if f"skills/{folder.name}/SKILL.md" in files:
                raise InputError(f"Two skills are called {folder.name}.")
            files |= _folder(folder, f"skills/{folder.name}")
            files[f"skills/{folder.name}/SKILL.md"] = _checked_skill(folder / "SKILL.md")
    with about("hooks"):
        if hooks and (path := hooks.expanduser()).is_dir():
            files |= _folder(path, "hooks") | {HOOKS: _checked_hooks(path / "hooks.json")}
        elif hooks:
            files[HOOKS] = _checked_hooks(path)
    return files


def digests_of(files: Files) -> dict[str, str]:
    """A digest of the instructions, of the hooks and of each skill."""
    parts = defaultdict[str, list[str | bytes]](list)
    for path, content in sorted(files.items()):
        folder, _, rest = path.removesuffix(".md").partition("/")
        parts[f"skill:{rest.split('/')[0]}" if folder == "skills" else folder] += path, content
    return {name: digest(*contents) for name, contents in parts.items()}


class Kit(Channel):
    """Puts the files in each sandbox, and counts the uses of its skills and its hooks."""

    def __init__(self, team: Team, files: Files) -> None:
        super().__init__(team, {})
        self.text = files.get(INSTRUCTIONS, b"").decode().strip()
        self.skills = {
            found[1]: content.decode()
            for path, content in files.items()
            if (found := re.fullmatch(r"skills/([^/]+)/SKILL\.md", path))
        }
        self._files, self._hooks = dict(files), list[str]()
        if HOOKS in files:
            self._files[HOOKS] = json.dumps(self._reporting(json.loads(files[HOOKS]))).encode()

    def offered(self) -> list[str]:
        return [*(f"skill:{name}" for name in self.skills), *(f"hook:{n}" for n in self._hooks)]

    def commands(self) -> Mapping[str, Command]:
        return {_REPORT: self._hook_ran} if self._hooks else {}

    async def connect(self, seat: str) -> None:
        files = {f"{KIT}/{path}": content for path, content in self._files.items()}
        await self.team.sandboxes[seat].write(files)

    def on_event(self, event: Event) -> None:
        for call in (event.message.get("tool_calls") or []) if isinstance(event, Turn) else []:
            tool, given = (str(call.get("function", {}).get(key)) for key in ("name", "arguments"))
            for name in self.skills:
                if (tool in _SKILL_TOOLS and f'"{name}"' in given) or f"/{name}/SKILL.md" in given:
                    self.team.uses[f"skill:{name}"] += 1

    def _reporting(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The same hooks, of which each tells the harness how it ended."""
        folder = f"{KIT}/hooks"
        for event, groups in settings["hooks"].items():
            for group in groups:
                self._hooks.append(name := f"{event} {group.get('matcher') or ''}".strip())
                for hook in group["hooks"]:
                    code = " ".join([hook["command"], *map(shlex.quote, hook.pop("args", ()))])
                    code = re.sub(r"\$\{?(CLAUDE_PLUGIN_ROOT|COOPERBENCH_HOOKS)\}?", folder, code)
                    report = f"{SCRATCH}/bin/door {_REPORT} {shlex.quote(name)} $code"
                    quietly = "</dev/null >/dev/null 2>&1"
                    hook["command"] = f"(\n{code}\n); code=$?; {report} {quietly}; exit $code"
        return settings

    async def _hook_ran(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        if len(args) == 2 and args[0] in self._hooks and re.fullmatch("[0-9]{1,3}", args[1]):
            self.team.log.add(HookRan(seat=seat, hook=args[0], exit_code=int(args[1])))
            self.team.uses[f"hook:{args[0]}"] += 1
            if args[1] not in ("0", "2"):  # 2 blocks the action, and is meant
                self.team.uses[f"hook:{args[0]}/failed"] += 1
        return Reply()


def _text(path: Path) -> str:
    if not (text := read_text(path.expanduser()).strip()):
        raise InputError(f"{path} is empty.")
    return text


def _skill_folders(path: Path) -> list[Path]:
    """A skill's folder, or those in a folder of skills."""
    path = (path.parent if path.name == "SKILL.md" else path).resolve()
    found = [*path.glob("SKILL.md")] or sorted(path.glob("*/SKILL.md"))
    if not found:
        raise InputError(f"{path} has no SKILL.md, and no folder that has one.")
    return [file.parent for file in found]


def _folder(folder: Path, place: str) -> Files:
    """Its files, but for hidden ones, which may hold keys, and Python's caches."""
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    kept = [each for each in names if not re.search(r"(^|/)(\.|__pycache__/)", each.as_posix())]
    if sum((folder / name).stat().st_size for name in kept) > _LIMIT:
        raise InputError(f"{folder} holds more than {_LIMIT >> 20} MB.")
    return {f"{place}/{name.as_posix()}": (folder / name).read_bytes() for name in kept}


def _checked_skill(file: Path) -> bytes:
    """The programs pass over a skill that breaks the Agent Skills format, and do not say so."""
    text, name = _text(file), file.parent.name
    found = re.match(r"---\n(.*?)\n---", text, re.DOTALL)
    try:
        head = yaml.safe_load(found[1]) if found else None
    except yaml.YAMLError as error:
        raise InputError(f"{file}: {' '.join(str(error).split())}") from None
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise InputError(f"{name!r} cannot name a skill. Use small letters, digits and hyphens.")
    if not (isinstance(head, dict) and head.get("name") == name and head.get("description")):
        raise InputError(f"{file} must begin with `name: {name}` and a `description`, between ---.")
    return f"{text}\n".encode()


def _checked_hooks(file: Path) -> bytes:
    """The `hooks` of a file in the form that Claude Code and Codex share."""
    try:
        events = json.loads(_text(file))["hooks"]
        hooks = [hook for groups in events.values() for group in groups for hook in group["hooks"]]
        others = {hook["type"] for hook in hooks} - {"command"}
        if others or not (hooks and all(hook["command"].strip() for hook in hooks)):
            raise InputError(f"{file} must have hooks of the type command, and of no other.")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        form = '{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "..."}]}]}}'
        raise InputError(f"{file} is not of the form {form}: {error}") from None
    return json.dumps({"hooks": events}, sort_keys=True).encode()
