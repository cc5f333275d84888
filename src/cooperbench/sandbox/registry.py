"""Pull an image from a registry and unpack it, with no daemon. ORAS speaks the protocol."""

import asyncio
import contextlib
import functools
import hashlib
import json
import os
import platform
import posixpath
import shutil
import tarfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import oras.auth
import oras.container
import oras.provider
import zstandard
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader
from zstandard import ZstdError

from cooperbench.core.errors import Fault, InputError
from cooperbench.core.files import digest, locked, remove_tree
from cooperbench.sandbox.hostimage import SYSTEM_PATH
from cooperbench.sandbox.imagename import (
    BUSY_PAUSES,
    DOCKER_HUB,
    ImageName,
    processor_name,
    wrong_processor,
)
from cooperbench.sandbox.protocol import Image, NoSuchImage

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_SILENCE_SECONDS = 60
_BUSY = (408, 429, 500, 502, 503, 504)
_LONGEST_WAIT_SECONDS = 6 * 3600  # the span over which Docker Hub counts pulls
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MOST_LINKS = 40


class _Busy(Exception):
    """A server cannot answer now. It holds the status, and the seconds that it asked us to wait."""


async def pull(reference: str, store: Path, progress: Callable[[str], None]) -> Image:
    """The image from `store`, where it is put the first time that it is asked for."""
    name = ImageName.parse(reference)
    folder = store / digest(str(name))
    async with locked(store / ".locks" / folder.name):
        if not Image.read_if_whole(folder / "image.json"):
            with _RemoteImage.opened(name, progress) as source:
                await asyncio.to_thread(_download, source, folder, progress)
    return Image.read(folder / "image.json")


async def describe(
    name: ImageName, processor: str, progress: Callable[[str], None] | None = None
) -> tuple[Image, dict[str, int]]:
    """An image's digest and variables, and the compressed size of each layer, by its digest.

    A busy registry is waited for only if there is a `progress` to say so.
    """
    with _RemoteImage.opened(name, progress) as source:
        image, listed = await asyncio.to_thread(source.read, processor)
        return image, {layer["digest"]: layer["size"] for layer in listed}


def _download(source: "_RemoteImage", folder: Path, progress: Callable[[str], None]) -> None:
    image, listed = source.read(processor_name(platform.machine()))
    # Whole layers stay until all are unpacked, so that the next try need not fetch them.
    (downloads := folder / "downloads").mkdir(parents=True, exist_ok=True)
    archives = [downloads / digest(layer["digest"]) for layer in listed]
    for number, (layer, archive) in enumerate(zip(listed, archives, strict=True), 1):
        if not archive.exists():
            place = f"layer {number} of {len(listed)}, {layer['size'] / 1e6:.0f} MB"
            progress(f"pulling {source.name}: {place}")
            with (downloads / "partial").open("wb") as file:
                file.writelines(source.content("blobs", layer["digest"]))
                file.flush()
                os.fsync(file)
            (downloads / "partial").rename(archive)
    remove_tree(folder / "root")
    (folder / "root").mkdir()
    for layer, archive in zip(listed, archives, strict=True):
        unpack_layer(archive, folder / "root", zstd=layer["mediaType"].endswith("zstd"))
    remove_tree(downloads)
    image.model_copy(update={"layers": [str(folder)]}).write(folder / "image.json")


