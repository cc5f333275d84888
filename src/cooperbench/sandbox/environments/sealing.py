"""Seal a built image, so that no verdict depends on the network or the date.

A build gets the packages of a given day. Then the commits after the base are removed, and the
task's runner is rehearsed once on the base, with the network and without any hidden test. What it
installs stays, but for the repository's releases.
"""

import json
from pathlib import Path

from cooperbench.core.git import Repository
from cooperbench.sandbox.environments.build import Builder, BuildFailed
from cooperbench.sandbox.protocol import REPO, script

VERSION = 2  # part of an environment's name: raise it when older ones can no longer be used
HOME = "/opt/cooperbench"
RUNNER = "/usr/local/bin/runner.sh"
_OFFLINE = {
    "PIP_NO_INDEX": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_OFFLINE": "1",
    "npm_config_offline": "true",
    "GOPROXY": "off",
    "CARGO_NET_OFFLINE": "true",
}
_REHEARSAL_SECONDS = 3600
_TRACE = f"exec 19>{HOME}/trace; BASH_XTRACEFD=19; set -x\n"  # seal.sh reads what the runner did
_REHEARSAL_PATCH = b"""\
diff --git a/cooperbench-rehearsal b/cooperbench-rehearsal
new file mode 100644
--- /dev/null
+++ b/cooperbench-rehearsal
@@ -0,0 +1 @@
+This stands in for a feature's tests.
"""
_PYTHON_IMPORTS = f"""\
import json, pkgutil, sys
ours = [path for path in sys.path if (path + "/").startswith("{REPO}/")]
theirs = [path for path in sys.path if path and path not in ours]
names = {{found[1] for found in pkgutil.iter_modules(theirs)}}
names.update(sys.builtin_module_names, getattr(sys, "stdlib_module_names", ()))
print(json.dumps([sorted(names), [path[len("{REPO}/"):] for path in ours]]))
"""
_PYTHON_VERSIONS = """\
import json, importlib.metadata as m
print(json.dumps({"pypi:%s" % d.metadata["Name"]: d.version for d in m.distributions()}))
"""
# The project's direct dependencies, and the global tools. Its lock file holds the rest.
_NODE_VERSIONS = """\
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


async def limit_to(day: str, builder: Builder, recipe: str) -> None:
    """Keep pip, uv and npm to releases up to the end of `day`. `recipe` is what they will run."""
    pip = "python3", "-m", "pip"
    if "pip install" in recipe and not (await builder.attempt([*pip, "--version"])).exit_code:
        # An older pip passes over the setting in silence.
        await builder.run([*pip, "install", "pip>=26"], "Installing a pip that takes a date")
    # The image keeps these, so that an offline install finds the versions that are in its caches.
    settings = ("PIP_UPLOADED_PRIOR_TO", "UV_EXCLUDE_NEWER", "npm_config_before")
    builder.env |= dict.fromkeys(settings, f"{day}T23:59:59Z")


async def seal(builder: Builder, runner: str, repository: Path) -> str:
    """Seal the builder's image. Returns the base commit, and copies it to a new `repository`."""
    if (await builder.attempt(["test", "-e", f"{REPO}/.git"])).exit_code:
        raise BuildFailed(f"The image has no git repository at {REPO}.")
    builder.folder = REPO
    await builder.run(["bash", "-c", script("forget_future.sh")], "Pruning the history")
    files = {RUNNER: runner.encode(), "/patches/rehearsal.patch": _REHEARSAL_PATCH}
    await builder.write({**files, f"{HOME}/installs": b""})
    prefix = "env", f"PIP_LOG={HOME}/pip.log", "timeout", str(_REHEARSAL_SECONDS)
    hooks = "bash", "-c", _TRACE + script("runner_hooks.sh"), RUNNER
    rehearsal = await builder.attempt([*prefix, *hooks, "record", "rehearsal.patch"])
    # Tests may well fail on the base. An install that ended the runner is another matter.
    if rehearsal.exit_code:
        installs = await builder.run(["cat", f"{HOME}/installs"], "Reading the installs")
        if installs and not installs.splitlines()[-1].startswith(b"0 "):
            raise builder.failure("An install in runner.sh", rehearsal)
    await builder.run(["bash", "-c", script("seal.sh")], "Sealing")
    if not (await builder.attempt(["python3", "-c", "import importlib.metadata"])).exit_code:
        forget = ["python3", "-I", "-c", script("forget_releases.py")]
        await builder.run(forget, "Removing releases of the repository's own packages")

    listing = ["git", "rev-list", "--objects", "-1", "HEAD", "--"]
    objects = await builder.run(listing, "Listing the base", log=False)
    base = objects.partition(b"\n")[0].decode()
    packing = ["git", "pack-objects", "-q", "--stdout"]
    pack = await builder.run(packing, "Packing", objects, log=False)
    await Repository.create(repository, base).run("index-pack", "--stdin", stdin=pack)

    wheels = f"{HOME}/wheels {builder.env.get('PIP_FIND_LINKS', '')}".strip()
    builder.env |= {**_OFFLINE, "PIP_FIND_LINKS": wheels}
    return base


async def importable(builder: Builder) -> tuple[list[str], list[str]]:
    """What Python can import from outside the repository, and the folders in it on its path."""
    python = await builder.attempt(["python3", "-c", _PYTHON_IMPORTS], log=False)
    modules, roots = ([], []) if python.exit_code else json.loads(python.stdout.splitlines()[-1])
    return modules, roots


async def installed(builder: Builder) -> dict[str, str]:
    """The version of each Python and Node package, by names such as `pypi:click`."""
    ask = ["sh", "-c", _ASK_BOTH, "-", _PYTHON_VERSIONS, _NODE_VERSIONS]
    lines = (await builder.attempt(ask, log=False)).stdout.splitlines()
    answers = [json.loads(line) for line in lines if line.startswith(b"{")]
    return dict(sorted((name, str(version)) for each in answers for name, version in each.items()))
