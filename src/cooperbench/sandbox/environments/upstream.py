"""Upstream repositories, cloned once on the host with the user's own git and its settings."""

import asyncio
import os
import re
from pathlib import Path

from cooperbench.core import git
from cooperbench.core.errors import Fault
from cooperbench.core.files import digest, locked, remove_tree
from cooperbench.sandbox import processes


async def mirror(url: str, cache: Path, recipe: str) -> Path:
    """A bare clone of `url`. It is fetched again if it lacks a commit that `recipe` names."""
    folder = cache / "upstream" / f"{Path(url).stem}-{digest(url)[:8]}.git"
    async with locked(folder.with_suffix(".lock")):
        if await asyncio.to_thread(git.is_damaged, folder):
            await asyncio.to_thread(remove_tree, folder)
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            await asyncio.to_thread(remove_tree, draft)
            if problem := await users_git("clone", "--quiet", "--bare", "--", url, str(draft)):
                raise Fault(
                    f"Cannot clone {url}: {problem}\nTo use a mirror: "
                    f"git config --global url.<mirror>.insteadOf {url}"
                )
            draft.rename(folder)
        for commit in re.findall(r"\b[0-9a-f]{40}\b", recipe):
            if await users_git(f"--git-dir={folder}", "cat-file", "-e", f"{commit}^{{commit}}"):
                # It may be another repository's commit. If it is needed, the build says so.
                refspec = f"{commit}:refs/heads/{commit[:12]}"
                await users_git(f"--git-dir={folder}", "fetch", url, refspec)
    return folder


async def users_git(*args: str) -> str:
    """Run the user's git. Returns its error, or nothing if it succeeds."""
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    argv = [git.executable(), "-c", f"core.hooksPath={os.devnull}", *args]
    done = await processes.finish(await processes.start(argv, env))
    return (done.error_text or "git failed") if done.exit_code else ""
