import sys
from pathlib import Path

from tests.support import need
from tests.support.raycluster import confined


def test_the_main_paths_pass_in_firefox_served_and_exported(tmp_path):
    need("firefox-esr")
    command = [sys.executable, "-m", "tests.report.viewer.in_firefox", tmp_path]
    done = confined(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
