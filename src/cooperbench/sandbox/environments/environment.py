"""A task's environment: built once, sealed, and shared by every seat and suite."""

import asyncio
import contextlib
import functools
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from cooperbench import __version__
from cooperbench.core import git
from cooperbench.core.errors import Fault, InputError
from cooperbench.core.files import digest, locked, remove_tree, try_lock
from cooperbench.core.git import Repository
from cooperbench.core.tasks import cancel_all
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.dataset.tasks import Feature, Task
from cooperbench.records.base import Record, now
from cooperbench.records.config import Resources
from cooperbench.records.results import Provenance
from cooperbench.sandbox import copies, hostimage
from cooperbench.sandbox.environments import sealing, upstream
from cooperbench.sandbox.environments.build import Builder, BuildFailed
from cooperbench.sandbox.environments.dockerfile import Dockerfile
from cooperbench.sandbox.imagename import DOCKER_HUB, ImageName, WrongProcessor
from cooperbench.sandbox.protocol import REPO, SCRATCH, Backend, Image, NoSuchImage, Sandbox

OFFICIAL_DAY = "2026-01-31"  # the official Dockerfiles were written in that month
_BUILDS_AT_ONCE = 2
# Runs a suite, then puts back the repository as it was, with nothing that the gold patch compiled.
_FETCH = f"""\
cp -a {REPO} {REPO}.base || exit
(cd {REPO} && timeout "$1" bash -c "$2")
rm -rf {REPO} /patches/* "${{@:3}}" && mv {REPO}.base {REPO}
"""


class BuildRecord(Record):
    """`environment.json`, which is written last and marks a build as whole."""

    id: str
    task: str
    backend: str
    source: str
    built_at: str
    image: Image
    base_commit: str
    modules: list[str]  # what Python can import from outside the repository
    import_roots: list[str]  # the repository's folders that are on Python's path
    packages_as_of: str | None = None
    packages: dict[str, str] = {}
    fallback: str | None = None


@dataclass(frozen=True, eq=False)
class Environment:
    task: Task
    backend: Backend
    folder: Path
    built: BuildRecord

    def sandbox(self, resources: Resources) -> contextlib.AbstractAsyncContextManager[Sandbox]:
        return self.backend.sandbox(self.built.image, resources)

    def repository(self, path: Path) -> Repository:
        """A host repository at `path` that starts with the base commit and nothing else."""
        return Repository.create(path, self.built.base_commit, self.folder / "base.git")

    def for_suite(self, feature: Feature) -> "Environment":
        """The environment that holds what a feature's tests download, or else this one."""
        if not (fetched := read_built(self._downloads(feature))):
            return self
        image = self.built.image.model_copy(update={"layers": fetched.image.layers})
        return replace(self, built=fetched.model_copy(update={"image": image}))

    async def fetch_downloads(
        self,
        feature: Feature,
        files: Mapping[str, bytes],
        command: str,
        timeout: float,
        helps: Callable[["Environment"], Awaitable[bool]],
    ) -> None:
        """Run a feature's suite once with the network, and keep what it fetched if that `helps`.

        It is kept in a layer that only `for_suite` gives out, so no agent meets what else is there.
        """
        folder, image = self._downloads(feature), self.built.image
        async with locked(folder.with_suffix(".lock")):
            if read_built(folder):
                return
            await asyncio.to_thread(remove_tree, folder)
            folder.mkdir(parents=True)
            log = folder.with_suffix(".log")
            async with Builder.open(self.backend, image, {}, folder, log) as builder:
                await builder.write(files)
                fetch = ["bash", "-c", _FETCH, "-", f"{timeout:f}", command, SCRATCH, *files]
                await builder.run(fetch, f"Fetching for feature {feature.id}")
                image = await builder.commit()
            built = self.built.model_copy(update={"id": _new_id(), "image": image})
            if await helps(replace(self, built=built)):
                await asyncio.to_thread(built.write, folder / "environment.json")
            else:
                await self.backend.remove(image)
                await asyncio.to_thread(remove_tree, folder)

    def _downloads(self, feature: Feature) -> Path:
        return self.folder / "downloads" / digest(feature.tests_patch, feature.gold_patch)[:12]

    @functools.cached_property
    def provenance(self) -> Provenance:
        return Provenance(
            harness=__version__,
            backend=self.built.backend,
            env=self.built.source,
            environment=self.built.id,
            image=self.built.image.identity,
            base_commit=self.built.base_commit,
            dataset_revision=self.task.revision,
            task_checksum=self.task.checksum,
            packages_as_of=self.built.packages_as_of,
            packages=self.built.packages,
            fallback=self.built.fallback,
        )


