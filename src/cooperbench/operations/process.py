"""What any operation needs of its process."""

import contextlib
import io
import resource
from pathlib import Path

from cooperbench.core.files import read_text


def prepare_process() -> None:
    """Read `./.env`, and allow the open files that many sandboxes need."""
    import dotenv

    if (file := Path(".env")).is_file() or file.is_fifo():  # a folder may be a virtual environment
        dotenv.load_dotenv(stream=io.StringIO(read_text(file)))
    # Each sandbox takes three descriptors, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536) if most > 0 else 10240, most))
