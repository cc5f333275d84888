"""The Dockerfile, the runner and the prompts are strict templates in `templates/`."""

import shlex
from pathlib import Path

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
    comment_start_string="{##",  # bash has `${#name}`
)
_TEMPLATES.filters["quote"] = shlex.quote


def render(template: str, **variables: object) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(variables)
