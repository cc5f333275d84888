"""The episodes of the runs that are being viewed: a row for each, kept up to date with the disk."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cooperbench.analysis.arms import arms_of
from cooperbench.analysis.metrics import METRICS
from cooperbench.analysis.table import names_of, row_of
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.records.config import RunConfig
from cooperbench.records.episodes import Episode, read_episode
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.report.viewer.detail import progress_of, texts_and_labels
from cooperbench.report.viewer.search import EpisodeText, reader_version, text_folder
from cooperbench.report.viewer.timeline import LONGEST_REASON, Json

_Searched = tuple[EpisodeText, tuple[str, str] | None]  # a text, and what a search found in it
_FIRST_ROWS = 200  # a large run's list opens with these, and the others follow
# An export of the viewer is shared, and this machine's folders are not its business.
_UNLISTED = ("path", "played_checksum", "graded_checksum")


@dataclass(frozen=True)
class Listing:
    id: str
    run: RunDir
    episode: Episode
    version: str  # changes when any of its files does
    row: Json  # of the episode table. An unfinished episode has its figures so far


class Catalog:
    """One thread scans and reads. Others may ask, since `entries` is replaced, never changed."""

    def __init__(self, runs: Sequence[RunDir]) -> None:
        self._runs = dict(zip(names_of(runs), runs, strict=True))
        self._folders = {name: text_folder(run) for name, run in self._runs.items()}
        self._configs: dict[str, RunConfig] = {}
        self._reader = reader_version()
        self._unread: deque[str] = deque()  # the episodes whose text is missing or old
        self._arms: dict[Path, str] = {}  # by an episode's folder, in the order of the arms
        self._problem: str | None = None
        self._versions = itertools.count()
        self.version = ""
        self.entries: dict[str, Listing] = {}
        self.texts: dict[str, EpisodeText] = {}
        self.unlisted = 0  # episodes that have no row yet
        self._last_search: tuple[tuple[str, str], dict[str, _Searched]] = ("", ""), {}
        for _ in self.scanning(limit=_FIRST_ROWS):
            pass

    def scanning(self, limit: int | None = None) -> Iterator[None]:
        """Bring the rows up to date with the disk. It yields after each episode."""
        found, known = [], dict(self.entries)
        for name, run in self._runs.items():
            config = run.config() or RunConfig()
            if config != self._configs.get(name):
                known = {id: entry for id, entry in known.items() if entry.episode.run != name}
            self._configs[name] = config
            found += [(name, episode) for episode in run.episodes()]
        entries, changed = {}, []
        for name, episode in found[:limit]:
            id, version = self._id(name, episode), self._version(episode)
            entry = known.get(id)
            if not entry or entry.version != version:
                entry = self._entry(id, name, episode, version)
                changed.append(id)
            entries[id] = entry
            yield
        if changed or len(entries) != len(self.entries) or self._problem:
            arms = arms_of([entry.episode for entry in entries.values()])
            self._arms = {each.path: name for name, arm in arms.items() for each in arm}
            self.entries, self.unlisted, self._problem = entries, len(found) - len(entries), None
            self._unread.extend(changed)
            self._changed()

    def read_all(self) -> None:
        for _ in self.scanning():
            pass
        while self.read_next():
            pass

    def read_next(self) -> bool:
        """Read one more episode's text and diagnosis. False if none is left."""
        if not self._unread:
            return False
        entry = self.entries.get(self._unread.popleft())
        if entry and not self._current_text(entry):
            file = self._folders[entry.episode.run] / entry.id
            text = EpisodeText.saved(file, entry.version)
            if text is None:
                try:
                    texts, labels = texts_and_labels(entry.episode.folder)
                except InputError:  # the episode's own page names the damaged file
                    texts, labels = {}, {}
                text = EpisodeText.save(file, entry.version, texts, labels)
            self.texts[entry.id] = text
            self._changed()
        return True

    def report_problem(self, problem: str) -> None:
        """Have the page say why it may be out of date."""
        self._problem = problem
        self._changed()

    def current(self, id: str) -> Listing:
        """An episode as it is on the disk now, whenever the last scan was."""
        entry = self.entries[id]
        version = self._version(entry.episode.folder)
        if version == entry.version:
            return entry
        return self._entry(id, entry.episode.run, entry.episode.folder, version)

    def index(self) -> Json:
        """What the list shows. The rows are lists of values, which load faster than objects."""
        version, unlisted, entries = self.version, self.unlisted, self.entries
        rows = [self.row(entry) for entry in entries.values()]
        runs = list(dict.fromkeys(run.name for run in self._runs.values()))
        return {
            "version": version,
            "title": ", ".join(runs) if len(runs) <= 3 else f"{len(runs)} runs",
            "runs": len(self._runs),
            "arms": list(dict.fromkeys(self._arms.values())),
            "unlisted": unlisted,
            "unread": len(entries.keys() - set(self.texts)),
            "problem": self._problem,
            "metrics": [
                [m.column, m.label, m.unit]
                for m in METRICS.values()
                if m.column != "passed" and any(row[m.column] is not None for row in rows)
            ],
            "columns": list(rows[0]) if rows else [],
            "rows": [list(row.values()) for row in rows],
        }

    def row(self, entry: Listing) -> Json:
        text, arm = self._current_text(entry), self._arms.get(entry.episode.path, entry.episode.arm)
        return entry.row | {"arm": arm} | (text.labels if text else {})

    def search(self, phrase: str, scope: str) -> Json:
        """An excerpt for each episode that holds the phrase, and how many are still to be read."""
        # A page that follows a run repeats its search, and few episodes have changed.
        asked, earlier = self._last_search
        searched = dict(earlier) if asked == (phrase, scope) else {}
        hits, unread = {}, self.unlisted
        for id in self.entries:
            text = self.texts.get(id)
            if text and (id not in searched or searched[id][0] is not text):
                try:
                    searched[id] = text, text.find(phrase, scope)
                except FileNotFoundError:  # the cache was cleared
                    self.texts.pop(id, None)
                    self._unread.append(id)
                    text = None
            if text is None:
                unread += 1
            elif found := searched[id][1]:
                hits[id] = found
        self._last_search = (phrase, scope), searched
        return {"hits": hits, "unread": unread}

    def _changed(self) -> None:
        self.version = str(next(self._versions))

    def _current_text(self, entry: Listing) -> EpisodeText | None:
        text = self.texts.get(entry.id)
        return text if text and text.version == entry.version else None

    def _entry(self, id: str, run: str, folder: EpisodeDir, version: str) -> Listing:
        episode = read_episode(folder, run, self._configs[run])
        row = {"id": id, "is_team": episode.is_team} | {
            name: value[:LONGEST_REASON] if isinstance(value, str) else value
            for name, value in row_of(episode).items()
            if name not in _UNLISTED
        }
        progress = {} if folder.result_file.exists() else progress_of(folder)
        return Listing(id, self._runs[run], episode, version, row | progress)

    def _id(self, run: str, episode: EpisodeDir) -> str:
        """It stands in addresses, so it is the same whenever the same runs are viewed."""
        place = [episode.arm, episode.label, str(episode.repeat)]
        if len(self._runs) > 1:
            place.append(run)
        return digest(*place)[:12]

    def _version(self, episode: EpisodeDir) -> str:
        marks = []
        stages = episode.path.glob("stages/*") if episode.shape.staged else ()
        for folder in (episode.path, *stages):
            with contextlib.suppress(FileNotFoundError), os.scandir(folder) as files:
                for file in files:
                    with contextlib.suppress(FileNotFoundError):  # a draft that has been renamed
                        status = file.stat()
                        marks.append(f"{file.name} {status.st_size} {status.st_ctime_ns}")
        return digest(self._reader, "\n".join(sorted(marks)))[:12]
