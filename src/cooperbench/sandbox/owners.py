"""Which process a sandbox belongs to, so that what a dead one left can be told from the rest."""

import asyncio
import atexit
import contextlib
import functools
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from cooperbench.core.files import remove_tree, try_lock


@functools.cache
def own_folder(cache: Path, backend: str) -> Path:
    """This process's scratch folder. A lock, which dies with the process, marks it as alive."""
    while True:
        folder = cache / "live" / backend / uuid.uuid4().hex[:12]
        lock = try_lock(folder.with_suffix(".lock"))
        if lock and folder.with_suffix(".lock").exists():  # or a sweep took it just now
            break
    folder.mkdir(mode=0o700)
    atexit.register(lock.close)
    atexit.register(remove_tree, folder)
    return folder


@contextlib.asynccontextmanager
async def scratch_folder(cache: Path, backend: str) -> AsyncIterator[Path]:
    """A folder that goes with the context or, after a crash, with the next sweep."""
    folder = Path(tempfile.mkdtemp(dir=own_folder(cache, backend)))
    try:
        yield folder
    finally:
        await asyncio.to_thread(remove_tree, folder)


async def sweep(
    cache: Path, backend: str, remove_sandboxes: Callable[[str], Awaitable[None]] | None = None
) -> None:
    """Remove each dead process's folder, after the sandboxes that carry its name."""
    for marker in (cache / "live" / backend).glob("*.lock"):
        if lock := try_lock(marker):
            with lock:
                if remove_sandboxes:
                    await remove_sandboxes(marker.stem)
                await asyncio.to_thread(remove_tree, marker.with_suffix(""))
                marker.unlink(missing_ok=True)
