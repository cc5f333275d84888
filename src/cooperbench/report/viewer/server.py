"""Deliver the viewer: served on loopback, or exported to a folder. Both give the same files.

Data travels as scripts, because a page opened from a folder may load those and nothing else.
"""

import contextlib
import functools
import json
import mimetypes
import secrets
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from cooperbench.core import redaction
from cooperbench.core.errors import CooperBenchError, InputError
from cooperbench.core.files import write_atomically
from cooperbench.dataset.catalog import Dataset
from cooperbench.records.bundle import BundledRun
from cooperbench.records.locate import with_own_dataset
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.groups import DatasetOptions
from cooperbench.report.viewer.catalog import Catalog, Listing
from cooperbench.report.viewer.detail import Commands, Trust, detail_of
from cooperbench.report.viewer.search import SCOPES

_STATIC = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_TEXT_FILE_SIZE = 4_000_000  # bytes of searchable text in one file of an export
_SCAN_SECONDS = 0.5  # the least time between two looks at the run's folders
_SCAN_SHARE = 0.2  # the most of its time that the server spends on them


class ViewerFiles:
    def __init__(
        self, runs: Sequence[RunDir], trust_needed: Callable[[RunDir, str], Trust | None]
    ) -> None:
        """`trust_needed` tells what `fork` asks for an arm, or None if it would refuse."""
        self.catalog = Catalog(runs)
        self._trust_needed = trust_needed
        self._dataset_of = functools.cache(
            lambda run: with_own_dataset(DatasetOptions(), run).dataset_dir
        )

    def file(self, name: str, query: Mapping[str, str]) -> bytes | None:
        """A file as it is served. Data is null if the query's `known` is its version."""
        if name in _STATIC:
            return _STATIC[name].read_bytes()
        key, known = name.removeprefix("data/").removesuffix(".js"), query.get("known")
        if name != f"data/{key}.js":
            return None
        if key == "index":
            unchanged = known == self.catalog.version
            return _script(None if unchanged else self.catalog.index() | {"live": True})
        if key == "search" and query.get("scope", "") in ("", *SCOPES):
            return _script(self.catalog.search(query.get("phrase", ""), query.get("scope", "")))
        if key not in self.catalog.entries:
            return None
        entry = self.catalog.current(key)
        if known == entry.version:
            return _script(None)
        return _script(self._detail(entry, self._commands_here(entry)))

    def export(self, folder: Path) -> None:
        """Write the files to a folder. The data of an earlier export is removed from it."""
        index_file = folder / "data/index.js"
        exported = index_file.is_file() and index_file.read_bytes().startswith(b"receive(")
        if folder.is_file() or (not exported and folder.exists() and any(folder.iterdir())):
            raise InputError(f"{folder} holds other files. Export to an empty or a new folder.")
        self.catalog.read_all()

        def publish(name: str, data: object) -> None:
            script = _script(redaction.published(data))
            write_atomically(folder / f"data/{name}.js", script, durable=False)

        publish("index", None)  # so that an export cut short can be made again
        for file in folder.glob("data/*.js"):
            if file != index_file:
                file.unlink()
        for name, file in _STATIC.items():
            write_atomically(folder / name, file.read_bytes(), durable=False)
        for entry in self.catalog.entries.values():
            publish(entry.id, self._detail(entry, self._commands_anywhere(entry)))
        text_files: list[tuple[str, str]] = []
        for scope, texts in self._texts():
            name = f"text-{len(text_files)}"
            publish(name, texts)
            text_files.append((name, scope))
        publish("index", self.catalog.index() | {"live": False, "text_files": text_files})

    def _commands_here(self, entry: Listing) -> Commands:
        """For this machine, from any of its folders."""
        run, episode = entry.run, entry.episode
        folder, dataset = episode.path.absolute(), self._dataset_of(run)
        if isinstance(run, BundledRun):
            return Commands(folder, why_none="Unpack the bundle to open its trees.")
        try:
            task = Dataset(dataset).task(episode.repo, episode.task_id)
        except InputError as error:
            return Commands(folder, why_none=f"No command can open this episode here. {error}")
        unchanged = episode.played_checksum in (None, task.checksum)
        return Commands(
            folder,
            flags=() if dataset.is_absolute() else ("--dataset-dir", str(dataset.absolute())),
            fork_name=f"{run.name}-fork-{entry.id[:6]}",
            trust=self._trust_needed(run, episode.folder.arm) if unchanged else None,
        )

    def _commands_anywhere(self, entry: Listing) -> Commands:
        """An export is shared, and this machine's folders and servers are not its business."""
        run, episode = entry.run, entry.episode
        return Commands(
            Path("logs", run.name, episode.path.relative_to(run.path)),
            fork_name=f"{run.name}-fork-{entry.id[:6]}",
            trust=[] if self._trust_needed(run, episode.folder.arm) == [] else None,
        )

    def _detail(self, entry: Listing, commands: Commands) -> dict[str, Any]:
        try:
            detail = detail_of(entry.episode.folder, commands)
        except InputError as error:
            return {"problem": str(error).replace(str(entry.episode.path), str(commands.folder))}
        return detail | {"version": entry.version, "row": self.catalog.row(entry) | detail["row"]}

    def _texts(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Each scope's text by episode, in parts of a size that a page loads quickly."""
        for scope in SCOPES:
            part, size = {}, 0
            for id in self.catalog.entries:
                if text := dict(self.catalog.texts[id].read(scope))[scope]:
                    part[id] = text.decode()
                    size += len(text)
                if size > _TEXT_FILE_SIZE:
                    yield scope, part
                    part, size = {}, 0
            if part:
                yield scope, part


def _script(data: object) -> bytes:
    return f"receive({json.dumps(data, separators=(',', ':'))});\n".encode()


class Server(ThreadingHTTPServer):
    """Serves the viewer's files, and keeps them up to date between requests.

    Its address holds a secret, so no other user or web page on this machine can read the run.
    """

    request_queue_size = 64  # a page asks for all its files at once; a dropped one waits a second

    def __init__(self, files: ViewerFiles, port: int = 0) -> None:
        self.files = files
        self.prefix = f"/{secrets.token_urlsafe(12)}/"
        self._state = threading.Condition()
        self._requests = 0  # under way
        self._watched = False  # a page has asked for something since the last scan
        self._closed = False
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Cannot listen on port {port}: {error}. Try another --port."
            ) from None
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"
        threading.Thread(target=self._follow, daemon=True).start()

    def server_close(self) -> None:
        self._closed = True
        super().server_close()

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        with self._state:
            self._requests += 1
            self._watched = True
        try:
            yield
        finally:
            with self._state:
                self._requests -= 1
                self._state.notify()

    def _give_way(self) -> None:
        """Wait until no request is under way: Python's threads share one processor."""
        with self._state:
            self._state.wait_for(lambda: not self._requests)

    def _follow(self) -> None:
        """Read the episodes' text, and look for changes for as long as a page is open."""
        catalog, next_scan = self.files.catalog, 0.0
        while not self._closed:
            self._give_way()
            try:
                if (self._watched or catalog.unlisted) and time.monotonic() >= next_scan:
                    self._watched, began = False, time.thread_time()
                    for _ in catalog.scanning():
                        self._give_way()
                    pause = (time.thread_time() - began) / _SCAN_SHARE
                    next_scan = time.monotonic() + max(_SCAN_SECONDS, pause)
                if not catalog.read_next():
                    time.sleep(_SCAN_SECONDS / 5)
            except (CooperBenchError, OSError) as error:
                catalog.report_problem(str(error))
                time.sleep(_SCAN_SECONDS)
            except Exception as error:  # one odd episode must not stop the page from following
                traceback.print_exc()
                catalog.report_problem(repr(error))
                time.sleep(_SCAN_SECONDS)


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        url, prefix = urlsplit(self.path), self.server.prefix
        name, content = url.path.removeprefix(prefix) or "index.html", None
        try:
            if url.path.startswith(prefix):
                with self.server.answering():
                    content = self.server.files.file(name, dict(parse_qsl(url.query)))
        except (CooperBenchError, OSError) as error:
            return self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, explain=str(error))
        if content is None:
            return self.send_error(
                HTTPStatus.NOT_FOUND, explain="Open the address that was printed"
            )
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{mimetypes.guess_type(name)[0]}; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        with contextlib.suppress(ConnectionError):  # the tab was closed
            self.end_headers()
            self.wfile.write(content)
        return None

    def log_message(self, format: str, *args: object) -> None:
        """A live page asks every few seconds, which would bury the address."""