class _RemoteImage:
    """One image, where its registry keeps it."""

    def __init__(self, name: ImageName, progress: Callable[[str], None] | None) -> None:
        self.name = name
        self._progress = progress
        self._abandoned = threading.Event()
        self._client = oras.provider.Registry(insecure=name.plain_http)
        # ORAS sets no time limit of its own, and takes a busy token server for a refusal.
        send = self._client.session.send
        self._client.session.send = functools.partial(self._send, send)
        hub = name.registry == DOCKER_HUB
        login = "https://index.docker.io/v1/" if hub else name.registry  # as `docker login` has it
        self._client.auth.load_configs(oras.container.Container("image", registry=login))
        host = "registry-1.docker.io" if hub else name.registry
        self._url = f"{self._client.prefix}://{host}/v2/{name.repository}"

    @classmethod
    @contextlib.contextmanager
    def opened(
        cls, name: ImageName, progress: Callable[[str], None] | None
    ) -> Iterator["_RemoteImage"]:
        """The image, for use in a thread, whose waits and downloads end with the context."""
        source = cls(name, progress)
        try:
            yield source
        except (OSError, KeyError, json.JSONDecodeError, tarfile.TarError, ZstdError) as error:
            raise Fault(f"Cannot pull {name}: {error}") from error
        finally:
            source._abandoned.set()

    def _send(self, send: Callable[..., Any], request: Any, **options: Any) -> Any:
        response = send(request, **options | {"timeout": _SILENCE_SECONDS})
        if response.status_code in _BUSY:
            response.close()
            asked = 0.0
            with contextlib.suppress(InvalidHeader):
                asked = Retry().get_retry_after(response) or 0
            raise _Busy(f"{response.status_code} {response.reason}", asked)
        return response

    def _get(self, url: str) -> Any:
        """The registry's answer, once neither it nor its token server is busy."""
        # Without ORAS's own retries, which take two minutes over a refusal.
        request = oras.provider.Registry.do_request.__wrapped__
        pauses = iter(BUSY_PAUSES)
        while True:
            self._client.auth.token = None  # it lasts five minutes, and ORAS never renews it
            try:
                headers = {"Accept": ", ".join(_MANIFESTS)}
                return request(self._client, url, headers=headers, stream=True)
            except (ValueError, oras.auth.AuthenticationException) as error:
                raise InputError(f"{self.name.registry} wants a login: {error}") from error
            except _Busy as busy:
                status, asked = busy.args
            said = f"{self.name.registry} answers {status}"
            if not self._progress or (pause := next(pauses, None)) is None:
                advice = "Try later, after `docker login`, or with --registry-mirror."
                raise Fault(f"Cannot pull {self.name}: {said}. {advice}")
            pause = min(max(pause, asked), _LONGEST_WAIT_SECONDS)
            self._progress(f"pulling {self.name}: {said}, so waiting {pause:,.0f} s")
            if self._abandoned.wait(pause):
                raise Fault("The download was abandoned.")

    def read(self, machine: str) -> tuple[Image, list[Any]]:
        """The image for a processor, and its manifest's layers."""
        identity, manifest = self._document("manifests", self.name.version)
        if "manifests" in manifest:
            offered = {
                entry["platform"]["architecture"]: entry["digest"]
                for entry in reversed(manifest["manifests"])
                if entry.get("platform", {}).get("os") == "linux"
            }
            if machine not in offered:
                raise wrong_processor(str(self.name), " and ".join(sorted(offered)), machine)
            _, manifest = self._document("manifests", offered[machine])
        _, config = self._document("blobs", manifest["config"]["digest"])
        if config["architecture"] != machine:
            raise wrong_processor(str(self.name), config["architecture"], machine)
        env = dict(each.split("=", 1) for each in (config.get("config") or {}).get("Env") or [])
        identity = f"{self.name.repository}@{identity}"
        image = Image(identity=identity, layers=[], env={"PATH": SYSTEM_PATH, **env})
        return image, manifest["layers"]

    def _document(self, kind: str, version: str) -> tuple[str, Any]:
        content = b"".join(self.content(kind, version))
        return f"sha256:{hashlib.sha256(content).hexdigest()}", json.loads(content)

    def content(self, kind: str, version: str) -> Iterator[bytes]:
        """A manifest or a blob, checked against its digest if it is named by one."""
        with self._get(f"{self._url}/{kind}/{version}") as response:
            # Docker Hub answers 401 for a repository that does not exist.
            if response.status_code in (401, 404) and version == self.name.version:
                raise NoSuchImage(f"There is no image {self.name}, or it needs `docker login`.")
            response.raise_for_status()
            checksum = hashlib.sha256()
            for chunk in response.iter_content(1 << 20):
                if self._abandoned.is_set():
                    raise Fault("The download was abandoned.")
                checksum.update(chunk)
                yield chunk
        if version.startswith("sha256:") and version != f"sha256:{checksum.hexdigest()}":
            raise Fault(f"{self.name} arrived damaged: {version} does not match its content.")


def unpack_layer(layer: Path, root: Path, *, zstd: bool = False) -> None:
    """Lay a tar archive over `root`. Owners, devices and set-user-id bits are not kept.

    Every path is resolved as if `root` were `/`, so no link can lead a write out of it.
    """
    written: set[Path] = set()  # a whiteout hides what lower layers have, never these
    unpacker = zstandard.ZstdDecompressor()
    with (
        layer.open("rb") as file,
        unpacker.stream_reader(file, read_across_frames=True) if zstd else file as stream,
        tarfile.open(fileobj=stream, mode="r|*") as archive,
    ):
        for entry in archive:
            folder, name = posixpath.split(posixpath.normpath(f"/{entry.name}"))
            if not name:
                continue
            parent = _resolve(root, folder)
            if name.startswith(_WHITEOUT):
                hidden = name.removeprefix(_WHITEOUT)
                if name == _OPAQUE:
                    for child in list(parent.iterdir()) if parent.is_dir() else []:
                        _hide(child, written)
                elif hidden not in ("", ".", ".."):
                    _hide(parent / hidden, written)
                continue
            parent.mkdir(parents=True, exist_ok=True)
            path = parent / name
            _extract(archive, entry, path, root)
            while path != root and path not in written:
                written.add(path)
                path = path.parent


def _extract(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path, root: Path) -> None:
    if not (entry.isdir() and _is_folder(path)):
        _remove(path)
    if entry.isdir():
        path.mkdir(exist_ok=True)
        path.chmod(entry.mode & 0o1777 | 0o700)
    elif entry.issym():
        path.symlink_to(entry.linkname)
    elif entry.islnk():
        folder, name = posixpath.split(posixpath.normpath(f"/{entry.linkname}"))
        os.link(_resolve(root, folder) / name, path, follow_symlinks=False)
    elif entry.isfile() and (content := archive.extractfile(entry)):
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(entry.mode & 0o777 | 0o400)
        os.utime(path, (entry.mtime, entry.mtime))  # bytecode and build caches depend on it


def _resolve(root: Path, folder: str) -> Path:
    pending, path, links = folder.split("/"), root, 0
    while pending:
        part = pending.pop(0)
        if part == "..":
            path = path if path == root else path.parent
        elif part not in ("", ".") and (path / part).is_symlink():
            if (links := links + 1) > _MOST_LINKS:
                raise InputError(f"The image has a loop of links at {folder}.")
            target = os.readlink(path / part)
            pending[:0] = target.split("/")
            path = root if target.startswith("/") else path
        else:
            path /= part
    return path


def _hide(path: Path, written: set[Path]) -> None:
    if path not in written:
        _remove(path)
    elif _is_folder(path):
        for child in list(path.iterdir()):
            _hide(child, written)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    if _is_folder(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)
