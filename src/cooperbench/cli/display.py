"""What commands show and wait with."""

from cooperbench.cli.signals import drive
from cooperbench.report.console import complain, err, out, say, show, show_summary, watching

__all__ = ["complain", "drive", "err", "out", "say", "show", "show_summary", "watching"]
