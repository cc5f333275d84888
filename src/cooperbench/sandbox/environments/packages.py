"""Build with the packages of a given day, and record the versions that were installed."""

import json

from cooperbench.dataset.catalog import CONFLICT_REPORT
from cooperbench.dataset.tasks import Task
from cooperbench.sandbox.environments.build import Builder

LATEST = "latest"
OFFICIAL_DAY = "2026-01-31"  # the official Dockerfiles were written in that month

_ASK_PYTHON = """\
import json, importlib.metadata as m
print(json.dumps({"pypi:%s" % d.metadata["Name"]: d.version for d in m.distributions()}))
"""
# The project's direct dependencies, and the global tools. Its lock file holds the rest.
_ASK_NODE = """\
const fs = require("fs"), own = require("./package.json"), tools = process.argv[1], found = {};
const note = (root, name) => {
  const file = `${root}/${name}/package.json`;
  if (fs.existsSync(file)) found[`npm:${name}`] = JSON.parse(fs.readFileSync(file)).version;
};
for (const name in { ...own.dependencies, ...own.devDependencies }) note("node_modules", name);
if (fs.existsSync(tools)) for (const name of fs.readdirSync(tools)) note(tools, name);
console.log(JSON.stringify(found));
"""
_ASK_BOTH = 'python3 -c "$1"; [ -f package.json ] && node -e "$2" "$(npm root -g)"'


def day_for(task: Task, chosen: str | None) -> str | None:
    """The last day whose releases a task's build may use, if there is one."""
    if chosen:
        return None if chosen == LATEST else chosen
    is_official = task.revision or (task.path.parent.parent / CONFLICT_REPORT).exists()
    is_added = (task.path / "source.json").exists()  # its Dockerfile names its own date
    return OFFICIAL_DAY if is_official and not is_added else None


async def limit_to(day: str, builder: Builder, recipe: str) -> None:
    """Keep pip, uv and npm to releases up to the end of `day`. `recipe` is what they will run."""
    if "pip install" in recipe and not (await builder.attempt(_pip("--version"))).exit_code:
        # An older pip passes over the setting in silence.
        await builder.run(_pip("install", "pip>=26"), "Installing a pip that takes a date")
    # The image keeps these, so that an offline install finds the versions that are in its caches.
    settings = ("PIP_UPLOADED_PRIOR_TO", "UV_EXCLUDE_NEWER", "npm_config_before")
    builder.env |= dict.fromkeys(settings, f"{day}T23:59:59Z")


async def installed(builder: Builder) -> dict[str, str]:
    """The version of each Python and Node package, by names such as `pypi:click`."""
    asked = await builder.attempt(["sh", "-c", _ASK_BOTH, "-", _ASK_PYTHON, _ASK_NODE], log=False)
    answers = [json.loads(line) for line in asked.stdout.splitlines() if line.startswith(b"{")]
    return dict(sorted((name, str(version)) for each in answers for name, version in each.items()))


def _pip(*arguments: str) -> list[str]:
    return ["python3", "-m", "pip", *arguments]
