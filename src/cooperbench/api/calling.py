"""What the public calls share: reading their arguments, and waiting for their async twins."""

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import io
import os
import resource
import threading
import typing
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from cooperbench.core import plugins
from cooperbench.core.errors import InputError
from cooperbench.core.files import read_text
from cooperbench.dataset.tasks import Pair
from cooperbench.records.spec.options import Spec

_THREAD = "cooperbench-api"
_STARTING = threading.Lock()
_P = ParamSpec("_P")
_T = TypeVar("_T")
_S = TypeVar("_S", bound=Spec)
_F = TypeVar("_F", bound=Callable[..., Any])

StrPath = str | os.PathLike[str]
Runs = StrPath | Sequence[StrPath]


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, for life: a sandbox dies with the thread that started it."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with contextlib.suppress(SystemExit):  # a plug-in's, which its task still holds
                loop.run_forever()

    threading.Thread(target=serve, name=_THREAD, daemon=True).start()
    return loop


def wait_for(work: Coroutine[Any, Any, _T]) -> _T:
    """Ctrl-C cancels `work`, and waits for it to clean up. A second one waits no longer."""
    if threading.current_thread().name == _THREAD:
        work.close()
        raise InputError("Inside an agent or a protocol, await the async twin of this call.")
    with _STARTING:
        loop = _loop(os.getpid())
    ended = concurrent.futures.Future[asyncio.Task[_T]]()
    tasks = []

    def start() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(ended.set_result)

    loop.call_soon_threadsafe(start)
    try:
        task = ended.result()
    except KeyboardInterrupt:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        ended.result()
        raise
    return task.result()


def blocking(twin: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, _T]:
    """The ordinary function for the async one whose name has an `a` in front."""

    @functools.wraps(with_keywords(twin))
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return wait_for(twin(*args, **kwargs))

    call.__name__ = call.__qualname__ = twin.__name__.removeprefix("a")
    return call


def prepare_process() -> None:
    """Read `./.env` and edited plug-ins, and allow the open files that many sandboxes need."""
    import dotenv

    plugins.take_up_edits()
    if (file := Path(".env")).is_file() or file.is_fifo():  # a folder may be a virtual environment
        dotenv.load_dotenv(stream=io.StringIO(read_text(file)))
    # Each sandbox takes three descriptors, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536) if most > 0 else 10240, most))


def with_pairs(options: Mapping[str, Any], pairs: Iterable[Pair | str] | None) -> dict[str, Any]:
    """The options that select these pairs, or their labels, from their own dataset."""
    if pairs is None:
        return dict(options)
    if not (chosen := list(pairs)):
        raise InputError("There are no pairs.")
    labels = [each.label if isinstance(each, Pair) else each for each in chosen]
    folder = dataset_of([e for e in chosen if isinstance(e, Pair)], options.get("dataset_dir"))
    return {**options, "pairs": labels, "dataset_dir": folder}


def dataset_of(pairs: Iterable[Pair], named: StrPath | None = None) -> Path | None:
    datasets = {pair.task.dataset_dir for pair in pairs}
    if named:
        datasets.add(Path(named).resolve())
    if len(datasets) > 1:
        raise InputError(f"Use one dataset, not {' and '.join(sorted(map(str, datasets)))}.")
    return next(iter(datasets), None)


def spec_of(kind: type[_S], options: Mapping[str, Any], **more: object) -> _S:
    """A call's checked options. Every call begins with this, so it also prepares the process."""
    prepare_process()
    return kind.of({**options, **more})


def run_names(runs: Runs) -> list[str]:
    """Text may be a name under `log_dir`. A path, or a `Run`, is only ever a path."""
    listed = [runs] if isinstance(runs, str | os.PathLike) else runs
    return [each if isinstance(each, str) else os.path.abspath(each) for each in listed]


def with_keywords(function: _F) -> _F:
    """Write `**options` out in the function's signature, from which a notebook completes them."""
    signature = inspect.signature(function)
    *parameters, options = signature.parameters.values()
    for keywords in typing.get_args(options.annotation):
        parameters += [
            inspect.Parameter(name, options.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in keywords.__annotations__.items()
        ]
    vars(function)["__signature__"] = signature.replace(parameters=[*parameters, options])
    return function
