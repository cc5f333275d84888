"""The `cooperbench` command."""

import atexit
import errno
import gc
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from cooperbench.cli.parser import build_parser
from cooperbench.core.errors import CooperBenchError

USAGE = 2  # as argparse exits
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None and sys.getfilesystemencoding() == "ascii":  # it could not name most files
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):  # no character may end a run by being printed
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # at the usual 700, a third of LiteLLM's import is spent collecting
    if argv is None:
        argv = sys.argv[1:]
        atexit.register(_collect_for_the_last_time)
    args = build_parser(argv).parse_args(argv)

    from cooperbench.api.calling import prepare_process
    from cooperbench.cli.signals import silence_closed_outputs
    from cooperbench.records.spec.options import BadValue, flag
    from cooperbench.report import console

    options = {name: value for name, value in vars(args).items() if not name.startswith("_")}
    try:
        prepare_process()
        status: int = pkgutil.resolve_name(args._handler)(**options)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `cooperbench tasks | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except BadValue as error:
        console.complain(f"Error: argument {flag(error.option)}: {error.args[0]}")
        return USAGE
    except (CooperBenchError, OSError) as error:
        if isinstance(error, OSError) and error.errno == errno.EIO and silence_closed_outputs():
            return INTERRUPTED
        console.complain(f"Error: {error}")
        return 1
    except KeyboardInterrupt:
        console.complain("Interrupted.")
        return INTERRUPTED
    return status


def _collect_for_the_last_time() -> None:
    """Python would collect several times as it ends, which takes seconds once LiteLLM is loaded."""
    gc.collect()
    gc.freeze()
