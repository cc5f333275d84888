"""Choose the new files that fit in a patch, and name what is left out of it."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

_BULK_FILES = 100  # a new folder with more is kept or left out as one
_HEADER_BYTES = 150  # what a file takes in a patch, besides its content and its name
_NAMED_IN_A_FOLDER = 10
_NAMED = 200


def folders_of(path: str) -> list[str]:
    """`a/b/c` gives `a/` and `a/b/`."""
    return [path[: end + 1] for end, letter in enumerate(path[:-1]) if letter == "/"]


def too_large(sizes: Mapping[str, int], tracked: Iterable[str], limit: int) -> set[str]:
    """The files to leave out, so that the rest take at most `limit` bytes.

    What an agent wrote is small beside what it installed or built, though single files of it need
    not be. So files are weighed with their like: the rest of a bulk folder such as `node_modules/`,
    or else their neighbours of the same suffix. The lightest go in first.
    """
    weights = {path: size + _HEADER_BYTES + 3 * len(path) for path, size in sizes.items()}
    if sum(weights.values()) <= limit:
        return set()
    bulk = _bulk_folders(sizes) - {folder for path in tracked for folder in folders_of(path)}
    groups = defaultdict(list)
    for path in sorted(weights, key=lambda path: (weights[path], path)):
        by_suffix = f"{posixpath.dirname(path)}/*{posixpath.splitext(path)[1]}"
        group = next((folder for folder in folders_of(path) if folder in bulk), by_suffix)
        groups[group].append(path)
    totals = {group: sum(weights[path] for path in paths) for group, paths in groups.items()}

    left_out, room = set(), limit
    for group in sorted(groups, key=totals.__getitem__):
        if group in bulk and totals[group] > room:
            left_out.update(groups[group])
            continue
        for path in groups[group]:
            if weights[path] > room:
                left_out.add(path)
            else:
                room -= weights[path]
    return left_out


def _bulk_folders(paths: Iterable[str]) -> set[str]:
    """Folders of many files, but not those that only hold such a folder and a few files more."""
    counts = Counter(folder for path in paths for folder in folders_of(path))
    bulk = {folder for folder, count in counts.items() if count > _BULK_FILES}
    holders = {
        parent
        for folder in bulk
        for parent in folders_of(folder)
        if 2 * counts[folder] > counts[parent]
    }
    return bulk - holders


def summarize(reasons: Mapping[str, str], kept: Collection[str]) -> dict[str, str]:
    """A reason for each path. A folder with no `kept` file in it stands for many of its own."""
    in_patch = {folder for path in kept for folder in folders_of(path)}
    groups = defaultdict(list)
    for path, reason in sorted(reasons.items()):
        folder = next((each for each in folders_of(path) if each not in in_patch), path)
        groups[folder, reason].append(path)

    named = {}
    for (folder, reason), paths in groups.items():
        if len(paths) > _NAMED_IN_A_FOLDER and folder not in named:
            named[folder] = f"{reason} ({len(paths):,} files)"
        else:
            named |= dict.fromkeys(paths, reason)
    if len(named) <= _NAMED:
        return named
    # Thousands of loose files, such as objects beside their sources: the rarer suffixes are named.
    by_suffix = defaultdict(list)
    for path, reason in named.items():
        by_suffix[posixpath.splitext(path)[1], reason].append(path)
    for (suffix, reason), paths in by_suffix.items():
        if len(paths) > _NAMED_IN_A_FOLDER:
            for path in paths:
                del named[path]
            named[paths[0]] = f"{reason}, with {len(paths) - 1:,} more like it (*{suffix})"
    return named
