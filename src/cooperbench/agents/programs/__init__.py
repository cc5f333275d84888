"""Real agent programs. Each is installed once, into the cache, apart from our own dependencies."""

import asyncio
import os
import platform
import shutil
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from cooperbench.agents.protocol import Agent, Program
from cooperbench.core.errors import InputError, need_extra
from cooperbench.core.files import digest, locked, remove_tree
from cooperbench.sandbox import processes
from cooperbench.sandbox.hostimage import python_at_hand
from cooperbench.sandbox.imagename import processor_name
from cooperbench.sandbox.protocol import Backend

# As npm names it. Sandboxes run Linux on this machine's processor, whatever this machine runs.
PROCESSOR = processor_name(platform.machine()).replace("amd64", "x64")


def home(cache: Path) -> Path:
    return Path(os.environ.get("COOPERBENCH_AGENTS_DIR") or cache / "agents").expanduser().resolve()


async def mounts_for(agent: Agent, backend: Backend, cache: Path) -> dict[str, str]:
    """Install an agent, if it needs that. Returns the host folders that its sandbox must show."""
    mounts = await agent.install(cache) if isinstance(agent, Program) else {}
    if mounts and not getattr(backend, "shows_mounts", False):
        raise InputError(
            f"This agent runs from a folder on this machine, which the {backend.name} backend "
            "cannot show in a sandbox. Use --backend local or docker, or another agent."
        )
    return {place: str(path) for place, path in mounts.items()}


async def from_npm(cache: Path, name: str, packages: Sequence[str]) -> Path:
    """Each package's files, in folders `0`, `1` and so on. None of their scripts is run."""

    async def fetch(folder: Path) -> None:
        if not shutil.which("npm"):
            raise InputError(f"{name} is downloaded with npm. Install Node.js, which has it.")
        for number, package in enumerate(packages):
            flags = "--loglevel=error", "--ignore-scripts", f"--pack-destination={folder}"
            await _run(name, "npm", "pack", *flags, package)
            (archive,) = folder.glob("*.tgz")
            (target := folder / str(number)).mkdir()
            await _run(name, "tar", "-xf", str(archive), "--no-same-owner", "-C", str(target))
            archive.unlink()

    return await _once(cache, name, packages, fetch)


async def from_pypi(
    cache: Path, name: str, pythons: Sequence[str], requirements: Sequence[str]
) -> Path:
    """A virtual environment on one of `pythons`. If none is installed, uv downloads the first."""

    async def fetch(folder: Path) -> None:
        need_extra("agents", "uv", name)
        found = await asyncio.to_thread(next, filter(None, map(python_at_hand, pythons)), None)
        python = found.executable if found else pythons[0]
        uv = sys.executable, "-m", "uv", "--quiet", "--native-tls"
        await _run(name, *uv, "venv", "--no-project", f"--python={python}", str(folder))
        await _run(name, *uv, "pip", "install", f"--python={folder}", *requirements)

    return await _once(cache, name, requirements, fetch)


async def _once(
    cache: Path, name: str, pins: Sequence[str], fetch: Callable[[Path], Awaitable[None]]
) -> Path:
    folder = home(cache) / f"{name}-{digest(*pins)[:8]}"
    marker = folder / "installed"
    if not marker.exists():
        async with locked(folder.parent / ".locks" / folder.name):
            if not marker.exists():
                await asyncio.to_thread(remove_tree, folder)
                folder.mkdir()
                await fetch(folder)
                await asyncio.to_thread(os.sync)
                marker.write_text("".join(f"{pin}\n" for pin in pins))
    return folder


async def _run(name: str, *argv: str) -> None:
    if (step := await processes.finish(await processes.start(argv))).exit_code:
        said = step.stderr.decode(errors="replace").strip()[-1500:]
        raise InputError(f"Cannot install {name}: {said}")