@dataclass(frozen=True)
class Recipe:
    """Where environments come from."""

    source: str | None = None  # None: the default for each task
    registry_mirror: str | None = None  # stands in for Docker Hub
    base_images: Mapping[str, str] = field(default_factory=dict)  # FROM image -> its stand-in
    as_of: str | None = None  # a day, or "latest". None: the default for each task

    def source_for(self, task: Task, backend: str) -> str:
        if self.source == "host" and backend != "local":
            raise InputError("--env host works only with --backend local.")
        if self.source:
            return self.source
        if task.path.is_relative_to(SAMPLE.resolve()):
            return "host" if backend == "local" else "dockerfile"
        return "published"

    def day_for(self, task: Task) -> str | None:
        """The last day whose releases a task's build may use, if there is one."""
        day = self.as_of or (OFFICIAL_DAY if task.official else None)
        return None if day == "latest" else day

    def locate(self, reference: str) -> str:
        name = ImageName.parse(reference)
        if not self.registry_mirror or name.registry != DOCKER_HUB:
            return reference
        mirror = self.registry_mirror.removeprefix("https://").rstrip("/")
        return f"{mirror}/{name.path}"


class Environments:
    """Hands out each task's environment, building it if this machine does not have it yet."""

    def __init__(
        self,
        backend: Backend,
        cache: Path,
        recipe: Recipe | None = None,
        progress: Callable[[str], None] = lambda _: None,
        retries: int = 0,
    ) -> None:
        self._retries = retries
        self.backend = backend
        self.cache = cache
        self.recipe = recipe or Recipe()
        self._progress = progress
        self._loading: dict[Task, asyncio.Task[Environment]] = {}
        self._building = asyncio.Semaphore(_BUILDS_AT_ONCE)
        self._in_use: list[BinaryIO] = []

    async def get(self, task: Task) -> Environment:
        """The task's environment. A failure is remembered, so its pairs do not each meet it."""
        if task not in self._loading:
            self._loading[task] = asyncio.create_task(self._load(task))
        return await asyncio.shield(self._loading[task])

    async def aclose(self) -> None:
        await cancel_all(*self._loading.values())
        for lock in self._in_use:
            lock.close()

    async def _load(self, task: Task) -> Environment:
        source = self.recipe.source_for(task, self.backend.name)
        recipe = [task.dockerfile]  # a published image needs none that we could replay
        if source != "published":
            recipe = [await asyncio.to_thread(_dockerfile(task).checksum)]
        if source != "host":
            recipe += map(str, sorted(self.recipe.base_images.items()))
        if day := self.recipe.day_for(task):
            recipe.append(day)
        key = digest(str(sealing.VERSION), self.backend.name, source, task.runner, *recipe)
        folder = self.cache / "environments" / f"{task.repo}-{task.id}-{key[:12]}"
        async with locked(lock_file(folder, "build")):
            while (lock := try_lock(lock_file(folder, "use"), shared=True)) is None:
                await asyncio.sleep(0.1)
            self._in_use.append(lock)
            built = read_built(folder)
            if not (built and await _repair(folder, built) and await self.backend.has(built.image)):
                async with self._building:
                    built = await self._build_with_retries(task, source, folder)
            for layer, fetched in downloads_in(folder).items():
                if not await self.backend.has(fetched.image):
                    await asyncio.to_thread(remove_tree, layer)
        if source == "host":  # not stored, because the machine changes after a build
            base = Repository(folder / "base.git", built.base_commit)
            image = await copies.hide(built.image, base, self.cache)
            built = built.model_copy(update={"image": image})
        return Environment(task, self.backend, folder, built)

    async def _build_with_retries(self, task: Task, source: str, folder: Path) -> BuildRecord:
        for _ in range(self._retries):
            try:
                return await self._build(task, source, folder)
            except BuildFailed:
                raise
            except Fault as fault:
                reason = str(fault).partition("\n")[0]
                self._progress(f"Building {task.label} again: {reason}")
        return await self._build(task, source, folder)

    async def _build(self, task: Task, source: str, folder: Path) -> BuildRecord:
        def progress(doing: str) -> None:
            self._progress(f"Building {task.label}: {doing}")

        await asyncio.to_thread(remove_tree, folder)
        folder.mkdir(parents=True)
        fallback = dockerfile = day = None
        if source == "published":
            try:
                image = await self.backend.pull(self.recipe.locate(task.image), progress)
            except (NoSuchImage, WrongProcessor) as error:
                source, fallback = "dockerfile", str(error)
                progress(f"{fallback.removesuffix('.')}, so its Dockerfile is used")
        if source != "published":
            dockerfile, day = _dockerfile(task), self.recipe.day_for(task)
            image = await self._base_image(dockerfile, source, folder, progress)
        mirrors = {}
        for url in dockerfile.upstreams if dockerfile else []:
            progress(f"cloning {url}")
            mirrors[url] = await upstream.mirror(url, self.cache, task.dockerfile)
        log = folder / "build.log"
        async with Builder.open(self.backend, image, mirrors, folder, log) as builder:
            for command in image.setup:
                await builder.run(["/bin/sh", "-c", command], command)
            if day:
                progress(f"with packages as of {day}; --as-of changes that")
                await sealing.limit_to(day, builder, task.dockerfile + task.runner)
            if dockerfile:
                await builder.replay(dockerfile, progress)
            progress("sealing")
            base_commit = await sealing.seal(builder, task.runner, folder / "base.git")
            modules, import_roots, versions = await sealing.installed(builder)
            image = await builder.commit()
        built = BuildRecord(
            id=_new_id(),  # two builds of one recipe may install different versions
            task=task.label,
            backend=self.backend.name,
            source=source,
            built_at=now(),
            image=image,
            base_commit=base_commit,
            modules=modules,
            import_roots=import_roots,
            packages_as_of=day,
            packages=versions,
            fallback=fallback,
        )
        await asyncio.to_thread(built.write, folder / "environment.json")
        return built

    async def _base_image(
        self, dockerfile: Dockerfile, source: str, folder: Path, progress: Callable[[str], None]
    ) -> Image:
        if source == "host":
            image = await asyncio.to_thread(
                hostimage.standing_in_for, dockerfile.base, folder / "host", dockerfile.text
            )
            progress(image.identity)
            return image
        base = self.recipe.base_images.get(dockerfile.base) or self.recipe.locate(dockerfile.base)
        return await self.backend.pull(base, progress)


