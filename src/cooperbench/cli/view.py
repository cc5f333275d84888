"""`view`."""

import contextlib
import threading
import webbrowser
from argparse import Namespace

from cooperbench.cli.specs import spec_of
from cooperbench.operations.view import viewer_files
from cooperbench.records.spec.view import ViewSpec
from cooperbench.report import console
from cooperbench.report.viewer.server import Server


def view(args: Namespace) -> int:
    spec = spec_of(args, ViewSpec)
    files = viewer_files(spec)
    if spec.export:
        files.export(spec.export)
        console.show(f"Open {spec.export / 'index.html'}")
        return 0
    with Server(files, spec.port) as server, contextlib.suppress(KeyboardInterrupt):
        console.show(server.url)
        console.say("The page follows the run. Press Ctrl-C to stop serving it.")
        if not spec.no_browser:  # in a thread, since some browsers return only when they close
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
    return 0
