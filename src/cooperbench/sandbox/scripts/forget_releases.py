"""Replace each installed release of the repository's own packages with the repository's code.

A monorepo's recipe may install one as a dependency. If it is later than the base, it holds the
answers. What is left works as an editable install does.
"""

from __future__ import annotations

import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

MANIFESTS = [f":(glob)**/{name}" for name in ("pyproject.toml", "setup.cfg", "setup.py")]
WHEELS = Path("/opt/cooperbench/wheels")


def output(*argv: str) -> str:
    return subprocess.run(argv, capture_output=True, text=True).stdout


def plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def import_roots() -> dict[str, list[Path]]:
    """The folders that may hold each package that a manifest declares, by the package's name."""
    roots: dict[str, list[Path]] = {}
    for manifest in map(Path, output("git", "ls-files", "-z", *MANIFESTS).split("\0")[:-1]):
        text = manifest.read_text(errors="replace") if manifest.is_file() else ""
        folder = manifest.parent.resolve()
        for name in re.findall(r"""\bname *= *["']?([-.\w]+)""", text):
            roots.setdefault(plain(name), []).extend([folder / "src", folder])
    return roots


def replace(release: importlib.metadata.Distribution, roots: list[Path]) -> bool:
    """Whether the release was replaced. One with compiled parts stays, since no root has them."""
    files = release.files or []
    if release.read_text("direct_url.json") or any(file.suffix == ".so" for file in files):
        return False
    sources = [file for file in files if file.suffix in (".py", ".pyi")]
    for root in roots:
        # A test's fixture may have the name of a package, but it has few of its files.
        if 2 * sum((root / file).is_file() for file in sources) > len(sources):
            for source in (Path(file.locate()) for file in sources):
                source.unlink(missing_ok=True)
                shutil.rmtree(source.with_name("__pycache__"), ignore_errors=True)
            link = release.locate_file(f"{plain(release.metadata['Name'])}.pth")
            Path(str(link)).write_text(f"{root}\n")
            return True
    return False


def forget_downloads(name: str) -> None:
    if shutil.which("uv"):
        output("uv", "cache", "clean", name)
    cache = output(sys.executable, "-m", "pip", "cache", "dir").strip()
    for folder in Path(cache).glob("http*") if cache else []:  # its files have no names
        shutil.rmtree(folder)
    for file in WHEELS.glob("*"):
        if plain(re.split(r"-\d", file.name)[0]) == plain(name):
            file.unlink()


declared = import_roots()
for release in list(importlib.metadata.distributions()):
    name, version = release.metadata["Name"] or "", release.version
    if plain(name) in declared and replace(release, declared[plain(name)]):
        forget_downloads(name)
        print(f"The repository's own code replaces {name} {version}.")
