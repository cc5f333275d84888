"""Prompts are strict templates in `prompts/`: a name that is not defined is an error."""

import functools
import itertools
import json
from collections.abc import Collection
from pathlib import Path

import jinja2
import jinja2.meta
import jinja2.sandbox

from cooperbench.agents.protocol import Seat
from cooperbench.records.results import Trajectory
from cooperbench.records.spec.conditions import Role

# A fork renders the templates of someone else's run, which must not run Python here.
_TEMPLATES = jinja2.sandbox.SandboxedEnvironment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("prompts")),
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
VARIABLES = {
    *("task", "agent_id", "agents", "teammates", "feature_count"),
    *("messaging_enabled", "git_enabled", "limits", "shared_budget", "role", "team"),
    *("message_budget", "message_delay", "shown", "one_feature_each", "messaging_instructions"),
    *("reply_format", "keeps_edits", "has_start", "team_instructions", "has_tools"),
}
_RECAP_OUTPUT = 2000  # characters of each command's output


def render(name: str, **variables: object) -> str:
    return _TEMPLATES.get_template(f"{name}.md").render(variables).strip()


def render_for(
    seat: Seat,
    name: str,
    replacement: str | None = None,
    reply_format: str = "tools",
    *,
    natively: Collection[str] = (),
) -> str:
    """One of the prompts that open an episode, or the user's `replacement` for it.

    It has the arm's "mcp" tools and "instructions", unless the agent gets those `natively`.
    """
    role, variables = (
        seat.stage.roles.get(seat.id, Role()),
        _variables(seat) | {"reply_format": reply_format},
    )
    if name == "system":
        return _rendered(name, replacement, variables)
    parts = [render(name, **variables)] if name == "program" and replacement is None else []
    parts.append(_rendered("task", role.task_template or replacement, variables))
    # A replacement must not lose the rules of the setting, the protocol and the role.
    if seat.role:
        parts.append(render("team", **variables))
    if seat.channels:
        parts.append(seat.channels.briefing(seat.id))
    if seat.mcp_servers and "mcp" not in natively:
        tools = [
            (server, tool["name"], tool.get("description", ""), json.dumps(tool["inputSchema"]))
            for server, listed in seat.mcp_servers.items()
            for tool in listed
        ]
        parts.append(render("tools", tools=tools))
    if seat.kit and "instructions" not in natively:
        parts.append(seat.kit.text)
    parts.append(seat.stage.recaps.get(seat.id, ""))
    parts.append((role.prompt or "").strip())
    return "\n\n".join(filter(None, parts))


def _rendered(name: str, replacement: str | None, variables: dict[str, object]) -> str:
    if replacement is None:
        return render(name, **variables)
    return _compile(replacement).render(variables).strip()


def _variables(seat: Seat) -> dict[str, object]:
    experiment, folder = seat.experiment, seat.episode and seat.episode.folder
    places = seat.stage.roles.get(seat.id, Role()).shown
    ids = [n for place, n in enumerate(folder.features if folder else (), 1) if place in [*places]]
    shown = (f"## Feature {n}\n\n{seat.task.features[n].description}" for n in ids)
    one_each = all(len(role.features or ()) == 1 for role in seat.stage.roles.values())
    steps = seat.stage.steps.get(seat.id, experiment.limits.steps)
    shared = bool(seat.teammates)  # whether others may spend a team's steps
    if folder and folder.stage:  # other stages may too, unless the limit is the stage's
        shared = not experiment.hide_partners and steps != seat.stage.budgets[seat.id].limits.steps
    return {
        "task": seat.assignment,
        "shown": "\n\n---\n\n".join(shown),
        "agent_id": seat.id,
        "agents": sorted([seat.id, *seat.teammates]),
        "teammates": list(seat.teammates),
        "feature_count": len(seat.features),
        "one_feature_each": not (folder and folder.assignment) or (bool(folder.stage) and one_each),
        "messaging_enabled": seat.messages is not None,
        "messaging_instructions": None,
        "team_instructions": None,
        **(seat.channels.replacements(seat.id) if seat.channels else {}),
        "has_tools": bool(seat.mcp_servers),
        "git_enabled": experiment.git,
        "limits": experiment.limits.model_copy(update={"steps": steps}),
        "keeps_edits": seat.stage.keeps_edits,
        "has_start": seat.stage.has_start,
        "shared_budget": experiment.budget == "team" and shared,
        "message_budget": experiment.message_budget,
        "message_delay": experiment.message_delay,
        "role": seat.role,
        "team": experiment.team_features.model_dump(),
    }


@functools.cache
def _compile(source: str) -> jinja2.Template:
    return _TEMPLATES.from_string(source)


def check_template(source: str | None) -> str | None:
    """Find a mistake in a user's template now, and not once in every paid episode."""
    try:
        used = jinja2.meta.find_undeclared_variables(_TEMPLATES.parse(source or ""))
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.message}") from None
    if strange := used - VARIABLES:
        raise ValueError(f"{min(strange)} is not defined. Use {', '.join(sorted(VARIABLES))}")
    return source


def recap_of(trajectory: Trajectory | None) -> str:
    """What a seat said, did and was told after its task, for its next stage."""
    turns = []
    messages = trajectory.messages if trajectory else []
    for message in itertools.dropwhile(lambda each: each["role"] != "assistant", messages):
        content = message.get("content") or ""
        text = content if isinstance(content, str) else json.dumps(content)
        if message["role"] == "assistant":
            calls = [str(each["function"]["arguments"]) for each in message.get("tool_calls") or []]
            turns.append(("You", "\n".join([text, *calls]).strip()))
        elif message["role"] == "tool":
            said = "[Message from " in text  # as after `send_message --wait`
            turns.append(("Output", text if said else text[:_RECAP_OUTPUT]))
        else:
            turns.append(("Shown to you", text))
    return render("earlier", turns=turns)
