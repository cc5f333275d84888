"""The viewer's files for one run. The server and the static export deliver the same ones.

Data travels as scripts, because a page opened from a folder may load those and nothing else.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cooperbench.analysis.diagnosis.explain import diagnose
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.facts import facts_of
from cooperbench.analysis.traits import Traits
from cooperbench.errors import InputError
from cooperbench.files import digest, write_atomically
from cooperbench.records.config import RunConfig
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.verdicts import FeatureResult
from cooperbench.report.spreadsheets import episode_row
from cooperbench.report.viewer.timeline import cut, timeline

Json = dict[str, Any]
_STATIC = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_LONGEST_FILE = 200_000  # characters of one file's diff


class Site:
    def __init__(self, run: RunDir, *, live: bool) -> None:
        self._run = run
        self._live = live
        self._traits = Traits(None)
        self._episodes: dict[str, EpisodeDir] = {}
        self._known: dict[tuple[str, str], tuple[str, Any]] = {}

    def file(self, name: str) -> bytes | None:
        if name in _STATIC:
            return _STATIC[name].read_bytes()
        key = name.removeprefix("data/").removesuffix(".js")
        if name != f"data/{key}.js":
            return None
        data: object
        if key == "index":
            data = self._index()
        elif key == "gaps":  # apart, so that the first page does not wait for the detectors
            data = {id: self._cached("gap", id, _gap) for id in self._scan()}
        elif episode := self._episodes.get(key) or self._scan().get(key):
            try:
                data = self._detail(episode)
            except InputError as error:
                data = {"problem": str(error)}
        else:
            return None
        return f"receive({json.dumps(key)}, {json.dumps(data)});\n".encode()

    def export(self, folder: Path) -> None:
        taken = folder.exists() and any(folder.iterdir())
        if taken and not (folder / "data/gaps.js").exists():
            raise InputError(f"{folder} holds other files. Export to an empty or a new folder.")
        for name in self._names():
            write_atomically(folder / name, self.file(name) or b"", durable=False)

    def _names(self) -> Iterator[str]:
        yield from ("data/gaps.js", "data/index.js", *_STATIC)
        yield from (f"data/{id}.js" for id in self._episodes)

    def _scan(self) -> dict[str, EpisodeDir]:
        self._episodes = {
            digest(each.setting, each.label, str(each.repeat))[:12]: each
            for each in self._run.episodes()
        }
        return self._episodes

    def _cached(self, what: str, id: str, make: Callable[[EpisodeDir], Any]) -> Any:
        """A live page asks again every few seconds, and few episodes have changed."""
        if not (episode := self._episodes.get(id)):
            return None
        stamp = _stamp(episode)
        if self._known.get((what, id), ("",))[0] != stamp:
            self._known[what, id] = stamp, make(episode)
        return self._known[what, id][1]

    def _row(self, episode: EpisodeDir, config: RunConfig) -> Json:
        row = episode_row(facts_of(episode, self._run.name, config, self._traits))
        del row["path"]  # an export is shared, and the machine's folders are not its business
        if not episode.result_file.exists():
            row |= {"standing": "unfinished", "why": None}
        return row | {"stamp": _stamp(episode)}

    def _index(self) -> Json:
        config = self._run.config() or RunConfig()
        rows = {id: self._cached("row", id, lambda e: self._row(e, config)) for id in self._scan()}
        episodes = [{"id": id, **row} for id, row in rows.items() if row]
        return {"run": self._run.name, "live": self._live, "episodes": episodes}

    def _detail(self, episode: EpisodeDir) -> Json:
        events, result = episode.events(), episode.result()
        case = EpisodeRecord(episode)
        steps = {seat: case.steps(seat) for seat in episode.seats}
        verdict, diagnosis = case.verdict, diagnose(case)
        seats, dropped = [], verdict.dropped if verdict else {}
        for seat in episode.seats:
            own = result.seats.get(seat) if result else None
            files = case.patches[seat].files
            seats.append(
                {
                    "id": seat,
                    "features": episode.features_of(seat),
                    "result": own.model_dump() if own else None,
                    "files": [[path, cut(text, _LONGEST_FILE)] for path, text in files.items()],
                    "unparsed": "" if files else cut(case.patches[seat].text),
                }
            )
        suites = [("alone", verdict.own), ("together", verdict.merged)] if verdict else []
        return {
            "row": self._row(episode, self._run.config() or RunConfig()),
            "seats": seats,
            "messages": [asdict(each) | {"text": cut(each.text)} for each in case.messages],
            "timeline": timeline(steps, case.messages, events),
            "conflicts": verdict.merge.conflicts if verdict and verdict.merge else [],
            "collisions": [
                {
                    "path": each.path,
                    "line": min(change.start for change in each.sides.values()),
                    "sides": [[seat, cut(change.text)] for seat, change in each.sides.items()],
                }
                for each in case.collisions[:200]
            ],
            "dropped": {seat: list(map(dict, files)) for seat, files in dropped.items()},
            "suites": [
                _suite(where, feature, each)
                for where, results in suites
                for feature, each in zip(episode.features, results, strict=False)
            ],
            "diagnosis": diagnosis.model_dump() if diagnosis else None,
        }


def _suite(where: str, feature: int, result: FeatureResult) -> Json:
    output = cut(result.test_output or "")
    return result.model_dump() | {"where": where, "feature_id": feature, "test_output": output}


def _gap(episode: EpisodeDir) -> Json | None:
    verdict = episode.evaluation()
    if len(episode.seats) < 2 or not verdict or verdict.outcome != "fail":
        return None
    try:
        found = diagnose(EpisodeRecord(episode))
    except InputError:  # the episode's own page names the damaged file
        return None
    return {"gap": found.gap, "source": found.source} if found else None


def _stamp(episode: EpisodeDir) -> str:
    """Changes when a file is added to the episode, replaced in it, or an event is logged."""
    marks = []
    for path in (episode.path, episode.events_file):
        try:
            status = path.stat()
            marks.append(f"{status.st_mtime_ns}:{status.st_size}")
        except FileNotFoundError:
            marks.append("")
    return digest(*marks)[:12]