def _new_id() -> str:
    return uuid.uuid4().hex[:12]


def _dockerfile(task: Task) -> Dockerfile:
    return Dockerfile.read(task.path / "Dockerfile")


def lock_file(folder: Path, purpose: str) -> Path:
    """An environment's lock to `build` it, or the one that all who `use` it share."""
    return folder.parent / ".locks" / f"{folder.name}.{purpose}"


def read_built(folder: Path) -> BuildRecord | None:
    return BuildRecord.read_if_whole(folder / "environment.json")


def downloads_in(folder: Path) -> dict[Path, BuildRecord]:
    """The layers of downloads on an environment, by their folders."""
    return {each: built for each in folder.glob("downloads/*/") if (built := read_built(each))}


async def _repair(folder: Path, built: BuildRecord) -> bool:
    """Remove the evidence if a crash has damaged its trees. False if the base commit is lost."""
    if await asyncio.to_thread(git.is_damaged, folder / "graded.git"):
        for name in ("evidence", "baselines", "graded.git"):
            await asyncio.to_thread(remove_tree, folder / name)
    base = folder / "base.git"
    if not base.is_dir() or git.is_damaged(base):
        return False
    return await Repository(base, built.base_commit).has(f"{built.base_commit}^{{tree}}")


def stored(cache: Path) -> list[Path]:
    """The folder of every environment on this machine, whole or not."""
    return sorted((cache / "environments").glob("[!.]*-[0-9]*-*"))
