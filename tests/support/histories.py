"""Git repositories with a known history, for the commands that make tasks."""

import os
import subprocess
from datetime import UTC, datetime, timedelta

URL = "file:///histories/text"  # where the fixture `make` puts the repository
# No package is installed, so these tasks build without a registry.
OFFLINE = (
    *("--env", "host", "--retries", "0", "--install", "true"),
    *("--test", 'python -m unittest -v "$@"'),
)
TEXT = '''"""Text."""


def clean(text):
    text = text.strip()
    return text


def width(text):
    return len(text)
'''


def suite(**checks):
    """A test file, with a class for each named assertion."""
    return "import unittest\n\nimport text\n" + "".join(
        f"\n\nclass Test{name.title()}(unittest.TestCase):\n"
        f"    def test_{name}(self):\n        assert {check}\n"
        for name, check in checks.items()
    )


class Repo:
    """Commits are a day apart, from the start of 2024."""

    def __init__(self, path, files=None):
        self.path = path
        self.day = datetime(2024, 1, 1, tzinfo=UTC)
        path.mkdir(parents=True)
        self.git("init", "-b", "main")
        start = {
            "pyproject.toml": '[project]\nname = "text"\nlicense = "MIT"\n',
            "LICENSE": "Anyone may use this.\n",
            "CHANGES.md": "# Changes\n",
            "text.py": TEXT,
        }
        self.root = self.commit("Start", start if files is None else files)

    def git(self, *args):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            who = {"NAME": "test", "EMAIL": "test@localhost", "DATE": self.day.isoformat()}
            env |= {f"GIT_{role}_{field}": value for field, value in who.items()}
        command = ["git", "-c", "maintenance.auto=false", *args]
        done = subprocess.run(command, cwd=self.path, env=env, capture_output=True)
        assert not done.returncode, done.stderr
        return done.stdout.decode().strip()

    def commit(self, message, files):
        """A file's value is its text, or an (old, new) replacement. An empty `old` appends."""
        for name, change in files.items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(change, tuple):
                (old, new), text = change, file.read_text()
                assert old in text
                change = text.replace(old, new, 1) if old else text + new
            file.write_bytes(change if isinstance(change, bytes) else change.encode())
        self.git("add", "-A")
        return self._made("commit", "-m", message)

    def pull_request(self, number, title, *commits):
        """Merge these (message, files) as GitHub does."""
        self.git("checkout", "-b", f"pr{number}")
        for commit in commits:
            self.commit(*commit)
        self.git("checkout", "main")
        message = f"Merge pull request #{number} from acme/pr{number}\n\n{title}"
        return self._made("merge", "--no-ff", "-m", message, f"pr{number}")

    def _made(self, *args):
        self.day += timedelta(days=1)
        self.git(*args)
        return self.git("rev-parse", "HEAD")


def step(code):
    """One more line at the end of `clean`. Any two of these conflict."""
    return "    return text\n", f"    text = {code}\n    return text\n"


def function(name, body):
    return "", f"\n\ndef {name}(text):\n    return {body}\n"
