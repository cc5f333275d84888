"""What the cache holds, and freeing it."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from cooperbench.core import git
from cooperbench.core.errors import CooperBenchError
from cooperbench.core.files import disk_used, remove_tree, try_lock
from cooperbench.sandbox.backends import NAMES, open_backend
from cooperbench.sandbox.environments.environment import downloads_in, lock_file, read_built, stored
from cooperbench.sandbox.protocol import Backend


async def prune(cache: Path, wanted: Callable[[str, int], bool], say: Callable[[str], None]) -> int:
    """Remove the `wanted` tasks' environments that no process uses. Returns the bytes freed.

    Evidence goes with its environment. Unpacked images and clones go with the last of them.
    """
    backends: dict[str, Backend] = {}
    for name in NAMES:
        with contextlib.suppress(CooperBenchError):
            backends[name] = await open_backend(name, cache)
            await backends[name].sweep()
    freed = 0

    async def remove(folder: Path) -> None:
        nonlocal freed
        freed += await asyncio.to_thread(disk_used, folder)
        await asyncio.to_thread(remove_tree, folder)

    for folder in stored(cache):
        repo, task_id, _ = folder.name.rsplit("-", 2)
        if not wanted(repo, int(task_id)):
            continue
        with try_lock(lock_file(folder, "use")) or contextlib.nullcontext() as unused:
            built = read_built(folder)
            if not unused:
                say(f"Kept {folder.name}: it is in use.")
            elif built and built.backend == "docker" and "docker" not in backends:
                say(f"Kept {folder.name}: its image is in an engine that does not answer.")
            else:
                (folder / "environment.json").unlink(missing_ok=True)
                if built and built.backend in backends:
                    for each in (*downloads_in(folder).values(), built):
                        await backends[built.backend].remove(each.image)
                await remove(folder)
                say(f"Removed {folder.name}.")

    left = [read_built(folder) for folder in stored(cache)]
    if all(left):  # a build that is under way has not said yet what it stands on
        needed = {layer for built in left if built for layer in built.image.layers}
        for image in (cache / "images").glob("[!.]*"):
            if str(image) not in needed:
                await remove(image)
    for clone in (cache / "upstream").glob("*.git"):
        if not left or await asyncio.to_thread(git.is_damaged, clone):
            await remove(clone)
    return freed
