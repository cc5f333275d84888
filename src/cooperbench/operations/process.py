"""What any operation needs of its process."""

import contextlib
import resource
from pathlib import Path


def prepare_process() -> None:
    """Read `./.env`, and allow the open files that many sandboxes need."""
    import dotenv

    # By its path: left to itself, dotenv looks beside the installed package.
    dotenv.load_dotenv(Path(".env"), encoding="utf-8-sig")
    # Each sandbox takes three descriptors, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536) if most > 0 else 10240, most))
