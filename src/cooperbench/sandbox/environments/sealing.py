"""Seal a built image, so that no verdict depends on the network or the date.

A build gets the packages of a given day. Then the commits after the base are removed, and the
task's runner is rehearsed once on the base, with the network and without any hidden test. What it
installs stays, but for the repository's releases.
"""

import json
from pathlib import Path
from typing import NamedTuple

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
_ASK_PYTHON = f"""\
import json, pkgutil, sys
ours = [path for path in sys.path if (path + "/").startswith("{REPO}/")]
theirs = [path for path in sys.path if path and path not in ours]
names = {{found[1] for found in pkgutil.iter_modules(theirs)}}
names.update(sys.builtin_module_names, getattr(sys, "stdlib_module_names", ()))
roots = [path[len("{REPO}/"):] for path in ours]
print(json.dumps(dict(modules=sorted(names), import_roots=roots)))
import importlib.metadata as m  # an old Python ends here
versions = dict(("pypi:%s" % d.metadata["Name"], d.version) for d in m.distributions())
print(json.dumps(dict(packages=versions)))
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
console.log(JSON.stringify({ packages: found }));
"""
_ASK_BOTH = 'python3 -c "$1"; [ -f package.json ] && node -e "$2" "$(npm root -g)"'
_PACK_BASE = """\
set -e -o pipefail
git rev-parse HEAD
git rev-list --objects -1 HEAD -- | git pack-objects -q --stdout
"""


class Installed(NamedTuple):
    modules: list[str]  # what Python can import from outside the repository
    import_roots: list[str]  # the repository's folders that are on Python's path
    packages: dict[str, str]  # the version of each, by names such as `pypi:click`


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
    forgot = await builder.attempt(["python3", "-I", "-c", script("forget_releases.py")])
    has_python = ["python3", "-c", "import importlib.metadata"]
    if forgot.exit_code and not (await builder.attempt(has_python)).exit_code:
        raise builder.failure("Removing releases of the repository's own packages", forgot)

    packed = await builder.run(["bash", "-c", _PACK_BASE], "Packing the base", log=False)
    commit, _, pack = packed.partition(b"\n")
    base = commit.decode()
    await Repository.create(repository, base).run("index-pack", "--stdin", stdin=pack)

    wheels = f"{HOME}/wheels {builder.env.get('PIP_FIND_LINKS', '')}".strip()
    builder.env |= {**_OFFLINE, "PIP_FIND_LINKS": wheels}
    return base


async def installed(builder: Builder) -> Installed:
    """What the image's Python and Node say that they have."""
    asked = await builder.attempt(["sh", "-c", _ASK_BOTH, "-", _ASK_PYTHON, _ASK_NODE], log=False)
    modules, roots, packages = [], [], dict[str, str]()
    for answer in (json.loads(line) for line in asked.stdout.splitlines() if line.startswith(b"{")):
        modules += answer.get("modules", [])
        roots += answer.get("import_roots", [])
        packages |= {name: str(version) for name, version in answer.get("packages", {}).items()}
    return Installed(modules, roots, dict(sorted(packages.items())))
