"""Seal a built image, so that no verdict depends on the network or the date.

The commits after the base are removed, and the task's runner is rehearsed once on the base, with
the network and without any hidden test. What it installs stays, but for the repository's releases.
"""

import json
from dataclasses import dataclass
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
_ASK_PYTHON = f"""\
import json, pkgutil, sys
ours = [path for path in sys.path if (path + "/").startswith("{REPO}/")]
theirs = [path for path in sys.path if path and path not in ours]
names = {{found[1] for found in pkgutil.iter_modules(theirs)}}
names.update(sys.builtin_module_names, getattr(sys, "stdlib_module_names", ()))
print(json.dumps([sorted(names), [path[len("{REPO}/"):] for path in ours]]))
"""


@dataclass(frozen=True)
class Sealed:
    base_commit: str
    modules: list[str]  # what Python can import from outside the repository
    import_roots: list[str]  # the repository's folders that are on Python's path


async def seal(builder: Builder, runner: str, repository: Path) -> Sealed:
    """Seal the builder's image, and copy the base commit to a new host `repository`."""
    if (await builder.attempt(["test", "-e", f"{REPO}/.git"])).exit_code:
        raise BuildFailed(f"The image has no git repository at {REPO}.")
    builder.folder = REPO
    await builder.run(["bash", "-c", script("forget_future.sh")], "Pruning the history")
    await builder.write(RUNNER, runner.encode())
    await builder.write("/patches/rehearsal.patch", _REHEARSAL_PATCH)
    await builder.write(f"{HOME}/installs", b"")
    prefix = "env", f"PIP_LOG={HOME}/pip.log", "timeout", str(_REHEARSAL_SECONDS)
    hooks = "bash", "-c", _TRACE + script("runner_hooks.sh"), RUNNER
    rehearsal = await builder.attempt([*prefix, *hooks, "record", "rehearsal.patch"])
    # Tests may well fail on the base. An install that ended the runner is another matter.
    installs = await builder.run(["cat", f"{HOME}/installs"], "Reading the installs")
    if rehearsal.exit_code and installs and not installs.splitlines()[-1].startswith(b"0 "):
        raise builder.failure("An install in runner.sh", rehearsal)
    await builder.run(["bash", "-c", script("seal.sh")], "Sealing")
    if not (await builder.attempt(["python3", "-c", "import importlib.metadata"])).exit_code:
        forget = ["python3", "-I", "-c", script("forget_releases.py")]
        await builder.run(forget, "Removing releases of the repository's own packages")

    base = (await builder.run(["git", "rev-parse", "HEAD"], "Reading the base")).decode().strip()
    objects = await builder.run(["git", "rev-list", "--objects", "-1", base], "Listing", log=False)
    packing = ["git", "pack-objects", "-q", "--stdout"]
    pack = await builder.run(packing, "Packing", objects, log=False)
    await Repository.create(repository, base).run("index-pack", "--stdin", stdin=pack)

    python = await builder.attempt(["python3", "-c", _ASK_PYTHON], log=False)
    modules, roots = ([], []) if python.exit_code else json.loads(python.stdout.splitlines()[-1])
    wheels = f"{HOME}/wheels {builder.env.get('PIP_FIND_LINKS', '')}".strip()
    builder.env |= {**_OFFLINE, "PIP_FIND_LINKS": wheels}
    return Sealed(base, modules, roots)
