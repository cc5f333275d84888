"""Output that the commands which read runs share."""

import sys

from cooperbench.report import console
from cooperbench.report.formats import print_table
from cooperbench.report.tables import ReportTable


def print_text(text: str) -> None:
    """Write a file's content to standard output, as UTF-8 whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def show_table(content: ReportTable) -> None:
    print_table(console.out, content)
