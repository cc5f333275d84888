"""The viewer on loopback."""

import contextlib
import mimetypes
import secrets
import threading
import time
import traceback
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cooperbench.core.errors import CooperBenchError, InputError
from cooperbench.report.viewer.files import ViewerFiles

_SCAN_SECONDS = 0.5  # the least time between two looks at the run's folders
_SCAN_SHARE = 0.2  # the most of its time that the server spends on them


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
