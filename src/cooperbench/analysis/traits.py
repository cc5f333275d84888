"""What the dataset says about a pair. Without the dataset, nothing is known."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cooperbench.dataset import patchfile
from cooperbench.dataset.conflicts import reported_conflicts

_LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "Python": ".py .pyi",
        "Go": ".go",
        "Rust": ".rs",
        "TypeScript": ".ts .tsx",
        "JavaScript": ".js .jsx .mjs .cjs",
        "Java": ".java",
        "C": ".c .h",
        "C++": ".cc .cpp .hpp",
        "Ruby": ".rb",
    }.items()
    for suffix in suffixes.split()
}


class Traits:
    def __init__(self, dataset: Path | None) -> None:
        self._dataset = dataset
        self._languages: dict[tuple[str, int], str | None] = {}
        self._conflicts = reported_conflicts(dataset) if dataset else {}

    def language(self, repo: str, task_id: int) -> str | None:
        """The language of most of the files that the task's gold patches change."""
        if self._dataset and (repo, task_id) not in self._languages:
            patches = (self._dataset / repo / f"task{task_id}").glob("feature*/feature.patch")
            paths = [path for file in patches for path in patchfile.paths(file.read_bytes())]
            suffixes = sorted(os.path.splitext(path)[1] for path in paths)
            found = Counter(filter(None, map(_LANGUAGES.get, suffixes)))
            self._languages[repo, task_id] = found.most_common(1)[0][0] if found else None
        return self._languages.get((repo, task_id))

    def gold_conflict(self, repo: str, task_id: int, features: Sequence[int]) -> bool | None:
        """Whether any two of the features' gold patches conflict."""
        found = {
            self._conflicts.get((repo, task_id, one, other))
            for one, other in itertools.combinations(sorted(features), 2)
        }
        if True in found:
            return True
        return None if None in found else False
