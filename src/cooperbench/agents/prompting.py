"""Prompts are strict templates in `prompts/`: a name that is not defined is an error."""

import functools
from pathlib import Path

import jinja2
import jinja2.meta
import jinja2.sandbox

from cooperbench.agents.protocol import Seat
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
    "reply_format",
}


def render(name: str, **variables: object) -> str:
    return _TEMPLATES.get_template(f"{name}.md").render(variables).strip()


def render_for(
    seat: Seat, name: str, replacement: str | None = None, reply_format: str = "tools"
) -> str:
    """One of the prompts that open an episode, or the user's `replacement` for it."""
    role, variables = _role_of(seat), _variables(seat) | {"reply_format": reply_format}
    if name == "system":
        return _rendered(name, replacement, variables)
    parts = [render(name, **variables)] if name == "program" and replacement is None else []
    parts.append(_rendered("task", role.task_template or replacement, variables))
    # A replacement must not lose the rules of the setting, the protocol and the role.
    if seat.role:
        parts.append(render("team", **variables))
    if seat.channels:
        parts.append(seat.channels.briefing(seat.id))
    parts.append((role.prompt or "").strip())
    return "\n\n".join(filter(None, parts))


def _rendered(name: str, replacement: str | None, variables: dict[str, object]) -> str:
    if replacement is None:
        return render(name, **variables)
    return _compile(replacement).render(variables).strip()


def _role_of(seat: Seat) -> Role:
    if not (seat.experiment.roles and seat.episode):
        return Role()
    return seat.experiment.roles[seat.episode.folder.seats.index(seat.id)]


def _variables(seat: Seat) -> dict[str, object]:
    experiment, folder = seat.experiment, seat.episode and seat.episode.folder
    places = _role_of(seat).shown
    ids = [n for place, n in enumerate(folder.features if folder else (), 1) if place in [*places]]
    shown = (f"## Feature {n}\n\n{seat.task.features[n].description}" for n in ids)
    return {
        "task": seat.assignment,
        "shown": "\n\n---\n\n".join(shown),
        "agent_id": seat.id,
        "agents": sorted([seat.id, *seat.teammates]),
        "teammates": list(seat.teammates),
        "feature_count": len(seat.features),
        "one_feature_each": not (folder and folder.assignment),
        "messaging_enabled": seat.messages is not None,
        "messaging_instructions": seat.channels and seat.channels.messaging_instructions(seat.id),
        "git_enabled": experiment.git,
        "limits": experiment.limits,
        "shared_budget": experiment.budget == "team" and bool(seat.teammates),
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
