"""The viewer's files for some runs. The server and the static export deliver the same ones.

Data travels as scripts, because a page opened from a folder may load those and nothing else.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cooperbench.core.errors import InputError
from cooperbench.core.files import write_atomically
from cooperbench.records.rundir import RunDir
from cooperbench.report.viewer.catalog import Catalog, Listing
from cooperbench.report.viewer.detail import detail_of
from cooperbench.report.viewer.search import SCOPES

_STATIC = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_TEXT_FILE_SIZE = 4_000_000  # bytes of searchable text in one file of an export


class ViewerFiles:
    def __init__(self, runs: Sequence[RunDir]) -> None:
        self.catalog = Catalog(runs)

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
        return _script(self._detail(entry, entry.episode.path.absolute()))

    def export(self, folder: Path) -> None:
        """Write the files to a folder. The data of an earlier export is removed from it."""
        index_file = folder / "data/index.js"
        exported = index_file.is_file() and index_file.read_bytes().startswith(b"receive(")
        if folder.is_file() or (not exported and folder.exists() and any(folder.iterdir())):
            raise InputError(f"{folder} holds other files. Export to an empty or a new folder.")
        self.catalog.read_all()

        def write(name: str, content: bytes) -> None:
            write_atomically(folder / name, content, durable=False)

        write("data/index.js", _script(None))  # so that an export cut short can be made again
        for file in folder.glob("data/*.js"):
            if file != index_file:
                file.unlink()
        for name, file in _STATIC.items():
            write(name, file.read_bytes())
        for entry in self.catalog.entries.values():
            # An export is shared, and this machine's folders are not its business.
            shown = Path("logs", entry.run.name, entry.episode.path.relative_to(entry.run.path))
            write(f"data/{entry.id}.js", _script(self._detail(entry, shown)))
        text_files: list[tuple[str, str]] = []
        for scope, texts in self._texts():
            name = f"text-{len(text_files)}"
            write(f"data/{name}.js", _script(texts))
            text_files.append((name, scope))
        index = self.catalog.index() | {"live": False, "text_files": text_files}
        write("data/index.js", _script(index))

    def _detail(self, entry: Listing, shown: Path) -> dict[str, Any]:
        """`shown` is how the page names the episode's folder."""
        try:
            detail = detail_of(entry.episode.folder, shown)
        except InputError as error:
            return {"problem": str(error).replace(str(entry.episode.path), str(shown))}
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
